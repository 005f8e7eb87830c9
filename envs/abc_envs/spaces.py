"""The spaces that simulators support, and actions as rows of floats.

Batches hold an action as a column of floats: a Box's entries flattened, or a Discrete's value in one row.
"""

import math

import numpy as np
from gymnasium import spaces

ActionSpace = spaces.Box | spaces.Discrete

MAX_SIZE = 1000
"""The most parameters, noise draws, state variables, observed channels or action entries. Numba takes no
longer tuples, and the filter's work grows with the cube of the state."""

MAX_CHOICES = 10_000
"""The most discrete actions. Planners try each of them in every state."""


def check_size(what: str, count: int, limit: int = MAX_SIZE) -> None:
    if count > limit:
        raise ValueError(f"A simulator can have {limit:,} {what}, not {count:,}.")


def size(space: spaces.Space) -> int:
    """How many floats hold one element of a Box or Discrete space."""
    return math.prod(space.shape or ())


def check_action_space(space: spaces.Space) -> None:
    """Raise unless `space` is Discrete, or a Box of floats with finite bounds."""
    if isinstance(space, spaces.Discrete):
        return check_size("discrete actions", int(space.n), MAX_CHOICES)
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise TypeError(f"The action space must be a gymnasium Discrete or a Box of floats, not {space}.")
    check_size("action entries", size(space))
    if not space.is_bounded():
        raise ValueError(f"The action space {space} is unbounded. Give it the limits of your actuators.")


def action_bounds(space: ActionSpace) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest action as columns, each of shape (action size, 1)."""
    if isinstance(space, spaces.Discrete):
        return np.full((1, 1), float(space.start)), np.full((1, 1), float(space.start + space.n - 1))
    return space.low.reshape(-1, 1).astype(float), space.high.reshape(-1, 1).astype(float)


def same_actions(first: spaces.Space, second: ActionSpace) -> bool:
    """Whether two spaces hold the same actions, whatever their dtypes."""
    if not isinstance(first, spaces.Discrete if isinstance(second, spaces.Discrete) else spaces.Box):
        return False
    return first.shape == second.shape and np.allclose(action_bounds(first), action_bounds(second))


def random_actions(space: ActionSpace, n: int, rng: np.random.Generator) -> np.ndarray:
    """Uniformly random actions, shape (action size, n)."""
    if isinstance(space, spaces.Discrete):
        return rng.integers(space.n, size=(1, n)) + float(space.start)
    low, high = action_bounds(space)
    return low + (high - low) * rng.random((len(low), n))


def to_env_actions(space: ActionSpace, actions: np.ndarray) -> np.ndarray:
    """Columns of floats, (action size, n), as valid members of `space`, shape (n, *space.shape)."""
    if isinstance(space, spaces.Discrete):
        return actions[0].astype(space.dtype)
    shaped = actions.T.reshape(-1, *space.shape).astype(space.dtype)
    return np.minimum(np.maximum(shaped, space.low), space.high)
