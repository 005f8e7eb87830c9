"""What episodes that were cut short can still tell the critic.

The best policy is often the one that lasts longest, and so the one whose episode the budget cuts off.
"""

from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from abc_agents.bandit.critic import Critic
from abc_agents.bandit.pacing import Pull


@dataclass
class Unfinished:
    """Episode-long pulls that have not reached their end.

    Attributes:
        broken: Those that a reset ended.
        waiting: Those that were under way when `learn` returned, and may yet go on.
        fall: The most that any episode's running total was seen to lose. `rise` is the most that one gained.
    """

    broken: list[Pull] = field(default_factory=list)
    waiting: list[Pull] = field(default_factory=list)
    fall: float = 0.0
    rise: float = 0.0

    def watch(self, pull: Pull) -> None:
        """Take note of a pull's latest step."""
        total = pull.total
        if total > pull.peak:
            pull.peak = total
        elif total < pull.trough:
            pull.trough = total
        self.fall, self.rise = max(self.fall, pull.peak - total), max(self.rise, total - pull.trough)

    def forget(self, lever: int) -> None:
        """Note that this index now stands for another policy."""
        self.broken = [pull for pull in self.broken if pull.lever != lever]

    def verdict(self, critic: Critic) -> Critic:
        """`critic`, or a copy that has also been given what these pulls prove."""
        if not (pulls := [pull for pull in self.broken + self.waiting if pull.whole and pull.steps]):
            return critic
        belief, scores, verdict = critic.belief(), critic.scores, deepcopy(critic)
        if belief is None and not scores.counts.any():  # beginnings are all there is to compare
            longest = max(pull.steps for pull in pulls)
            for pull in pulls:
                if 2 * pull.steps > longest:
                    verdict.record(pull.lever, pull.total * longest / pull.steps)
            return verdict
        expected = belief.mean if belief else np.full_like(scores.means, scores.means[scores.counts.argmax()])
        for pull in pulls:
            # The return would have ended within these bounds. It counts only if that defies expectation.
            low, high = pull.total - self.fall, pull.total + self.rise
            if low > max(expected[pull.lever], 0.0):
                verdict.record(pull.lever, low)
            elif high < min(expected[pull.lever], 0.0):
                verdict.record(pull.lever, high)
        return verdict
