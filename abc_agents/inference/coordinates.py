"""Standardised coordinates for the unknown parameters, in which the prior is roughly a unit Gaussian.

Positive parameters are taken by their logarithm, where a product or a ratio that the data pins down is a
straight line.
"""

import numpy as np

from abc_envs.prior import Prior

_LEVELS = np.array([1e-9, 0.025, 0.16, 0.5, 0.84, 0.975, 1 - 1e-9])


class Coordinates:
    """Maps between points, (unknown, n), and parameter sets, (parameters, n).

    Attributes:
        low: The prior's lower limits as a point, shape (unknown,). `high` has the upper ones.
        logarithmic: Which parameters are taken by their logarithm.
        scale: One unit of each coordinate, in the parameter or its logarithm.
    """

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        marks = prior.quantiles(np.tile(_LEVELS, (len(prior.unknown), 1)))[prior.unknown_rows]
        self.logarithmic = np.array([_suits_logarithm(row) for row in marks], dtype=bool)
        marks = self._warp(marks)
        self._centre, self.scale = marks[:, 3:4], np.maximum((marks[:, 4:5] - marks[:, 2:3]) / 2, 1e-300)
        self.low, self.high = ((marks[:, [0, -1]] - self._centre) / self.scale).T

    def params(self, points: np.ndarray) -> np.ndarray:
        values = self._centre + self.scale * points
        values[self.logarithmic] = np.exp(values[self.logarithmic])
        params = np.repeat(self.prior.median[:, None], points.shape[1], axis=1)
        params[self.prior.unknown_rows] = values
        return params

    def points(self, params: np.ndarray) -> np.ndarray:
        return (self._warp(params[self.prior.unknown_rows]) - self._centre) / self.scale

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Points from the prior."""
        return self.points(self.prior.sample(n, rng))

    def clip(self, points: np.ndarray) -> np.ndarray:
        return points.clip(self.low[:, None], self.high[:, None])

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        """The prior's density over points, up to a constant, shape (n,)."""
        values = self.params(points)[self.prior.unknown_rows]
        total = np.log(values[self.logarithmic]).sum(axis=0)
        for name, row in zip(self.prior.unknown, values, strict=True):
            total += self.prior[name].logpdf(row)
        return total

    def _warp(self, values: np.ndarray) -> np.ndarray:
        values = values.copy()
        values[self.logarithmic] = np.log(values[self.logarithmic])
        return values


def _suits_logarithm(marks: np.ndarray) -> bool:
    if marks[0] <= 0:
        return False

    def skew(low: float, middle: float, high: float) -> float:
        return abs(low + high - 2 * middle) / max(high - low, 1e-300)

    return marks[-1] < 20 * marks[0] or skew(*np.log(marks[1::2])) < skew(*marks[1::2])
