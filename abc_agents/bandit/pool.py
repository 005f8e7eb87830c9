"""The protocol for the paper's actor: a pool of policies, one for each of the critic's levers."""

from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

State = tuple[np.ndarray, ...] | None
"""One policy's memory in a batch of envs, as SB3's `predict` passes it."""


class Pool(Protocol):
    """Policies by number. Observations and actions have one row for each of n envs, as in a VecEnv."""

    def __len__(self) -> int: ...

    def act(
        self, lever: int, observations: np.ndarray, state: State, starts: np.ndarray
    ) -> tuple[np.ndarray, State]:
        """One policy plays every env. `starts`, shape (n,), flags the envs in which to forget `state`."""

    def step(
        self, levers: list[int], observations: np.ndarray, memory: Any, starts: np.ndarray, switching: bool
    ) -> tuple[np.ndarray, Any]:
        """A training step, in which each env has its own lever.

        Args:
            memory: What the last call returned, or None at first.
            switching: Whether another lever may take over before the episode ends. If so, every policy's
                state must follow what happens.
        """


def check_spaces(pool: str, observation_space: Any, action_space: Any, *kinds: type) -> None:
    """Raise unless both spaces are of the `kinds` that the generated `pool` can work with."""
    for space in observation_space, action_space:
        if not isinstance(space, kinds):
            names = " and ".join(kind.__name__ for kind in kinds)
            raise TypeError(f"{pool} supports {names} spaces, not {space}. Pass your own `policies`.")


def box_actions(space: spaces.Box, values: np.ndarray) -> np.ndarray:
    """The members of `space` nearest to `values`, shape (n, *space.shape)."""
    values = np.minimum(np.maximum(values.reshape(-1, *space.shape), space.low), space.high)
    return (values if space.dtype.kind == "f" else np.rint(values)).astype(space.dtype)
