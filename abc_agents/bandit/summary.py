"""What the critic believes about each policy, as arrays, a table and a plot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from abc_agents.bandit.belief import Belief
from abc_agents.bandit.critic import Critic
from abc_agents.bandit.hierarchy import NOISE_PULLS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MASS = 0.9  # of the intervals
_DRAWS = 4000  # gives each chance of being best to within about 1%
_SHOWN, _PLOTTED = 60, 25  # the rows that fit a screen
# What a pull is worth as a degree of freedom for a lever's noise. Its own repeats count for less than one,
# since the noise is shrunk. Other levers may be less noisy, so theirs count for little.
_OWN_REPEAT, _OTHER_REPEAT, _FIRST_PULL = 3 / 4, 1 / 3, 1 / 8


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """Each array has one entry for each policy, in the pool's order. Printing it lists the best first.

    Attributes:
        mean: The posterior mean of the policy's score, which borrows from the other policies.
        low: With `high`, a 90% credible interval for that mean. Infinite while nothing gives it a scale,
            and on one side if none of the policy's episodes has finished.
        best: The agent's `best_policy`.
        unit: What a score measures.
    """

    names: list[str]
    pulls: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    probability_best: np.ndarray
    best: int
    unit: str

    def __repr__(self) -> str:
        shown = self._ranking()
        rows = [("policy", "pulls", "mean", f"{_MASS:.0%} interval", "P(best)")]
        for i in shown:
            interval = f"{self.low[i]:.5g} to {self.high[i]:.5g}"
            chance = f"{self.probability_best[i]:.1%}"
            rows.append((self._label(i), str(self.pulls[i]), f"{self.mean[i]:.5g}", interval, chance))
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths, strict=True)])
            for name, *cells in rows
        ]
        if hidden := len(self.names) - len(shown):
            lines.append(f"... and {hidden:,} more")
        return "\n".join([self._title(), *lines])

    def plot(self) -> Figure:
        """The best policies' intervals, beside their pulls and their chances of being best."""
        from matplotlib import pyplot as plt  # slow to import

        shown = self._ranking()[:_PLOTTED]
        rows = np.arange(len(shown))
        colors = ["#d1462f" if i == self.best else "#1f6fb4" for i in shown]
        figure, (scores, pulls, chances) = plt.subplots(
            ncols=3,
            sharey=True,
            width_ratios=[3, 1, 1],
            figsize=(9, 1.4 + 0.25 * len(shown)),
            layout="constrained",
        )
        scores.hlines(rows, self.low[shown], self.high[shown], colors=colors)
        scores.scatter(self.mean[shown], rows, c=colors, s=18)
        scores.set_yticks(rows, [self._label(i) for i in shown], parse_math=False)
        scores.set(xlabel=f"{self.unit}, with a {_MASS:.0%} interval", ylim=(len(shown) - 0.4, -0.6))
        pulls.barh(rows, self.pulls[shown], color=colors)
        pulls.set(xlabel="pulls")
        chances.barh(rows, self.probability_best[shown], color=colors)
        chances.set(xlabel="probability of being best", xlim=(0, 1))
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(self._title())
        return figure

    def _ranking(self) -> list[int]:
        return np.lexsort((-self.mean, np.arange(len(self.mean)) != self.best))[:_SHOWN].tolist()

    def _label(self, policy: int) -> str:
        return f"{policy} {self.names[policy]}".strip()

    def _title(self) -> str:
        if np.isnan(self.mean).all():
            return "No policy has a score yet"
        return f"Policy {self.best} looks best after {self.pulls.sum():,} pulls, by {self.unit}"


def summarise(critic: Critic, names: Sequence[str], unit: str, bounded: np.ndarray | bool = False) -> Summary:
    """Describe the critic's belief. The same scores always give the same summary.

    Args:
        bounded: The levers whose scores are all from episodes that would have gone on to gain or lose more.
    """
    counts, belief = critic.scores.counts.copy(), critic.belief()
    if len(names) != len(counts):
        raise ValueError(f"There are {len(counts)} policies, but {len(names)} names.")
    if belief is None:
        mean = np.where(counts > 0, critic.scores.means, np.nan)
        centre, reach = critic.scores.means, np.where(counts > 1, 0.0, np.inf)
        chances = np.full(len(counts), 1 / len(counts))
    else:
        centre = mean = belief.mean
        dof = np.full(len(counts), 1e9) if critic.known else _degrees_of_freedom(counts)
        deviation = np.sqrt(belief.own**2 + np.square(belief.shared).sum(axis=1))
        reach, chances = stats.t.ppf((1 + _MASS) / 2, dof) * deviation, _chances(belief, dof)
    low = np.where(bounded & (critic.scores.means < 0), -np.inf, centre - reach)
    high = np.where(bounded & (critic.scores.means > 0), np.inf, centre + reach)
    return Summary([str(name) for name in names], counts, mean, low, high, chances, critic.best(), unit)


def _degrees_of_freedom(counts: np.ndarray) -> np.ndarray:
    """How many pulls each lever's noise was estimated from, so that Student's t can allow for its error."""
    repeats = np.maximum(counts - 1, 0)
    others = _OTHER_REPEAT * (repeats.sum() - repeats) + _FIRST_PULL * np.count_nonzero(counts)
    return np.maximum(_OWN_REPEAT * repeats + np.minimum(others, NOISE_PULLS + 1), 1.0)


def _chances(belief: Belief, dof: np.ndarray) -> np.ndarray:
    rng, winners = np.random.default_rng(0), []
    for _ in range(_DRAWS):
        doubt = (belief.draw(rng) - belief.mean) * np.sqrt(dof / rng.chisquare(dof))
        winners.append((belief.mean + doubt).argmax())
    return np.bincount(winners, minlength=len(dof)) / _DRAWS
