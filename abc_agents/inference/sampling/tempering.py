"""Sequential Monte Carlo with adaptive tempering, which needs only a log-density.

Particles move by ter Braak's differential evolution, which takes its scale and direction from the others.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from abc_agents.core import Draws, Target
from abc_agents.inference.particles import effective_size

_SURVIVING = 0.6  # the effective share of particles that each rise in the power leaves
_STAGES = 20  # between which the budget is shared; a sharp likelihood takes more, and overspends
_FEWEST_SWEEPS, _MOST_SWEEPS = 5, 40
_SHORTEST_JUMP = 0.03  # as a share of the gap between two particles. The whole gap hops between peaks.


@dataclass(frozen=True)
class TemperedSMC:
    """A `Sampler` that raises the likelihood's power from 0 to 1, as fast as its particles can follow."""

    def sample(self, target: Target, n: int, budget: float, rng: np.random.Generator) -> Draws:
        sweeps = int(np.clip(budget / (target.cost * n * _STAGES), _FEWEST_SWEEPS, _MOST_SWEEPS))
        points, power = target.draw_prior(n, rng), 0.0
        fit = target.log_likelihood(points)
        if not np.isfinite(fit).any():
            raise ValueError(f"The likelihood is zero at all of {n} draws from the prior.")
        while power < 1.0:
            rise = _next_rise(fit[np.isfinite(fit)], 1.0 - power)
            chosen, power = resample(special.softmax(rise * fit), n, rng), min(power + rise, 1.0)
            points, fit = move(target, points[:, chosen], fit[chosen], power, sweeps, rng)
        return Draws(points, np.full(n, 1 / n))


def _next_rise(log_likelihood: np.ndarray, most: float) -> float:
    def surplus(log_rise: float) -> float:
        weights = special.softmax(np.exp(log_rise) * log_likelihood)
        return effective_size(weights) - _SURVIVING * len(weights)

    if surplus(np.log(most)) >= 0:
        return most + 1e-12
    return float(
        np.exp(optimize.brentq(surplus, -np.log(np.ptp(log_likelihood)) - 2, np.log(most), xtol=1e-2))
    )


def resample(weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Indices by systematic resampling, in a random order."""
    edges = np.cumsum(weights)
    return rng.permutation(np.searchsorted(edges, edges[-1] * (np.arange(n) + rng.random()) / n))


def move(
    target: Target, points: np.ndarray, fit: np.ndarray, power: float, sweeps: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Metropolis steps under prior × likelihood^power. `fit` is the points' log-likelihood."""
    points, fit, prior, n = points.copy(), fit.copy(), target.log_prior(points), len(fit)
    for _ in range(sweeps):
        first, second = rng.integers(n, size=(2, n))
        shares = np.minimum(_SHORTEST_JUMP ** rng.uniform(-0.1, 1.0, n), 1.0)
        proposed = points + shares * (points[:, first] - points[:, second])
        tried = np.flatnonzero(((target.low <= proposed.T) & (target.high >= proposed.T)).all(axis=1))
        if len(tried):
            new_prior, new_fit = (
                target.log_prior(proposed[:, tried]),
                target.log_likelihood(proposed[:, tried]),
            )
            better = power * (new_fit - fit[tried]) + new_prior - prior[tried] > -rng.exponential(
                size=len(tried)
            )
            taken = tried[better]
            points[:, taken], prior[taken], fit[taken] = (
                proposed[:, taken],
                new_prior[better],
                new_fit[better],
            )
    return points, fit


def redraw(
    target: Target, points: np.ndarray, rows: np.ndarray, sweeps: int, rng: np.random.Generator
) -> np.ndarray:
    """Metropolis-within-Gibbs steps that propose one of `rows` at a time afresh from the prior.

    They cross between a narrow peak and a plateau, which no local move and no one Gaussian does.
    """
    points, fit = points.copy(), target.log_likelihood(points)
    for row in np.tile(rows, sweeps):
        proposed = points.copy()
        proposed[row] = target.draw_prior(len(fit), rng)[row]
        new_fit = target.log_likelihood(proposed)
        taken = new_fit - fit > -rng.exponential(size=len(fit))
        points[row, taken], fit[taken] = proposed[row, taken], new_fit[taken]
    return points
