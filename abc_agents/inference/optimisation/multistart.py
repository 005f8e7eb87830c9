"""The global part of the search for peaks: many starts, then basin hopping if they end far apart."""

import numpy as np

from abc_agents.inference.optimisation.line_search import GAIN
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.optimisation.scoring import Search

_CHAINS, _MORE_CHAINS, _HOPS = 8, 32, 4
_FORGIVING = 4.0  # log levels this far below their ceiling smooth the likelihood enough for a bad guess
_ROUNDS = 40  # whatever the budget: a search that stops short looks like a misfit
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
