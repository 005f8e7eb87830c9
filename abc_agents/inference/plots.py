"""A posterior as a figure."""

from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.history import Episode, History
from abc_agents.inference.particles import Particles
from abc_agents.inference.summary import ridges, spread_of
from abc_agents.simulation.cubature import first_guess
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.problem import Problem

_PRIOR, _POSTERIOR, _TRUTH = "#b8bec6", "#1f6fb4", "#d1462f"
_COLUMNS, _MOST_PANELS, _STEPS, _DRAWS = 4, 24, 60, 24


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
    channels = min(episode.observations.shape[1], _MOST_PANELS) if episode else 0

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
    if episode:
        runs = [
            _replay(problem, episode, params, rng)
            for params in (before[:, :_DRAWS], particles.draw(_DRAWS, rng))
        ]
        for channel in range(channels):
            axes = figure.add_subplot(grid[(sum(rows) - rows[-1]) * columns + channel])
            _trajectories(axes, episode.observations[:, channel], *(run[:, channel] for run in runs))
            axes.set(xlabel="step, with the real actions replayed", ylabel=f"observation {channel}")

    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False)
    title = f"Posterior after {sum(map(len, history)):,} real steps"
    figure.suptitle("\n".join([title, *particles.warnings]), wrap=True, parse_math=False)
    return figure


def _marginal(
    axes: Any, before: np.ndarray, values: np.ndarray, weights: np.ndarray, truth: float | None
) -> None:
    low, high = np.quantile(before, [0.002, 0.998])
    edges = np.linspace(min(low, values.min()), max(high, values.max()), 31)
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


def _trajectories(axes: Any, real: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
    axes.plot(before, color=_PRIOR, linewidth=0.6)
    axes.plot(after, color=_POSTERIOR, linewidth=1.2, alpha=0.5)
    axes.plot(real, ".", color="black", markersize=3.5, label="real")
    margin = 0.3 * np.ptp(real) or 1.0
    axes.set_ylim(real.min() - margin, real.max() + margin)


def _replay(problem: Problem, episode: Episode, params: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The episode's actions played from its first observation, shape (steps + 1, channels, draws)."""
    model, n = problem.model, params.shape[1]
    states = np.repeat(first_guess(problem, episode.observations[:1].T, episode.from_reset).mean, n, axis=1)
    seen = [model.observe(states, params)]
    for action in episode.actions[..., None]:
        states = model.step(states, action, params, step_noise(model, n, rng)).states
        seen.append(model.observe(states, params))
    return np.array(seen)
