"""The prediction-error likelihood: the innovations of a Kalman filter."""

from copy import copy
from typing import NamedTuple

import numpy as np

from abc_agents.core import Guess, Innovations
from abc_agents.inference.history import History, side_by_side
from abc_agents.inference.likelihoods.noise import ENDING_NOISE, Levels, level_limits
from abc_agents.inference.likelihoods.residuals import OBSERVED, REWARD, readings
from abc_agents.inference.likelihoods.roles import has_silent_parameter, tied_rows
from abc_agents.simulation.cubature import CubatureFilter, Noise, first_guess, sigma_points
from abc_agents.simulation.kalman import LIKELIHOOD, TESTS
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import under

MAX_STATE = 200
"""The most state variables. A step's work grows with their cube."""

_CACHED_NUMBERS = 60_000  # in the sigma points of the lanes that run together, so that they stay in the cache
_SHIFT = 2.0  # the doubt of the logs' mean start, in units of its scale
_VECTOR = 8  # lanes that cost no more than one
_ALGEBRA_COST = 0.1e-9  # nominal seconds for each pair of rows of a sigma point


class _Group(NamedTuple):
    """Episodes of like length side by side, with missing readings for padding. Time runs down."""

    members: np.ndarray
    actions: np.ndarray
    readings: np.ndarray
    inputs: np.ndarray | None
    places: np.ndarray  # of each time in the whole history, or -1


class PredictionError:
    """Runs the filter through each episode. It handles noise of any kind, hidden state and missing readings.

    Args:
        step_errors: Whether each state variable gets an error of unknown size at each step.
        guess: Where each episode starts, if more is known than its first observation tells.
    """

    def __init__(
        self,
        problem: Problem,
        history: History,
        step_errors: bool,
        guess: Guess | None = None,
        fine: bool = False,
    ) -> None:
        check_state_size(problem)
        self.history, self._problem = history, problem
        self.floor, self.ceiling = level_limits(problem, history, step_errors, fine)
        self._from_reset = np.array([episode.from_reset for episode in history])
        self.guess = first_guesses(problem, history) if guess is None else guess
        self._tied, self._report = tied_rows(problem), LIKELIHOOD
        self._rewarded = any(episode.rewards is not None for episode in history)
        # A Gaussian is a poor account of a yes or no, so endings count only where nothing else could tell.
        self._endings = has_silent_parameter(problem)

        size, channels = problem.model.state_size, 2 + len(problem.survey.observation_scale)
        points = sigma_points(size, len(problem.survey.noise_rows)).shape[1]
        self._width = max(_CACHED_NUMBERS // (points * (size + channels)) // _VECTOR, 1) * _VECTOR
        self._shape = sum(len(episode) + 1 for episode in history), channels
        self._groups = _groups(history, self._width, int(problem.sensors.hidden.sum()) - 2)
        self.readings, self.steps = self._shape[0] * channels, sum(map(len, history)) * points
        self.cost = self.steps * (problem.model.step_cost + _ALGEBRA_COST * (channels + 2 * size) ** 2)

    def residuals(
        self,
        params: np.ndarray,
        levels: np.ndarray,
        extras: np.ndarray | None = None,
        shifts: np.ndarray | None = None,
    ) -> Innovations:
        """Each lane may start from a guess of its own.

        Args:
            extras: Shift the logs' hidden starts together, and then widen them: (2 * hidden, lanes).
            shifts: Move every episode's guess along the columns of its root: (state size, lanes).
        """
        results = np.empty((2, *self._shape, params.shape[1]))
        for group in self._groups:
            real, width = group.places >= 0, max(self._width // len(group.members), 1)
            for lanes in (slice(first, first + width) for first in range(0, params.shape[1], width)):
                moves = (each if each is None else each[:, lanes] for each in (extras, shifts))
                found = self._run(group, params[:, lanes], levels[:, lanes], *moves)
                for result, part in zip(results, found, strict=True):
                    part = part.reshape(*part.shape[:2], -1, len(group.members)).transpose(0, 3, 1, 2)
                    result[group.places[real], :, lanes] = part[real]
        return Innovations(*results)

    def started_from(self, guess: Guess) -> PredictionError:
        """The same likelihood with another guess."""
        other = copy(self)
        other.guess = guess
        return other

    def at(self, extras: np.ndarray) -> PredictionError:
        """The same likelihood, with one lane's `extras` made part of its guess."""
        members = np.arange(len(self.history))
        return self.started_from(self._moved(self.guess, members, extras[:, None])) if len(extras) else self

    def for_tests(self) -> PredictionError:
        """The same filter, with errors that average to zero even where readings are rounded or clipped."""
        other = copy(self)
        other._report = TESTS
        return other

    def states(self, params: np.ndarray, levels: np.ndarray) -> np.ndarray:
        states = np.empty((self._shape[0], 2, self._problem.model.state_size))
        for group in self._groups:
            moments = np.empty((len(group.places), *states.shape[1:], len(group.members)))
            self._run(group, params[:, None], levels[:, None], None, None, moments)
            states[group.places[group.places >= 0]] = moments.transpose(0, 3, 1, 2)[group.places >= 0]
        return states

    def _run(
        self,
        group: _Group,
        params: np.ndarray,
        levels: np.ndarray,
        extras: np.ndarray | None,
        shifts: np.ndarray | None,
        moments: np.ndarray | None = None,
    ) -> Innovations:
        """Each lane on each of the group's episodes, with the episodes varying fastest."""
        members, actual = np.tile(group.members, params.shape[1]), np.tile(group.readings, params.shape[1])
        params, levels = params.repeat(len(group.members), axis=1), levels.repeat(len(group.members), axis=1)
        reward, sensors, state = Levels.of(np.exp(levels), self._problem)
        noise = Noise(
            sensors,
            state if len(state) else None,
            reward if self._rewarded else None,
            np.full_like(reward, ENDING_NOISE) if self._endings else None,
        )
        tracker = CubatureFilter(self._problem, params, noise, self._report)
        inputs = None if group.inputs is None else group.inputs[0]
        mean, root = self._guess(members, under(params, inputs))
        if extras is not None and len(extras):
            mean, root = self._moved(Guess(mean, root), members, extras.repeat(len(group.members), axis=1))
        if shifts is not None:
            mean = mean + np.einsum("ijl,jl->il", root, shifts.repeat(len(group.members), axis=1))
        belief, first = tracker.start(Guess(mean, root), actual[0, OBSERVED], inputs)
        if moments is not None:
            moments[0], moments = (belief[0].mean(axis=1), belief[0].std(axis=1)), moments[1:]
        _, rest = tracker.run(belief, group.actions, actual[1:], group.inputs, moments)
        return Innovations(*(np.concatenate([a[None], b]) for a, b in zip(first, rest, strict=True)))

    def _moved(self, guess: Guess, members: np.ndarray, extras: np.ndarray) -> Guess:
        hidden, logs = self._problem.sensors.hidden, ~self._from_reset
        shifts, widenings = np.split(extras * logs[members], 2)
        centre = self.guess.mean[hidden] @ logs[:, None] / max(logs.sum(), 1)
        unit = _SHIFT * np.maximum(self._problem.survey.state_scale[hidden, None], np.abs(centre) / 2)
        (mean, root), factors = map(np.copy, guess), np.exp(widenings)
        mean[hidden] = centre + factors * (mean[hidden] - centre) + unit * shifts
        root[hidden] *= factors[:, None]
        return Guess(mean, root)

    def _guess(self, members: np.ndarray, params: np.ndarray) -> Guess:
        """Where start states depend on unknown parameters, each lane from a reset starts from its own."""
        mean, root = self.guess.mean[:, members], self.guess.root[..., members]
        if not (tied := self._tied[:, None] & self._from_reset[members]).any():
            return Guess(mean, root)
        model = self._problem.model
        draws = np.repeat(sigma_points(0, max(model.noise_size, 1))[: model.noise_size], len(members), axis=1)
        starts = model.reset(params, draws).reshape(model.state_size, -1, len(members))
        own_root = np.eye(model.state_size)[..., None] * starts.std(axis=1)
        return Guess(np.where(tied, starts.mean(axis=1), mean), np.where(tied[:, None], own_root, root))


def check_state_size(problem: Problem) -> None:
    if (size := problem.model.state_size) > MAX_STATE:
        raise ValueError(
            f"With noise, hidden state or a simulator that is not exact, the default inference handles up to "
            f"{MAX_STATE} state variables, not {size:,}. Use a coarser model. The real steps are kept."
        )


def first_guesses(problem: Problem, history: History) -> Guess:
    """`first_guess` for each episode."""
    firsts = np.column_stack([episode.observations[0] for episode in history])
    from_reset = [episode.from_reset for episode in history]
    inputs = np.array([episode.inputs[0] for episode in history if episode.inputs is not None]).T
    fresh, running = (first_guess(problem, firsts, kind, inputs) for kind in (True, False))
    return Guess(
        np.where(from_reset, fresh.mean, running.mean), np.where(from_reset, fresh.root, running.root)
    )


def _groups(history: History, most: int, settling: int) -> list[_Group]:
    """At most `most` episodes in each, without the rewards of their first `settling` steps.

    While much is hidden the filter's own errors are large, and a goal's position could explain them away.
    """
    lengths = np.array([len(episode) for episode in history])
    firsts, left, groups = np.cumsum(lengths + 1) - lengths - 1, np.argsort(-lengths, kind="stable"), []
    while len(left):
        members = left[:most][2 * lengths[left[:most]] >= lengths[left[0]]]
        left, episodes = left[len(members) :], [history[i] for i in members]
        actions, inputs = side_by_side(episodes)
        times = np.arange(len(actions) + 1)[:, None]
        places = np.where(times <= lengths[members], firsts[members] + times, -1)
        actual = np.full((len(times), 2 + episodes[0].observations.shape[1], len(members)), np.nan)
        for column, episode in enumerate(episodes):
            actual[: len(episode) + 1, :, column] = readings(episode)
        actual[: 1 + max(min(settling, len(actions) // 4), 0), REWARD] = np.nan
        groups.append(_Group(members, actions, actual, inputs, places))
    return groups
