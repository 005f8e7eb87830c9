"""The real data: episodes, and the policy that gathered each."""

from dataclasses import dataclass, replace

import numpy as np

from abc_agents.core import Policy
from abc_agents.simulation.problem import Problem


@dataclass(frozen=True, eq=False)
class Episode:
    """One episode, or as much of one as was recorded. Unlike in a batch, time runs down the rows.

    Attributes:
        observations: Shape (steps + 1, observation size).
        actions: Shape (steps, action size).
        rewards: Shape (steps,), or None if they were not recorded.
        terminated: Whether the last step reached a terminal state, as opposed to being cut off.
        policy: The frozen policy that chose the actions, or None if no single one did.
        from_reset: Whether it is known to begin at a reset. A log may begin anywhere.
        inputs: The known inputs, shape (steps + 1, inputs), once `split_inputs` has set them apart.
        intervals: The time that each step took, shape (steps,), if that was not the simulator's `dt`.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None = None
    terminated: bool = False
    policy: Policy | None = None
    from_reset: bool = True
    inputs: np.ndarray | None = None
    intervals: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def part(self, start: int, stop: int) -> Episode:
        """The steps from `start` up to `stop`."""
        return Episode(
            self.observations[start : stop + 1],
            self.actions[start:stop],
            None if self.rewards is None else self.rewards[start:stop],
            self.terminated and stop >= len(self),
            self.policy,
            self.from_reset and start == 0,
            None if self.inputs is None else self.inputs[start : stop + 1],
            None if self.intervals is None else self.intervals[start:stop],
        )


History = list[Episode]

# A thinned history has enough stretches to sample the whole record, each long enough to show slow modes.
_FEWEST_STRETCHES, _MOST_STRETCHES, _STRETCH = 4, 20, 500


def split_inputs(problem: Problem, history: History) -> History:
    """The episodes with only the measured channels as observations. Uneven intervals are the first input."""
    channels, uneven = problem.model.channels, any(episode.intervals is not None for episode in history)
    if uneven and problem.dt is None:
        raise ValueError(
            "These steps took different times, which only a simulator from `from_ode` can follow."
        )

    def split(episode: Episode) -> Episode:
        inputs = episode.observations[:, channels.inputs]
        if uneven:
            intervals = np.full(len(inputs), problem.dt)
            intervals[:-1] = problem.dt if episode.intervals is None else episode.intervals
            inputs = np.c_[intervals, inputs]
        return replace(episode, observations=episode.observations[:, channels.measured], inputs=inputs)

    return list(map(split, history)) if channels.inputs or uneven else history


def inputs_seen(problem: Problem, history: History) -> np.ndarray:
    """The known inputs in all the rows of episodes that have not been split, shape (rows, inputs)."""
    places = problem.model.channels.inputs
    return np.vstack([np.zeros((0, len(places))), *(e.observations[:, places] for e in history if places)])


def firsts(history: History) -> np.ndarray:
    """The row at which each episode begins, when their observations are laid end to end."""
    return np.cumsum([0, *(len(episode) + 1 for episode in history[:-1])])


def thinned(history: History, steps: int) -> History:
    """`history` itself if it has at most `steps` steps, or else evenly spaced stretches of about as many."""
    if sum(map(len, history)) <= steps:
        return history
    length = max(min(steps // _FEWEST_STRETCHES, _STRETCH), steps // _MOST_STRETCHES, 1)
    stretches = [(episode, start) for episode in history for start in range(0, len(episode), length)]
    share = steps / sum(map(len, history))
    chosen = np.unique(np.linspace(0, len(stretches) - 1, max(int(share * len(stretches)), 1)).astype(int))
    return [episode.part(start, start + length) for episode, start in (stretches[i] for i in chosen)]


def without_false_start(episode: Episode, scale: np.ndarray) -> Episode:
    """The episode from its second observation on, if the first is a glitch that a filter would start from."""
    moves = np.abs(np.diff(episode.observations[:6], axis=0))
    if len(moves) > 2 and (moves[0] > np.maximum(30 * moves[1:].max(axis=0), 3 * scale)).any():
        return episode.part(1, len(episode))
    return episode


def side_by_side(episodes: History) -> tuple[np.ndarray, np.ndarray | None]:
    """Actions, (steps, action size, episodes), and any inputs. A shorter episode holds its last ones."""
    times = np.arange(max(map(len, episodes)) + 1)
    actions = np.stack([episode.actions.take(times[:-1], 0, mode="clip") for episode in episodes], axis=2)
    inputs = [e.inputs.take(times, 0, mode="clip") for e in episodes if e.inputs is not None]
    return actions, np.stack(inputs, axis=2) if inputs else None
