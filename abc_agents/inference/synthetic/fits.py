"""The likelihood linearised around a point, from finite differences."""

from dataclasses import dataclass

import numpy as np

from abc_agents.inference.synthetic.likelihood import Residuals
from abc_agents.simulation.conditioning import OUTLIER

NUDGE = 1e-4
"""The finite difference in a log noise level, and the margin that points keep from the prior's limits."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A point and noise levels, with the likelihood linearised around them.

    Attributes:
        loss: The negative log-likelihood.
        residuals: The one lane's, each of shape (times, channels).
        jacobian: Of the standardised errors, with outliers discounted, shape (readings, unknown).
        weights: What turns errors into those units, shape (readings,).
        gradient: Of `loss`, by the point and then by the free groups of levels.
        information: Fisher's, in the same order.
        scores: Each time's share of the gradient by the point, shape (times, unknown).
        confinement: Precision that each coordinate gets from thresholds, which no slope shows.
    """

    point: np.ndarray
    levels: np.ndarray
    loss: float
    residuals: Residuals
    jacobian: np.ndarray
    weights: np.ndarray
    gradient: np.ndarray
    information: np.ndarray
    scores: np.ndarray
    confinement: np.ndarray | float = 0.0

    @property
    def objective(self) -> float:
        return self.loss + 0.5 * float(self.point @ self.point)

    @property
    def precision(self) -> np.ndarray:
        """The part of `information` that is about the point, shape (unknown, unknown)."""
        return self.information[: len(self.point), : len(self.point)]

    @property
    def log_mass(self) -> float:
        """Of the posterior around this point, roughly and up to a constant."""
        return -self.objective - 0.5 * float(np.linalg.slogdet(self._with_prior())[1])

    def overdispersion(self) -> float:
        """At most how many times the estimate's real variance exceeds what `information` implies.

        It is near 1 if the errors are Gaussian, and larger where they are skewed or heavy-tailed.
        """
        root = np.linalg.cholesky(self._with_prior())
        return float(np.linalg.norm(np.linalg.solve(root, self.scores.T), 2) ** 2) if len(root) else 1.0

    def _with_prior(self) -> np.ndarray:
        """The posterior's precision. The sliver keeps rounding from making it indefinite."""
        identity = np.eye(len(self.point))
        return self.precision * (1 + 1e-12 * identity) + identity


def fit_from_lanes(point: np.ndarray, levels: np.ndarray, nudges: np.ndarray, lanes: Residuals) -> Fit | None:
    """None if the simulator gave NaN.

    Args:
        lanes: At the point; then with each column of `nudges` added; then with each taken away; then
            with `NUDGE` added to each free group of levels.
    """
    size, width = len(point), lanes.errors.shape[2]
    errors, deviations = lanes.errors.reshape(-1, width), lanes.deviations.reshape(-1, width)
    to_coordinates = np.linalg.inv(nudges) * (NUDGE / 2)

    def slopes(values: np.ndarray) -> np.ndarray:
        central = (values[:, 1 : 1 + size] - values[:, 1 + size : 1 + 2 * size]) @ to_coordinates
        return np.hstack([central, values[:, 1 + 2 * size :] - values[:, :1]]) / (NUDGE * deviations[:, :1])

    standardised = errors[:, 0] / deviations[:, 0]
    trust = OUTLIER / np.maximum(np.abs(standardised), OUTLIER)
    standardised = standardised * trust
    shifts, stretches = slopes(errors) * trust[:, None], slopes(deviations)
    information = shifts.T @ shifts + 2 * stretches.T @ stretches
    if not np.isfinite(information).all():
        return None
    centre = Residuals(lanes.errors[..., :1].copy(), lanes.deviations[..., :1].copy())
    scores = standardised[:, None] * shifts + (1 - standardised**2)[:, None] * stretches
    return Fit(
        point,
        levels,
        loss=float(centre.loss()[0]),
        residuals=Residuals(centre.errors[..., 0], centre.deviations[..., 0]),
        jacobian=shifts[:, :size],
        weights=trust / deviations[:, 0],
        gradient=scores.sum(axis=0),
        information=information,
        scores=scores[:, :size].reshape(*lanes.errors.shape[:2], size).sum(axis=1),
    )
