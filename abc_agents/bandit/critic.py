"""The critic: it keeps each lever's scores, and chooses the next by the Bayesian control rule."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from abc_agents.bandit.belief import Belief, Forecast, Scores, put_row
from abc_agents.bandit.hierarchy import condition, describe, fit_spread, lever_noise
from abc_agents.codec import saveable

_TEMPERATURE = 0.1
_GUESS_PULLS = 2.0  # how many repeated pulls the first guess at the noise is worth
_SIMULATOR_ERROR = 0.25  # its typical error before any real pull, as a share of the differences it predicts


@saveable
@dataclass(frozen=True)
class GaussianCritic:
    """The paper's model: independent Gaussian beliefs about the levers, and a known precision of rewards.

    Args:
        precision: One over the variance of a pull's score; the paper's lambda.
        prior_mean: Each lever's expected score before any pull; the paper's m.
        prior_precision: One over the variance of that guess; the paper's p.
    """

    precision: float
    prior_mean: float = 0.0
    prior_precision: float = 1.0

    def __post_init__(self) -> None:
        for name in "precision", "prior_precision":
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"`{name}` must be positive and finite, not {getattr(self, name)!r}.")
        if not math.isfinite(self.prior_mean):
            raise ValueError(f"`prior_mean` must be finite, not {self.prior_mean!r}.")

    def belief(self, scores: Scores) -> Belief:
        """The result of m <- (p m + lambda r) / (p + lambda) and p <- p + lambda, for every score r."""
        gained = self.precision * scores.counts
        precision = self.prior_precision + gained
        mean = (self.prior_precision * self.prior_mean + gained * scores.means) / precision
        return Belief(
            mean, 1.0 / np.sqrt(precision), np.empty((len(mean), 0)), np.full(len(mean), 1 / self.precision)
        )


@saveable
@dataclass
class Critic:
    """The scores so far, and the model that turns them into a belief.

    Attributes:
        known: The paper's model, in place of the one in `hierarchy`.
        forecast: A simulator's expectations, in the units of the scores.
        spread: As last fitted. A fit costs some thirty beliefs, so it is renewed only as the data grow.
        fresh_for: How many more pulls that fit will serve.
    """

    scores: Scores
    known: GaussianCritic | None = None
    forecast: Forecast | None = None
    spread: float = 0.0
    fresh_for: int = 0

    @property
    def clueless(self) -> bool:
        """Whether every pull so far has scored the same."""
        return self.known is None and not self.spread

    @property
    def judged(self) -> np.ndarray:
        """Which levers have been played, for real or in a simulator, shape (levers,)."""
        return (self.scores.counts > 0) | (self.forecast is not None)

    def record(self, lever: int, score: float) -> None:
        """Learn from one pull."""
        self.scores.add(lever, score)
        self.fresh_for -= 1
        if self.known is None and self.fresh_for <= 0 and (model := self._regression()):
            self.spread = fit_spread(*model.data, model.typical)
            self.fresh_for = np.count_nonzero(self.scores.counts) // 4

    def replace(self, lever: int, parent: int | None) -> None:
        """Make `lever` a new one, which a simulator would expect to be like `parent`, or else average."""
        self.scores.forget(lever)
        if (forecast := self.forecast) is not None:
            forecast.mean, forecast.factors = (
                put_row(table, lever, table.mean(axis=0) if parent is None else table[parent])
                for table in (forecast.mean, forecast.factors)
            )

    def belief(self) -> Belief | None:
        """The posterior, or None while no two scores differ and so nothing gives them a scale."""
        if self.known is not None:
            return self.known.belief(self.scores)
        if (model := self._regression()) is None:
            return None
        mean, own, shared = condition(*model.data, self.spread or model.typical)
        return Belief(model.expected + mean, own, shared, model.noise)

    def choose(self, rng: np.random.Generator, pulls_left: float, temperature: float | None = None) -> int:
        """Lines 4 and 5 of Algorithm 1: draw all the means from the belief, and take the highest.

        Args:
            pulls_left: How many pulls can still profit from this one.
            temperature: Multiplies the draws' spread. None narrows them, and explores by optimism instead,
                which unlike chance takes account of `pulls_left`.
        """
        if (belief := self.belief()) is None:
            return self.least_pulled(rng)
        if temperature is None:
            return int((belief.draw(rng, _TEMPERATURE) + belief.optimism(pulls_left)).argmax())
        return int(belief.draw(rng, temperature).argmax())

    def least_pulled(self, rng: np.random.Generator) -> int:
        """One of the levers with the fewest pulls."""
        return int(np.argmin(self.scores.counts + rng.random(len(self.scores.counts))))

    def best(self) -> int:
        """The judged lever with the highest expected score."""
        if (belief := self.belief()) is None:
            return int(self.scores.counts.argmax())
        return int(np.where(self.judged, belief.mean, -np.inf).argmax())

    def _regression(self) -> "_Regression | None":
        counts, means, squares = self.scores.counts, self.scores.means, self.scores.squares
        centre, variance, noise_sum, repeats = describe(counts, means, squares)
        # Until levers are pulled again, take half of their differences to be noise.
        guess = variance / 2 or noise_sum / max(repeats, 1.0)
        forecast = self.forecast
        predicted = 0.0 if forecast is None else forecast.variance
        if forecast is not None and predicted > 0:
            simulated, weight = forecast.noise + 1e-4 * predicted, 1 / max(counts.sum() - 1, 1)
            guess = simulated**weight * (guess or simulated) ** (1 - weight)
        if guess <= (1e-13 * centre) ** 2:
            return None
        pooled = (noise_sum + _GUESS_PULLS * guess) / (repeats + _GUESS_PULLS)
        noise, errors = lever_noise(counts, squares, pooled)

        if forecast is None or predicted == 0:
            typical = math.sqrt(variance + pooled)
            offset = np.full((len(counts), 1), 10.0 * typical)  # as good as flat
            return _Regression(centre, (means - centre, errors, offset, 0), typical, noise)
        slope = (forecast.mean - forecast.mean.mean()) / math.sqrt(predicted)
        design = np.column_stack([np.full(len(counts), 2.0), 2.0 * slope, forecast.factors])
        typical = _SIMULATOR_ERROR * math.sqrt(predicted)
        return _Regression(forecast.mean, (means - forecast.mean, errors, design, 2), typical, noise)


class _Regression(NamedTuple):
    expected: float | np.ndarray
    data: tuple[np.ndarray, np.ndarray, np.ndarray, int]  # the first arguments of `condition`
    typical: float
    noise: np.ndarray
