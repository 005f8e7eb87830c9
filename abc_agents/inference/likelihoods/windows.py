"""A record cut into windows, each of which the simulator forecasts from its start with no more readings."""

from typing import NamedTuple

import numpy as np

from abc_agents.inference.effort import Effort
from abc_agents.inference.history import History, side_by_side
from abc_agents.inference.likelihoods.residuals import READING_COST
from abc_agents.simulation.kernels import free_run
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import scheduled, spread, wrap_angles, wrapped

_DIVERGED = 1e4  # in a channel's spread: the error of a forecast that has blown up


class Starts(NamedTuple):
    """For a window that starts at each time of a history: a Gaussian prior for its state."""

    mean: np.ndarray  # (times, state size)
    spread: np.ndarray  # (state size,)


class Windows:
    """Each episode in pieces of at most `length` steps.

    A window's start is given as an *offset* from its prior's mean, in standard deviations. Errors are in
    units of their channel's spread, and are zero where a reading is missing or a window is padded.

    Attributes:
        lengths: Their steps.
        firsts: The time in the history at which each starts.
        read: Which of their errors are real, shape (windows, times * channels).
        steps: How many model steps it takes to forecast them all, and `cost` the nominal seconds.
    """

    def __init__(
        self, problem: Problem, history: History, length: int, starts: Starts, effort: Effort
    ) -> None:
        pieces: History = []
        firsts: list[int] = []
        time = 0
        for episode in history:
            pieces += [episode.part(first, first + length) for first in range(0, len(episode), length)]
            firsts += range(time, time + len(episode), length)
            time += len(episode) + 1
        self.firsts, self._problem, self._effort = np.array(firsts), problem, effort
        self._mean, self._spread = starts.mean[self.firsts], starts.spread
        self.lengths = np.array([len(piece) for piece in pieces])
        self._actions, self._inputs = side_by_side(pieces)

        seen = np.vstack([episode.observations for episode in history]).T
        # A short record may barely move some channels, so their ranges in the simulator have an equal say.
        moved = spread(np.where(np.isnan(seen).all(axis=1, keepdims=True), 0.0, seen))
        reach = np.log(problem.survey.observation_scale / moved)
        self._scale = moved * np.exp((reach - reach.mean()) / 2)
        self._readings = np.full((len(pieces), len(self._actions) + 1, len(seen)), np.nan)
        for readings, piece in zip(self._readings, pieces, strict=True):
            readings[: len(piece) + 1] = piece.observations
        self.read = ~np.isnan(self._readings).reshape(len(pieces), -1)
        self.steps = len(pieces) * len(self._actions)
        self.cost = self.steps * (problem.model.step_cost + READING_COST * len(seen))

    def errors(self, params: np.ndarray, offsets: np.ndarray, kicks: np.ndarray | None = None) -> np.ndarray:
        """For n parameter sets and offsets, (windows, n, state size): shape (windows, n, readings)."""
        seen = self._run(params, offsets, kicks)[0]
        if (gauges := self._problem.gauges).censoring.any():
            seen = seen.clip(gauges.low[:, None], gauges.high[:, None])
        errors = seen.reshape(*seen.shape[:2], -1, len(offsets)).transpose(3, 2, 0, 1)
        errors = np.subtract(errors, self._readings[:, None], order="C")
        for channel in self._problem.sensors.angle_channels:
            errors[..., channel] = wrapped(errors[..., channel])
        errors = errors.reshape(*offsets.shape[:2], -1)
        errors *= np.tile(1 / self._scale, len(seen))
        np.fmax(np.fmin(errors, _DIVERGED, out=errors), -_DIVERGED, out=errors)
        errors *= self.read[:, None]
        return errors

    def amplification(self, params: np.ndarray, offsets: np.ndarray, nudge: float) -> float:
        """By how much a typical window multiplies an error in its start, in the least stable mode."""
        size = offsets.shape[1]
        ends = self._run(params, offsets[:, None] + nudge * np.eye(size + 1, size))[1]
        ends = ends.reshape(size, size + 1, -1)
        moved = wrap_angles(ends[:, :-1] - ends[:, -1:], self._problem.model.periodic).transpose(2, 0, 1)
        transitions = moved / (nudge * self._spread)
        sound = np.isfinite(transitions).all(axis=(1, 2))
        radii = np.abs(np.linalg.eigvals(np.where(sound[:, None, None], transitions, 0.0))).max(axis=1)
        return float(np.median(np.where(sound, radii, np.inf)))

    def responses(
        self, params: np.ndarray, offsets: np.ndarray, path: np.ndarray, parts: int, nudge: float
    ) -> np.ndarray:
        """The errors that the one-step misses of each part of the record cause, (windows, parts, readings).

        Args:
            path: The filtered state at each time of the history, under `params`.
        """
        self._effort.spend(self.steps)
        model, steps = self._problem.model, np.arange(len(self._actions))[:, None]
        times = np.minimum(self.firsts + steps, len(path) - 2).ravel()
        actions = self._actions.transpose(1, 0, 2).reshape(-1, len(times))
        timed = params if self._inputs is None else np.hstack(list(scheduled(params, self._inputs[:-1])))
        misses = wrap_angles(
            path[times + 1].T - model.step(path[times].T, actions, timed).states, model.periodic
        )
        misses = np.nan_to_num(misses, posinf=0.0, neginf=0.0).reshape(len(misses), len(steps), 1, -1)

        # A run for each part, with only that part's misses put back in, and a last one with none.
        places = (np.cumsum(self.lengths) - self.lengths + steps) * parts // self.lengths.sum()
        own = np.where(steps < self.lengths, places, -1)[:, None] == np.arange(parts + 1)[:, None]
        kicks = (nudge * misses * own).swapaxes(0, 1)
        errors = self.errors(
            params.repeat(parts + 1, axis=1),
            offsets[:, None].repeat(parts + 1, axis=1),
            kicks.reshape(*kicks.shape[:2], -1),
        )
        return (errors[:, :-1] - errors[:, -1:]) / nudge

    def states(self, offsets: np.ndarray) -> np.ndarray:
        """The start states for offsets, (windows, n, state size), in the same shape."""
        return self._mean[:, None] + self._spread * offsets

    def _run(
        self, params: np.ndarray, offsets: np.ndarray, kicks: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        self._effort.spend(offsets.shape[1] * self.steps)
        states = self.states(offsets).T.reshape(offsets.shape[2], -1)
        params = params.repeat(len(offsets), axis=1)
        timed = params[None] if self._inputs is None else scheduled(params, self._inputs)
        return free_run(self._problem.model, states, self._actions, timed, kicks)
