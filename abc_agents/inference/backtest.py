"""Fits forecast bands to the errors that the same forecasts make on real steps.

A simulator that is not exact errs otherwise than its noise says, and more so in some conditions than others.
"""

import numpy as np

from abc_agents.inference.gauging import without_stale
from abc_agents.inference.history import Episode, History
from abc_agents.inference.particles import Particles
from abc_agents.inference.paths import Predictor, spans
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles

_ORIGINS, _PATHS, _STEPS, _LEAD_IN = 64, 16, 10_000, 20  # of the forecasts of the real steps
_RECENT_ORIGINS = 4  # in the readings before a gap
_MARGIN = 1.5  # times their variance, which a band keeps, since those steps were fitted
_SMOOTHING = 1.5  # horizons within this factor of each other share their errors


class Backtest:
    """The errors of the best parameters' forecasts of the steps that they were fitted to."""

    def __init__(
        self, problem: Problem, particles: Particles, history: History, longest: int, rng: np.random.Generator
    ) -> None:
        assert particles.best is not None
        self._problem, self._longest = problem, longest
        self._least = _MARGIN if particles.diagnostics.get("misfit") else 1.0
        self._predictor = Predictor(problem, particles, particles.best[:, None], _PATHS, rng)
        length = min(2 * longest + _STEPS // _ORIGINS, _STEPS)
        history = _stretches(without_stale(problem.gauges, history), length)
        sums = self._sums(history, _ORIGINS)
        horizons, totals = np.arange(sums.shape[1]), sums.cumsum(axis=1)
        high = np.minimum(horizons * _SMOOTHING, len(horizons) - 1).astype(int)
        squares, variances, counts = totals[:, high] - totals[:, (horizons / _SMOOTHING).astype(int)]
        # No forecast gets surer by looking further ahead.
        means = np.maximum([squares, variances], 0.0) / np.maximum(counts, 1)
        self._squares, self._variances = np.maximum.accumulate(means, axis=1)

    @staticmethod
    def applies(particles: Particles) -> bool:
        """Whether the simulator was found not to be exact."""
        rough = particles.state_noise is not None and particles.state_noise.any()
        return particles.best is not None and bool(rough or particles.diagnostics.get("misfit"))

    def adjustments(self, episode: Episode, horizons: np.ndarray) -> np.ndarray:
        """For each reading, the share of the predicted spread to keep, and the variance to add."""
        at = np.minimum(horizons, len(self._squares) - 1), np.arange(horizons.shape[1])
        squares, variances = self._squares[at] * self._inflation(episode), self._variances[at]
        kept = np.sqrt(np.minimum((_MARGIN * squares + 1e-300) / (variances + 1e-300), 1.0))
        return np.array([kept, np.maximum(self._least * squares - variances, 0.0)])

    def _inflation(self, episode: Episode) -> np.ndarray:
        """For each reading, how much worse than usual those before it were forecast, in variance.

        An error in one channel spreads to the others, so none gets less than their mean.
        """
        factors, totals, done = np.ones(episode.observations.shape), np.zeros((2, self._squares.shape[1])), 0
        (fresh,) = without_stale(self._problem.gauges, [episode])
        for first, last, simulated in spans(np.isnan(episode.observations)):
            if not simulated:
                continue
            if first > done:
                recent = fresh.part(max(done, first - _RECENT_ORIGINS * self._longest), first)
                squares, _, counts = self._sums([recent], _RECENT_ORIGINS)[:, : len(self._squares)]
                totals += squares.sum(axis=0), (counts * self._squares[: len(counts)]).sum(axis=0)
            if (known := totals[1] > 0).any():
                ratios = np.divide(totals[0], totals[1], out=np.zeros(len(known)), where=known)
                factors[first + 1 :] = np.maximum(ratios, max(ratios[known].mean(), 1.0))
            done = last
        return factors

    def _sums(self, history: History, origins: int) -> np.ndarray:
        """Of squared errors, of predicted variances and of ones: (3, horizons from 0, channels)."""
        problem, predictor, longest = self._problem, self._predictor, self._longest
        sums = np.zeros((3, min(longest, max(map(len, history))) + 1, len(problem.gauges.low)))
        stride = max(sum(map(len, history)) // origins, 1)
        lead_in = _LEAD_IN if problem.sensors.hidden.any() else 0  # for the filter to find what is hidden
        for episode in history:
            beliefs, done = predictor.start(episode), 0
            for origin in range(min(lead_in, len(episode) // 2), len(episode), stride):
                beliefs = predictor.follow(episode, beliefs, done, origin)[0] if origin else beliefs
                done, end = origin, min(origin + longest, len(episode))
                for span, values in predictor.simulate(episode, beliefs, origin, end):
                    values = values.clip(problem.gauges.low[:, None], problem.gauges.high[:, None])
                    errors = (values - episode.observations[span, :, None]).swapaxes(0, 1)
                    errors = wrap_angles(errors, problem.sensors.angle_channels).swapaxes(0, 1)
                    variance = errors.var(axis=2, ddof=1)
                    found = [errors.mean(axis=2) ** 2 - variance / _PATHS, variance, np.ones_like(variance)]
                    sums[:, span.start - origin : span.stop - origin] += np.where(
                        np.isfinite(variance), found, 0
                    )
        return sums


def _stretches(history: History, length: int) -> History:
    """Evenly spaced parts of a long history."""
    if sum(map(len, history)) <= _STEPS:
        return history
    parts = [e.part(first, first + length) for e in history for first in range(0, len(e), length)]
    return parts[:: -(-len(parts) // max(_STEPS // max(map(len, parts)), 1))]
