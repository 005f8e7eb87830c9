"""Finds the posterior's peaks, and the noise levels that go with them, by damped Fisher scoring.

The prior enters as a unit Gaussian within its limits. Importance sampling puts the true one back.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.synthetic.fits import NUDGE, Fit, fit_from_lanes
from abc_agents.inference.synthetic.likelihood import Likelihood, Residuals

_STRIDE = 0.3  # the longest nudge, in standard deviations of the posterior
_READINGS_AT_ONCE = 2_000_000
_CONVERGED = 0.1  # nats

Start = tuple[np.ndarray, np.ndarray]
"""A point, and noise levels."""


class OutOfBudgetError(Exception):
    """The next batch of simulations would pass the limit."""


@dataclass
class Allowance:
    """How many more model steps a fit may take, and whether it has had to go without any."""

    steps: float
    exhausted: bool = False

    def spend(self, steps: int) -> None:
        if steps > self.steps:
            self.exhausted = True
            raise OutOfBudgetError
        self.steps -= steps


@dataclass(frozen=True, eq=False)
class Search:
    """A likelihood to maximise over the point and some of the noise levels.

    Attributes:
        free: A boolean column for each group of levels that move together, shape (levels, groups).
        nudge: The longest finite difference in the point.
        breadth: The most peaks to carry from one stage to the next.
    """

    likelihood: Likelihood
    coordinates: Coordinates
    free: np.ndarray
    allowance: Allowance
    nudge: float
    breadth: int

    def contenders(self, fits: list[Fit], least: int = 3) -> list[Fit]:
        """The `least` first of some fits, best first, and any others that may hold a share of the mass."""
        return [
            fit
            for rank, fit in enumerate(fits[: self.breadth])
            if rank < least
            or fit.objective < fits[0].objective + 9.0
            or fit.log_mass > fits[0].log_mass - 5.0
        ]

    def restarts(self, fits: list[Fit]) -> list[Start]:
        """Where to go on climbing from."""
        return [(fit.point, fit.levels) for fit in self.contenders(fits)]

    def residuals(self, points: np.ndarray, levels: np.ndarray) -> Iterator[Residuals]:
        """At many points, (unknown, n), with the same levels: a few at a time, to bound the memory."""
        readings = sum(episode.observations.size + 2 * len(episode) for episode in self.likelihood.history)
        width = max(_READINGS_AT_ONCE // readings, 16)
        for first in range(0, points.shape[1], width):
            some = points[:, first : first + width]
            yield self._run(some, np.repeat(levels[:, None], some.shape[1], axis=1))

    def loss(self, points: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The negative log-likelihood of each point."""
        return np.concatenate([residuals.loss() for residuals in self.residuals(points, levels)])

    def _run(self, points: np.ndarray, levels: np.ndarray) -> Residuals:
        self.allowance.spend(points.shape[1] * self.likelihood.steps)
        return self.likelihood.residuals(self.coordinates.params(points), levels)

    def climb(self, starts: list[Start], rounds: int) -> list[Fit]:
        """Improve each (point, levels), all in the same batches. Returns the sound ones, best first."""
        fits = self.linearise(starts)
        damping = dict.fromkeys(range(len(fits)), 0.0)
        for _ in range(rounds):
            steps = {i: self._step(fits[i], amount) for i, amount in damping.items()}
            steps = {i: step for i, step in steps.items() if step[2] > _CONVERGED}
            if not steps:
                break
            try:
                trials = self._differences([(*step[:2], self._axes(fits[i])) for i, step in steps.items()])
            except OutOfBudgetError:
                break
            for i, trial in zip(steps, trials, strict=True):
                if trial is not None and trial.objective < fits[i].objective:
                    fits[i], damping[i] = trial, damping[i] / 4
                else:
                    damping[i] = max(6 * damping[i], 0.3)
            damping = {i: damping[i] for i in steps if not _merged(fits[i], fits)}
        fits.sort(key=lambda fit: fit.objective)
        return [fit for fit in fits if not _merged(fit, fits)]

    def linearise(self, starts: list[Start]) -> list[Fit]:
        """A fit at each (point, levels), leaving out those where the simulator gives NaN."""
        plain = self.nudge * np.eye(len(self.coordinates.low))
        fits = [fit for fit in self._differences([(*start, plain) for start in starts]) if fit]
        if sharp := [fit for fit in fits if np.trace(fit.precision) * self.nudge**2 > _STRIDE**2]:
            again = self._differences([(fit.point, fit.levels, self._axes(fit)) for fit in sharp])
            better = dict(zip(sharp, again, strict=True))
            fits = [better.get(fit) or fit for fit in fits]
        return fits

    def _axes(self, fit: Fit) -> np.ndarray:
        """Nudges, as columns, along a nearby fit's principal axes and well within its width.

        Around a sharp peak, a fixed nudge of one coordinate makes the filter lose track of the state. The
        resulting errors would pass for information along a ridge, where there is none.
        """
        values, axes = np.linalg.eigh(fit.precision)
        return axes * np.clip(_STRIDE / np.sqrt(np.maximum(values, 1.0)), 1e-3 * self.nudge, self.nudge)

    def _differences(self, starts: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> list[Fit | None]:
        """Finite differences around each (point, levels, nudges). None where the simulator gives NaN."""
        size, free = len(self.coordinates.low), self.free.shape[1]
        low, high = self.coordinates.low + NUDGE, self.coordinates.high - NUDGE
        starts = [
            (point.clip(low, high), levels.clip(self.likelihood.floor, self.likelihood.ceiling), nudges)
            for point, levels, nudges in starts
        ]
        # Central differences for the point: the error of one-sided ones would pass for information
        # along a ridge.
        width = 1 + 2 * size + free
        both_ways = np.eye(size, width, 1) - np.eye(size, width, 1 + size)
        level_nudges = NUDGE * self.free @ np.eye(free, width, 1 + 2 * size)
        errors, deviations = self._run(
            np.hstack([point[:, None] + nudges @ both_ways for point, _, nudges in starts]),
            np.hstack([levels[:, None] + level_nudges for _, levels, _ in starts]),
        )
        lanes = (slice(i * width, (i + 1) * width) for i in range(len(starts)))
        return [
            fit_from_lanes(*start, Residuals(errors[..., own], deviations[..., own]))
            for start, own in zip(starts, lanes, strict=True)
        ]

    def _step(self, fit: Fit, damping: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The next point and levels to try, and the gain expected of them."""
        size, groups = len(fit.point), self.free.shape[1]
        gradient = fit.gradient + np.r_[fit.point, np.zeros(groups)]
        curvature = fit.information + np.diag(np.r_[np.ones(size), np.full(groups, 1e-9)])
        # Levels move linearly in their variance, where scoring is exact for a lone noise source.
        room_down = np.maximum((self.free.T * (self.likelihood.floor - fit.levels)).min(axis=1), -2.5)
        room_up = np.minimum((self.free.T * (self.likelihood.ceiling - fit.levels)).max(axis=1), 4.0)
        low = np.r_[np.maximum(self.coordinates.low + NUDGE - fit.point, -2), np.expm1(2 * room_down) / 2]
        high = np.r_[np.minimum(self.coordinates.high - NUDGE - fit.point, 2), np.expm1(2 * room_up) / 2]
        step = bounded_newton(curvature, gradient, low, high) / (1.0 + 3 * damping)
        new_levels = fit.levels + self.free @ (0.5 * np.log1p(2 * step[size:]))
        return fit.point + step[:size], new_levels, -step @ (gradient + 0.5 * curvature @ step)


def bounded_newton(
    curvature: np.ndarray, gradient: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The step within [low, high] that minimises a convex quadratic."""
    if not len(gradient):
        return gradient
    scale = np.sqrt(np.diag(curvature))
    root = np.linalg.cholesky(curvature / np.outer(scale, scale) + 1e-14 * len(scale) * np.eye(len(scale)))
    target = -np.linalg.solve(root, gradient / scale)
    bounds = low * scale, np.maximum(high, low + 1e-12) * scale
    return optimize.lsq_linear(root.T, target, bounds, method="bvls").x / scale


def apart_from(peak: Fit, fits: list[Fit]) -> list[Fit]:
    """The fits that do not lie on this peak's slope."""
    return [fit for fit in fits if not _on_slope(fit, peak)]


def _merged(fit: Fit, fits: list[Fit]) -> bool:
    """Whether `fit` lies on the slope of a better one's peak."""
    rank = fit.objective, fits.index(fit)
    return any((other.objective, i) < rank and _on_slope(fit, other) for i, other in enumerate(fits))


def _on_slope(fit: Fit, peak: Fit) -> bool:
    gap = fit.point - peak.point
    return bool(gap @ peak.precision @ gap + gap @ gap < 9 + 2 * len(gap))
