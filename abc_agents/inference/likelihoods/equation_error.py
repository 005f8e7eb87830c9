"""The equation-error likelihood: the filter's limit for exact readings of the state, and far cheaper."""

from typing import Any

import numpy as np

from abc_agents.core import Innovations
from abc_agents.inference.history import History
from abc_agents.inference.likelihoods.noise import ENDING_NOISE, level_limits
from abc_agents.inference.likelihoods.residuals import ENDING, OBSERVED, READING_COST, readings
from abc_agents.inference.likelihoods.roles import tied_rows
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles

_SET_UP_STEPS = 32  # what a lane costs besides its steps: a black box builds an env for each
_SORTING_COST = 1e-5  # nominal seconds for a lane
_MOST_SATURATED = 0.75  # of the steps; beyond this they are kept, and their errors call for the filter


class EquationError:
    """Steps once from each observed state. A reading at a limit of `observe` gives none to step from."""

    def __init__(self, problem: Problem, history: History) -> None:
        self.history, self._problem = history, problem
        self.floor, self.ceiling = level_limits(problem, history, step_errors=False)
        actual = np.vstack([readings(episode) for episode in history])
        self._times = np.flatnonzero(~np.isnan(actual[:, ENDING]))
        self._visited = problem.sensors.invert(actual[:, OBSERVED].T, problem.prior.median[:, None])
        self._states = np.ascontiguousarray(self._visited[:, self._times - 1])
        self._actions = np.vstack([episode.actions for episode in history]).T.copy()
        self._actual, self._missing = actual[self._times].T[:, None], np.isnan(actual)
        self._missing[np.isnan(actual[:, ENDING])] = True
        if (saturated := problem.sensors.saturated(self._states)).mean() <= _MOST_SATURATED:
            self._missing[self._times[saturated]] = True
        self.readings, self.steps = actual.size, len(self._times)
        self.cost = (self.steps + _SET_UP_STEPS) * problem.model.step_cost + READING_COST * actual.size

    @staticmethod
    def applies(problem: Problem, history: History) -> bool:
        """Whether each observation gives the state by itself, whatever the parameters."""
        plain = all(e.inputs is None and not np.isnan(e.observations).any() for e in history)
        starts_tell = any(episode.from_reset for episode in history) and tied_rows(problem).any()
        plain &= not problem.gauges.crude
        return plain and problem.sensors.complete_in_range and problem.sensors.calibrated and not starts_tell

    def residuals(
        self, params: np.ndarray, levels: np.ndarray, extras: np.ndarray | None = None
    ) -> Innovations:
        model, lanes = self._problem.model, params.shape[1]
        copies: Any = slice(None)
        if self.steps * model.step_cost > _SORTING_COST:  # lanes that differ only in noise share their steps
            params, copies = np.unique(params, axis=1, return_inverse=True)
        each = np.repeat(params, len(self._times), axis=1)
        states, rewards, terminated = model.step(self._states, self._actions, each)
        predicted = np.vstack([rewards, terminated, model.observe(states, each)])
        misses = self._actual - predicted.reshape(len(predicted), params.shape[1], -1)[:, copies]
        if angles := self._problem.sensors.angle_channels:
            misses[OBSERVED] = wrap_angles(misses[OBSERVED], angles)
        errors, deviations = np.empty((2, *self._missing.shape, lanes))
        errors[self._times] = misses.transpose(2, 0, 1)
        deviations[:] = np.insert(np.exp(levels), ENDING, ENDING_NOISE, axis=0)
        errors[self._missing], deviations[self._missing] = 0.0, 1.0
        return Innovations(errors, deviations)

    def states(self, params: np.ndarray, levels: np.ndarray) -> np.ndarray:
        survey = self._problem.survey
        doubt = survey.state_scale * np.max(np.exp(levels[1:]) / survey.observation_scale)
        return np.stack(np.broadcast_arrays(self._visited.T, doubt), axis=1)
