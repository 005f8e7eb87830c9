"""The global part of the search for peaks: many starts, and second looks."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from abc_agents.inference.synthetic.fits import Fit
from abc_agents.inference.synthetic.modes import OutOfBudgetError, Search
from abc_agents.inference.synthetic.scanning import GAIN, scan
from abc_agents.simulation.conditioning import OUTLIER


def scout(
    search: Search, candidates: np.ndarray, chains: int, budget: float, known_noise: np.ndarray | None
) -> tuple[list[Fit], float]:
    """Climb from the first candidate and the best of the rest.

    Args:
        known_noise: Sensor and state noise for the first candidate to start with.

    Returns:
        The peaks, best first, and the share of candidates that gave NaN.
    """
    likelihood = search.likelihood
    lanes = int(budget / likelihood.cost)
    candidates = candidates[:, : max(lanes, 8)]
    levels = np.maximum(likelihood.ceiling - 4.0, likelihood.floor)  # noise that forgives a bad guess
    loss = search.loss(candidates, levels)
    failed = float(np.mean(np.isinf(loss)))
    loss[0] = -np.inf
    starts = [(candidates[:, i], levels) for i in np.argsort(loss)]
    if known_noise is not None:
        starts[0] = candidates[:, 0], np.r_[levels[0], np.log(2 * known_noise)]

    affordable = max(lanes // (2 * (2 * len(candidates) + search.free.shape[1])), 1)
    fits = search.climb(starts[: min(chains, affordable)], 40)
    rugged = sum(fit.objective > fits[0].objective + 10.0 for fit in fits) > chains / 3
    if rugged and (more := starts[chains : min(4 * chains, 2 * affordable)]):
        fits = search.climb(more + search.restarts(fits), 40)
        fits = _hop(search, fits, levels)
    return fits, failed


def _hop(search: Search, fits: list[Fit], levels: np.ndarray) -> list[Fit]:
    """Climb from between the best peaks and from beyond them, for as long as that finds a better one.

    Peaks often come in a row, as when a frequency or a number of substeps is unknown.
    """
    for _ in range(4):
        best = fits[0]
        gaps = [other.point - best.point for other in fits[1:4]]
        starts = [(best.point + share * gap, levels) for gap in gaps for share in (-1.0, 0.5)]
        fits = search.climb(starts + search.restarts(fits), 40)
        if fits[0].objective > best.objective - GAIN:
            break
    return fits


def roughness(search: Search, fit: Fit, budget: float) -> float:
    """How far the loss falls again, in nats, on the way out from a peak. Zero if it is smooth.

    Around an impact the filter's likelihood is jagged, and its teeth would pass for information.
    """
    size, distances = len(fit.point), np.linspace(0.0, 5.0, 11)
    if not size or 2 * size * len(distances) * search.likelihood.cost > 2 * budget:
        return 0.0
    values, axes = np.linalg.eigh(fit.precision + 100.0 * np.eye(size))
    rays = np.hstack([axes, -axes]) / np.sqrt(np.tile(np.maximum(values, 100.0), 2))
    points = search.coordinates.clip(fit.point[:, None] + (rays[..., None] * distances).reshape(size, -1))
    try:
        loss = np.minimum(search.loss(points, fit.levels), fit.loss + 30.0).reshape(2 * size, -1)
    except OutOfBudgetError:
        return 0.0
    loss[:, :2] = loss[:, :2].min(axis=1, keepdims=True)  # the peak need not be exact
    return float((np.maximum.accumulate(loss, axis=1) - loss).max())


def mend_outliers(search: Search, fits: list[Fit], budget: float) -> list[Fit]:
    """Look again with forgiving noise if some readings are far off, as after a limit met only once."""
    best = fits[0]
    if np.abs(best.residuals.errors / best.residuals.deviations).max() < 3 * OUTLIER:
        return fits
    forgiving = np.maximum(best.levels, search.likelihood.ceiling - 6.0)
    relaxed = np.where(search.free.any(axis=1), forgiving, best.levels)
    held = replace(search, free=search.free[:, :0])
    if not (rough := held.climb([(best.point, relaxed)], 0)):
        return fits
    point = scan(held, rough, budget)[0].point
    return scan(search, search.climb([(point, relaxed), *search.restarts(fits)], 25), budget)


def overlooked(
    search: Search, fits: list[Fit], points: np.ndarray, weights: np.ndarray, budget: float
) -> list[Fit]:
    """Better peaks, if some draws fit far better than the best peak did. A climb can stall at a kink."""
    points = points[:, np.argsort(weights)[-8:]]
    with suppress(OutOfBudgetError):
        if 8 * len(fits) * search.likelihood.cost < budget:
            losses = np.array([search.loss(points, fit.levels) for fit in fits])
            fit, draw = np.unravel_index(losses.argmin(), losses.shape)
            if losses[fit, draw] + 0.5 * points[:, draw] @ points[:, draw] < fits[0].objective - 3 * GAIN:
                starts = [(points[:, draw], fits[fit].levels), *search.restarts(fits)]
                return scan(search, search.climb(starts, 25), budget)
    return []
