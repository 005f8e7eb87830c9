"""The likelihood for exact observations of the whole state, which needs no filter."""

from typing import Any

import numpy as np

from abc_agents.inference.history import History
from abc_agents.inference.synthetic.likelihood import (
    ENDING_NOISE,
    Residuals,
    channel_limits,
    readings,
    step_seconds,
    tied_rows,
)
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles

_SLOW_LANE_SECONDS = 1e-3  # a black box builds an env for each parameter set


class Replay:
    """Steps once from each observed state. Right only for exact, complete observations, but very cheap."""

    def __init__(self, problem: Problem, history: History) -> None:
        self.history, self._problem = history, problem
        self.floor, self.ceiling = channel_limits(problem, history)
        before = np.vstack([episode.observations[:-1] for episode in history]).T
        self._states = np.ascontiguousarray(problem.sensors.invert(before, problem.prior.median[:, None]))
        self._actions = np.vstack([episode.actions for episode in history]).T.copy()
        actual = np.vstack([readings(episode) for episode in history])
        self._times = np.flatnonzero(~np.isnan(actual[:, 1]))
        self._actual, self._shape = actual[self._times].T[:, None], actual.shape
        self._missing = np.isnan(actual)
        self._missing[np.isnan(actual[:, 1])] = True
        self.steps = len(self._times)
        self.cost = self.steps * (step_seconds(problem) + 5e-9 * actual.shape[1])
        self.cost += _SLOW_LANE_SECONDS * problem.model.slow

    @staticmethod
    def applies(problem: Problem, history: History) -> bool:
        starts_tell = any(episode.from_reset for episode in history) and tied_rows(problem).any()
        return problem.sensors.complete and problem.sensors.calibrated and not starts_tell

    def residuals(self, params: np.ndarray, levels: np.ndarray) -> Residuals:
        model, lanes = self._problem.model, params.shape[1]
        copies: Any = slice(None)
        if model.slow:  # lanes that differ only in their noise levels share their steps
            params, copies = np.unique(params, axis=1, return_inverse=True)
        each = np.repeat(params, len(self._times), axis=1)
        states, rewards, terminated = model.step(self._states, self._actions, each)
        predicted = np.vstack([rewards, terminated, model.observe(states, params[:, :1])])
        misses = self._actual - predicted.reshape(len(predicted), params.shape[1], -1)[:, copies]
        if angles := self._problem.sensors.angle_channels:
            misses[2:] = wrap_angles(misses[2:], angles)
        errors, deviations = np.empty((2, *self._shape, lanes))
        errors[self._times] = misses.transpose(2, 0, 1)
        deviations[:] = np.insert(np.exp(levels), 1, ENDING_NOISE, axis=0)
        errors[self._missing], deviations[self._missing] = 0.0, 1.0
        return Residuals(errors, deviations)
