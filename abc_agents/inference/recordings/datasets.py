"""The episodes in other libraries' stores: SB3's replay buffers and Minari's datasets."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from abc_agents.core import Model
from abc_agents.inference.recordings.log import Log
from abc_envs.spaces import same_actions


def minari_logs(dataset: Any, model: Model, from_reset: bool) -> Iterator[Log]:
    """The episodes in a `MinariDataset`."""
    _check_spaces("dataset", dataset, model)
    for episode in dataset.iterate_episodes():
        yield Log(episode.observations, episode.actions, episode.rewards, episode.terminations, from_reset)


def buffer_logs(buffer: Any, model: Model, from_reset: bool) -> Iterator[Log]:
    """The episodes in an SB3 `ReplayBuffer`, oldest first."""
    if not isinstance(getattr(buffer, "observations", None), np.ndarray) or not hasattr(buffer, "timeouts"):
        raise TypeError(
            "`observe` takes a table, observations and actions, a Minari dataset, or an SB3 ReplayBuffer of "
            f"array observations, not a lone {type(buffer).__name__}."
        )
    _check_spaces("buffer", buffer, model)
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
                yield Log(
                    observations, actions[steps, env], rewards[steps, env], terminated, from_reset and whole
                )


def _check_spaces(kind: str, store: Any, model: Model) -> None:
    seen, box = store.observation_space, model.channels.box
    readable = isinstance(seen, spaces.Dict) or (isinstance(seen, spaces.Box) and seen.shape == box.shape)
    for what, fits, theirs, ours in (
        ("observation", readable, seen, box),
        (
            "action",
            same_actions(store.action_space, model.action_space),
            store.action_space,
            model.action_space,
        ),
    ):
        if not fits:
            raise ValueError(
                f"The {kind}'s {what} space is {theirs}, but the simulator's is {ours}. If a wrapper changed "
                "it, give `observe` each episode as arrays, in the simulator's units."
            )
