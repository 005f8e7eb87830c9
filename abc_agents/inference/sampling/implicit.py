"""Implicit sampling (Chorin and Tu, 2009), for curved ridges that no Gaussian can hug.

A ridge is a combination of parameters that the data pins down. Draws are made along its tangent and then bent
onto it.
"""

import numpy as np
from scipy.spatial import distance

from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.sampling.laplace import laplace
from abc_agents.inference.sampling.target import GaussianTarget

_ROUNDS = 5
_MOST_ANCHORS = 8
_ANCHOR_GAP = 0.6  # in standard deviations of the prior
_SCOUTS, _STRIDE = 64, 2.0  # draws that look along the ridge, and how many of its lengths away
_WORSE, _ON_RIDGE, _HOPELESS = 2.0, 3.0, 10.0  # nats beyond what is expected of a draw
_MANY = 0.1  # the share of draws astray that calls for bending, if it mends half as many
_ARRIVED = 0.3  # a squared distance, in standard deviations of the posterior
_MOST_STRETCH = 3.0  # of a volume's logarithm, since a jump in the simulator can fall within a nudge


def worst_expected(fit: Fit, points: np.ndarray) -> np.ndarray:
    """The loss beyond which a point fits far worse than the linearised model says."""
    size, offsets = len(points), points - fit.point[:, None]
    quadratic = (offsets * (fit.precision @ offsets)).sum(axis=0)
    return fit.loss + fit.gradient[:size] @ offsets + quadratic / 2 + _WORSE


def is_curved(target: GaussianTarget, points: np.ndarray) -> bool:
    """Whether many of these draws fit far worse than expected, until they are bent."""
    limit = worst_expected(target.peaks[0], points)
    if np.mean(astray := -target.log_likelihood(points) > limit) < _MANY:
        return False
    mended = bend(target, target.peaks[0], points[:, astray], measure=False)[1] < limit[astray]
    return bool(mended.sum() > _MANY / 2 * len(astray))


def ridge_anchors(target: GaussianTarget, most: int, rng: np.random.Generator) -> list[Fit]:
    """The peaks, and fits spread along the best one's ridge. Bending reaches only so far from each."""
    anchors, latest = list(target.peaks), target.peaks[0]
    reached, least_gap = np.zeros((len(latest.point), 0)), None
    while len(anchors) < min(most, _MOST_ANCHORS):
        centre, root = laplace(latest, target)
        steps = rng.uniform(-_STRIDE, _STRIDE, (len(centre), _SCOUTS)) * rng.random(_SCOUTS) ** 0.5
        points, loss, _ = bend(target, latest, centre[:, None] + root @ steps, measure=False)
        reached = np.hstack([reached, points[:, loss - anchors[0].loss < _ON_RIDGE + len(points)]])
        if not reached.size:
            break
        gaps = distance.cdist([anchor.point for anchor in anchors], reached.T).min(axis=0)
        least_gap = least_gap or min(gaps.max() / 2, _ANCHOR_GAP)
        if gaps.max() <= least_gap or not (found := target.linearise([reached[:, gaps.argmax()]])):
            break
        anchors.append(latest := found[0])
    return anchors


def bend(
    target: GaussianTarget, fit: Fit, straight: np.ndarray, measure: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move draws, (unknown, n), from a ridge's tangent onto the ridge.

    Each moves until its errors are those that the linearised model promised, in the directions that the
    data constrains. That is solved by Broyden's method, starting from the peak's own Jacobian.

    Returns:
        The moved points, their losses, and the logarithm of how much the move stretched volume at each,
        if asked to `measure` it.
    """
    size, n = straight.shape
    low, high = target.low[:, None], target.high[:, None]
    information = fit.precision
    gain = np.linalg.solve(information + np.eye(size), fit.jacobian.T)
    response, gain = gain @ fit.jacobian, gain * fit.weights

    def straighten(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The move's inverse, as rows, and the loss."""
        parts = [(gain @ errors, loss) for errors, loss in target.errors(points)]
        moved, loss = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        change = moved - gain @ fit.residuals.errors.reshape(-1, 1)
        return (points + change - response @ (points - fit.point[:, None])).T, loss

    points, inverse = straight.clip(low, high), np.tile(np.eye(size), (n, 1, 1))
    reached, loss = straighten(points)
    moving = np.ones(n, dtype=bool)
    for _ in range(_ROUNDS):
        misses = reached - straight.T
        if not len(
            todo := np.flatnonzero(moving & (((misses @ information) * misses).sum(axis=1) > _ARRIVED))
        ):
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
    if measure and len(good := np.flatnonzero(inside & (loss - fit.loss < _HOPELESS + size))):
        slopes = [
            straighten(points[:, good] + target.nudge * axis[:, None])[0] - reached[good]
            for axis in np.eye(size)
        ]
        volumes = np.nan_to_num(np.linalg.slogdet(np.stack(slopes, 2) / target.nudge)[1])
        log_stretch[good] = -volumes.clip(-_MOST_STRETCH, _MOST_STRETCH)
    return points, loss, log_stretch
