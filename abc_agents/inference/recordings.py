"""Turns users' logs into episodes, or says what is wrong with them."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from abc_agents.core import Model, Policy
from abc_agents.inference.history import Episode, History
from abc_agents.simulation.policy import RandomPolicy, UsersPolicy
from abc_envs.spaces import action_bounds, same_actions, size

MAX_STEPS = 10_000_000
"""The longest episode accepted."""

_ROUNDING = 1e-6  # of an action's range: how far float32 may leave it outside its bounds


class _Log(NamedTuple):
    """One episode as the user gave it, not yet checked."""

    observations: Any
    actions: Any
    rewards: Any
    terminated: Any
    from_reset: bool


def read_episodes(
    model: Model,
    observations: Any,
    actions: Any,
    rewards: Any,
    terminated: Any,
    policy: Any,
    from_reset: bool = False,
) -> History:
    """Check and copy the arguments of `ABCThompson.observe`."""
    if policy is None:
        policy = RandomPolicy(model.action_space)
    elif hasattr(policy, "predict") or callable(policy):
        policy = UsersPolicy(policy, model.observation_space)
    elif not hasattr(policy, "act"):
        raise TypeError(
            f"`policy` must be an SB3-style model or a function of an observation, not {policy!r}."
        )
    logs = [_Log(observations, actions, rewards, terminated, from_reset)]
    if actions is None:
        _check_buffer(observations, model)
        logs = list(_buffer_logs(observations, from_reset))
    return [episode for log in logs if len(episode := _episode(model, policy, *log))]


def _episode(
    model: Model,
    policy: Policy,
    observations: Any,
    actions: Any,
    rewards: Any,
    terminated: Any,
    from_reset: bool,
) -> Episode:
    """One episode from arrays, lists or pandas objects, with time running down."""
    observation_space, action_space = model.observation_space, model.action_space
    observations = _table("observations", observations, size(observation_space))
    actions = _table("actions", actions, size(action_space))
    if len(observations) != len(actions) + 1:
        hint = " If each row of your log has an action, leave out the last." * (
            len(observations) == len(actions)
        )
        raise ValueError(
            f"An episode has one more observation than actions, but there are {len(observations)} "
            f"observations and {len(actions)} actions.{hint}"
        )
    if rewards is not None and len(rewards := _table("rewards", rewards, 1)[:, 0]) != len(actions):
        raise ValueError(
            f"There are {len(actions)} actions, so as many rewards are needed, not {len(rewards)}."
        )

    low, high = action_bounds(action_space)
    slack = _ROUNDING * (high - low).T
    wrong = (actions < low.T - slack) | (actions > high.T + slack)
    if isinstance(action_space, spaces.Discrete):
        wrong |= actions % 1 != 0
    if wrong.any():
        row = wrong.any(axis=1).argmax()
        raise ValueError(
            f"Row {row} of the actions is {actions[row]}, which is not in {action_space}. Give the actions "
            "that were really applied, in the simulator's units."
        )
    flags = _table("terminated", np.atleast_1d(terminated), 1)[:, 0] != 0
    if flags[:-1].any():
        raise ValueError(
            f"`terminated` is true at row {flags.argmax()}. Call `observe` once for each episode."
        )
    return Episode(observations, actions, rewards, bool(flags[-1:].any()), policy, from_reset)


def _check_buffer(buffer: Any, model: Model) -> None:
    if not isinstance(getattr(buffer, "observations", None), np.ndarray) or not hasattr(buffer, "timeouts"):
        raise TypeError(
            "`observe` takes observations and actions, or one SB3 ReplayBuffer of array observations, "
            f"not a lone {type(buffer).__name__}."
        )
    seen = buffer.observation_space
    fits = {
        "observation": isinstance(seen, spaces.Box) and seen.shape == model.observation_space.shape,
        "action": same_actions(buffer.action_space, model.action_space),
    }
    for what in (what for what, fit in fits.items() if not fit):
        theirs, ours = getattr(buffer, f"{what}_space"), getattr(model, f"{what}_space")
        raise ValueError(
            f"The buffer's {what} space is {theirs}, but the simulator's is {ours}. If a wrapper changed "
            "it, give `observe` each episode as arrays, in the simulator's units."
        )


def _buffer_logs(buffer: Any, from_reset: bool) -> Iterator[_Log]:
    """The episodes in an SB3 `ReplayBuffer`, oldest first."""
    compact = buffer.optimize_memory_usage  # then each next observation lies in the following slot
    slots = np.arange(buffer.pos)
    if buffer.full:
        slots = (buffer.pos + np.arange(compact, buffer.buffer_size)) % buffer.buffer_size
    before = buffer.observations[slots]
    after = (
        buffer.observations[(slots + 1) % buffer.buffer_size] if compact else buffer.next_observations[slots]
    )
    actions, space = buffer.actions[slots], buffer.action_space
    if isinstance(space, spaces.Box):  # SB3's algorithms store these scaled to [-1, 1]
        actions = space.low.ravel() + 0.5 * (actions + 1.0) * (space.high - space.low).ravel()
    rewards, dones, timeouts = buffer.rewards[slots], buffer.dones[slots] != 0, buffer.timeouts[slots] != 0

    for env in range(buffer.n_envs if len(slots) else 0):
        ends = dones[:, env].copy()
        # A second `learn` resets the env and leaves no flag.
        jumps = after[:-1, env] != before[1:, env]
        ends[:-1] |= jumps.any(axis=tuple(range(1, jumps.ndim)))
        for steps in np.split(np.arange(len(slots)), np.flatnonzero(ends[:-1]) + 1):
            # A full buffer may have lost the beginning of its oldest episode.
            whole = not (buffer.full and steps[0] == 0)
            # Without time-outs on record, a last step may have been an ending or not, so it is left out.
            # That includes every compact buffer, where the next start has overwritten its observation.
            if dones[steps[-1], env] and not buffer.handle_timeout_termination:
                steps = steps[:-1]
            if len(steps):
                last = steps[-1]
                observations = np.concatenate([before[steps, env], after[last, env][None]])
                terminated = bool(dones[last, env] and not timeouts[last, env])
                yield _Log(
                    observations, actions[steps, env], rewards[steps, env], terminated, from_reset and whole
                )


def _table(name: str, values: Any, width: int) -> np.ndarray:
    """`values` as a finite float array of shape (rows, width)."""
    if operator.length_hint(values) > MAX_STEPS + 1:
        raise ValueError(f"The {name} have {len(values):,} rows; an episode can have {MAX_STEPS:,} steps.")
    try:
        table = np.array(values.tolist() if getattr(values, "dtype", None) == "O" else values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The {name} must be numbers, in rows of equal length: {error}") from error
    if np.ma.is_masked(values):
        table[values.mask] = np.nan
    if not table.ndim or table.size != len(table) * width:
        hint = " Transpose them." * (table.ndim == 2 and len(table) == width)
        raise ValueError(
            f"The {name} need a row for each step with {width} number(s), but have shape {table.shape}.{hint}"
        )
    table = np.ascontiguousarray(table.reshape(len(table), width))
    if not (finite := np.isfinite(table).all(axis=1)).all():
        row = finite.argmin()
        raise ValueError(
            f"Row {row} of the {name} is {table[row]}, which is not finite. Split the log at gaps, and "
            "observe each part as an episode."
        )
    return table
