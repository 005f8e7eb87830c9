"""The output-error likelihood, for a wrong simulator: free-run errors, discounted by the sandwich rule.

Such errors are far from independent. So they count for less, and least in the directions in which the best
parameters would vary most between records. This is Chandler and Bate's adjustment (2007).
"""

import numpy as np
from scipy import special

from abc_agents.core import Innovations
from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.likelihoods.windows import Windows
from abc_agents.inference.optimisation.shooting import Shot
from abc_agents.inference.sandwich import CELLS, FREEDOM, variance_ratios

_KICK = 0.1  # of a one-step miss: small enough for its effect to be linear, and above any jaggedness
_AT_LIMIT = 1e-6
_UNSEEN = 1e-3  # a direction whose information is below this share of the prior's has none


class OutputError:
    """A `Likelihood` around the best forecasts. The windows' starts follow the parameters to first order.

    Args:
        path: The filtered state at each time, under the best parameters.
    """

    floor = ceiling = np.zeros(0)
    steps = 0  # the windows count their own

    def __init__(self, windows: Windows, coordinates: Coordinates, shot: Shot, path: np.ndarray) -> None:
        self._windows, self._coordinates, self._shot = windows, coordinates, shot
        size, (count, own) = len(shot.point), shot.offsets.shape
        # A start's prior counts as readings of it.
        self._real = np.hstack([windows.read, np.ones((count, own), dtype=bool)])
        slopes = np.hstack(
            [shot.slopes.transpose(0, 2, 1), np.tile(np.eye(own, size + own, size), (count, 1, 1))]
        )
        self._basis, triangle = np.linalg.qr(slopes[..., size:])
        self._following = -np.linalg.solve(triangle, self._basis.transpose(0, 2, 1) @ slopes[..., :size])
        self._best = self._beyond_starts(np.hstack([shot.errors, shot.offsets])[..., None])

        by_point = self._beyond_starts(slopes[..., :size])
        directions, sizes, _ = np.linalg.svd(by_point, full_matrices=False)
        caused = windows.responses(coordinates.params(shot.point[:, None]), shot.offsets, path, CELLS, _KICK)
        caused = np.hstack(
            [(caused * shot.weights[:, None]).transpose(0, 2, 1), np.zeros((count, own, CELLS))]
        )
        seen = directions[:, sizes**2 > _UNSEEN]
        self._ratios, self._directions = variance_ratios(seen, self._best[:, 0], caused[self._real])
        # At that cap, one direction alone would move the forecasts by as much as they err.
        ratios = np.minimum(self._ratios, len(self._best))
        # The ratios say nothing of changes that are not linear, nor of a slope against one of the prior's
        # limits. Those are discounted least, which keeps draws where the ratios hold.
        least = ratios.min(initial=len(self._best))
        self._roots, self._least_root = np.sqrt(ratios)[:, None], np.sqrt(least)
        pressed = np.minimum(shot.point - coordinates.low, coordinates.high - shot.point) < _AT_LIMIT
        self._pressure = (pressed * (self._best.T @ by_point) / least).T
        self.readings, self.cost = len(self._best) + 2 * size, 2 * windows.cost

    def residuals(
        self, params: np.ndarray, levels: np.ndarray, extras: np.ndarray | None = None
    ) -> Innovations:
        changes = self._errors(params) - self._best
        along = self._directions.T @ changes
        changes -= self._directions @ along
        retreat = self._pressure * (self._coordinates.points(params) - self._shot.point[:, None])
        errors = np.vstack([changes / self._least_root, along / self._roots, retreat])[:, None]
        return Innovations(errors, np.ones_like(errors))

    def agreement(self, params: np.ndarray) -> float:
        """Hausman's test: the chance that an efficient estimate, (parameters, 1), would lie this far off."""
        gaps, size = self._directions.T @ (self._errors(params) - self._best), max(len(self._ratios), 1)
        return float(special.fdtrc(size, FREEDOM, np.sum(gaps[:, 0] ** 2 / self._ratios) / size))

    def bias(self, params: np.ndarray) -> float:
        """How much the mean forecast of endlessly many such draws adds to the squared error, as a share."""
        errors = self._errors(params)
        squares = errors.mean(axis=1) ** 2 - errors.var(axis=1, ddof=1) / params.shape[1]
        return float((squares.sum() - np.sum(self._best**2)) / len(errors))

    def _errors(self, params: np.ndarray) -> np.ndarray:
        shot = self._shot
        offsets = shot.offsets[..., None] + self._following @ (
            self._coordinates.points(params) - shot.point[:, None]
        )
        errors = self._windows.errors(params, offsets.transpose(0, 2, 1)) * shot.weights[:, None]
        return self._beyond_starts(np.hstack([errors.transpose(0, 2, 1), offsets]))

    def _beyond_starts(self, errors: np.ndarray) -> np.ndarray:
        """What no change of the starts explains of errors, (windows, readings, n), as (real readings, n)."""
        return (errors - self._basis @ (self._basis.transpose(0, 2, 1) @ errors))[self._real]
