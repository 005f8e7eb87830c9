"""The protocol for the paper's actor: a pool of policies, one for each of the critic's levers."""

from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from abc_agents.simulation.policy import State

_HUGE = 1e30  # some envs write float32's largest number where they mean "no bound"
MAX_LEVERS, MAX_WEIGHTS = 100_000, 100_000_000


class Pool(Protocol):
    """Policies by number. Observations and actions have one row for each of n envs, as in a VecEnv."""

    action_space: Any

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


class Stretch:
    """Turns outputs into members of a Box: -1 and 1 become its bounds, and what lies beyond is clipped."""

    def __init__(self, space: spaces.Box) -> None:
        low, high = (bound.ravel().astype(float) for bound in (space.low, space.high))
        # Where a bound is missing, take a range of two units, as near to zero as the other bound allows.
        start = np.where(low > -_HUGE, low, np.minimum(high, 1.0) - 2.0)
        end = np.where(high < _HUGE, high, np.maximum(low, -1.0) + 2.0)
        self._middle, self._reach, self._low, self._high = (start + end) / 2, (end - start) / 2, low, high
        self._shape, self._dtype = (-1, *space.shape), np.dtype(space.dtype)

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        """Actions of shape (n, *space.shape), from outputs of shape (n, action size)."""
        actions = np.minimum(np.maximum(self._middle + self._reach * outputs, self._low), self._high)
        actions = actions.reshape(self._shape)
        return (actions if self._dtype.kind == "f" else np.rint(actions)).astype(self._dtype)


def check_pool_size(levers: int, weights: int) -> None:
    """Refuse a generated pool that is too large, before any of it is allocated."""
    if levers > MAX_LEVERS or weights > MAX_WEIGHTS:
        raise ValueError(
            f"A generated pool can have {MAX_LEVERS:,} levers and {MAX_WEIGHTS:,} weights, "
            f"but this one needs {levers:,} and {weights:,}."
        )
