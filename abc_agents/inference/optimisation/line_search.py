"""Coordinate line search, for what gradients cannot see: thresholds, plateaus and rival peaks."""

from dataclasses import replace

import numpy as np

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.optimisation.linearisation import UNIFORM, Fit
from abc_agents.inference.optimisation.scoring import Search, Start, apart_from

_OFFSETS = np.geomspace(3e-4, 3.0, 14)  # in standard deviations of the prior
_MARKS = 12
_FLAT = 2.0  # nats of rise that are no wall
GAIN = 3.0  # nats of fall that are worth climbing from
_RESOLVED, _NARROW = 0.3, 0.02  # nats that tell two fits apart, and a gap in the scan that hides nothing
_FINER = 8  # times as many marks, along a coordinate that has several dips
_WITHIN_REACH = 100.0  # nats that a climb from a dip in the scan may make up


def scan(search: Search, fits: list[Fit]) -> list[Fit]:
    """Slide each parameter of the best fit alone, to find thresholds and the plateaus between them."""
    size, coordinates = len(fits[0].point), search.coordinates
    if not size or size * (_MARKS + 2 * len(_OFFSETS)) > 3 * search.lanes:
        return fits
    marks = _even_marks(coordinates, _MARKS)
    for _ in range(3 + size):
        best = fits[0]
        here = best.point[:, None]
        values = np.sort(coordinates.clip(np.hstack([marks, here - _OFFSETS, here, here + _OFFSETS])))
        rise = _rise(search, best, values)
        if rise.min() > -GAIN:
            values, rise = _zoomed_on_walls(search, best, values, rise)
        row, column = np.unravel_index((rise + 0.5 * (values**2 - here**2)).argmin(), rise.shape)
        if rise[row, column] > -GAIN:
            if starts := _rivals(search, best, values, rise):
                fits = search.climb(starts + search.restarts(fits))
            if fits[0].objective < best.objective - _RESOLVED:
                continue
            if starts := _shelves(best, values, rise):  # a climb would only slide back into the spike
                fits = sorted(fits + search.linearise(starts), key=lambda fit: fit.objective)
            return [_centred_on_plateaus(search, best, values, rise), *apart_from(best, fits)]
        start = np.where(np.arange(size) == row, values[row, column], best.point)
        fits = search.climb([(start, best.levels), *search.restarts(fits)])
    return fits


def _even_marks(coordinates: Coordinates, count: int) -> np.ndarray:
    """Values that share each coordinate's prior equally, shape (unknown, count)."""
    levels = np.tile((np.arange(count) + 0.5) / count, (len(coordinates.low), 1))
    return coordinates.points(coordinates.prior.quantiles(levels))


def _rivals(search: Search, fit: Fit, values: np.ndarray, rise: np.ndarray) -> list[Start]:
    """Dips that may be as deep as the fit's, along the coordinates where the scan went up and down."""
    slopes = np.diff(np.minimum(rise, 1e9)) * np.sign(values[:, 1:] + values[:, :-1] - 2 * fit.point[:, None])
    if not len(rows := np.flatnonzero((slopes < -GAIN).sum(axis=1) > 1)):
        return []
    marks = _even_marks(search.coordinates, _FINER * _MARKS)[rows]
    finer = _rise(search, fit, marks, rows)
    walls = np.pad(finer, ((0, 0), (1, 1)), constant_values=np.inf)
    dips = np.argwhere((finer < walls[:, :-2]) & (finer <= walls[:, 2:]) & (finer < _WITHIN_REACH))
    return [
        (np.where(np.arange(len(values)) == rows[row], marks[row, column], fit.point), fit.levels)
        for row, column in dips[np.argsort(finer[tuple(dips.T)])[: search.effort.starts(_MARKS)]]
    ]


def _shelves(fit: Fit, values: np.ndarray, rise: np.ndarray) -> list[Start]:
    """Wide stretches beside a spike, which fit worse than it does but may hold more of the mass.

    A limit that was never met makes one: set to the highest reading, it explains that step's noise away.
    """
    heights = np.maximum(rise[:, 1:], rise[:, :-1])
    masses = np.where(heights > _FLAT, np.diff(values) * np.exp(-np.maximum(heights, 0.0)), 0.0)
    starts = []
    for row in np.flatnonzero(masses.sum(axis=1) * np.sqrt(np.diag(fit.precision) + 1.0) > 0.5):
        level = np.abs(rise[row] - heights[row, masses[row].argmax()]) < 1e-3
        if level.sum() > 2:  # its near edge, so that the spike is left no part of it to sample
            edge = values[row, level][np.abs(values[row, level] - fit.point[row]).argmin()]
            starts.append((np.where(np.arange(len(values)) == row, edge, fit.point), fit.levels))
    return starts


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
    rows, gaps = np.nonzero((level[:, 1:] != level[:, :-1]) & (np.diff(values) > _NARROW))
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
    for row in np.flatnonzero(~search.coordinates.whole):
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
    return replace(fit, confinement=np.maximum(fit.confinement, UNIFORM / widths**2))
