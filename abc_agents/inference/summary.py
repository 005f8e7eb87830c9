"""A posterior in words: what the data showed, and what it could not."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.particles import Particles
from abc_agents.simulation.gauges import Gauges
from abc_agents.simulation.problem import Problem
from abc_envs.channels import Channels

_LEVELS = [0.05, 0.5, 0.95]
_EDGE = 0.02  # the share of the prior at each end that counts as its edge


def summarise(problem: Problem, particles: Particles, steps: int, truth: dict[str, float] | None) -> str:
    """The text of `Posterior.summary`."""
    prior = problem.prior
    before = prior.quantiles(np.tile(_LEVELS, (len(prior.unknown), 1)))
    after = particles.quantiles(_LEVELS).T
    table = [["parameter", "prior 90%", "median", "posterior 90%", *["truth"] * bool(truth)]]
    for name, row in zip(prior.unknown, prior.unknown_rows, strict=True):
        low, median, high = after[row]
        digits = int(np.clip(2 + np.log10(abs(median) / (high - low) + 1), 3, 8)) if high > low else 6
        cells = [name, f"{before[row, 0]:.3g} to {before[row, 2]:.3g}"]
        cells += [f"{median:.{digits}g}", f"{low:.{digits}g} to {high:.{digits}g}"]
        table.append(cells + ([f"{truth[name]:.{digits}g}" if name in truth else ""] if truth else []))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths, strict=True)).rstrip() for cells in table]
    title = f"Posterior after {steps:,} real steps" if steps else "No real steps yet: this is the prior"
    return "\n".join([title, *lines, *(notes(problem, particles) if steps else [])])


def notes(problem: Problem, particles: Particles) -> list[str]:
    """One line for each thing that a user should know before trusting the table."""
    lines = [f"WARNING: {warning}" for warning in particles.warnings]
    coordinates = Coordinates(prior := problem.prior)
    covariance = spread_of(coordinates, particles)
    tied = ridges(covariance)
    for group in tied:
        names = ", ".join(prior.unknown[i] for i in group)
        lines.append(f"The data cannot tell {names} apart{_direction(coordinates, covariance, group)}.")
    vague = [i for i in np.flatnonzero(np.diag(covariance) > 0.6**2) if not any(i in group for group in tied)]
    if vague:
        lines.append(f"The data says little about {', '.join(prior.unknown[i] for i in vague)}.")

    edges = prior.quantiles(np.tile([_EDGE, 1 - _EDGE], (len(prior.unknown), 1)))
    for name, row in zip(prior.unknown, prior.unknown_rows, strict=True):
        values = particles.values[row]
        if name in prior.discrete and not np.ptp(
            values
        ):  # sure of one value, which is no pressure to go beyond
            continue
        for side, beyond in ("lower", values < edges[row, 0]), ("upper", values > edges[row, 1]):
            if particles.weights[beyond].sum() > 0.25:
                lines.append(f"{name} is piled at the {side} edge of its prior: consider a wider one.")

    figures = particles.diagnostics
    if figures.get("nan_share"):
        lines.append(f"{figures['nan_share']:.0%} of draws from the prior gave NaN and were rejected.")
    channels = problem.model.channels
    if (noise := particles.sensor_noise) is not None and noise.any():
        named = (f"{channels.label(i)} " * bool(channels.names) + f"{sd:.2g}" for i, sd in enumerate(noise))
        lines.append(f"Sensor noise (sd): {', '.join(named)}.")
    if particles.gauges:
        lines += _habits(channels, particles.gauges)
    if (noise := particles.state_noise) is not None and noise.any():
        lines.append(f"Unmodelled step error (sd): {', '.join(f'{sd:.2g}' for sd in noise)}.")
    if shown := {
        name: value for name, value in figures.items() if value and name not in ("misfit", "nan_share")
    }:
        lines.append(
            "Sampler: " + ", ".join(f"{k.replace('_', ' ')} {v:.5g}" for k, v in shown.items()) + "."
        )
    return lines


def _habits(channels: Channels, gauges: Gauges) -> list[str]:
    lines = []
    for channel, (step, low, high, growth, held) in enumerate(zip(*gauges, strict=True)):
        habits = [f"rounds to steps of {step:.3g}"] * bool(step) + ["holds its last value"] * bool(held)
        habits += [f"is clipped at {limit:.5g}" for limit in (low, high) if np.isfinite(limit)]
        habits += [f"has noise that grows with readings beyond {1 / growth:.2g}"] if growth else []
        lines += [f"The sensor of {channels.label(channel)} {' and '.join(habits)}."] if habits else []
    return lines


def spread_of(coordinates: Coordinates, particles: Particles) -> np.ndarray:
    """The posterior's covariance, in units where the prior's is about the identity."""
    points = coordinates.points(particles.values)
    points = points - (points @ particles.weights)[:, None]
    return (points * particles.weights) @ points.T


def ridges(covariance: np.ndarray) -> list[np.ndarray]:
    """Groups of parameters that are loose one by one, but much tighter in combination."""
    sd = np.sqrt(np.diag(covariance)) + 1e-100
    correlation = covariance / np.outer(sd, sd)
    precision = np.linalg.inv(correlation + 1e-6 * np.eye(len(sd)))
    loose = np.flatnonzero((sd > 0.03) & (np.diag(precision) > 5.0))
    if len(loose) < 2:
        return []
    count, labels = connected_components(np.abs(correlation[np.ix_(loose, loose)]) > 0.4)
    return [group for label in range(count) if len(group := loose[labels == label]) > 1]


def _direction(coordinates: Coordinates, covariance: np.ndarray, group: np.ndarray) -> str:
    if not coordinates.logarithmic[group].all():
        return ": only a combination of them is determined"
    powers = np.linalg.eigh(covariance[np.ix_(group, group)])[1][:, -1] * coordinates.scale[group, 0]
    powers /= powers[np.argmax(np.abs(powers) > 0.2 * np.abs(powers).max())]
    factors = ", ".join("k" if (text := f"{power:.2g}") == "1" else f"k^{text}" for power in powers)
    return f": scaling them by {factors} fits about as well"
