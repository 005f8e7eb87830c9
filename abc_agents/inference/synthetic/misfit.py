"""Tells whether a fitted simulator leaves a pattern in its errors, which a right one cannot."""

from typing import NamedTuple

import numpy as np
from scipy import special

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.history import History
from abc_agents.inference.synthetic.modes import Fit, bounded_newton
from abc_agents.simulation.conditioning import OUTLIER

_FALSE_ALARMS = 0.002


class Misfit(NamedTuple):
    """A reason to distrust a fit."""

    finding: str
    size: float  # the systematic error's squared length, in standard deviations


def find_misfits(fit: Fit, coordinates: Coordinates, history: History) -> list[Misfit]:
    return [*_beyond_prior(fit, coordinates), *_predictable_errors(fit, history)]


def _beyond_prior(fit: Fit, coordinates: Coordinates) -> list[Misfit]:
    """A score test: how much better would the fit be without the prior's limits, or its pull?"""
    size = len(fit.point)
    if not size:
        return []
    gradient, information = fit.gradient[:size], fit.information[:size, :size]
    curvature = information + 0.1 * np.eye(size)
    low, high = coordinates.low - fit.point, coordinates.high - fit.point
    within, beyond = bounded_newton(curvature, gradient, low, high), -np.linalg.solve(curvature, gradient)
    gain = (beyond - within) @ curvature @ (beyond - within)
    if gain < special.chdtri(1, _FALSE_ALARMS) * max(fit.overdispersion(), 1.0):
        return []
    slope = (gradient + curvature @ within) * np.sqrt(np.diag(np.linalg.inv(curvature)))
    wishes = [
        f"{name} {'below' if pull > 0 else 'above'}"
        for name, pull in zip(coordinates.prior.unknown, slope, strict=True)
        if abs(pull) > 0.3 * np.abs(slope).max()
    ]
    return [Misfit(f"the data asks for {' and '.join(wishes)} what the prior allows", gain)]


def _predictable_errors(fit: Fit, history: History) -> list[Misfit]:
    """Regress each channel's errors on what was known before them."""
    errors = (fit.residuals.errors / fit.residuals.deviations).clip(-OUTLIER, OUTLIER)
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
            explained, rank = _explained(regressors, target)
            # White's form of the test holds even if the errors' size varies or their tails are heavy.
            robust, _ = _explained(regressors * target[:, None], np.ones(len(now)))
            limit = special.chdtri(max(rank, 1), _FALSE_ALARMS / (len(clues) * len(channels)))
            if explained > limit and robust > min(limit, 0.4 * len(now)):
                where = "the reward" if channel == 0 else f"observation {channel - 2}"
                found.append((channel == 0, Misfit(f"its error in {where} follows {clue}", explained - rank)))
    return [min(found, key=lambda entry: (entry[0], -entry[1].size))[1]] if found else []


def _explained(regressors: np.ndarray, target: np.ndarray) -> tuple[float, int]:
    slopes, _, rank, _ = np.linalg.lstsq(regressors, target, rcond=1e-7)
    return float(np.sum((regressors @ slopes) ** 2)), int(rank)
