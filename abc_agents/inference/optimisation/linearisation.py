"""A likelihood linearised around a point, from finite differences."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from abc_agents.core import Innovations
from abc_agents.inference.likelihoods.residuals import discounts, loss

NUDGE = 1e-4
"""The finite difference in a log noise level, and the margin that points keep from the prior's limits."""

UNIFORM = 9.0
"""The precision, times the squared width, of a Gaussian that is a little wider than a plateau."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A point and noise levels, with the likelihood linearised around them.

    Slopes are by the point, and then by the free groups of levels.

    Attributes:
        loss: The negative log-likelihood.
        residuals: The one lane's, each of shape (times, channels).
        weights: What standardises the errors and discounts outliers, shape (readings,).
        shifts: The slopes of the errors in those units, shape (readings, slopes).
        stretches: The slopes of the deviations' logarithms.
        gradient: Of `loss`.
        information: Fisher's.
        confinement: Precision that each coordinate gets from thresholds, which no slope shows.
        choices: The point's discrete coordinates.
    """

    point: np.ndarray
    levels: np.ndarray
    loss: float
    residuals: Innovations
    weights: np.ndarray
    shifts: np.ndarray
    stretches: np.ndarray
    gradient: np.ndarray
    information: np.ndarray
    confinement: np.ndarray | float = 0.0
    choices: tuple[float, ...] = ()

    @property
    def objective(self) -> float:
        return self.loss + 0.5 * float(self.point @ self.point)

    @property
    def jacobian(self) -> np.ndarray:
        """The part of `shifts` that is about the point."""
        return self.shifts[:, : len(self.point)]

    @property
    def precision(self) -> np.ndarray:
        """The same of `information`."""
        return self.information[: len(self.point), : len(self.point)]

    @property
    def standardised(self) -> np.ndarray:
        """The errors in standard deviations, with outliers discounted, shape (readings,)."""
        return self.weights * self.residuals.errors.ravel()

    @property
    def log_mass(self) -> float:
        """Of the posterior around this point, roughly and up to a constant."""
        return -self.objective - 0.5 * float(np.log1p(np.abs(np.linalg.eigvalsh(self.precision))).sum())

    def profiled(self, groups: np.ndarray) -> tuple[Fit, np.ndarray]:
        """The fit over the point alone, when the flagged groups of levels follow it to their best values.

        Also the slopes of that following, (groups, unknown). A hidden variable's noise, for one, may be known
        only in a product with some parameter, which held levels would pin down.
        """
        size = len(self.point)
        own, following = size + np.flatnonzero(groups), np.zeros((len(groups), size))
        curvature = self.information[np.ix_(own, own)] + np.eye(len(own))  # or an unseen level would run off
        following[groups] = -np.linalg.solve(curvature, self.information[own, :size])
        along = np.vstack([np.eye(size), following])
        slopes: dict[str, Any] = {
            name: getattr(self, name) @ along for name in ("shifts", "stretches", "gradient")
        }
        return replace(self, information=along.T @ self.information @ along, **slopes), following

    def tempered(self, power: float) -> Fit:
        """The fit of the likelihood raised to a power."""
        scaled = {name: power * getattr(self, name) for name in ("loss", "gradient", "information")}
        rooted = {name: power**0.5 * getattr(self, name) for name in ("weights", "shifts", "stretches")}
        return replace(self, **scaled, **rooted)


def fit_from_lanes(
    point: np.ndarray, levels: np.ndarray, nudges: np.ndarray, lanes: Innovations
) -> Fit | None:
    """None if the simulator gave NaN.

    Args:
        lanes: At the point; then with each column of `nudges` added; then with each taken away; then
            with `NUDGE` added to each free group of levels.
    """
    size, width = len(point), lanes.errors.shape[2]
    errors, deviations = lanes.errors.reshape(-1, width), lanes.deviations.reshape(-1, width)
    differences = np.zeros((width, width - 1 - size))
    differences[1 : 1 + 2 * size, :size] = np.kron([[0.5], [-0.5]], np.linalg.inv(nudges))
    differences[1 + 2 * size :, size:] = np.eye(width - 1 - 2 * size) / NUDGE

    weights = discounts(errors[:, 0] / deviations[:, 0]) / deviations[:, 0]
    shifts = (errors - errors[:, :1]) @ differences * weights[:, None]
    stretches = (deviations / deviations[:, :1] - 1.0) @ differences
    information = shifts.T @ shifts + 2 * stretches.T @ stretches
    if not np.isfinite(information).all() or not np.isfinite(weights).all():
        return None
    standardised = weights * errors[:, 0]
    gradient = standardised @ shifts + (1 - standardised**2) @ stretches
    centre = Innovations(lanes.errors[..., 0].copy(), lanes.deviations[..., 0].copy())
    total = float(loss(Innovations(errors[:, :1], deviations[:, :1]))[0])
    return Fit(point, levels, total, centre, weights, shifts, stretches, gradient, information)
