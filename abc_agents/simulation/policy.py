"""The protocol for a policy that acts on a batch."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from gymnasium import spaces

from abc_agents.codec import saveable
from abc_envs.spaces import ActionSpace, random_actions

Reads = Literal["states", "observations"]

State = tuple[np.ndarray, ...] | None
"""A policy's memory in a batch of envs, which SB3's `predict` passes from step to step."""


class Policy(Protocol):
    """Maps columns of states or observations to columns of actions.

    A policy that is a `@saveable` dataclass is *frozen*: it holds only arrays, keeps nothing between
    calls and is cheap for thousands of columns, so it can be saved and simulated under any model. Other
    policies search the model as they act, and may cache plans by the state that they expect next.

    Attributes:
        reads: What `act` takes. On the real env, the agent estimates states from observations.
    """

    reads: ClassVar[Reads]

    def act(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Actions within the action space, (action size, n), for inputs of shape (input size, n)."""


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
