"""How far simulated statistics lie from the real one: by the plain norm, or by a learned distance.

The learned distance regresses scores on statistics, and compares predictions (Fearnhead and Prangle's
semi-automatic ABC). The same regression moves each candidate to where it would be had its statistic matched
(Beaumont, Zhang and Balding's adjustment). Residuals are leave-one-out, so overfitting cannot narrow them.
"""

from typing import NamedTuple

import numpy as np

_PENALTIES = np.geomspace(1e-7, 1e3, 21)  # for each simulation
_FEWEST = 20  # simulations from which to learn anything
_ROUNDING = 1e-6  # real observations are usually float32
_BULK, _BULK_WIDTH = (0.05, 0.5, 0.95), 3.3  # quantiles, and the standard deviations between the outer two
_TAILS = 4.0  # standard deviations, beyond which a statistic is drawn in
# A misfit has this many times any simulation's leverage, under this penalty for each simulation; or it lies
# beyond them all by so many errors of the regression, plus a share of their range.
_UNLIKE, _LEVERAGE_PENALTY, _BEYOND, _BEYOND_SHARE = 3.0, 1e-3, 2.0, 0.15


class Comparison(NamedTuple):
    """Candidates against the real history."""

    distances: np.ndarray  # (n,)
    adjusted: np.ndarray  # (dimension, n), the scores after adjustment
    misfit: bool  # whether the real statistic lies far outside the simulated ones


def euclidean(summaries: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """‖f(h) - f(h')‖ for each column, or zero where it is only rounding."""
    distances = np.linalg.norm(summaries - observed, axis=0)
    return np.where(distances <= _ROUNDING * np.linalg.norm(observed), 0.0, distances)


def learned(scores: np.ndarray, summaries: np.ndarray, observed: np.ndarray) -> Comparison:
    """Compare statistics (size, n) with `observed` (size, 1), by what they say of scores (dimension, n)."""
    n = scores.shape[1]
    features, real = _standardise(summaries, observed)
    plain = np.mean((features - real) ** 2, axis=0)
    if n < _FEWEST:
        return Comparison(np.sqrt(plain), scores, misfit=False)

    variances, axes = np.linalg.eigh(features @ features.T)
    features, real, variances = axes.T @ features, axes.T @ real, np.maximum(variances, 0.0)
    centre = scores.mean(axis=1, keepdims=True)
    residuals, prediction, stretch = _ridge(features, real, variances, scores - centre)
    errors = residuals.std(axis=1, keepdims=True) + 1e-12
    offsets = (scores - centre - residuals - prediction) / errors

    # The plain part keeps what a linear regression cannot see, such as a parameter that enters squared.
    distances = np.sqrt(np.sum(offsets**2, axis=0) + plain)
    leverage, real_leverage = _leverages(features, real, 1.0 / (variances + _LEVERAGE_PENALTY * n))
    unlike_any = real_leverage.item() > _UNLIKE * np.max(leverage / (1.0 - leverage))
    gaps = np.maximum(offsets.min(axis=1), -offsets.max(axis=1))
    beyond_all = gaps > _BEYOND + _BEYOND_SHARE * np.ptp(offsets, axis=1)
    misfit = unlike_any or beyond_all.any()
    return Comparison(distances, centre + prediction + stretch * residuals, bool(misfit))


def _standardise(summaries: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both at the simulations' centre and scale, with heavy tails drawn in."""
    low, centre, high = np.quantile(summaries, _BULK, axis=1, keepdims=True)
    floor = 10 * _ROUNDING * np.abs(centre) + 1e-12
    scale = (
        np.where(high - low > floor, (high - low) / _BULK_WIDTH, summaries.std(axis=1, keepdims=True)) + floor
    )
    both = _TAILS * np.arcsinh((np.hstack([summaries, observed]) - centre) / (_TAILS * scale))
    both -= both[:, :-1].mean(axis=1, keepdims=True)
    return both[:, :-1], both[:, -1:]


def _leverages(features: np.ndarray, real: np.ndarray, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = 1.0 / features.shape[1]
    return np.minimum(mean + gains @ features**2, 1.0 - 1e-9), mean + gains @ real**2


def _ridge(
    features: np.ndarray, real: np.ndarray, variances: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ridge regression on orthogonal features, with the penalty that cross-validates best for each target.

    Returns:
        Leave-one-out residuals, (targets, n); the prediction at `real`, (targets, 1); and the factor by
        which its error exceeds theirs because it extrapolates, (targets, 1).
    """
    best, residuals = np.full(len(targets), np.inf), np.zeros_like(targets)
    prediction, stretch = np.zeros((2, len(targets), 1))
    cross = targets @ features.T
    for penalty in _PENALTIES * features.shape[1]:
        gains = 1.0 / (variances + penalty)
        leverage, real_leverage = _leverages(features, real, gains)
        left_out = (targets - (cross * gains) @ features) / (1.0 - leverage)
        error = np.mean(left_out**2, axis=1)
        better = error < best
        best[better], residuals[better] = error[better], left_out[better]
        prediction[better] = (cross * gains)[better] @ real
        stretch[better] = np.sqrt(max(1.0, (1.0 + real_leverage.item()) * np.median(1.0 - leverage)))
    return residuals, prediction, stretch
