"""The `Target` of the default inference: a prior, times a Gaussian likelihood whose peaks are known."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import distance

from abc_agents.inference.likelihoods.residuals import loss
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.optimisation.scoring import Search

_REACH = 3.5  # standard deviations; a point further off a tangent is on a ridge that has curved away


class GaussianTarget:
    """The likelihood is raised to a power, with its noise levels profiled out around each peak.

    Attributes:
        peaks: Of that tempered likelihood, the highest first.
        whole: Which coordinates are discrete.
        apart: Maps points to where distances between them are measured.
        nudge: A finite difference that the simulator's rounding does not disturb.
    """

    def __init__(self, search: Search, peaks: list[Fit], power: float, step_cost: float) -> None:
        self._search, self._power, self.nudge = search, power, search.nudge
        profiles, self._following = zip(*map(search.profiled, peaks), strict=True)
        self.peaks: list[Fit] = [peak.tempered(power) for peak in profiles]
        self.low, self.high = search.coordinates.low, search.coordinates.high
        self.apart, self.whole = search.coordinates.apart, search.coordinates.whole
        self.cost = search.likelihood.cost / step_cost
        self.draw_prior, self.log_prior = search.coordinates.sample, search.coordinates.log_prior

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        return -self._power * self._search.loss(points, self._levels(points))

    def errors(self, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The errors, (readings, n), and the negative log-likelihoods, for a few of the points at a time."""
        for residuals in self._search.residuals(points, self._levels(points)):
            yield residuals.errors.reshape(-1, residuals.errors.shape[2]), self._power * loss(residuals)

    def linearise(self, points: list[np.ndarray]) -> list[Fit]:
        """A fit at each of the points where the simulator gives numbers."""
        starts = [(point, self._levels(point[:, None])[:, 0]) for point in points]
        fits = self._search.linearise(starts) if starts else []
        return [self._search.profiled(fit)[0].tempered(self._power) for fit in fits]

    def _levels(self, points: np.ndarray) -> np.ndarray:
        sites = self.apart(np.column_stack([peak.point for peak in self.peaks]))
        nearest = distance.cdist(sites.T, self.apart(points).T).argmin(axis=0)
        levels = np.empty((points.shape[1], len(self.peaks[0].levels)))
        for i in np.unique(nearest):
            peak, (values, axes) = self.peaks[i], np.linalg.eigh(self.peaks[i].precision)
            reach = _REACH / np.sqrt(np.abs(values) + 1)
            gaps = ((points.T[nearest == i] - peak.point) @ axes).clip(-reach, reach)
            levels[nearest == i] = peak.levels + gaps @ (self._following[i] @ axes).T
        return levels.clip(self._search.likelihood.floor, self._search.likelihood.ceiling).T
