"""Multiple shooting: the parameters, and the start of each window, whose forecasts err least.

Levenberg-Marquardt on all of them at once, with the starts eliminated by a Schur complement. Short windows
have a smooth loss and lead the way for longer ones.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.effort import OutOfBudgetError
from abc_agents.inference.likelihoods.residuals import discounts
from abc_agents.inference.likelihoods.windows import Windows
from abc_agents.inference.optimisation.scoring import bounded_newton
from abc_agents.simulation.kalman import OUTLIER

_DAMPINGS = np.array([0.0, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3])  # all are tried side by side
_CONVERGED = 1e-3  # a fall in the squared errors, as a share of them
_LEAST_ERROR = 1e-4  # of a channel's spread, as for a sensor
# Differences that change the forecasts by a share of their error see through the jaggedness of friction.
_PROBE, LONGEST_NUDGE = 0.2, 0.03


class Shot(NamedTuple):
    """Forecasts, linearised. Slopes are by the point and then by the window's own offset.

    Attributes:
        offsets: Shape (windows, state size).
        error: The root mean square of the errors, with outliers discounted.
        weights: What standardises each error and discounts outliers, shape (windows, readings).
        errors: Standardised, in the same shape.
        slopes: Of those, shape (windows, unknown + state size, readings).
    """

    point: np.ndarray
    offsets: np.ndarray
    error: float
    weights: np.ndarray
    errors: np.ndarray
    slopes: np.ndarray

    @property
    def loss(self) -> float:
        """Twice the negative log-posterior, up to a constant, were the errors independent."""
        sizes = -2 * np.log(self.weights).sum()
        return float(sizes + np.sum(self.errors**2) + np.sum(self.offsets**2) + self.point @ self.point)


@dataclass(frozen=True, eq=False)
class Shooting:
    """Windows to forecast. `nudge` is the shortest finite difference that rounding allows."""

    windows: Windows
    coordinates: Coordinates
    nudge: float

    def errors(self, points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """`Windows.errors` for points, (unknown, n)."""
        return self.windows.errors(self.coordinates.params(points), offsets)

    def descend(self, point: np.ndarray, offsets: np.ndarray, rounds: int) -> Shot:
        shot = self.linearise(point, offsets, np.full(len(point) + offsets.shape[1], self.nudge))
        with suppress(OutOfBudgetError):
            for _ in range(rounds):
                points, offsets = self._steps(shot)
                squares = ((self.errors(points, offsets) * shot.weights[:, None]) ** 2).sum(axis=2)
                losses = (squares + (offsets**2).sum(axis=2)).sum(axis=0) + (points**2).sum(axis=0)
                now = np.sum(shot.errors**2) + np.sum(shot.offsets**2) + shot.point @ shot.point
                if not losses[best := losses.argmin()] < now:
                    break
                reach = np.sqrt((shot.slopes**2).sum(axis=(0, 2)) / self.windows.read.sum())
                nudges = np.clip(_PROBE / (reach + 1e-300), self.nudge, LONGEST_NUDGE)
                shot = self.linearise(points[:, best], offsets[:, best], nudges)
                if losses[best] > (1 - _CONVERGED) * now:
                    break
        return shot

    def linearise(self, point: np.ndarray, offsets: np.ndarray, nudges: np.ndarray) -> Shot:
        """By central differences, which are cut short at the prior's limits."""
        size, width = len(point), len(nudges)
        moves = np.hstack([np.diag(nudges), -np.diag(nudges), np.zeros((width, 1))])
        points = self.coordinates.clip(point[:, None] + moves[:size])
        spans = np.r_[np.ptp(points, axis=1), 2 * nudges[size:]]
        points[self.coordinates.whole] = point[self.coordinates.whole, None]  # so they have no slope
        errors = self.errors(points, offsets[:, None] + moves[size:].T)
        error = typical_error(errors[:, -1][self.windows.read])
        weights = np.where(self.windows.read, discounts(errors[:, -1] / error) / error, 1.0)
        slopes = errors[:, :width] - errors[:, width:-1]
        slopes *= weights[:, None] / spans[:, None]
        return Shot(point, offsets, error, weights, weights * errors[:, -1], slopes)

    def _steps(self, shot: Shot) -> tuple[np.ndarray, np.ndarray]:
        """Points, (unknown, dampings), and offsets, (windows, dampings, state size), to try."""
        size, (windows, width, _) = len(shot.point), shot.slopes.shape
        gram = shot.slopes @ shot.slopes.transpose(0, 2, 1)
        pull = (shot.slopes @ shot.errors[..., None])[..., 0]
        low, high = self.coordinates.low - shot.point, self.coordinates.high - shot.point
        points, offsets = [], []
        # In these units the loss is about the number of readings, and no step can gain more.
        for damping in _DAMPINGS * self.windows.read.sum():
            own = gram[:, size:, size:] * (1 + 1e-12 * np.eye(width - size))
            own += (1 + damping / windows) * np.eye(width - size)
            right = np.dstack([gram[:, size:, :size], pull[:, size:] + shot.offsets])
            solved = np.linalg.solve(own, right)
            shared = np.c_[gram[:, :size, :size].sum(axis=0), pull[:, :size].sum(axis=0) + shot.point]
            shared -= (gram[:, :size, size:] @ solved).sum(axis=0)
            values, axes = np.linalg.eigh(shared[:, :-1])
            curvature = (axes * (np.maximum(values, 0.0) + 1 + damping)) @ axes.T
            step = bounded_newton(curvature, shared[:, -1] * ~self.coordinates.whole, low, high)
            points.append(shot.point + step)
            offsets.append(shot.offsets - solved @ np.r_[step, 1.0])
        return np.column_stack(points), np.stack(offsets, axis=1)


def typical_error(errors: np.ndarray) -> float:
    """The root mean square once outliers are cut down to size (Huber's proposal 2)."""
    squares = errors**2
    before, size = np.inf, squares.mean()
    while _LEAST_ERROR**2 < size < (1 - _CONVERGED) * before:
        before, size = size, np.minimum(squares, OUTLIER**2 * size).mean()
    return max(float(np.sqrt(size)), _LEAST_ERROR)
