"""The default critic's model: levers drawn from a population whose offset, spread and noise are unknown.

    true mean = forecast + factors @ z + spread * (trends @ w + u),    score = true mean + noise

z, w and each lever's own u are standard normal. The first two terms are what a simulator predicts, and are
zero without one. The third is all that it misses: an offset, a wrong slope and each lever's own error. As
one `spread` sizes all three, scores that contradict the simulator in any way loosen its hold in every way.

Given the spread and the noise this is a linear regression, and costs time linear in the number of levers.
"""

import math

import numpy as np

from abc_envs.compiled import cached_njit

NOISE_PULLS = 4.0  # how many of a lever's own pulls the population's noise is worth
_GUESS_PULLS = 2.0  # how many repeated pulls the first guess at that noise is worth
# A lever with noise within this factor of the population's is typical, and counts for up to so many pulls.
_TYPICAL_RATIO, _TYPICAL_PULLS = 3.0, 64.0
_ALIEN_RATIO = 5.0  # noise beyond this many times the population's is hardly chance
# The grid of spreads: from this share of the prior's scale to that multiple of the largest residual, in steps
# fine enough for the posterior's mean.
_LEAST_SPREAD, _MOST_SPREAD, _SPREAD_STEP = 1 / 16, 4.0, 1.25


@cached_njit()
def describe(counts: np.ndarray, means: np.ndarray, squares: np.ndarray) -> tuple[float, float, float]:
    """The centre and the variance of the pulled levers' means, and the mean variance of their repeats."""
    pulled = means[counts > 0]
    if not len(pulled):
        return 0.0, 0.0, 0.0
    offsets = pulled - pulled[0]  # so that equal means have no variance at all, however large they are
    variance = offsets.var() * len(pulled) / max(len(pulled) - 1, 1)
    return pulled[0] + offsets.mean(), variance, squares.sum() / max(counts.sum() - len(pulled), 1)


@cached_njit()
def pool_noise(counts: np.ndarray, squares: np.ndarray, guess: float) -> float:
    """The variance of one pull of a typical lever, starting from a `guess`.

    A first pass lets no lever count for more than a few pulls, or a quiet favourite would pass its noise
    off as everyone's. A second gives more weight to the levers that proved typical.
    """
    repeated = np.flatnonzero(counts > 1)
    pooled = 0.0
    for _ in range(2):
        total, weights = _GUESS_PULLS * guess, _GUESS_PULLS
        for i in repeated:
            own = squares[i] / (counts[i] - 1.0)
            typical = pooled / _TYPICAL_RATIO < own < _TYPICAL_RATIO * pooled
            weight = min(counts[i] - 1.0, _TYPICAL_PULLS if typical else NOISE_PULLS)
            total += weight * own
            weights += weight
        pooled = total / weights
    return pooled


@cached_njit()
def lever_noise(counts: np.ndarray, squares: np.ndarray, pooled: float) -> tuple[np.ndarray, np.ndarray]:
    """The variance of one pull of each lever, and that of its mean score. Both have shape (levers,)."""
    noise, errors = np.full(len(counts), pooled), np.full(len(counts), np.inf)
    for i in np.flatnonzero(counts):
        repeats = counts[i] - 1.0
        borrowed = NOISE_PULLS / (NOISE_PULLS + repeats)
        # A run of equal scores may only mean that a rare one has yet to come, hence the floor.
        noise[i] = max(borrowed * (pooled + squares[i] / NOISE_PULLS), math.sqrt(borrowed) * pooled)
        if repeats > 0:  # a lever far noisier than the rest is not one of them, and borrows nothing
            noise[i] = max(noise[i], (squares[i] / repeats - _ALIEN_RATIO * pooled) * (1.0 + 2.0 / repeats))
        errors[i] = noise[i] / counts[i]
    return noise, errors


@cached_njit()
def widen(own: np.ndarray, noise: np.ndarray, counts: np.ndarray, pooled: float) -> np.ndarray:
    """`own`, kept from shrinking far below the standard error of a lever that is noisier than the rest.

    Such a lever is evidently of another kind, so however alike the others' means, its own may differ.
    """
    widened = own.copy()
    for i in np.flatnonzero(counts):
        widened[i] = max(own[i], math.sqrt(0.5 * max(noise[i] - pooled, 0.0) / counts[i]))
    return widened


@cached_njit()
def _regress(
    residuals: np.ndarray, errors: np.ndarray, design: np.ndarray, trends: int, spread: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean of (spread * w, z), a square root of its covariance, and the log evidence.

    Levers enter one at a time, by Potter's square-root form of the Kalman update, which stays accurate
    however much smaller the noise is than the prior.
    """
    size = design.shape[1]
    weights, root, evidence = np.zeros(size), np.zeros((size, size)), 0.0
    for j in range(size):
        root[j, j] = spread if j < trends else 1.0
    seen = np.empty(size)
    for i in range(len(residuals)):
        if errors[i] == np.inf:
            continue
        alone = spread**2 + errors[i]
        surprise, variance = residuals[i], alone
        for j in range(size):
            surprise -= design[i, j] * weights[j]
            seen[j] = 0.0
            for k in range(size):
                seen[j] += design[i, k] * root[k, j]
            variance += seen[j] ** 2
        evidence -= 0.5 * (math.log(variance) + surprise**2 / variance)
        shrink = 1.0 / (variance + math.sqrt(variance) * math.sqrt(alone))
        for j in range(size):
            gain = 0.0
            for k in range(size):
                gain += root[j, k] * seen[k]
            weights[j] += gain * surprise / variance
            for k in range(size):
                root[j, k] -= shrink * gain * seen[k]
    return weights, root, evidence


@cached_njit()
def fit_spread(
    residuals: np.ndarray, errors: np.ndarray, design: np.ndarray, trends: int, typical: float
) -> tuple[float, float]:
    """The spread's posterior mean under a half-Cauchy prior of scale `typical`, and the log evidence."""
    largest = max(typical, np.where(errors < np.inf, np.abs(residuals), 0.0).max())
    spread, top, total, mass = _LEAST_SPREAD * typical, -np.inf, 0.0, 0.0
    while spread < _MOST_SPREAD * largest:
        ratio = spread / typical
        level = _regress(residuals, errors, design, trends, spread)[2] + math.log(ratio / (1.0 + ratio**2))
        if level > top:
            total, mass, top = total * math.exp(top - level), mass * math.exp(top - level), level
        total += spread * math.exp(level - top)
        mass += math.exp(level - top)
        spread *= _SPREAD_STEP
    return total / mass, top + math.log(mass)


@cached_njit()
def condition(
    residuals: np.ndarray, errors: np.ndarray, design: np.ndarray, trends: int, spread: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The posterior over the true means, less the forecast.

    Args:
        residuals: Each lever's mean score less its forecast, shape (levers,).
        errors: The variance of that mean, infinite for a lever that was never pulled, shape (levers,).
        design: The trends, then the factors, shape (levers, columns).
        trends: How many columns are trends.
        spread: As in the model.

    Returns:
        The `mean`, `own` and `shared` of a `Belief`.
    """
    weights, root, _ = _regress(residuals, errors, design, trends, spread)
    levers, size = design.shape
    mean, own, shared = np.empty(levers), np.empty(levers), np.zeros((levers, size))
    for i in range(levers):
        # The share of a lever's estimate that comes from the population, not from its own scores.
        borrowed = 1.0 if errors[i] == np.inf else errors[i] / (spread**2 + errors[i])
        mean[i], own[i] = (1.0 - borrowed) * residuals[i], spread * math.sqrt(borrowed)
        for j in range(size):
            mean[i] += borrowed * design[i, j] * weights[j]
            for k in range(size):
                shared[i, k] += borrowed * design[i, j] * root[j, k]
    return mean, own, shared
