"""Checks a log's rows, and cuts it into episodes wherever they are not consecutive steps."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from abc_agents.core import Policy
from abc_agents.inference.history import Episode, History, firsts
from abc_agents.inference.recordings.clock import timing
from abc_agents.inference.recordings.log import Log, pandas_index, rows
from abc_agents.inference.recordings.tables import by_name, clock_of
from abc_agents.simulation.problem import Problem
from abc_envs.spaces import ActionSpace, action_bounds, size

_ROUNDING = 1e-6  # of an action's range: how far float32 may leave it outside its bounds
_FILL = "Fill it in, as with `ffill` if it was held, or drop the row."


def episodes_of(log: Log, problem: Problem, policy: Policy) -> History:
    """Some may have only one row, and so no steps."""
    channels, space = problem.model.channels, problem.model.action_space
    observations = rows("observations", by_name(log.observations, channels.names), size(channels.box))
    actions = rows("actions", by_name(log.actions, channels.action_names), size(space))
    steps = len(observations) - 1
    if len(actions) not in (steps, steps + 1) or steps < 0:
        raise ValueError(
            "An episode has one more observation than actions, or as many, and at least one. But there are "
            f"{len(observations)} observations and {len(actions)} actions."
        )
    rewards = None if log.rewards is None else rows("rewards", log.rewards, 1)
    if rewards is not None and len(rewards) not in (steps, len(actions)):
        raise ValueError(
            f"There are {len(actions)} actions, so as many rewards are needed, not {len(rewards)}."
        )
    flags = rows("values of `terminated`", np.atleast_1d(log.terminated), 1)[:, 0] > 0
    if flags[: max(min(len(flags), steps) - 1, 0)].any():
        raise ValueError(
            f"`terminated` is true at row {flags.argmax()}. Call `observe` once for each episode."
        )

    index = clock_of(log.observations) if log.labels is None else log.labels
    if index is not None and index.dtype.kind == "M" and len(actions):
        other = pandas_index(log.actions)
        if other is not None and other.dtype.kind == "M" and other[0] != index[0]:
            raise ValueError(
                f"The observations begin at {index[0]}, but the actions at {other[0]}. Align them."
            )
    breaks, intervals = timing(index, len(observations), problem.dt)
    actions, taken = actions[:steps], ~breaks[:, None]
    _refuse(
        np.isinf(observations), channels.names, "observation", index, "infinite. NaN is a missing reading."
    )
    _refuse(
        np.isnan(observations[:, channels.inputs]), channels.input_names, "input", index, f"missing. {_FILL}"
    )
    _refuse(np.isnan(actions) & taken, channels.action_names, "action", index, f"missing. {_FILL}")
    _check_actions(actions, taken, space, index)
    if rewards is not None:
        _refuse(np.isinf(rewards := rewards[:steps]), (), "reward", index, "infinite. NaN is a missing one.")
        rewards = None if np.isnan(rewards).all() else rewards[:, 0]

    # Where a table's last row has only the last observation, its flag is not that of any step.
    ended = bool(flags[-1:].any() if len(flags) <= steps else flags[steps - 1 : steps + 1].any())
    whole = Episode(observations, actions, rewards, ended, policy, log.from_reset, intervals=intervals)
    if not breaks.any():
        return [whole]
    parts = [
        whole.part(first, last - 1) for first, last in pairwise([0, *np.flatnonzero(breaks) + 1, steps + 1])
    ]
    if index.nlevels > 1:  # each of its episodes begins as the first does
        labels = index.droplevel(-1).factorize()[0]
        fresh = np.diff(labels, prepend=-1)[firsts(parts)] != 0
        parts = [
            replace(part, from_reset=log.from_reset and new)
            for part, new in zip(parts, fresh.tolist(), strict=True)
        ]
    return parts


def _row(row: int, index: Any) -> str:
    return f"Row {row}" if index is None or str(index[row]) == str(row) else f"Row {row} ({index[row]})"


def _refuse(wrong: np.ndarray, names: Sequence[str], kind: str, index: Any, fault: str) -> None:
    if wrong.any():
        row, column = np.argwhere(wrong)[0].tolist()
        name = f" {names[column]!r}" if names else f" {column}" * (wrong.shape[1] > 1)
        raise ValueError(f"{_row(row, index)} of the {kind}{name} is {fault}")


def _check_actions(actions: np.ndarray, taken: np.ndarray, space: ActionSpace, index: Any) -> None:
    low, high = action_bounds(space)
    slack = _ROUNDING * (high - low).T
    wrong = (actions < low.T - slack) | (actions > high.T + slack)
    if isinstance(space, spaces.Discrete):
        wrong |= np.round(actions) != actions
    if (wrong := wrong & taken).any():
        row = int(wrong.any(axis=1).argmax())
        raise ValueError(
            f"{_row(row, index)} of the actions is {actions[row]}, which is not in {space}. Give the actions "
            "that were really applied, in the simulator's units."
        )
