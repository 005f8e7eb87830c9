"""The real data: episodes, and the policy that gathered each."""

from dataclasses import dataclass

import numpy as np

from abc_agents.codec import saveable
from abc_agents.simulation.policy import Policy


@saveable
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
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None = None
    terminated: bool = False
    policy: Policy | None = None
    from_reset: bool = True

    def __len__(self) -> int:
        return len(self.actions)

    def first(self, steps: int) -> "Episode":
        """The episode cut off after at most `steps` steps."""
        if steps >= len(self):
            return self
        rewards = None if self.rewards is None else self.rewards[:steps]
        return Episode(
            self.observations[: steps + 1], self.actions[:steps], rewards, False, self.policy, self.from_reset
        )


History = list[Episode]
