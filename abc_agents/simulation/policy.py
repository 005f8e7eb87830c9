"""The plainest policies: a fixed law, random play, and the user's own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from abc_agents.core import Context, Memory, Reads
from abc_envs.spaces import ActionSpace, random_actions

State = tuple[np.ndarray, ...] | None
"""A policy's memory in a batch of envs, which SB3's `predict` passes from step to step."""


class Law(ABC):
    """A frozen policy whose action is a function of its input alone."""

    reads: ClassVar[Reads] = "states"
    frozen: ClassVar[bool] = True

    @abstractmethod
    def choose(self, inputs: np.ndarray) -> np.ndarray:
        """Shape (action size, n), for inputs of shape (input size, n)."""

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        return self.choose(inputs), ()


@dataclass(frozen=True)
class RandomPolicy:
    """Uniformly random actions."""

    action_space: ActionSpace
    reads: ClassVar[Reads] = "observations"
    frozen: ClassVar[bool] = True

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        return random_actions(self.action_space, inputs.shape[1], rng), ()


@dataclass(frozen=True)
class UsersPolicy:
    """An SB3-style model, or a function from one observation to one action, as a batch policy."""

    source: Any
    observation_space: spaces.Box
    reads: ClassVar[Reads] = "observations"
    frozen: ClassVar[bool] = False

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        batch = inputs.T.reshape(-1, *self.observation_space.shape).astype(self.observation_space.dtype)
        if hasattr(self.source, "predict"):
            actions = self.source.predict(batch, deterministic=True)[0]
        else:
            actions = [self.source(observation) for observation in batch]
        return np.asarray(actions, dtype=float).reshape(len(batch), -1).T, ()
