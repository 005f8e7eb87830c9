"""The global part of the search for peaks: many starts, then basin hopping if they end far apart."""

import numpy as np

from abc_agents.inference.optimisation.line_search import GAIN
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.optimisation.scoring import BREADTH, Search

_CHAINS, _MORE_CHAINS, _HOPS = 8, 32, 4
_FORGIVING = 4.0  # log levels this far below their ceiling smooth the likelihood enough for a bad guess
_ROUNDS = 40  # whatever the budget: a search that stops short looks like a misfit
_CHOICE_ROUNDS, _STRIDES = 12, np.r_[1:4, 4 ** np.arange(1, 11)]  # from one discrete value to others
_SPACINGS, _PLAUSIBLE = 3, 7.0  # passes that close in on the plausible values, and nats below the best peak
_STUCK = 10.0  # nats below the best peak


def scout(search: Search, candidates: np.ndarray, known_noise: np.ndarray | None) -> tuple[list[Fit], float]:
    """Climb from the first candidate and the best of the rest.

    Args:
        known_noise: Sensor and state noise for the first candidate to start with.

    Returns:
        The peaks, best first, and the share of candidates that gave NaN.
    """
    likelihood, chains = search.likelihood, search.effort.starts(_CHAINS)
    candidates = candidates[:, : max(int(search.lanes), _CHAINS)]
    levels = np.maximum(likelihood.ceiling - _FORGIVING, likelihood.floor)
    loss = search.loss(candidates, levels)
    failed = float(np.mean(np.isinf(loss)))
    loss[0] = -np.inf
    points = candidates.T[np.argsort(loss)]
    starts = [(point, levels) for point in points]
    if known_noise is not None:
        starts[0] = points[0], np.r_[levels[0], np.log(2 * known_noise)][: len(levels)]

    affordable = max(int(search.lanes / search.width / 2), 1)
    fits = search.climb(starts[: min(chains, affordable)], _ROUNDS)
    rugged = sum(fit.objective > fits[0].objective + _STUCK for fit in fits) > chains / 3
    if rugged and (more := starts[chains : min(search.effort.starts(_MORE_CHAINS), 2 * affordable)]):
        fits = _hop(search, search.climb(more + search.restarts(fits), _ROUNDS), levels)
    return fits, failed


def _hop(search: Search, fits: list[Fit], levels: np.ndarray) -> list[Fit]:
    """Climb from between the best peaks and from beyond them, for as long as that finds a better one.

    Peaks often come in a row, as when a frequency or a number of substeps is unknown.
    """
    for _ in range(_HOPS):
        best = fits[0]
        gaps = [other.point - best.point for other in fits[1:_HOPS]]
        starts = [(best.point + share * gap, levels) for gap in gaps for share in (-1.0, 0.5)]
        fits = search.climb(starts + search.restarts(fits), _ROUNDS)
        if fits[0].objective > best.objective - GAIN:
            break
    return fits


def try_choices(search: Search, fits: list[Fit]) -> list[Fit]:
    """Climb under other values of each discrete parameter, until none near the best is better.

    The other parameters may have to move with it, so that no line search would find the way.
    """
    coordinates, tried = search.coordinates, {fit.choices for fit in fits}
    for _ in range(_CHOICE_ROUNDS if coordinates.whole.any() else 0):
        starts = []
        for rank, fit in enumerate(fit for fit in fits if fit.objective < fits[0].objective + _STUCK):
            strides = _STRIDES[: len(_STRIDES) if rank == 0 else 1]
            moves = np.kron(
                np.diag(1 / coordinates.scale[:, 0])[:, coordinates.whole], np.r_[strides, -strides]
            )
            for point in coordinates.snap(coordinates.clip(fit.point[:, None] + moves)).T:
                if (choices := tuple(point[coordinates.whole].round(9))) not in tried:
                    tried.add(choices)
                    starts.append((point, fit.levels))
        if not starts:
            break
        fits = sorted(fits + search.climb(starts[:_MORE_CHAINS], _ROUNDS), key=lambda fit: fit.objective)
    return _evenly_spaced(search, fits) if coordinates.whole.any() else fits


def _evenly_spaced(search: Search, fits: list[Fit]) -> list[Fit]:
    """If a discrete parameter has too many plausible values to keep, peaks at even steps stand for them."""
    coordinates, spaced = search.coordinates, fits
    for _ in range(_SPACINGS):
        values = np.array([fit.point for fit in fits]) * coordinates.scale[:, 0]
        plausible = values[[fit.objective < fits[0].objective + _PLAUSIBLE for fit in fits]]
        spans = np.ptp(plausible, axis=0) * coordinates.whole
        if spans[row := int(spans.argmax())] < BREADTH:
            return spaced
        tried, scale = values[:, row], coordinates.scale[row, 0]
        low = tried[tried < plausible[:, row].min()].max(initial=coordinates.low[row] * scale)
        high = tried[tried > plausible[:, row].max()].min(initial=coordinates.high[row] * scale)
        starts = []
        for value in np.ceil(low) + np.ceil((high - low) / (BREADTH + 1)) * np.arange(1, BREADTH + 1):
            near = fits[np.abs(plausible[:, row] - value).argmin()]
            starts += [
                (np.where(np.arange(len(spans)) == row, value / scale, near.point), near.levels)
            ] * bool(value < high)
        spaced = search.climb(starts, _ROUNDS) or spaced
        fits = sorted(fits + spaced, key=lambda fit: fit.objective)
    return spaced
