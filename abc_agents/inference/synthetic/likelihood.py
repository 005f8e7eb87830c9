"""Synthetic likelihoods: how well candidate models predict each real step from those before it.

Conditioning on every real step is what allows the recorded actions to be replayed, even if they were
chosen in reaction to noise.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from abc_agents.inference.history import Episode, History
from abc_agents.simulation.conditioning import OUTLIER
from abc_agents.simulation.filter import Filter, Guess, Noise, first_guess, pattern
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import spread, wrap_angles
from abc_envs.spaces import random_actions

_PRECISION = 1e-4  # no sensor is trusted beyond this share of its channel's spread
_ENDING_NOISE = 0.3  # an ending is a yes or no, so each may count for only a few nats
_BUSY_LANES = 384  # enough work to hide the cost of a call, and little enough to stay in the cache
_SLOW_STEP_SECONDS = 3e-5
_SLOW_LANE_SECONDS = 1e-3  # a black box builds an env for each parameter set


class Residuals(NamedTuple):
    """Prediction errors and their expected standard deviations, both of shape (times, channels, lanes).

    The channels are the reward, the ending and the observation. Each episode has a time for its first
    observation and one for each step. What was not recorded has error 0 and deviation 1.
    """

    errors: np.ndarray
    deviations: np.ndarray

    def loss(self) -> np.ndarray:
        """The negative log-likelihood of each lane: Gaussian, with a logarithmic tail for outliers."""
        squares = (self.errors / self.deviations) ** 2
        far = squares > OUTLIER**2
        squares[far] = OUTLIER**2 * (1.0 + np.log(squares[far] / OUTLIER**2))
        loss = 0.5 * squares.sum(axis=(0, 1)) + np.log(self.deviations.prod(axis=1)).sum(axis=0)
        return np.where(np.isfinite(loss), loss, np.inf)


class Likelihood(Protocol):
    """Scores parameters, (parameters, lanes), with log noise levels, (levels, lanes).

    The levels are the reward's, each sensor's and, for the filter, each state variable's.

    Attributes:
        floor: The lowest log levels that the data could support. `ceiling` has the highest.
        steps: How many model steps one lane takes.
        cost: The rough time that one lane takes, in seconds. It is never measured, so results repeat.
    """

    history: History
    floor: np.ndarray
    ceiling: np.ndarray
    steps: int
    cost: float

    def residuals(self, params: np.ndarray, levels: np.ndarray) -> Residuals: ...


def channel_limits(problem: Problem, history: History) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most noise to consider on the reward and each sensor, as logarithms."""
    survey = problem.survey
    observations = np.vstack([episode.observations for episode in history]).T
    rewards = np.concatenate([e.rewards for e in history if e.rewards is not None] or [np.zeros(1)])[None]
    seen = np.r_[spread(rewards), spread(observations)]
    expected = np.r_[survey.reward_scale, survey.observation_scale]
    single = np.all(observations == observations.astype(np.float32))
    rounding = (1e-6 if single else 1e-12) * np.r_[
        np.abs(rewards).max(), np.quantile(np.abs(observations), 0.98, axis=1)
    ]
    large = np.maximum(seen, expected)
    # As many steps as unknowns can be fitted exactly whatever the noise, so they cannot show its absence.
    spare = np.clip(sum(map(len, history)) - len(problem.prior.unknown), 0, 400)
    # Noise that the simulator has itself would be underestimated if the floor could account for it.
    precision = _PRECISION / (30 if len(survey.noise_rows) else 1)
    floor = np.maximum.reduce([precision * np.minimum(seen, expected), rounding, large * 0.2 ** (1 + spare)])
    floor = np.maximum(floor, _curvature(problem))
    return np.log(floor), np.log(3.0 * np.maximum(large, floor))


def _curvature(problem: Problem) -> np.ndarray:
    """How far one step's noise moves the reward and each observed channel off a straight line.

    That part of an error is far from Gaussian, so a channel must not be trusted more finely than this.
    """
    model, rng = problem.model, np.random.default_rng(0)
    if not len(problem.survey.noise_rows):
        return np.zeros(1)
    states = problem.survey.states[:, :256]
    n = states.shape[1]
    actions, params = random_actions(model.action_space, n, rng), problem.prior.sample(n, rng)
    noise = rng.standard_normal((model.noise_size, n))
    mirrored, calm, shaken = (model.step(states, actions, params, z) for z in (-noise, None, noise))
    ends = 2 * calm.states - shaken.states, calm.states, shaken.states
    left, middle, right = (model.observe(x, params) for x in ends)
    bend = wrap_angles(left + right - 2 * middle, problem.sensors.angle_channels)
    # For a smooth reward, 12 medians are the 98% quantile. A rare jump, as at a goal, must not count.
    reward_bend = 12 * np.nanmedian(np.abs(mirrored.rewards + shaken.rewards - 2 * calm.rewards))
    # The liveliest models bend far more. Allow for them where other channels can make up for it.
    return np.r_[
        reward_bend, np.nanquantile(np.abs(bend), 0.98, axis=1) * (10 if problem.sensors.complete else 1)
    ]


def step_seconds(problem: Problem) -> float:
    """A nominal time for one step of one particle."""
    return _SLOW_STEP_SECONDS if problem.model.slow else 1e-9 * (10 + problem.model.state_size**2)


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
        deviations[:] = np.insert(np.exp(levels), 1, _ENDING_NOISE, axis=0)
        errors[self._missing], deviations[self._missing] = 0.0, 1.0
        return Residuals(errors, deviations)


class Filtered:
    """Runs the Gaussian filter through each episode. Handles noise of any kind, and hidden state."""

    def __init__(self, problem: Problem, history: History) -> None:
        self.history, self._problem = history, problem
        floor, ceiling = channel_limits(problem, history)
        state_scale = np.log(problem.survey.state_scale)
        self.floor, self.ceiling = np.r_[floor, state_scale + np.log(1e-7)], np.r_[ceiling, state_scale]
        self._readings = [readings(episode) for episode in history]
        self._firsts = np.cumsum([0, *map(len, self._readings)])
        self._guesses = [first_guess(problem, e.observations[:1].T, e.from_reset) for e in history]
        self._tied = tied_rows(problem)
        # A Gaussian is a poor account of a yes or no, so endings count only where nothing else could tell.
        self._ending_noise = _ENDING_NOISE if has_silent_parameter(problem) else 1e3
        size = problem.model.state_size
        points = pattern(size, len(problem.survey.noise_rows)).shape[1]
        algebra = 0.1e-9 * (len(self.floor) + size) ** 2
        self.steps = sum(map(len, history)) * points
        self.cost = self.steps * (step_seconds(problem) + algebra)

    def residuals(self, params: np.ndarray, levels: np.ndarray) -> Residuals:
        lanes = params.shape[1]
        results = np.empty((2, self._firsts[-1], self._readings[0].shape[1], lanes))
        for group in self._groups(1 if self._problem.model.slow else max(_BUSY_LANES // lanes, 1)):
            together = self._run(group, params, levels)
            for place, episode in enumerate(group):
                first, last = self._firsts[episode : episode + 2]
                results[:, first:last] = together[:, : last - first, :, place :: len(group)]
        return Residuals(*results)

    def _groups(self, most: int) -> Iterator[list[int]]:
        """Episodes of like length, longest first, which can share the cost of calling the kernels."""
        for rewarded in False, True:
            left = [i for i, episode in enumerate(self.history) if (episode.rewards is not None) == rewarded]
            left.sort(key=lambda i: -len(self.history[i]))
            while left:
                group = [i for i in left[:most] if 3 * len(self.history[i]) > len(self.history[left[0]])]
                left = left[len(group) :]
                yield group

    def _run(self, group: list[int], params: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Errors and deviations, (2, times, channels, lanes * episodes). Shorter episodes are padded."""
        lanes, longest = params.shape[1], self.history[group[0]]
        times = np.arange(len(longest) + 1)
        actions = np.stack([self.history[i].actions.take(times[:-1], 0, mode="clip") for i in group], axis=2)
        actual = np.tile(
            np.stack([self._readings[i].take(times, 0, mode="clip") for i in group], axis=2), lanes
        )
        guess = Guess(
            *(
                np.tile(np.hstack(part), lanes)
                for part in zip(*(self._guesses[i] for i in group), strict=True)
            )
        )
        params, levels = params.repeat(len(group), axis=1), levels.repeat(len(group), axis=1)

        from_reset = np.tile([self.history[i].from_reset for i in group], lanes)
        tracker = Filter(self._problem, params, self.noise(levels))
        results = np.empty((2, len(times), *tracker.errors.shape))
        outcome = slice(0 if longest.rewards is not None else 1, 2)
        cloud = tracker.start(self._tie(guess, params, from_reset), actual[0, 2:])
        for time in range(len(times)):
            if time:
                cloud = tracker.advance(cloud, actions[time - 1], actual[time, 2:], actual[time, outcome])
            results[0, time], results[1, time] = tracker.errors, tracker.deviations
        return results

    def noise(self, levels: np.ndarray) -> Noise:
        """Log levels, sorted into their kinds."""
        size, sds = self._problem.model.state_size, np.exp(levels)
        outcome = np.vstack([sds[:1], np.full_like(sds[:1], self._ending_noise)])
        return Noise(sds[1:-size], outcome, sds[-size:])

    def _tie(self, guess: Guess, params: np.ndarray, from_reset: np.ndarray) -> Guess:
        """Where start states depend on unknown parameters, each lane from a reset starts from its own."""
        if not (tied := self._tied[:, None] & from_reset).any():
            return guess
        model, lanes = self._problem.model, params.shape[1]
        draws = np.repeat(pattern(0, max(model.noise_size, 1))[: model.noise_size], lanes, axis=1)
        starts = model.reset(params, draws).reshape(model.state_size, -1, lanes)
        return Guess(np.where(tied, starts.mean(1), guess.mean), np.where(tied, starts.std(1), guess.spread))


def readings(episode: Episode) -> np.ndarray:
    """Reward, ending and observation at each time, shape (steps + 1, channels), with NaN where unknown."""
    outcomes = np.full((len(episode) + 1, 2), np.nan)
    outcomes[1:, 1] = 0.0
    outcomes[-1, 1] = episode.terminated
    if episode.rewards is not None:
        outcomes[1:, 0] = episode.rewards
    return np.hstack([outcomes, episode.observations])


def has_silent_parameter(problem: Problem) -> bool:
    """Whether some unknown parameter leaves the state's course alone, as a goal's position does."""
    model, prior, rng = problem.model, problem.prior, np.random.default_rng(0)
    states = problem.survey.states[:, :16]
    actions, noise = random_actions(model.action_space, 16, rng), step_noise(model, 16, rng)
    size = len(prior.unknown)
    params = prior.quantiles(0.5 + 0.25 * np.eye(size, size + 1)).repeat(16, axis=1)
    after = model.step(states, actions, params, noise).states.reshape(-1, size + 1, 16)
    return bool((after[:, :-1] == after[:, -1:]).all(axis=(0, 2)).any())


def tied_rows(problem: Problem) -> np.ndarray:
    """Which rows of the start state depend on unknown parameters."""
    model, prior, rng = problem.model, problem.prior, np.random.default_rng(0)
    draws = rng.standard_normal((model.noise_size, 4))
    change = model.reset(prior.sample(4, rng), draws) - model.reset(prior.median[:, None], draws)
    return (np.abs(change) > 1e-9 * problem.survey.state_scale[:, None]).any(axis=1)
