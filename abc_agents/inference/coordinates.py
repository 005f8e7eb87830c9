"""Standardised coordinates for the unknown parameters, in which the prior is roughly a unit Gaussian.

Positive parameters are taken by their logarithm, where a product or a ratio that the data pins down is a
straight line. A discrete parameter gets a stretch of its coordinate for each of its values.
"""

import numpy as np
from scipy import stats

from abc_envs.prior import Prior

_LEVELS = np.array([1e-9, 0.025, 0.16, 0.5, 0.84, 0.975, 1 - 1e-9])
_HALF = 0.5 - 1e-9  # of a discrete value's stretch
_FAR = 100.0


class Coordinates:
    """Maps between points, (unknown, n), and parameter sets, (parameters, n).

    Attributes:
        low: The prior's lower limits as a point, shape (unknown,). `high` has the upper ones.
        logarithmic: Which parameters are taken by their logarithm.
        scale: One unit of each coordinate, in the parameter or its logarithm, or in a discrete one's values.
        whole: Which parameters are discrete.
    """

    def __init__(self, prior: Prior, extras: int = 0) -> None:
        """The first `extras` coordinates are no parameters of the model, but nuisances of the likelihood."""
        nuisances = {f"hidden_start_{i}": stats.norm() for i in range(extras)}
        self.prior = prior = Prior({**nuisances, **prior}, prior.inputs) if extras else prior
        self.extras = extras
        marks = prior.quantiles(np.tile(_LEVELS, (len(prior.unknown), 1)))[prior.unknown_rows]
        self.whole = np.isin(prior.unknown, prior.discrete)
        self.logarithmic = np.array([_suits_logarithm(row) for row in marks], dtype=bool) & ~self.whole
        self._supports = {row: prior.support(prior.unknown[row]) for row in np.flatnonzero(self.whole)}
        marks = self._warp(marks)
        least = np.where(self.whole, 0.5, 1e-300)[:, None]
        self._centre, self.scale = marks[:, 3:4], np.maximum((marks[:, 4:5] - marks[:, 2:3]) / 2, least)
        marks[self.whole] += np.r_[-_HALF, np.zeros(len(_LEVELS) - 2), _HALF]
        self.low, self.high = ((marks[:, [0, -1]] - self._centre) / self.scale).T

    def params(self, points: np.ndarray) -> np.ndarray:
        return self._with_extras(points)[self.extras :]

    def _with_extras(self, points: np.ndarray) -> np.ndarray:
        values = self._centre + self.scale * points
        values[self.logarithmic] = np.exp(values[self.logarithmic])
        for row, support in self._supports.items():
            values[row] = support.take(np.rint(values[row]).astype(int), mode="clip")
        params = np.repeat(self.prior.median[:, None], points.shape[1], axis=1)
        params[self.prior.unknown_rows] = values
        return params

    def points(self, params: np.ndarray) -> np.ndarray:
        if len(params) < len(self.prior):
            params = np.vstack([np.zeros((self.extras, params.shape[1])), params])
        return (self._warp(params[self.prior.unknown_rows]) - self._centre) / self.scale

    def snap(self, points: np.ndarray) -> np.ndarray:
        """Each discrete coordinate in the middle of its value's stretch."""
        return (
            np.where(self.whole[:, None], self.points(self.params(points)), points)
            if self._supports
            else points
        )

    def apart(self, points: np.ndarray) -> np.ndarray:
        """Points for measuring distances, with those of different discrete values far apart."""
        return (
            self.snap(points) * np.where(self.whole[:, None], _FAR * self.scale, 1.0)
            if self._supports
            else points
        )

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Points from the prior."""
        return self.points(self.prior.sample(n, rng))

    def clip(self, points: np.ndarray) -> np.ndarray:
        return points.clip(self.low[:, None], self.high[:, None])

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        """The prior's density over points, up to a constant, shape (n,)."""
        values = self._with_extras(points)[self.prior.unknown_rows]
        total = np.log(values[self.logarithmic]).sum(axis=0)
        for name, row, whole in zip(self.prior.unknown, values, self.whole, strict=True):
            total += self.prior[name].logpmf(row) if whole else self.prior[name].logpdf(row)
        return total

    def _warp(self, values: np.ndarray) -> np.ndarray:
        values = values.copy()
        values[self.logarithmic] = np.log(values[self.logarithmic])
        for row, support in self._supports.items():
            values[row] = np.searchsorted(support, values[row])
        return values


def _suits_logarithm(marks: np.ndarray) -> bool:
    if marks[0] <= 0:
        return False

    def skew(low: float, middle: float, high: float) -> float:
        return abs(low + high - 2 * middle) / max(high - low, 1e-300)

    return marks[-1] < 20 * marks[0] or skew(*np.log(marks[1::2])) < skew(*marks[1::2])
