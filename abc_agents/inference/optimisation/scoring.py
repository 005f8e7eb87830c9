"""Finds the posterior's peaks, and the noise levels that go with them, by damped Fisher scoring.

The prior enters as a unit Gaussian within its limits. Importance sampling puts the true one back.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from abc_agents.core import Innovations
from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.effort import Effort, OutOfBudgetError
from abc_agents.inference.likelihoods.residuals import Likelihood, loss
from abc_agents.inference.optimisation.linearisation import NUDGE, UNIFORM, Fit, fit_from_lanes

AT_FLOOR = 0.5
"""A log level this close to its floor shows no noise."""

JAGGED = 0.1
"""The nudge for a simulator that counts. Its likelihood is a staircase, whose slope only a long one shows."""

_STRIDE = 0.3  # the longest nudge, in standard deviations of the posterior
_FINEST = 1e-3  # the shortest, as a share of the longest allowed
_READINGS_AT_ONCE = 2_000_000
_CONVERGED, _RESOLVED = 0.1, 0.5  # nats
_FEWEST_ROUNDS, _MOST_ROUNDS, _CLIMB_STAGES = 8, 40, 25  # between those, a climb gets so many budgets
BREADTH = 12  # the most peaks to carry from one stage to the next
_MAY_CATCH_UP, _NEGLIGIBLE = 9.0, 5.0  # nats behind the best peak, in height and in mass
_HOPELESS = 50.0  # nats behind
_EASING, _BRAKING = 4.0, 6.0  # of the damping, after a step that gained and one that did not
_LEAP = 2.0  # the longest step, in standard deviations of the prior
_FALL, _RISE = 2.5, 4.0  # the same for a log noise level
_SAME_PEAK = 9.0  # a squared distance in standard deviations, to which each dimension adds two

Start = tuple[np.ndarray, np.ndarray]
"""A point, and noise levels."""


@dataclass(frozen=True, eq=False)
class Search:
    """A likelihood to maximise over the point and some of the noise levels.

    Attributes:
        free: A boolean column for each group of levels that move together, shape (levels, groups).
        nudge: The longest finite difference in the point.
        keenness: Scales its budget.
    """

    likelihood: Likelihood
    coordinates: Coordinates
    free: np.ndarray
    effort: Effort
    nudge: float
    keenness: float = 1.0

    @property
    def jagged(self) -> bool:
        return self.nudge >= JAGGED

    @property
    def lanes(self) -> float:
        """At how many points one stage can evaluate the likelihood."""
        return self.keenness * self.effort.lanes(self.likelihood)

    @property
    def width(self) -> int:
        """How many one linearisation takes."""
        return 1 + 2 * len(self.coordinates.low) + self.free.shape[1]

    def contenders(self, fits: list[Fit], least: int = 1) -> list[Fit]:
        """The `least` first of some fits, best first, and any others that may hold a share of the mass."""
        return [
            fit
            for rank, fit in enumerate(fits[: self.effort.starts(BREADTH)])
            if rank < least
            or fit.objective < fits[0].objective + _MAY_CATCH_UP
            or fit.log_mass > fits[0].log_mass - _NEGLIGIBLE
        ]

    def restarts(self, fits: list[Fit]) -> list[Start]:
        """Where to go on climbing from: the contenders, and as many runners-up as are cheap to keep."""
        least = int(np.clip(self.lanes / self.width, 1, 3))
        return [(fit.point, fit.levels) for fit in self.contenders(fits, least)]

    def promise(self, fit: Fit) -> float:
        """The nats that one more step of a climb expects to gain."""
        return self._step(fit, 1.0)[2]

    def comparable(self, fits: list[Fit]) -> list[Fit]:
        """Each fit under whichever one's noise levels suit it best, as a climb may have stopped short."""
        if len(fits) < 2:
            return fits
        points, levels = (
            np.column_stack(each) for each in zip(*((f.point, f.levels) for f in fits), strict=True)
        )
        losses = self.loss(points.repeat(len(fits), axis=1), np.tile(levels, len(fits))).reshape(
            len(fits), -1
        )
        better = [
            self.linearise([(fit.point, levels[:, row.argmin()])]) if row.min() < fit.loss - _RESOLVED else []
            for fit, row in zip(fits, losses, strict=True)
        ]
        return sorted(
            ((new or [fit])[0] for fit, new in zip(fits, better, strict=True)), key=lambda fit: fit.objective
        )

    def profiled(self, fit: Fit) -> tuple[Fit, np.ndarray]:
        """`Fit.profiled` over the levels that are off their floor, with slopes of shape (levels, unknown)."""
        fit, following = fit.profiled(self.free.T @ (fit.levels > self.likelihood.floor + AT_FLOOR))
        return fit, self.free @ following

    def residuals(self, points: np.ndarray, levels: np.ndarray) -> Iterator[Innovations]:
        """At many points, (unknown, n), with levels for each or for all: a few at a time, to bound memory."""
        levels = np.broadcast_to(levels.T, (points.shape[1], len(levels))).T
        width = max(_READINGS_AT_ONCE // self.likelihood.readings, 16)
        for first in range(0, points.shape[1], width):
            yield self._run(points[:, first : first + width], levels[:, first : first + width])

    def loss(self, points: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The negative log-likelihood of each point."""
        return np.concatenate([loss(residuals) for residuals in self.residuals(points, levels)])

    def _run(self, points: np.ndarray, levels: np.ndarray) -> Innovations:
        self.effort.spend(points.shape[1] * self.likelihood.steps)
        params, extras = self.coordinates.params(points), points[: self.coordinates.extras]
        return self.likelihood.residuals(params, levels, extras)

    def climb(self, starts: list[Start], rounds: int | None = None) -> list[Fit]:
        """Improve each (point, levels), all in the same batches. Returns the sound ones, best first.

        Args:
            rounds: The most steps for each. By default the budget decides.
        """
        fits = self.linearise(starts)
        damping = dict.fromkeys(range(len(fits)), 0.0)
        affordable = np.clip(
            _CLIMB_STAGES * self.lanes / (self.width * len(starts)), _FEWEST_ROUNDS, _MOST_ROUNDS
        )
        for left in range(int(affordable) if rounds is None else rounds, 0, -1):
            steps = {i: self._step(fits[i], 1 / (1 + amount)) for i, amount in damping.items()}
            # A climb ends at its peak, or once it could not catch up with the best even at its present pace.
            bar = min((fit.objective for fit in fits), default=0.0) + _HOPELESS
            steps = {
                i: step
                for i, step in steps.items()
                if step[2] > max(_CONVERGED, (fits[i].objective - bar) / left / 2)
            }
            if not steps:
                break
            try:
                trials = self._differences([(*step[:2], self._axes(fits[i])) for i, step in steps.items()])
            except OutOfBudgetError:
                break
            for i, trial in zip(steps, trials, strict=True):
                if trial is not None and trial.objective < fits[i].objective:
                    fits[i], damping[i] = trial, damping[i] / _EASING
                else:
                    damping[i] = max(_BRAKING * damping[i], 1.0)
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
        return axes * np.clip(
            _STRIDE / np.sqrt(np.maximum(values, 1.0)),
            self.nudge * (1.0 if self.jagged else _FINEST),
            self.nudge,
        )

    def _differences(self, starts: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> list[Fit | None]:
        """Finite differences around each (point, levels, nudges). None where the simulator gives NaN."""
        size, free = len(self.coordinates.low), self.free.shape[1]
        low, high = self.coordinates.low + NUDGE, self.coordinates.high - NUDGE
        starts = [
            (
                self.coordinates.snap(point.clip(low, high)[:, None])[:, 0],
                levels.clip(self.likelihood.floor, self.likelihood.ceiling),
                nudges,
            )
            for point, levels, nudges in starts
        ]
        # Central differences for the point: the error of one-sided ones would pass for information
        # along a ridge.
        width = self.width
        both_ways = np.eye(size, width, 1) - np.eye(size, width, 1 + size)
        level_nudges = NUDGE * self.free @ np.eye(free, width, 1 + 2 * size)
        moving = ~self.coordinates.whole[:, None]
        errors, deviations = self._run(
            np.hstack([point[:, None] + moving * (nudges @ both_ways) for point, _, nudges in starts]),
            np.hstack([levels[:, None] + level_nudges for _, levels, _ in starts]),
        )
        lanes = (slice(i * width, (i + 1) * width) for i in range(len(starts)))
        fits = [
            fit_from_lanes(*start, Innovations(errors[..., own], deviations[..., own]))
            for start, own in zip(starts, lanes, strict=True)
        ]
        if not (whole := self.coordinates.whole).any():
            return fits
        confinement = UNIFORM * self.coordinates.scale[:, 0] ** 2 * whole
        return [
            fit and replace(fit, confinement=confinement, choices=tuple(fit.point[whole].round(9)))
            for fit in fits
        ]

    def _step(self, fit: Fit, length: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The next point and levels to try, and the gain expected of them."""
        size, groups = len(fit.point), self.free.shape[1]
        gradient = fit.gradient + np.r_[fit.point, np.zeros(groups)]
        curvature = fit.information + np.diag(np.r_[np.ones(size), np.full(groups, 1e-9)])
        # Levels move linearly in their variance, where scoring is exact for a lone noise source.
        room_down = np.maximum(
            (self.free.T * (self.likelihood.floor - fit.levels)).min(axis=1, initial=0), -_FALL
        )
        room_up = np.minimum(
            (self.free.T * (self.likelihood.ceiling - fit.levels)).max(axis=1, initial=0), _RISE
        )
        low = np.r_[np.maximum(self.coordinates.low + NUDGE - fit.point, -_LEAP), np.expm1(2 * room_down) / 2]
        high = np.r_[np.minimum(self.coordinates.high - NUDGE - fit.point, _LEAP), np.expm1(2 * room_up) / 2]
        # A climb keeps its discrete values. On a plateau, the prior's pull may be what led over an edge.
        gradient[:size][self.coordinates.whole | ((length < 1) & (np.diag(fit.precision) == 0))] = 0.0
        step = length * bounded_newton(curvature, gradient, low, high)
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
    if np.all((low <= (step := np.linalg.solve(root.T, target) / scale)) & (step <= high)):
        return step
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
    return fit.choices == peak.choices and bool(
        gap @ peak.precision @ gap + gap @ gap < _SAME_PEAK + 2 * len(gap)
    )
