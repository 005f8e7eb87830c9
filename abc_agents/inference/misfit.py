"""Tests of whether a fitted simulator is wrong, and of the likely cause.

A right simulator's one-step errors cannot be predicted from anything that was known before them. This is
the residual analysis of system identification.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.history import History, firsts
from abc_agents.inference.likelihoods.noise import Levels
from abc_agents.inference.likelihoods.prediction_error import PredictionError
from abc_agents.inference.likelihoods.residuals import ENDING, OBSERVED, REWARD
from abc_agents.inference.noise_models import Account
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.optimisation.scoring import bounded_newton
from abc_agents.inference.regression import explained_squares
from abc_agents.inference.sandwich import variance_ratio
from abc_agents.simulation.kalman import OUTLIER
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import under

_FALSE_ALARMS = 0.002  # for the prior's limits, and again for all patterns together
_FALSE_CAUSES = 0.05  # for the prior's limits once a pattern has shown, and only its cause is in question
_SPANS = 4 ** np.arange(1, 5)  # steps over which the past is averaged
_EARLIER = "earlier errors, as if some effect or a state variable were missing"
_FEWEST_READINGS = 30  # of a sparse sensor, or the clues would outnumber them
_LAGS = 32  # single steps back
_NAMED = 0.3  # a parameter that presses on its limit by this share of the most is named too
_LOOSE_PRIOR = 0.1  # the precision that stands in for a prior without limits
_FAINT = 0.15  # a median squared error far below the 0.45 of a standard normal
_MOSTLY = 0.4  # White's statistic cannot pass the number of errors, so this share of it always convicts
_DOUBT, _READING_DOUBT = 5.0, 2.0  # standard deviations of a state and of a reading
_SUSPECTS, _TRIES = 16, 256  # steps whose ending is looked into, and draws for each


class Misfit(NamedTuple):
    """A reason to distrust a fit."""

    finding: str
    size: float  # the systematic error's squared length, in standard deviations


def find_misfits(problem: Problem, account: Account) -> list[str]:
    """What is wrong with a one-step fit, in words."""
    likelihood, search, fit = account.at_peak(), account.search, account.peaks[0]
    errors, deviations = fit.residuals
    if isinstance(likelihood, PredictionError) and problem.gauges.censoring.any():
        params = search.coordinates.params(fit.point[:, None])
        errors, deviations = (
            part[..., 0] for part in likelihood.for_tests().residuals(params, fit.levels[:, None])
        )
    found = pattern(problem, errors / deviations * ~_faint(errors / deviations), likelihood.history)
    beyond = _beyond_prior(fit, search.coordinates, _FALSE_CAUSES if found else _FALSE_ALARMS)
    return [misfit.finding for misfit in (beyond, found) if misfit]


def _beyond_prior(fit: Fit, coordinates: Coordinates, level: float) -> Misfit | None:
    """A score test: how much better would the fit be without the prior's limits, or its pull?"""
    if not (size := len(fit.point)):
        return None
    low, high = coordinates.low - fit.point, coordinates.high - fit.point
    gain, pressure = _forgone(fit.gradient[:size], fit.precision, low, high)
    if _faint(
        fit.residuals.errors / fit.residuals.deviations
    ).any():  # it may only be asking for less noise than there is, so the predictions must agree
        gain = min(
            gain, _forgone(fit.standardised @ fit.jacobian, fit.jacobian.T @ fit.jacobian, low, high)[0]
        )
    held = fit.profiled(np.zeros(len(fit.gradient) - size, dtype=bool))[0]
    if gain < special.chdtri(1, level) * variance_ratio(held, correlated=False):
        return None
    wishes = [
        f"{name} {'below' if pull > 0 else 'above'}"
        for name, pull in zip(coordinates.prior.unknown, pressure, strict=True)
        if abs(pull) >= _NAMED * np.abs(pressure).max()
    ]
    return Misfit(f"the data asks for {' and '.join(wishes)} what the prior allows", gain)


def _forgone(
    gradient: np.ndarray, precision: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[float, np.ndarray]:
    """Twice the loss that a step's limits cost, and the slope against each, in standard deviations."""
    curvature = precision + np.diag(1e-12 * np.diag(precision) + _LOOSE_PRIOR)
    within = bounded_newton(curvature, gradient, low, high)
    gap = within + np.linalg.solve(curvature, gradient)
    return float(gap @ curvature @ gap), curvature @ gap * np.sqrt(np.diag(np.linalg.inv(curvature)))


def _faint(scores: np.ndarray) -> np.ndarray:
    """The channels whose errors are mostly below the least noise that a sensor is allowed, and never gross.

    The filter takes those for noisier than they are, which itself leaves a pattern.
    """
    squares = np.ma.masked_equal(scores**2, 0.0)  # as a missing reading's is
    sizes = squares.mean(axis=0)
    return ((sizes > 1e-6) & (sizes < 2.0) & (np.ma.median(squares, axis=0) < _FAINT)).filled(False)


def pattern(problem: Problem, scores: np.ndarray, history: History) -> Misfit | None:
    """Regress each channel's errors on each kind of clue, and report the strongest that is beyond chance.

    Args:
        scores: The errors in standard deviations, (times, channels), and zero where there is none.
    """
    errors, starts, hidden = (
        scores.clip(-OUTLIER, OUTLIER),
        firsts(history),
        int(problem.sensors.hidden.sum()),
    )
    for first, episode in zip(starts, history, strict=True):
        # A log's hidden start is found from later readings, so its first errors know something of those.
        errors[first : first + 1 + (0 if episode.from_reset else min(hidden, len(episode)))] = 0.0
    now = np.setdiff1d(np.arange(len(errors)), starts)
    channels = np.flatnonzero(np.abs(errors[now]).max(axis=0) > 0.5)
    if not len(channels := channels[channels != ENDING]):  # endings are too rare to show a pattern
        return None
    seen = _standardised(np.vstack([episode.observations for episode in history]))[now - 1]
    actions = _standardised(np.vstack([row for e in history for row in (e.actions[:1], e.actions)]))
    inputs = [episode.inputs for episode in history if episode.inputs is not None]
    present = np.c_[seen, actions[now], *([_standardised(np.vstack(inputs))[now - 1]] if inputs else [])]
    shared = {
        "the action before the last, as if actions were delayed": np.c_[actions[now], actions[now - 1]],
        "earlier actions, as if a lag were missing": _averages(actions)[now],
        "the state": np.c_[np.ones(len(now)), present],
        "the state in a way that is not linear": np.c_[
            np.ones(len(now)), present**2, np.tanh(2 * present) - present / 2
        ],
    }
    found, lagged = [], now[:, None] - np.arange(1, np.clip(len(now) // 10, 2, _LAGS + 1))
    for channel in channels:
        past, read = errors[:, channel, None], errors[now, channel] != 0
        target = errors[now, channel][read]
        if len(target) < min(_FEWEST_READINGS, len(now)):
            continue
        # Nearly any fault leaves errors that follow each other, so that is named only for want of a cause.
        earlier = past[now - 1], _averages(past)[now - 1], np.where(lagged < 0, 0.0, past[lagged, 0])
        clues = [*shared.items(), *((_EARLIER, regressors) for regressors in earlier)]
        for clue, regressors in ((clue, regressors[read]) for clue, regressors in clues):
            explained, rank = explained_squares(regressors, target)
            limit = special.chdtri(max(rank, 1), _FALSE_ALARMS / (len(clues) * len(channels)))
            # White's form of the test holds even if the errors' size varies or their tails are heavy.
            if explained > limit and explained_squares(regressors * target[:, None], np.ones(len(target)))[
                0
            ] > min(limit, _MOSTLY * len(target)):
                where = (
                    "the reward"
                    if channel == REWARD
                    else problem.model.channels.label(channel - OBSERVED.start)
                )
                misfit = Misfit(f"its error in {where} follows {clue}", explained - rank)
                found.append((channel != REWARD, clue != _EARLIER, misfit.size, misfit))
    return max(found)[-1] if found else None


def _standardised(columns: np.ndarray) -> np.ndarray:
    """Centred and scaled, with glitches cut down to size, and zero where missing."""
    columns = np.ma.masked_invalid(columns)
    return ((columns - columns.mean(axis=0)) / columns.std(axis=0)).filled(0.0).clip(-OUTLIER, OUTLIER)


def _averages(columns: np.ndarray) -> np.ndarray:
    """Each column's mean up to each time, over each of the spans that the record is long enough for."""
    sums, times = np.cumsum(np.vstack([0 * columns[:1], columns]), axis=0), np.arange(1, len(columns) + 1)
    spans = _SPANS[: max(np.searchsorted(_SPANS, len(columns) / 2), 1)]
    return np.hstack([(sums[times] - sums[np.maximum(times - span, 0)]) / span for span in spans])


def wrong_endings(
    problem: Problem, account: Account, draws: np.ndarray, rng: np.random.Generator
) -> list[str]:
    """Whether some step ended, or went on, as it would under no draw and from no state near its own.

    Args:
        draws: Parameter sets from the posterior, the best first.
    """
    model, survey, (likelihood, search, (fit, *_)) = problem.model, problem.survey, account
    history = likelihood.history
    search.effort.spend(2 * likelihood.steps)
    lasts = np.cumsum([len(episode) + 1 for episode in history]) - 1
    mean, doubt = np.delete(account.at_peak().states(draws[:, 0], fit.levels), lasts, axis=0).transpose(
        1, 2, 0
    )
    # A filter can be too sure, as after an impact, so the readings themselves must tell against the ending.
    blur = np.median(np.exp(Levels.of(fit.levels, problem).sensors) / survey.observation_scale)
    doubt = _DOUBT * doubt + _READING_DOUBT * blur * survey.state_scale[:, None]
    actions = np.vstack([episode.actions for episode in history]).T
    ended = np.zeros(actions.shape[1], dtype=bool)
    ended[lasts := lasts - np.arange(1, len(history) + 1)] = [episode.terminated for episode in history]
    known = [episode.inputs[:-1] for episode in history if episode.inputs is not None]
    inputs = np.vstack(known).T if known else actions[:0]
    wrong = model.step(mean, actions, under(draws[:, :1], inputs)).terminated != ended
    wrong[lasts] &= ended[lasts]  # a log may well leave out that it ended
    if not len(suspects := rng.permutation(np.flatnonzero(wrong))[:_SUSPECTS]):
        return []
    search.effort.spend(len(steps := suspects.repeat(_TRIES)))
    near = mean[:, steps] + doubt[:, steps] * rng.uniform(-1, 1, (len(mean), len(steps)))
    noise = _DOUBT * rng.uniform(-1, 1, (model.noise_size, len(steps))) if model.noisy_steps else None
    agrees = (
        model.step(near, actions[:, steps], under(draws, inputs[:, steps]), noise).terminated == ended[steps]
    )
    if not len(unexplained := suspects[~agrees.reshape(-1, _TRIES).any(axis=1)]):
        return []
    if ended[unexplained].all():
        return ["a real episode ended where the simulator's would have gone on"]
    return ["a real episode went on where the simulator's would have ended"]
