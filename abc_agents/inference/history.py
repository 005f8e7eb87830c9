"""The real data: episodes, and the policy that gathered each."""

from dataclasses import dataclass

import numpy as np

from abc_agents.core import Policy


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
        inputs: The known inputs beside each observation, shape (steps + 1, inputs), if there are any.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None = None
    terminated: bool = False
    policy: Policy | None = None
    from_reset: bool = True
    inputs: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def part(self, start: int, stop: int) -> "Episode":
        """The steps from `start` up to `stop`."""
        return Episode(
            self.observations[start : stop + 1],
            self.actions[start:stop],
            None if self.rewards is None else self.rewards[start:stop],
            self.terminated and stop >= len(self),
            self.policy,
            self.from_reset and start == 0,
            None if self.inputs is None else self.inputs[start : stop + 1],
        )


History = list[Episode]

# A thinned history has enough stretches to sample the whole record, each long enough to show slow modes.
_FEWEST_STRETCHES, _MOST_STRETCHES, _STRETCH = 4, 20, 500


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
