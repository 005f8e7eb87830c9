"""The posterior predictive of missing readings: filter up to each gap, and simulate through it.

A simulator that is not exact errs otherwise than its noise says. So its bands are fitted to the errors that
the same forecasts make on the real steps that it was fitted to.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from abc_agents.core import Guess, Memory
from abc_agents.inference.gauging import without_stale
from abc_agents.inference.history import Episode, History
from abc_agents.inference.likelihoods.prediction_error import first_guesses
from abc_agents.inference.particles import Particles
from abc_agents.simulation.cubature import CubatureFilter, Noise
from abc_agents.simulation.kalman import PREDICTIONS
from abc_agents.simulation.kernels import free_run
from abc_agents.simulation.particle_filter import ParticleFilter, random_numbers
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import scheduled, under, wrap_angles

SCORES = np.linspace(-3.0, 3.0, 25)
"""The normal scores of the quantiles that are kept."""

_DRAWS, _PATHS, _FEWEST_PATHS = 64, 512, 64  # parameter sets, and paths shared among them
_SECONDS = 10.0  # nominal, for which a costly simulator gets fewer
_SHORT_GAP = 4  # rows, through which the filter's own predictions serve
_CHUNK = 1000  # rows at a time, to bound memory
_FILTER_PARTICLES = 256
_LEAST_NOISE = 1e-4  # of a channel's or a variable's scale, as in the fit
_ORIGINS, _TEST_PATHS, _TEST_STEPS, _LEAD_IN = 64, 16, 10_000, 20  # of the forecasts of the real steps
_MARGIN = 1.5  # times their variance, which a band keeps, since those steps were fitted
_SMOOTHING = 1.5  # horizons within this factor of each other share their errors


def predict(
    problem: Problem, particles: Particles, history: History, log: History, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The mean, (m,), and the quantiles, (m, scores), of each of a log's m missing readings, row by row."""
    problem = problem.read_by(particles.gauges)
    rows = sum(len(episode) + 1 for episode in log)
    paths = int(np.clip(problem.steps_in(_SECONDS) / rows, _FEWEST_PATHS, _PATHS)) // _DRAWS * _DRAWS
    predictor = _Predictor(problem, particles, particles.draw(_DRAWS, rng), paths, rng)
    horizons = [_horizons(episode) for episode in log]
    adjustments = _adjustments(problem, particles, history, max(int(each.max()) for each in horizons), rng)
    means, quantiles = [np.zeros(0)], [np.zeros((0, len(SCORES)))]
    for episode, horizon in zip(log, horizons, strict=True):
        for span, values in predictor.samples(episode):
            missing = horizon[span] > 0
            channels = np.nonzero(missing)[1]
            kept, extra = adjustments[
                :, np.minimum(horizon[span][missing], adjustments.shape[1] - 1), channels
            ]
            values = _as_read(problem, values[missing], channels, kept, extra, rng)
            means.append(np.nanmean(values, axis=1))
            quantiles.append(_quantiles(values))
    return np.concatenate(means), np.concatenate(quantiles)


class _Predictor:
    """Samples of what the sensors would show, before any rounding or clipping."""

    def __init__(
        self, problem: Problem, particles: Particles, params: np.ndarray, paths: int, rng: np.random.Generator
    ) -> None:
        self._problem, self._params, self._paths, self._rng = problem, params, paths, rng
        survey, lanes = problem.survey, params.shape[1]
        sensors, state = (
            np.zeros_like(scale) if noise is None else noise
            for noise, scale in (
                (particles.sensor_noise, survey.observation_scale),
                (particles.state_noise, survey.state_scale),
            )
        )
        # Where forecasts were fitted, step errors have a pattern, and adding them as noise would only blur.
        self._sensors, self._kicks = sensors, state * (not particles.diagnostics.get("forecast_horizon"))
        self._counting = bool(particles.diagnostics.get("filter_particles"))
        self._filters: list[Any]
        if self._counting:
            setting = random_numbers(problem, _FILTER_PARTICLES, rng)._replace(noise=np.r_[0.0, 0.0, sensors])
            self._filters = [
                ParticleFilter(problem, each[:, None], setting, rng, predicting=True) for each in params.T
            ]
        else:
            least = np.maximum(_LEAST_NOISE * survey.observation_scale, 0.1 * problem.gauges.step)
            levels = np.maximum(sensors, least), np.maximum(state, _LEAST_NOISE**2 * survey.state_scale)
            noise = Noise(*(np.repeat(level[:, None], lanes, axis=1) for level in levels))
            self._filters = [CubatureFilter(problem, params, noise, PREDICTIONS)]
        self._lanes = lanes // len(self._filters)

    def samples(self, episode: Episode) -> Iterator[tuple[slice, np.ndarray]]:
        """Spans of rows that have missing readings, and samples for those, (rows, channels, paths)."""
        (fresh,), missing = without_stale(self._problem.gauges, [episode]), np.isnan(episode.observations)
        beliefs = self.start(fresh)
        if missing[0].any():
            states = self._states(beliefs)
            seen = self._problem.model.observe(states, under(self._params, _inputs(episode, 0)))
            yield slice(0, 1), self._sensed(seen[None])
        for first, last, simulated in _spans(missing):
            if simulated:
                yield from self.simulate(episode, beliefs, first, last)
            if last < len(episode) or not simulated:
                beliefs, means, sds = self.follow(fresh, beliefs, first, last)
            if not simulated and missing[first + 1 : last + 1].any():
                means, sds = (np.tile(each, self._paths // each.shape[2]) for each in (means, sds))
                yield slice(first + 1, last + 1), means + sds * self._rng.standard_normal(means.shape)

    def start(self, episode: Episode) -> list[Memory]:
        guess = Guess(
            *(part.repeat(self._lanes, axis=-1) for part in first_guesses(self._problem, [episode]))
        )
        first = episode.observations[0][:, None].repeat(self._lanes, axis=1)
        if self._counting and episode.from_reset:
            return [each.reset(first, _inputs(episode, 0)) for each in self._filters]
        return [each.start(guess, first, _inputs(episode, 0))[0] for each in self._filters]

    def follow(
        self, episode: Episode, beliefs: list[Memory], first: int, last: int
    ) -> tuple[list[Memory], np.ndarray, np.ndarray]:
        """The beliefs at row `last`, and the means and deviations of missing readings after row `first`."""
        readings = np.c_[np.full((last - first, 2), np.nan), episode.observations[first + 1 : last + 1]]
        arguments = episode.actions[first:last, :, None], readings[..., None].repeat(self._lanes, axis=2)
        inputs = _inputs(episode, slice(first, last + 1))
        runs = [
            each.run(belief, *arguments, inputs) for each, belief in zip(self._filters, beliefs, strict=True)
        ]
        means, sds = (np.concatenate([found[part][:, 2:] for _, found in runs], axis=2) for part in range(2))
        return [belief for belief, _ in runs], means, sds

    def simulate(
        self, episode: Episode, beliefs: list[Memory], first: int, last: int
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Like `samples` for the rows after `first`, with no regard for any readings in them."""
        model, rng, states = self._problem.model, self._rng, self._states(beliefs)
        for start, stop in pairwise([*range(first, last, _CHUNK), last]):
            inputs = _inputs(episode, slice(start, stop + 1))
            params = self._params[None] if inputs is None else scheduled(self._params, inputs)
            kicks = (
                self._kicks[:, None] * rng.standard_normal((stop - start, *states.shape))
                if self._kicks.any()
                else None
            )
            noise = (
                rng.standard_normal((stop - start, model.noise_size, self._paths))
                if model.noisy_steps
                else None
            )
            seen, states = free_run(model, states, episode.actions[start:stop, :, None], params, kicks, noise)
            yield slice(start + 1, stop + 1), self._sensed(seen[1:])

    def _states(self, beliefs: list[Memory]) -> np.ndarray:
        """A state for each path. Path `i` is under parameter set `i % draws`."""
        cloud = np.concatenate([belief[0] for belief in beliefs], axis=2)
        (size, points, lanes), each = cloud.shape, self._paths // cloud.shape[2]
        if self._counting:
            return cloud[:, self._rng.integers(points, size=each)].reshape(size, -1)
        mixtures = self._rng.standard_normal((points, each, lanes)) / np.sqrt(points)
        mean = cloud.mean(axis=1, keepdims=True)
        return (mean + np.einsum("spl,pel->sel", cloud - mean, mixtures)).reshape(size, -1)

    def _sensed(self, seen: np.ndarray) -> np.ndarray:
        sd = self._sensors[:, None] * np.hypot(1.0, self._problem.gauges.growth[:, None] * seen)
        return seen + sd * _mirrored(self._rng, seen.shape)


def _inputs(episode: Episode, rows: int | slice) -> np.ndarray | None:
    return None if episode.inputs is None else episode.inputs[rows][..., None]


def _mirrored(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Standard-normal draws that leave the mean over the last axis as it is."""
    half = rng.standard_normal((*shape[:-1], shape[-1] // 2))
    return np.concatenate([half, -half], axis=-1)


def _spans(missing: np.ndarray) -> Iterator[tuple[int, int, bool]]:
    """Steps from one row to another, and whether they are a long gap with no reading at all."""
    edges = np.flatnonzero(np.diff(np.r_[False, missing[1:].all(axis=1), False])).reshape(-1, 2)
    end, done = int(np.flatnonzero(missing.any(axis=1)).max(initial=0)), 0
    for first, last in [
        *(gap for gap in edges.tolist() if gap[1] - gap[0] > _SHORT_GAP or gap[1] == end),
        (end, end),
    ]:
        yield from ((start, stop, False) for start, stop in pairwise([*range(done, first, _CHUNK), first]))
        if last > first:
            yield first, last, True
        done = last


def _horizons(episode: Episode) -> np.ndarray:
    """For each reading, how many rows ago its channel was last read: 0 if it is not missing."""
    times = np.arange(len(episode) + 1)[:, None]
    return times - np.maximum.accumulate(np.where(np.isnan(episode.observations), -1, times))


def _adjustments(
    problem: Problem, particles: Particles, history: History, longest: int, rng: np.random.Generator
) -> np.ndarray:
    """The share of the predicted spread to keep, and the variance to add: (2, horizons from 0, channels)."""
    none = np.array([1.0, 0.0])[:, None, None].repeat(len(problem.survey.observation_scale), axis=2)
    rough = particles.diagnostics.get("misfit") or (
        particles.state_noise is not None and particles.state_noise.any()
    )
    if not (rough and longest and particles.best is not None):
        return none
    history = _stretches(
        without_stale(problem.gauges, history), min(2 * longest + _TEST_STEPS // _ORIGINS, _TEST_STEPS)
    )
    predictor = _Predictor(problem, particles, particles.best[:, None], _TEST_PATHS, rng)
    sums = np.zeros((3, min(longest, max(map(len, history))) + 1, none.shape[2]))
    stride = max(sum(map(len, history)) // _ORIGINS, 1)
    for episode in history:
        beliefs, done = predictor.start(episode), 0
        for origin in range(min(_LEAD_IN, len(episode) // 2), len(episode), stride):
            beliefs, done = predictor.follow(episode, beliefs, done, origin)[0] if origin else beliefs, origin
            for span, values in predictor.simulate(
                episode, beliefs, origin, min(origin + longest, len(episode))
            ):
                values = values.clip(problem.gauges.low[:, None], problem.gauges.high[:, None])
                errors = (values - episode.observations[span, :, None]).swapaxes(0, 1)
                errors = wrap_angles(errors, problem.sensors.angle_channels).swapaxes(0, 1)
                variance = errors.var(axis=2, ddof=1)
                found = [errors.mean(axis=2) ** 2 - variance / _TEST_PATHS, variance, np.ones_like(variance)]
                sums[:, span.start - origin : span.stop - origin] += np.where(
                    np.isfinite(variance), found, 0.0
                )
    horizons, totals = np.arange(sums.shape[1]), sums.cumsum(axis=1)
    low, high = (
        (horizons / _SMOOTHING).astype(int),
        np.minimum(horizons * _SMOOTHING, len(horizons) - 1).astype(int),
    )
    squares, variances, counts = totals[:, high] - totals[:, low]
    # No forecast gets surer by looking further ahead.
    squares, variances = np.maximum.accumulate(
        np.maximum([squares, variances], 0.0) / np.maximum(counts, 1), axis=1
    )
    kept = np.sqrt(np.minimum((_MARGIN * squares + 1e-300) / (variances + 1e-300), 1.0))
    return np.array([kept, np.maximum(squares - variances, 0.0)])


def _stretches(history: History, length: int) -> History:
    """Evenly spaced parts of a long history."""
    if sum(map(len, history)) <= _TEST_STEPS:
        return history
    parts = [e.part(first, first + length) for e in history for first in range(0, len(e), length)]
    return parts[:: -(-len(parts) // max(_TEST_STEPS // max(map(len, parts)), 1))]


def _as_read(
    problem: Problem,
    values: np.ndarray,
    channels: np.ndarray,
    kept: np.ndarray,
    extra: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Samples, (m, paths), of these channels with their spread adjusted, as the gauges would show them."""
    step, low, high = (each[channels, None] for each in problem.gauges[:3])
    values = np.where(np.isfinite(values), values, np.nan)
    if (
        angles := np.isin(channels, problem.sensors.angle_channels)
    ).any():  # they may lie on both sides of pi
        middle = np.nanmedian(values[angles], axis=1, keepdims=True)
        values[angles] = middle + wrap_angles((values[angles] - middle)[None], (0,))[0]
    if (kept < 1).any():
        values -= (1 - kept[:, None]) * (values - np.nanmean(values, axis=1, keepdims=True))
    if extra.any() or step.any():
        values += np.sqrt(extra[:, None] + step**2 / 12) * _mirrored(rng, values.shape)
    return values.clip(low, high)


def _quantiles(values: np.ndarray) -> np.ndarray:
    """Of each row, less the paths that broke down.

    Counts are spread evenly over their units. A band with whole ends would hold more than its share.
    """
    if (whole := (values % 1 == 0).all(axis=1)).any():
        counted = values[whole]
        spread = counted + np.linspace(-0.5, 0.5, values.shape[1])
        values[whole] = spread.clip(counted.min(axis=1, keepdims=True), counted.max(axis=1, keepdims=True))
    ordered, counts = np.sort(values, axis=1), np.isfinite(values).sum(axis=1, keepdims=True)
    places = np.clip(special.ndtr(SCORES) * (counts + 1) - 1, 0, np.maximum(counts - 1, 0))
    below, above = (
        np.take_along_axis(ordered, rounded(places).astype(int), 1) for rounded in (np.floor, np.ceil)
    )
    return below + (places % 1) * (above - below)
