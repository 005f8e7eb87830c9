"""The global part of the search for peaks: many starts, and scans for what gradients cannot see."""

from dataclasses import replace

import numpy as np

from abc_agents.inference.synthetic.fits import Fit
from abc_agents.inference.synthetic.modes import Search
from abc_agents.simulation.conditioning import OUTLIER

_OFFSETS = np.geomspace(3e-4, 3.0, 14)  # in standard deviations of the prior
_MARKS = 12
_FLAT, _GAIN = 2.0, 3.0  # nats: a rise that is no wall, and a fall worth climbing from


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
        fits = search.climb(more + [(fit.point, fit.levels) for fit in fits[:3]], 40)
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
        fits = search.climb(starts + [(fit.point, fit.levels) for fit in fits[:4]], 40)
        if fits[0].objective > best.objective - _GAIN:
            break
    return fits


def scan(search: Search, fits: list[Fit], budget: float) -> list[Fit]:
    """Slide each parameter of the best fit alone, to find thresholds and the plateaus between them."""
    size, coordinates = len(fits[0].point), search.coordinates
    if not size or size * (_MARKS + 2 * len(_OFFSETS)) * search.likelihood.cost > 3 * budget:
        return fits
    marks = coordinates.points(
        coordinates.prior.quantiles(np.tile((np.arange(_MARKS) + 0.5) / _MARKS, (size, 1)))
    )
    for _ in range(3 + size):
        best = fits[0]
        here = best.point[:, None]
        values = np.sort(coordinates.clip(np.hstack([marks, here - _OFFSETS, here, here + _OFFSETS])))
        rise = _rise(search, best, values)
        if rise.min() > -_GAIN:
            values, rise = _zoomed_on_walls(search, best, values, rise)
        row, column = np.unravel_index((rise + 0.5 * (values**2 - here**2)).argmin(), rise.shape)
        if rise[row, column] > -_GAIN:
            return [_centred_on_plateaus(search, best, values, rise), *fits[1:]]
        start = np.where(np.arange(size) == row, values[row, column], best.point)
        fits = search.climb([(start, best.levels), *((f.point, f.levels) for f in fits[:3])], 20)
    return fits


def _rise(search: Search, fit: Fit, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """How much the loss grows when one coordinate at a time takes the values in its row."""
    rows = np.arange(len(values)) if rows is None else rows
    points = np.tile(fit.point[:, None, None], (1, *values.shape))
    points[rows, np.arange(len(rows))] = values
    return search.loss(points.reshape(len(points), -1), fit.levels).reshape(values.shape) - fit.loss


def _zoomed_on_walls(
    search: Search, fit: Fit, values: np.ndarray, rise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The scan with more values where a plateau ends. A limit that was met lies in a narrow dip there."""
    level = np.abs(rise) < 1e-6
    rows, gaps = np.nonzero((level[:, 1:] != level[:, :-1]) & (np.diff(values) > 0.02))
    if not len(rows):
        return values, rise
    finer = np.linspace(values[rows, gaps], values[rows, gaps + 1], _MARKS + 2, axis=1)[:, 1:-1]
    # Rows that have no wall are padded with the fit itself.
    more, more_rise = np.tile(fit.point[:, None], finer.size), np.zeros((len(values), finer.size))
    columns = np.arange(finer.size).reshape(finer.shape)
    more[rows[:, None], columns], more_rise[rows[:, None], columns] = finer, _rise(search, fit, finer, rows)
    values, rise = np.hstack([values, more]), np.hstack([rise, more_rise])
    order = values.argsort(axis=1)
    return np.take_along_axis(values, order, 1), np.take_along_axis(rise, order, 1)


def _centred_on_plateaus(search: Search, fit: Fit, values: np.ndarray, rise: np.ndarray) -> Fit:
    """Where the local slope misjudges how far a parameter can go, trust the scan.

    Between two thresholds there is no slope at all, and at the foot of one it is far too steep.
    """
    size = len(fit.point)
    expected = 2 * np.sqrt(2 * _FLAT / (np.diag(fit.precision) + 1e-12))
    middle, widths = fit.point.copy(), np.full(size, np.inf)
    for row in range(size):
        ahead, walls = values[row] > fit.point[row], ~(rise[row] < _FLAT)
        low = values[row, walls & ~ahead].max(initial=search.coordinates.low[row])
        high = values[row, walls & ahead].min(initial=search.coordinates.high[row])
        flat = values[row, (values[row] >= low) & (values[row] <= high) & ~walls]
        if len(flat) and walls.any() and not np.ptp(flat) / 5 < expected[row] < 3 * (high - low):
            middle[row], widths[row] = (flat[0] + flat[-1]) / 2, high - low
    if np.isinf(widths).all():
        return fit
    moved = search.linearise([(middle, fit.levels)])
    fit = moved[0] if moved and moved[0].loss < fit.loss + _FLAT else fit
    return replace(fit, confinement=9.0 / widths**2)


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
    loss = np.minimum(search.loss(points, fit.levels), fit.loss + 30.0).reshape(2 * size, -1)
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
    return scan(
        search, search.climb([(point, relaxed), *((f.point, f.levels) for f in fits[:3])], 25), budget
    )
