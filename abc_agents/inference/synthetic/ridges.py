"""Follows curved ridges: combinations of parameters that the data pins down, and no Gaussian can hug."""

import numpy as np
from scipy.spatial import distance

from abc_agents.inference.synthetic.fits import Fit
from abc_agents.inference.synthetic.modes import Search

_ROUNDS = 5
_MOST_ANCHORS = 8
_LEAN = 0.15  # would widen a Gaussian by a fifth, and a uniform distribution by far less
_ANCHOR_GAP = 0.6  # in standard deviations of the prior


def worst_expected(fit: Fit, power: float, points: np.ndarray) -> np.ndarray:
    """The loss beyond which a point fits far worse than the linearised model says."""
    size, offsets = len(points), points - fit.point[:, None]
    quadratic = (offsets * (fit.precision @ offsets)).sum(axis=0)
    return fit.loss + fit.gradient[:size] @ offsets + quadratic / 2 + 2.0 / power


def is_curved(search: Search, fit: Fit, power: float, points: np.ndarray) -> bool:
    """Whether many of these draws fit far worse than expected, until they are bent."""
    limit = worst_expected(fit, power, points)
    if np.mean(astray := search.loss(points, fit.levels) > limit) < 0.1:
        return False
    mended = bend(search, fit, power, points[:, astray], measure=False)[1] < limit[astray]
    return bool(mended.sum() > 0.05 * len(astray))


def ridge_anchors(search: Search, peaks: list[Fit], power: float, straight: np.ndarray) -> list[Fit]:
    """The peaks, and fits spread along the best one's ridge as far as these draws reach when bent."""
    best = peaks[0]
    points, loss, _ = bend(search, best, power, straight, measure=False)
    points = points[:, power * (loss - best.loss) < 3.0 + len(points)]
    sites = [peak.point for peak in peaks]
    while points.size and len(sites) < _MOST_ANCHORS:
        gaps = distance.cdist(sites, points.T).min(axis=0)
        if gaps.max() < _ANCHOR_GAP:
            break
        sites.append(points[:, gaps.argmax()])
    added = [(site, best.levels) for site in sites[len(peaks) :]]
    return peaks + (search.linearise(added) if added else [])


def favouring_ends(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weights that lean towards a ridge's ends, where bending loses draws to the prior's limits.

    Tempering the likelihood gives no margin along a ridge, since the likelihood is flat there.
    """
    offsets = points - (points @ weights)[:, None]
    variances, axes = np.linalg.eigh((offsets * weights) @ offsets.T)
    reach = (axes[:, -1] @ offsets) ** 2 / max(variances[-1], 1e-300)
    leaning = weights * np.exp(_LEAN * np.minimum(reach, 6.0))
    return leaning / leaning.sum()


def bend(
    search: Search, fit: Fit, power: float, straight: np.ndarray, measure: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move draws, (unknown, n), from a ridge's tangent onto the ridge.

    Each moves until its errors are those that the linearised model promised, in the directions that the
    data constrains. That is solved by Broyden's method, starting from the peak's own Jacobian.

    Returns:
        The moved points, their losses, and the logarithm of how much the move stretched volume at each,
        if asked to `measure` it.
    """
    size, n = straight.shape
    low, high = search.coordinates.low[:, None], search.coordinates.high[:, None]
    information = fit.precision
    gain = np.linalg.solve(information + np.eye(size) / power, fit.jacobian.T)
    response, gain = gain @ fit.jacobian, gain * fit.weights

    def straighten(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The move's inverse, as rows, and the loss."""
        parts = [
            (gain @ residuals.errors.reshape(gain.shape[1], -1), residuals.loss())
            for residuals in search.residuals(points, fit.levels)
        ]
        moved, loss = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        change = moved - gain @ fit.residuals.errors.reshape(-1, 1)
        return (points + change - response @ (points - fit.point[:, None])).T, loss

    points, inverse = straight.clip(low, high), np.tile(np.eye(size), (n, 1, 1))
    reached, loss = straighten(points)
    moving = np.ones(n, dtype=bool)
    for _ in range(_ROUNDS):
        misses = reached - straight.T
        if not len(todo := np.flatnonzero(moving & (((misses @ information) * misses).sum(axis=1) > 0.3))):
            break
        moved = (points[:, todo] - np.einsum("nij,nj->in", inverse[todo], misses[todo])).clip(low, high)
        step, before = (moved - points[:, todo]).T, reached[todo]
        points[:, todo], (reached[todo], loss[todo]) = moved, straighten(moved)
        implied = np.einsum("nij,nj->ni", inverse[todo], reached[todo] - before)
        direction = np.einsum("ni,nij->nj", step, inverse[todo]) / (step * implied).sum(axis=1, keepdims=True)
        inverse[todo] += np.nan_to_num((step - implied)[:, :, None] * direction[:, None])
        # Twice against the prior's limit is a draw whose place on the ridge lies beyond it.
        moving[todo] = ~(((moved == low) | (moved == high)) & (step.T == 0)).any(axis=0)

    log_stretch = np.zeros(n)
    inside = ((points > low) & (points < high)).all(axis=0)
    if measure and len(good := np.flatnonzero(inside & (power * (loss - fit.loss) < 10.0 + size))):
        slopes = [
            straighten(points[:, good] + search.nudge * axis[:, None])[0] - reached[good]
            for axis in np.eye(size)
        ]
        # Limited, since a jump in the simulator can fall within a nudge.
        log_stretch[good] = np.nan_to_num(-np.linalg.slogdet(np.stack(slopes, 2) / search.nudge)[1]).clip(
            -3, 3
        )
    return points, loss, log_stretch
