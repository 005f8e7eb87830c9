"""The posterior predictive of a log's missing readings, as means and quantiles."""

import numpy as np
from scipy import special

from abc_agents.inference.backtest import Backtest
from abc_agents.inference.gauging import without_stale
from abc_agents.inference.history import Episode, History
from abc_agents.inference.particles import Particles
from abc_agents.inference.paths import Predictor, mirrored
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles

SCORES = np.linspace(-3.0, 3.0, 25)
"""The normal scores of the quantiles that are kept."""

_DRAWS, _PATHS, _FEWEST_PATHS = 64, 512, 64  # parameter sets, and paths shared among them
_SECONDS = 10.0  # nominal, for which a costly simulator gets fewer


def predict(
    problem: Problem, particles: Particles, history: History, log: History, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The mean, (m,), and the quantiles, (m, scores), of each of a log's m missing readings, row by row."""
    problem = problem.read_by(particles.gauges)
    rows = sum(len(episode) + 1 for episode in log)
    paths = int(np.clip(problem.steps_in(_SECONDS) / rows, _FEWEST_PATHS, _PATHS)) // _DRAWS * _DRAWS
    predictor = Predictor(problem, particles, particles.draw(_DRAWS, rng), paths, rng)
    predictor.size_step_errors(without_stale(problem.gauges, history))
    horizons = [_horizons(episode) for episode in log]
    longest, backtest = max(int(each.max()) for each in horizons), None
    if longest and Backtest.applies(particles):
        backtest = Backtest(problem, particles, history, longest, rng)
    means, quantiles = [np.zeros(0)], [np.zeros((0, len(SCORES)))]
    for episode, horizon in zip(log, horizons, strict=True):
        adjustments = (
            backtest.adjustments(episode, horizon) if backtest else np.array([horizon**0, 0 * horizon])
        )
        for span, values in predictor.samples(episode):
            missing = horizon[span] > 0
            channels = np.nonzero(missing)[1]
            kept, extra = adjustments[:, span][:, missing]
            values = _as_read(problem, values[missing], channels, kept, extra, rng)
            means.append(np.nanmean(values, axis=1))
            quantiles.append(_quantiles(values))
    return np.concatenate(means), np.concatenate(quantiles)


def _horizons(episode: Episode) -> np.ndarray:
    """For each reading, how many rows ago its channel was last read: 0 if it is not missing."""
    times = np.arange(len(episode) + 1)[:, None]
    return times - np.maximum.accumulate(np.where(np.isnan(episode.observations), -1, times))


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
        values += np.sqrt(extra[:, None] + step**2 / 12) * mirrored(rng, values.shape)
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
