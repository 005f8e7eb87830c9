"""Finds where logs started, by iterated fixed-point smoothing.

A log's hidden state may begin far from anywhere that random play goes. A guess that is off biases the fit,
and one wide enough to be safe makes the filter linearise over states that the system never saw. It also
favours parameters under which the start matters little, which adds up over many episodes.
"""

from typing import NamedTuple

import numpy as np

from abc_agents.core import Guess, Innovations
from abc_agents.inference.history import History, firsts
from abc_agents.inference.likelihoods.prediction_error import PredictionError
from abc_agents.inference.likelihoods.residuals import discounts, loss
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.optimisation.scoring import Search
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import spread

_MARGIN = 100.0  # a guess keeps this many times the smoothed variance, so as not to count as data
_NARROWEST = 1.0, 0.1, 0.01  # shares of its variance before the pass, which are tried
_ROOM = 3.0  # standard deviations of the prior: along a ridge, the fit may lie at one end of it
_RELUCTANCE = 3.0  # nats by which the old guess must be better, since making room costs a little
_EPISODES_PER_VARIABLE, _SPARE_EPISODES = 2, 4  # from which the starts' distribution can be estimated
_SHORT, _MOST_SHARED = 100, 8  # steps, and hidden variables


class _Smoothed(NamedTuple):
    """Each episode's start given all of its readings, in units of its guess. Episodes come first."""

    shift: np.ndarray  # (episodes, state size)
    covariance: np.ndarray  # (episodes, state size, state size)
    following: np.ndarray  # (episodes, state size, unknown): its slopes by the point


def free_starts(problem: Problem, history: History) -> int:
    """How many hidden start values are guessed. There are none after a reset, and many logs share theirs."""
    logs = sum(not episode.from_reset for episode in history)
    return int(problem.sensors.hidden.sum()) * (1 if _are_many(problem, logs) else logs)


def shared_unknowns(problem: Problem, history: History) -> int:
    """How many extra coordinates the distribution of many short logs' starts needs.

    It may trade off against parameters, so to hold it at its estimate would make them look too sure.
    """
    lengths, hidden = (
        [len(episode) for episode in history if not episode.from_reset],
        int(problem.sensors.hidden.sum()),
    )
    wanted = _are_many(problem, len(lengths)) and np.median(lengths) < _SHORT and not problem.sensors.complete
    return 2 * hidden if wanted and hidden <= _MOST_SHARED else 0


def smoothed_starts(problem: Problem, likelihood: PredictionError, search: Search, fit: Fit) -> Guess:
    """A better guess for each episode that is not from a reset."""
    logs = np.array([not episode.from_reset for episode in likelihood.history])
    likelihood = likelihood.at(fit.point[: search.coordinates.extras])
    smoothed = _smooth(likelihood, search, fit)
    if _are_many(problem, int(logs.sum())):
        return _pooled(likelihood, smoothed, logs, problem.sensors.hidden)
    return _each_own(likelihood, smoothed, logs, search, fit)


def _are_many(problem: Problem, logs: int) -> bool:
    return logs >= _EPISODES_PER_VARIABLE * problem.model.state_size + _SPARE_EPISODES


def _by_episode(history: History, rows: np.ndarray, axis: int = 0) -> list[np.ndarray]:
    return np.split(rows, firsts(history)[1:], axis)


def _smooth(likelihood: PredictionError, search: Search, fit: Fit) -> _Smoothed:
    """From the slopes of the innovations by the guess and by the point."""
    size, unknown = len(likelihood.guess.mean), len(fit.point)
    nudges = search.nudge * np.eye(size + unknown, size + unknown + 1)
    params = search.coordinates.params(fit.point[:, None] + nudges[size:])
    search.effort.spend(params.shape[1] * likelihood.steps)
    levels = np.tile(fit.levels, (params.shape[1], 1)).T
    errors, deviations = likelihood.residuals(params, levels, shifts=nudges[:size])
    errors = errors * (discounts(errors[..., -1] / deviations[..., -1]) / deviations[..., -1])[..., None]
    errors[..., :-1] = (errors[..., :-1] - errors[..., -1:]) / search.nudge
    parts = (part.reshape(-1, part.shape[2]) for part in _by_episode(likelihood.history, errors))
    products = np.nan_to_num([part[:, :size].T @ part for part in parts], posinf=0.0, neginf=0.0)
    # The share of its guess's variance that an episode removes can pass 1 only where the slopes are poor.
    products /= np.maximum(np.linalg.norm(products[..., :size], 2, axis=(1, 2)), 1.0)[:, None, None]
    return _Smoothed(-products[..., -1], np.eye(size) - products[..., :size], -products[..., size:-1])


def _pooled(likelihood: PredictionError, smoothed: _Smoothed, logs: np.ndarray, hidden: np.ndarray) -> Guess:
    """A step of EM for the distribution of the logs' hidden starts, given their visible ones.

    It is also given their first actions and inputs, which were mostly held from before and led there.
    """
    guess = likelihood.guess
    causes = np.array(
        [np.r_[e.actions[0], [] if e.inputs is None else e.inputs[0]] for e in likelihood.history]
    )
    mean, root = guess.mean.T.copy(), guess.root.transpose(2, 0, 1).copy()
    rows = root[logs][:, hidden]
    starts = mean[logs][:, hidden] + (rows @ smoothed.shift[logs, :, None])[..., 0]
    visible = np.c_[mean[:, ~hidden], causes][logs][:, : logs.sum() // _EPISODES_PER_VARIABLE]
    visible = (visible - visible.mean(axis=0)) / spread(visible.T)
    expected = starts.mean(axis=0) + visible @ np.linalg.lstsq(visible, starts)[0]
    scatter = (starts - expected).T @ (starts - expected) / (len(starts) - visible.shape[1] - 1)
    values, axes = np.linalg.eigh(scatter + (rows @ smoothed.covariance[logs] @ rows.swapaxes(1, 2)).mean(0))
    mean[np.ix_(logs, hidden)] = expected
    root[np.ix_(logs, hidden, hidden)] = axes * np.sqrt(np.maximum(values, 0.0))
    return Guess(mean.T, root.transpose(1, 2, 0))


def _each_own(
    likelihood: PredictionError, smoothed: _Smoothed, logs: np.ndarray, search: Search, fit: Fit
) -> Guess:
    """Moved to the smoothed start and narrowed. The slopes may be poor, so it takes what suits it best."""
    (mean, root), (shift, covariance, following) = likelihood.guess, smoothed
    precision = search.profiled(fit)[0].precision / _MARGIN + np.eye(len(fit.point)) / _ROOM**2
    doubt = np.linalg.pinv(precision, hermitian=True)
    values, axes = np.linalg.eigh(_MARGIN * covariance)
    moved, offers = mean + np.einsum("ije,ej->ie", root, shift), [likelihood.guess]
    for narrowest in _NARROWEST:
        room = axes * values.clip(narrowest, 1.0)[:, None] @ axes.swapaxes(1, 2)
        # It must leave room for wherever the start lies under other parameters, even if that widens it.
        room = np.linalg.cholesky(room + following @ doubt @ following.swapaxes(1, 2))
        offers.append(Guess(moved, np.einsum("ije,ejk->ike", root, room)))

    search.effort.spend(len(offers) * likelihood.steps)
    params, losses = search.coordinates.params(fit.point[:, None]), []
    for offer in offers:
        found = np.array(likelihood.started_from(offer).residuals(params, fit.levels[:, None]))
        losses.append([loss(Innovations(*own))[0] for own in _by_episode(likelihood.history, found, axis=1)])
    losses[0] = [kept + _RELUCTANCE for kept in losses[0]]
    chosen = np.argmin(losses, axis=0) * logs
    return Guess(*(np.choose(chosen, parts) for parts in zip(*offers, strict=True)))
