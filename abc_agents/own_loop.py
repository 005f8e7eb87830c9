"""Follows a user's own loop of `act` and `update`: checks what it passes, and tells its episodes apart."""

from collections import deque
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from abc_agents.readings import Reader
from abc_agents.real_env import Step
from abc_agents.simulation.policy import State

_RECENT = 30  # steps replayed to a policy that takes over in mid-episode; filters settle within that
_ROUNDING = 1e-6  # of float32, relative to an action's range


class Advice(NamedTuple):
    """What the best policy answered.

    Attributes:
        policy: Which that was, in the agent's own terms.
        state: Its memory afterwards.
    """

    observation: np.ndarray
    action: np.ndarray
    policy: Any
    state: State


@dataclass
class OpenEpisode:
    """The episode that the loop is in.

    Attributes:
        observation: The latest.
        from_reset: Whether it is known to begin at a reset. The first may begin anywhere, as a log may.
        after_gap: Whether it begins where the one before was lost track of, rather than ended.
        explored: How many steps it had when the agent last explored in it, and the action that it chose.
    """

    observation: np.ndarray
    from_reset: bool = False
    after_gap: bool = False
    length: int = 0
    ended: bool = False
    recent: deque[Step] = field(default_factory=lambda: deque(maxlen=_RECENT))
    explored: tuple[int, np.ndarray] | None = None

    @property
    def chosen(self) -> np.ndarray | None:
        """The action that exploring chose for the next step, if it was asked."""
        return self.explored[1] if self.explored and self.explored[0] == self.length else None

    def at(self, observation: np.ndarray) -> OpenEpisode:
        """This episode if the observation follows on, and otherwise the next."""
        follows = same_observation(observation, self.observation)
        if follows and not self.ended:
            return self
        if not self.length:  # nothing has happened yet, so it only begins elsewhere
            return OpenEpisode(observation, after_gap=self.after_gap)
        return OpenEpisode(observation, from_reset=self.ended and not follows, after_gap=not self.ended)

    def add(self, step: Step) -> None:
        self.recent.append(step)
        self.observation, self.ended = step.next_observation, step.terminated or step.truncated
        self.length += 1


def same_observation(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether they are equal, at the precision of the coarser."""
    if first.dtype != second.dtype:
        coarser = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        first, second = first.astype(coarser), second.astype(coarser)
    return np.array_equal(first, second, equal_nan=True)


def same_action(applied: np.ndarray, advised: np.ndarray | None) -> bool:
    """Whether an action was advised, and applied with no more change than rounding."""
    return advised is not None and bool((np.abs(applied - advised) <= _ROUNDING * np.abs(advised)).all())


def checked_observation(name: str, value: Any, reader: Reader) -> np.ndarray:
    """A copy of one observation. Readings may lie outside a Box, as noisy ones do."""
    value = reader.array(value)
    values = _shaped(name, value, reader.space)
    if fault := reader.fault(values):
        raise ValueError(f"As the {name} it was given {fault}. Leave this step out: earlier ones are kept.")
    if not isinstance(reader.space, spaces.Box):
        return _member(name, values, reader.space)
    return values.astype(np.float32) if value.dtype == np.float32 else values


def checked_step(
    reader: Reader,
    action_space: Any,
    observation: Any,
    action: ArrayLike,
    reward: float | None,
    next_observation: Any,
    *endings: bool,
) -> Step:
    """A copy of the arguments of `update`. A missing reward becomes NaN."""
    if not all(isinstance(flag, Integral | np.bool_) for flag in endings):
        raise TypeError(f"`terminated` and `truncated` must each be True or False, not {endings}.")
    terminated, truncated = map(bool, endings)
    return Step(
        checked_observation("observation", observation, reader),
        _member("action", _numbers("action", action, action_space), action_space),
        np.nan if reward is None else _numbers("reward", reward, None).item(),
        checked_observation("next observation", next_observation, reader),
        terminated,
        truncated and not terminated,
    )


def _numbers(name: str, value: Any, space: Any) -> np.ndarray:
    if not np.isfinite(values := _shaped(name, value, space)).all():
        raise ValueError(f"The {name} {value} is not finite. Leave this step out: earlier steps are kept.")
    return values


def _shaped(name: str, value: Any, space: Any) -> np.ndarray:
    shape = () if space is None else space.shape
    try:
        values = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The {name} must be numbers, not {value!r}.") from error
    if values.shape != shape and not (values.ndim <= 1 and values.size == 1 == np.prod(shape)):
        raise ValueError(
            f"The {name} must have shape {shape}, not {values.shape}. `act` and `update` are for one system."
        )
    return values.reshape(shape)


def _member(name: str, values: np.ndarray, space: Any) -> np.ndarray:
    if isinstance(space, spaces.Box):
        slack = _ROUNDING * (space.high.astype(float) - space.low)
        if ((space.low - slack <= values) & (values <= space.high + slack)).all():
            return values
    elif (
        (values % 1 == 0).all() and (whole := values.astype(space.dtype)) in space and (whole == values).all()
    ):
        return whole
    raise ValueError(f"The {name} {values} is not in {space}. Give it as it really was, in the env's units.")
