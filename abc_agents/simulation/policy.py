"""The protocol for a policy that acts on a batch."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from abc_agents.codec import saveable
from abc_agents.core import Reads
from abc_envs.spaces import ActionSpace, random_actions

State = tuple[np.ndarray, ...] | None
"""A policy's memory in a batch of envs, which SB3's `predict` passes from step to step."""


@saveable
@dataclass(frozen=True)
class RandomPolicy:
    """Uniformly random actions."""

    action_space: ActionSpace
    reads: ClassVar[Reads] = "observations"

    def act(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return random_actions(self.action_space, inputs.shape[1], rng)


@dataclass(frozen=True)
class UsersPolicy:
    """An SB3-style model, or a function from one observation to one action, as a batch policy."""

    source: Any
    observation_space: spaces.Box
    reads: ClassVar[Reads] = "observations"

    def act(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        batch = inputs.T.reshape(-1, *self.observation_space.shape).astype(self.observation_space.dtype)
        if hasattr(self.source, "predict"):
            actions = self.source.predict(batch, deterministic=True)[0]
        else:
            actions = [self.source(observation) for observation in batch]
        return np.asarray(actions, dtype=float).reshape(len(batch), -1).T
