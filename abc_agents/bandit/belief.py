"""What the levers have scored, and a Gaussian belief about their true means."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from abc_envs.compiled import cached_njit

# The optimism's scale, and the pulls left at which it sets in. Both are a fit to simulated Gaussian bandits;
# regret is flat for a good way around them.
_BOLDNESS, _PAYBACK_PULLS = 1.5, 12.0
_TAIL_PARTS, _LEAST_TAIL = 3, 8  # a tail is fitted to the top third of the values, if that holds this many


def put_row(table: np.ndarray, index: int, row: float | np.ndarray) -> np.ndarray:
    """Set a row of `table` in place, or add it to a copy if `index` is one past the last."""
    if index == len(table):
        table = np.concatenate([table, np.empty((1, *table.shape[1:]), table.dtype)])
    table[index] = row
    return table


@dataclass
class Scores:
    """Sufficient statistics of each lever's pulls. Every array has shape (levers,)."""

    counts: np.ndarray
    means: np.ndarray
    squares: np.ndarray  # summed squared deviations from the mean

    @classmethod
    def empty(cls, levers: int) -> Scores:
        return cls(np.zeros(levers, dtype=np.int64), np.zeros(levers), np.zeros(levers))

    def add(self, lever: int, score: float) -> None:
        """Count one pull, by Welford's method, which keeps its precision under a large offset."""
        surprise = score - self.means[lever]
        self.counts[lever] += 1
        self.means[lever] += surprise / self.counts[lever]
        self.squares[lever] += surprise * (score - self.means[lever])

    def forget(self, lever: int) -> None:
        """Make `lever` one that was never pulled. It may be one past the last."""
        self.counts, self.means, self.squares = (
            put_row(table, lever, 0) for table in (self.counts, self.means, self.squares)
        )


class Belief(NamedTuple):
    """The levers' true means, as `mean + own * u + shared @ z`, with u and z standard normal."""

    mean: np.ndarray  # (levers,)
    own: np.ndarray  # (levers,), the scale of the doubt that is one lever's alone
    shared: np.ndarray  # (levers, factors), the doubt that levers have in common
    noise: np.ndarray  # (levers,), the variance of one pull

    def draw(self, rng: np.random.Generator, temperature: float = 1.0) -> np.ndarray:
        """One guess at all the means, shape (levers,), with its spread multiplied by `temperature`."""
        levers, factors = self.shared.shape
        draws = rng.standard_normal(levers + factors)
        return self.mean + temperature * (self.own * draws[:levers] + self.shared @ draws[levers:])

    def optimism(self, pulls_left: float) -> np.ndarray:
        """What learning more about each lever is worth per pull, shape (levers,).

        This has the form of a finite-horizon Gittins index: the doubt about a lever, times a number of
        deviations that grows with the pulls left and with the share of that doubt that one pull removes.
        """
        return _optimism(*self, float(pulls_left))


@cached_njit()
def _optimism(
    mean: np.ndarray, own: np.ndarray, shared: np.ndarray, noise: np.ndarray, left: float
) -> np.ndarray:
    leader, bonus = mean.argmax(), np.empty(len(mean))
    for i in range(len(mean)):
        variance = own[i] ** 2
        for j in range(shared.shape[1]):  # doubt that moves the leader just as much changes no choice
            variance += (shared[i, j] - shared[leader, j]) ** 2
        removed = variance / (variance + noise[i])
        bonus[i] = math.sqrt(_BOLDNESS * variance * math.log1p(left * removed / _PAYBACK_PULLS))
    return bonus


def upper_quantile(values: np.ndarray, deviations: float) -> float:
    """A generous estimate of the quantile that lies this many `deviations` above a normal's mean.

    It fits an exponential tail to the top of `values`, and is infinite if they are too few.
    """
    if (top := len(values) // _TAIL_PARTS) < _LEAST_TAIL:
        return math.inf
    threshold, *above = np.sort(values)[-top - 1 :].tolist()
    share = 0.5 * math.erfc(deviations / math.sqrt(2.0))
    return threshold + (sum(above) / top - threshold) * math.log(top / (len(values) * share))


@dataclass
class Forecast:
    """What a simulator expects the levers to score: `mean + factors @ z`, with z standard normal."""

    mean: np.ndarray  # (levers,)
    factors: np.ndarray  # (levers, factors), how the levers rise and fall together from model to model
    noise: float  # the variance of one pull under one model

    def scaled(self, factor: float) -> Forecast:
        return Forecast(factor * self.mean, factor * self.factors, factor**2 * self.noise)

    @property
    def variance(self) -> float:
        """The variance of a score, over levers, models and pulls."""
        return float(self.mean.var() + np.square(self.factors).sum(axis=1).mean() + self.noise)
