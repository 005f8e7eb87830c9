"""What LSPI and UCT share: discrete actions, and a box of states cut into equal intervals."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces

from abc_agents.simulation.problem import Problem

Corners = tuple[Sequence[float], Sequence[float]]
"""The lowest and the highest value of each state variable."""

_BOUNDING = 0.2  # of the endings: if they lie beyond all other states, a limit is there
_COVERED, _MARGIN = (0.005, 0.995), 0.1  # quantiles of random play, and a share to add on each side


def check_counts(settings: Any, *names: str) -> None:
    """Raise unless these attributes are positive integers."""
    for name in names:
        if not isinstance(value := getattr(settings, name), Integral) or value < 1:
            raise ValueError(
                f"{type(settings).__name__}'s `{name}` must be a positive integer, not {value!r}."
            )


def check_grid(planner: str, action_space: spaces.Space, variables: int, intervals: int, most: int) -> None:
    """Raise unless actions are discrete, and at most `most` pairs of a cell and an action are needed."""
    if not isinstance(action_space, spaces.Discrete):
        raise ValueError(f"{planner} needs Discrete actions, not {action_space}. Use planner='auto'.")
    if int(intervals) ** variables * int(action_space.n) > most:
        raise ValueError(
            f"{planner} cannot hold {intervals}^{variables} cells for each of {action_space.n} actions: its "
            f"limit is {most:,} in all. Use fewer `intervals`, or planner='auto'."
        )


def checked_box(box: Corners, variables: int) -> np.ndarray:
    """A user's box as an array of shape (2, variables)."""
    fits = len(box) == 2 and all(np.shape(corner) == (variables,) for corner in box)
    if not (fits and np.isfinite(box).all() and np.less(*box).all()):
        raise ValueError(
            f"`box` must be (low, high), each {variables} finite numbers with low < high, not {box!r}."
        )
    return np.array(box, dtype=float)


def state_box(problem: Problem, box: Corners | None) -> np.ndarray:
    """`box`, or else a little more than random play covers under the prior. Shape (2, state size)."""
    model = problem.model
    if box is not None:
        return checked_box(box, model.state_size)
    survey = problem.survey
    going = survey.states[:, ~survey.ended]
    low, high = np.quantile(going, _COVERED, axis=1)
    margin = np.where(high > low, _MARGIN * (high - low), survey.state_scale)
    corners = np.array([low - margin, high + margin])
    # No action is ever chosen beyond where episodes end, so cells there would be wasted.
    least, most, last = going.min(axis=1), going.max(axis=1), survey.states[:, survey.ended]
    if last.size:
        corners[0] = np.where((last < least[:, None]).mean(axis=1) > _BOUNDING, least, corners[0])
        corners[1] = np.where((last > most[:, None]).mean(axis=1) > _BOUNDING, most, corners[1])
    if model.observes_state:
        space = model.observation_space
        corners = np.where(
            (space.low < space.high).ravel(), corners.clip(space.low.ravel(), space.high.ravel()), corners
        )
    angles = list(model.periodic)
    corners[:, angles] = corners[:, angles].clip(-np.pi, np.pi)
    return corners
