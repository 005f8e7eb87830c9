"""A posterior or a forecast as a figure."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.forecasts import Forecast
from abc_agents.inference.history import Episode, History
from abc_agents.inference.particles import Particles
from abc_agents.inference.summary import ridges, spread_of
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import spread

_PRIOR, _POSTERIOR, _TRUTH = "#b8bec6", "#1f6fb4", "#d1462f"
_COLUMNS, _MOST_PANELS, _STEPS = 4, 24, 400
_HORIZONS, _LEAD_IN = (400, 80, 20, 5, 1), 10
_SKILL = 1.0  # how far a band may reach from the reading, in units of its spread


def plot_posterior(
    problem: Problem, history: History, particles: Particles, truth: dict[str, float]
) -> Figure:
    """One panel for each unknown parameter, each ridge and each observed channel."""
    prior, rng = problem.prior, np.random.default_rng(0)
    coordinates, before = Coordinates(prior), prior.sample(4000, rng)
    covariance = spread_of(coordinates, particles)
    pairs = [group[np.argsort(-np.diag(covariance)[group])[:2]] for group in ridges(covariance)]
    shown = min(len(prior.unknown), _MOST_PANELS)
    episode = max(history, key=len).part(0, _STEPS) if history and problem.model.rewindable else None
    channels = min(len(problem.model.channels.measured), _MOST_PANELS) if episode else 0

    counts = [count for count in (shown + len(pairs), channels) if count] or [1]
    columns = min(max(counts), _COLUMNS)
    rows = [-(-count // columns) for count in counts]
    figure = plt.figure(figsize=(3.1 * max(columns, 2), 2.4 * sum(rows) + 0.9), layout="constrained")
    grid = figure.add_gridspec(sum(rows), columns)
    for i in range(shown):
        axes, row = figure.add_subplot(grid[i]), prior.unknown_rows[i]
        _marginal(axes, before[row], particles.values[row], particles.weights, truth.get(prior.unknown[i]))
        axes.set_xlabel(prior.unknown[i])
    for i, pair in enumerate(pairs):
        axes, names = figure.add_subplot(grid[shown + i]), [prior.unknown[j] for j in pair]
        axes.plot(*before[prior.unknown_rows[pair], :600], ".", color=_PRIOR, markersize=2)
        axes.plot(*particles.draw(300, rng)[prior.unknown_rows[pair]], ".", color=_POSTERIOR, markersize=3)
        if all(name in truth for name in names):
            axes.plot(*(truth[name] for name in names), "x", color=_TRUTH, markersize=9, markeredgewidth=2)
        axes.set(xlabel=names[0], ylabel=names[1], title="These two trade off")
        scales = ["log" if _spans_decades(row) else "linear" for row in before[prior.unknown_rows[pair]]]
        axes.set(xscale=scales[0], yscale=scales[1])
    if episode:
        forecast, ahead = _hindcast(problem, particles, history, episode)
        for place, channel in enumerate(problem.model.channels.measured[:channels]):
            axes = figure.add_subplot(grid[(sum(rows) - rows[-1]) * columns + place])
            _band(axes, forecast, episode.observations, channel, 0.9)
            axes.set_xlabel(f"step, forecast up to {ahead} ahead")

    _finish(figure)
    title = f"Posterior after {sum(map(len, history)):,} real steps"
    figure.suptitle("\n".join([title, *particles.warnings]), wrap=True, parse_math=False)
    return figure


def _spans_decades(draws: np.ndarray) -> bool:
    """Whether a prior is best seen on a logarithmic axis."""
    return bool(draws.min() > 0 and np.median(draws) < draws.max() / 5)


def _marginal(
    axes: Any, before: np.ndarray, values: np.ndarray, weights: np.ndarray, truth: float | None
) -> None:
    low, high = np.quantile(before, [0.002, 0.998])
    low, high = min(low, values.min()), max(high, values.max())
    edges = (np.geomspace if _spans_decades(before) and low > 0 else np.linspace)(low, high, 31)
    axes.set_xscale("log" if _spans_decades(before) and low > 0 else "linear")
    for label, color, counts in (
        ("prior", _PRIOR, np.histogram(before, edges)[0]),
        ("posterior", _POSTERIOR, np.histogram(values, edges, weights=weights)[0]),
    ):
        # Each to its own peak, or a sharp posterior would flatten the prior to nothing.
        height = 0.5 if label == "prior" else 1.0
        axes.stairs(height * counts / counts.max(), edges, fill=True, color=color, alpha=0.85, label=label)
    if truth is not None:
        axes.axvline(truth, color=_TRUTH, linestyle="--", label="truth")
    axes.set_yticks([])


def plot_forecast(forecast: Forecast, channels: list[int], mass: float) -> Figure:
    """A panel for each of these channels."""
    channels = channels[:_MOST_PANELS]
    size = 8.0, 1.2 + 1.9 * len(channels)
    figure, panels = plt.subplots(
        len(channels), sharex=True, squeeze=False, figsize=size, layout="constrained"
    )
    for axes, channel in zip(panels[:, 0], channels, strict=True):
        _band(axes, forecast, forecast.readings, channel, mass)
    _finish(figure)
    return figure


def _band(axes: Any, forecast: Forecast, real: np.ndarray, channel: int, mass: float) -> None:
    index: Any = forecast.index if forecast.index.dtype.kind in "iufM" else np.arange(len(real))
    predicted = np.isnan(forecast.readings[:, channel])
    shown = predicted | np.r_[predicted[1:], False]  # from the last reading on, so that a lone row shows too
    low, high = (edge[:, channel] for edge in forecast.interval(mass))
    axes.fill_between(
        index, low, high, shown, color=_POSTERIOR, alpha=0.25, linewidth=0, label=f"{mass:.0%} band"
    )
    axes.plot(index, np.where(shown, forecast.mean[:, channel], np.nan), color=_POSTERIOR, label="forecast")
    axes.plot(index, real[:, channel], ".", color="black", markersize=2.5, label="real")
    axes.set_ylabel(forecast.names[channel], parse_math=False)
    if index.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator(), index.tz))


def _finish(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        entries |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    below: Any = "outside lower center"  # which Matplotlib's stubs lack
    figure.legend(entries.values(), entries, loc=below, ncols=6, frameon=False)


def _hindcast(
    problem: Problem, particles: Particles, history: History, episode: Episode
) -> tuple[Forecast, int]:
    """Forecasts of real steps, as far ahead as they keep their skill: for an unstable system, a few."""
    measured, real = np.array(problem.model.channels.measured), episode.observations
    lead_in = min(_LEAD_IN, len(episode) // 3)
    for ahead in [length for length in _HORIZONS if length < len(episode) * _HORIZONS[-2]]:
        rows, hidden = real.copy(), np.arange(len(real)) - lead_in - 1
        rows[
            np.ix_(np.flatnonzero((hidden >= 0) & (hidden % (ahead + min(ahead, lead_in)) < ahead)), measured)
        ] = np.nan
        forecast = Forecast(problem, particles, history, [replace(episode, observations=rows)], 0)
        low, high = forecast.interval()
        off = np.fmax(np.abs(high - real), np.abs(low - real))[:, measured]
        if np.nanquantile(off / spread(real[:, measured].T), 0.95) < _SKILL:
            break
    return forecast, min(ahead, len(episode) - lead_in)
