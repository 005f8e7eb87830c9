"""Tells whether a fitted simulator leaves a pattern in its errors, which a right one cannot."""

from typing import NamedTuple

import numpy as np
from scipy import special

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.history import History
from abc_agents.inference.regression import explained_squares
from abc_agents.inference.synthetic.fits import Fit
from abc_agents.inference.synthetic.modes import bounded_newton
from abc_agents.simulation.conditioning import OUTLIER

_FALSE_ALARMS = 0.002


class Misfit(NamedTuple):
    """A reason to distrust a fit."""

    finding: str
    size: float  # the systematic error's squared length, in standard deviations
    notable: bool = True  # or else finer than any sensor is trusted, so that it only widens the posterior


def find_misfits(fit: Fit, coordinates: Coordinates, history: History) -> list[Misfit]:
    return [*_beyond_prior(fit, coordinates), *_predictable_errors(fit, history)]


def _beyond_prior(fit: Fit, coordinates: Coordinates) -> list[Misfit]:
    """A score test: how much better would the fit be without the prior's limits, or its pull?"""
    size = len(fit.point)
    if not size:
        return []
    low, high = coordinates.low - fit.point, coordinates.high - fit.point
    limit = special.chdtri(1, _FALSE_ALARMS) * max(fit.overdispersion(), 1.0)
    gain, slope = _gain_beyond(fit.gradient[:size], fit.precision, low, high)
    if gain < limit:
        return []
    wishes = [
        f"{name} {'below' if pull > 0 else 'above'}"
        for name, pull in zip(coordinates.prior.unknown, slope, strict=True)
        if abs(pull) > 0.3 * np.abs(slope).max()
    ]
    notable = True
    if _faint(fit).any():  # it asks for less noise than there is, so let only the predictions speak
        gradient = fit.jacobian.T @ (fit.weights * fit.residuals.errors.ravel())
        notable = _gain_beyond(gradient, fit.jacobian.T @ fit.jacobian, low, high)[0] >= limit
    return [Misfit(f"the data asks for {' and '.join(wishes)} what the prior allows", gain, notable)]


def _gain_beyond(
    gradient: np.ndarray, precision: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[float, np.ndarray]:
    """Twice the loss that a step's limits cost, and the slope against each, in standard deviations."""
    curvature = precision + 0.1 * np.eye(len(gradient))
    within, beyond = bounded_newton(curvature, gradient, low, high), -np.linalg.solve(curvature, gradient)
    slope = (gradient + curvature @ within) * np.sqrt(np.diag(np.linalg.inv(curvature)))
    return float((beyond - within) @ curvature @ (beyond - within)), slope


def _faint(fit: Fit) -> np.ndarray:
    """The channels whose errors are mostly below the least noise a sensor is allowed, and never gross."""
    squares = (fit.residuals.errors / fit.residuals.deviations) ** 2
    sizes = squares.mean(axis=0)
    return (sizes > 1e-6) & (sizes < 2.0) & (np.median(squares, axis=0) < 0.15)


def _predictable_errors(fit: Fit, history: History) -> list[Misfit]:
    """Regress each channel's errors on what was known before them."""
    errors = (fit.residuals.errors / fit.residuals.deviations).clip(-OUTLIER, OUTLIER)
    notable = ~_faint(fit)  # the filter takes those for noisier than they are, which itself leaves a pattern
    observations = np.vstack([episode.observations for episode in history])
    actions = np.vstack([row for e in history for row in (e.actions[:1], e.actions)])  # what led to each time
    firsts = np.cumsum([0] + [len(episode) + 1 for episode in history[:-1]])
    now = np.setdiff1d(np.arange(len(errors)), firsts)
    channels = np.flatnonzero(np.abs(errors[now]).max(axis=0) > 0.5)
    channels = channels[channels != 1]  # endings are too rare to show a pattern

    found = []
    for channel in channels:
        clues = {
            "the action before the last, as if actions were delayed": np.c_[actions[now], actions[now - 1]],
            "the state": np.c_[np.ones(len(now)), observations[now - 1], actions[now]],
            "the error before it": errors[now - 1, channel, None],
        }
        target = errors[now, channel]
        for clue, regressors in clues.items():
            regressors = regressors / np.maximum(np.abs(regressors).max(axis=0), 1e-300)
            explained, rank = explained_squares(regressors, target)
            # White's form of the test holds even if the errors' size varies or their tails are heavy.
            robust, _ = explained_squares(regressors * target[:, None], np.ones(len(now)))
            limit = special.chdtri(max(rank, 1), _FALSE_ALARMS / (len(clues) * len(channels)))
            if explained > limit and robust > min(limit, 0.4 * len(now)):
                where = "the reward" if channel == 0 else f"observation {channel - 2}"
                misfit = Misfit(f"its error in {where} follows {clue}", explained - rank, notable[channel])
                found.append((misfit.notable, channel != 0, misfit.size, misfit))
    return [max(found)[-1]] if found else []
