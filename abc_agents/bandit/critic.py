"""The critic: it keeps each lever's scores, and chooses the next by the Bayesian control rule."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from abc_agents.bandit.belief import Belief, Forecast, Scores, put_row, upper_quantile
from abc_agents.bandit.hierarchy import condition, describe, fit_spread, lever_noise, pool_noise, widen

_TEMPERATURE = 0.15  # enough to make up for errors in the fit, and to send parallel envs to different levers
_SIMULATOR_ODDS = 0.3  # that it is of use; low, as trusting a wrong one costs more than doubting a right one
_SIMULATOR_ERROR = 0.4  # its typical error before any real pull, as a share of the differences it predicts
_SIMULATOR_NOISE = 1e-4  # the least noise to expect, as a share of its variance; a real system is never exact
_TREND = (
    2.0  # the prior on its offset and its slope, in spreads: either may well outweigh a lever's own error
)
_FLAT = 10.0  # the prior on the levers' offset without one, in typical scores; as good as flat
_TESTED = 3  # levers pulled before it can be overruled; a free offset explains fewer too easily
_TIED = (
    8  # levers that a forecast ties together teach each other, so optimism counts a share of the pulls left
)
_FARTHEST = 4.0  # deviations to which the scores' own tail is extrapolated
_FITS_PER_ROUND = 4  # refits of the spread in as many pulls as there are pulled levers
# Audits start once the forecast has had its chance, and come at a rate that costs a logarithm of the pulls.
_FIRST_AUDIT, _AUDITS = 32, 3
# The noise of this many front runners is measured, once there are so many pulls per lever to spare.
_RUNNERS, _AMPLE_PULLS = 16, 15
_LATE = 4  # with under a quarter as many pulls left as made, a neglected lever could not repay them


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


class _Regression(NamedTuple):
    """The model in `hierarchy`, set up for the scores so far."""

    expected: float | np.ndarray
    data: tuple[np.ndarray, np.ndarray, np.ndarray, int]  # the first arguments of `condition`
    typical: float  # the scale of the spread's prior
    noise: np.ndarray  # (levers,), the variance of one pull
    pooled: float  # the same for a typical lever


@dataclass
class Critic:
    """The scores so far, and the model that turns them into a belief.

    Attributes:
        known: The paper's model, in place of the one in `hierarchy`.
        forecast: A simulator's expectations, in the units of the scores.
        overruled: Whether the real scores are explained better without the forecast than with it.
        spread: As last fitted. A fit costs some thirty beliefs, so it is renewed only as the data grow.
        reliability: The share of a score's variance that is the lever's doing and not noise, by that fit.
        fresh_for: How many more pulls that fit will serve.
    """

    scores: Scores
    known: GaussianCritic | None = None
    forecast: Forecast | None = None
    overruled: bool = False
    spread: float = 0.0
    reliability: float = 1.0
    fresh_for: int = 0

    @property
    def informed(self) -> bool:
        """Whether the belief draws on a forecast."""
        return self.forecast is not None and not self.overruled

    @property
    def clueless(self) -> bool:
        """Whether every pull so far has scored the same."""
        return self.known is None and not self.spread

    @property
    def judged(self) -> np.ndarray:
        """Which levers have been played, for real or in a trusted simulator, shape (levers,)."""
        return (self.scores.counts > 0) | self.informed

    def record(self, lever: int, score: float) -> None:
        """Learn from one pull."""
        self.scores.add(lever, score)
        self.fresh_for -= 1
        if self.known is None and self.fresh_for <= 0:
            self._fit()

    def inform(self, forecast: Forecast) -> None:
        """Adopt a forecast, which may cover new levers."""
        for lever in range(len(self.scores.counts), len(forecast.mean)):
            self.scores.forget(lever)
        self.forecast = forecast
        self.refit()

    def refit(self) -> None:
        """Fit the model to the scores as they are."""
        if self.known is None and self.scores.counts.any():
            self._fit()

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
        if (model := _regression(self.scores, self.forecast if self.informed else None)) is None:
            return None
        mean, own, shared = condition(*model.data, self.spread or model.typical)
        own = widen(own, model.noise, self.scores.counts, model.pooled)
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
        if temperature is not None:
            return int(belief.draw(rng, temperature).argmax())
        optimism = belief.optimism(pulls_left / _TIED if self.informed else pulls_left)
        index = belief.draw(rng, _TEMPERATURE) + optimism
        lever = int(index.argmax())
        if self.known is not None:
            return lever
        if self.informed and _audit_due(self.scores.counts, pulls_left, rng):
            return self.least_pulled(rng)
        if (neglected := _neglected(self.scores.counts, index, pulls_left)) is not None:
            return neglected
        if not self.scores.counts[lever] and (tried := self.scores.counts > 0).any():
            # Where the best levers crowd under a ceiling, as checkpoints do, a normal prior takes the long
            # way down to the worst for a sign that untried ones may be as far above. The scores know better.
            rival = int(np.where(tried, index, -np.inf).argmax())
            deviations = min(optimism[lever] / belief.own[lever], _FARTHEST)
            if upper_quantile(self.scores.means[tried], deviations) < index[rival]:
                return rival
        return lever

    def least_pulled(self, rng: np.random.Generator, unscored: np.ndarray | int = 0) -> int:
        """One of the levers with the fewest pulls, counting each one's `unscored` pulls too."""
        return int(np.argmin(self.scores.counts + unscored + rng.random(len(self.scores.counts))))

    def best(self) -> int:
        """The judged lever with the highest expected score."""
        if (belief := self.belief()) is None:
            return int(self.scores.counts.argmax())
        return int(np.where(self.judged, belief.mean, -np.inf).argmax())

    def _fit(self) -> None:
        cold = _regression(self.scores, None)
        informed = self.forecast and _regression(self.scores, self.forecast)
        if informed:
            self.spread, evidence = fit_spread(*informed.data, informed.typical)
            # The rival gets the same noise, and a scale that was not read off the very scores it explains.
            scale = max(informed.typical / _SIMULATOR_ERROR, cold.typical if cold else 0.0)
            residuals = self.scores.means - self.scores.means[self.scores.counts > 0].mean()
            offset = np.full((len(residuals), 1), _TREND * scale)
            rival = fit_spread(residuals, informed.data[1], offset, 0, scale)[1]
            tested = np.count_nonzero(self.scores.counts) >= _TESTED
            # Equal scores that are as good as was promised are a ceiling, and say nothing against it.
            tested &= bool(cold) or informed.data[0][self.scores.counts > 0].mean() < -informed.typical
            self.overruled = bool(tested and rival > evidence + math.log(_SIMULATOR_ODDS))
        else:
            self.overruled = self.forecast is not None
        if not self.informed:
            self.spread = fit_spread(*cold.data, cold.typical)[0] if cold else 0.0
        if cold:
            self.reliability = self.spread**2 / (self.spread**2 + cold.pooled)
        self.fresh_for = int(np.count_nonzero(self.scores.counts)) // _FITS_PER_ROUND if self.spread else 0


def _audit_due(counts: np.ndarray, pulls_left: float, rng: np.random.Generator) -> bool:
    """Whether to try an untried lever, since a forecast is never caught out on those it keeps from play."""
    pulls = int(counts.sum())
    return _FIRST_AUDIT <= pulls < 2 * pulls_left and not counts.all() and rng.random() < _AUDITS / pulls


def _neglected(counts: np.ndarray, index: np.ndarray, pulls_left: float) -> int | None:
    """A lever among the front runners that has had too few pulls for its own noise to be known.

    A lever far noisier than the others could otherwise be written off on one unlucky score. The least
    number of pulls grows with the logarithm of all pulls, and so does its cost.
    """
    pulls = int(counts.sum())
    if pulls < _AMPLE_PULLS * len(counts) or pulls_left < pulls / _LATE:
        return None
    runners = np.argsort(index)[-_RUNNERS:]
    lever = int(runners[counts[runners].argmin()])
    return lever if counts[lever] + 1 <= math.log(pulls / (2 * len(counts))) else None


def _regression(scores: Scores, forecast: Forecast | None) -> _Regression | None:
    """None if neither the scores nor the forecast vary at all."""
    counts, means = scores.counts, scores.means
    centre, variance, within = describe(counts, means, scores.squares)
    # Until levers are pulled again, take half of their differences to be noise.
    guess = variance / 2 or within
    if forecast is not None:
        if not (predicted := forecast.variance):
            return None
        simulated, weight = forecast.noise + _SIMULATOR_NOISE * predicted, 1 / max(counts.sum() - 1, 1)
        guess = simulated**weight * (guess or simulated) ** (1 - weight)
    if guess <= (1e-13 * centre) ** 2:  # no more than rounding
        return None
    pooled = pool_noise(counts, scores.squares, guess)
    noise, errors = lever_noise(counts, scores.squares, pooled)

    if forecast is None:
        typical = math.sqrt(variance + pooled)
        offset = np.full((len(counts), 1), _FLAT * typical)
        return _Regression(centre, (means - centre, errors, offset, 0), typical, noise, pooled)
    slope = (forecast.mean - forecast.mean.mean()) / math.sqrt(predicted)
    design = np.column_stack([np.full(len(counts), _TREND), _TREND * slope, forecast.factors])
    typical = _SIMULATOR_ERROR * math.sqrt(predicted)
    return _Regression(forecast.mean, (means - forecast.mean, errors, design, 2), typical, noise, pooled)
