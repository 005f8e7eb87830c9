"""Laplace approximations within the prior's limits, to propose draws from."""

from typing import NamedTuple

import numpy as np
from scipy import special

from abc_agents.core import Target
from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.optimisation.scoring import bounded_newton
from abc_agents.inference.particles import effective_size

PRIOR_PRECISION = 0.7
"""Of the Gaussian that stands in for the prior. It is on the wide side, as a proposal should be."""


class Proposal(NamedTuple):
    centre: np.ndarray  # (unknown,)
    root: np.ndarray  # the covariance's lower Cholesky factor

    def draw(
        self, low: np.ndarray, high: np.ndarray, n: int, rng: np.random.Generator, tails: float | None = 8.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw each coordinate in turn within its limits. Plain rejection would starve in many dimensions.

        Args:
            tails: A Student-t's degrees of freedom, or None for a Gaussian.

        Returns:
            The points, (unknown, n); the log of the share of mass that the limits left to each, which
            is its importance weight; and the log density without limits, up to a constant. A point
            whose share is next to nothing may lie outside.
        """
        size = len(self.centre)
        stretch = np.sqrt(tails / rng.chisquare(tails, n)) if tails else np.ones(n)
        units, log_share = np.zeros((size, n)), np.zeros(n)
        for row in range(size):
            middle, sd = self.centre[row] + self.root[row] @ units, self.root[row, row] * stretch
            below, above = special.ndtr((low[row] - middle) / sd), special.ndtr((high[row] - middle) / sd)
            units[row] = stretch * special.ndtri(rng.uniform(below, above)).clip(-8.0, 8.0)
            log_share += np.log(np.maximum(above - below, 1e-300))
        squares = (units**2).sum(axis=0)
        log_density = -0.5 * ((tails + size) * np.log1p(squares / tails) if tails else squares)
        return (
            self.centre[:, None] + self.root @ units,
            log_share,
            log_density - np.log(np.diag(self.root)).sum(),
        )

    def refitted(self, points: np.ndarray, weights: np.ndarray) -> Proposal:
        """Moved to the weighted points' mean, and towards their covariance."""
        units = np.linalg.solve(self.root, points - self.centre[:, None])
        mean = units @ weights
        units -= mean[:, None]
        keep = len(mean) / (len(mean) + effective_size(weights) / 2)  # few draws tell little
        covariance = (1 - keep) * (units * weights) @ units.T + keep * np.eye(len(mean))
        return Proposal(self.centre + self.root @ mean, self.root @ np.linalg.cholesky(covariance))


def laplace(fit: Fit, target: Target | Coordinates) -> Proposal:
    """The Gaussian that matches prior × likelihood around a fit."""
    size = len(fit.point)
    gradient = fit.gradient[:size] + PRIOR_PRECISION * fit.point
    precision = fit.precision + (PRIOR_PRECISION + fit.confinement) * np.eye(size)
    step = bounded_newton(precision, gradient, target.low - fit.point, target.high - fit.point)
    # Against one of the prior's limits, the density falls off at the rate of the slope that is left.
    slope = gradient + precision @ step
    values, axes = np.linalg.eigh(precision + np.diag(slope**2 / 2))
    root = np.linalg.qr((axes / np.sqrt(np.maximum(values, PRIOR_PRECISION))).T).R.T
    return Proposal(fit.point + step, root * np.sign(np.diag(root)))
