"""A Gaussian filter that needs only a simulator: it follows the state with a small cloud of points.

It runs in many lanes at once. Inference gives each lane its own parameters and all the same data; acting
gives each lane its own env. A cloud has shape (state size, points * lanes), with lanes varying fastest.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from abc_agents.simulation.conditioning import condition
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles

_ANGLE_SPREAD = 0.3  # radians; wider clouds curl around the circle


class Noise(NamedTuple):
    """Standard deviations that the library adds to a simulator, each with a column for every lane."""

    sensors: np.ndarray  # (observation size, lanes)
    outcome: np.ndarray  # (2, lanes): the reward, and the ending as 0 or 1
    state: np.ndarray  # (state size, lanes), added after each step for what the simulator gets wrong


class Guess(NamedTuple):
    """A Gaussian over a first state, before its observation is taken into account."""

    mean: np.ndarray  # (state size, 1 or lanes)
    spread: np.ndarray


class Filter:
    """Follows the state under given parameters, (parameters, 1 or lanes), and noise.

    Attributes:
        errors: How far the last prediction was off: reward, ending, then each observed channel.
        deviations: The standard deviations expected of those errors. Both are (2 + channels, lanes).
    """

    def __init__(self, problem: Problem, params: np.ndarray, noise: Noise) -> None:
        model, survey = problem.model, problem.survey
        self._model, self._params = model, np.ascontiguousarray(params)
        size, (channels, lanes) = model.state_size, noise.sensors.shape
        self._lanes = lanes

        self._axes = pattern(size, 0)
        joint = pattern(size, len(survey.noise_rows))
        self._pattern, self._draws = joint[:size].copy(), None
        if len(survey.noise_rows):
            self._draws = np.zeros((model.noise_size, joint.shape[1] * lanes))
            self._draws[survey.noise_rows] = np.repeat(joint[size:], lanes, axis=1)

        periodic = [row in model.periodic for row in range(size)]
        self._outcome_rows = (
            np.array([False, False, *periodic]),
            np.vstack([noise.outcome, noise.state]),
            np.r_[np.inf, np.inf, survey.state_scale],
        )
        self._sensor_rows = (
            np.array([channel in problem.sensors.angle_channels for channel in range(channels)] + periodic),
            np.vstack([noise.sensors, np.zeros((size, lanes))]),
            np.r_[survey.observation_scale, survey.state_scale],
        )
        self.errors, self.deviations = np.zeros((2 + channels, lanes)), np.ones((2 + channels, lanes))

    def start(self, guess: Guess, observation: np.ndarray) -> np.ndarray:
        """The cloud after an episode's first observation, (observation size, lanes)."""
        cloud = np.empty((*self._axes.shape, self._lanes))
        cloud[:] = guess.mean[:, None] + guess.spread[:, None] * self._axes[..., None]
        self.errors[:2], self.deviations[:2] = 0.0, 1.0
        return self._observe(cloud.reshape(len(cloud), -1), observation)

    def advance(
        self, cloud: np.ndarray, action: np.ndarray, observation: np.ndarray, outcome: np.ndarray
    ) -> np.ndarray:
        """The cloud after one more step.

        Args:
            outcome: The reward over whether the step terminated, (2, lanes); or only the latter,
                or neither.
        """
        states, rewards, terminated = self._model.step(cloud, action, self._params, self._draws)
        skip = 2 - len(outcome)
        predicted = np.empty((2, len(rewards)))
        predicted[0], predicted[1] = rewards, terminated
        angles, noise, scales = self._outcome_rows
        cloud = condition(
            predicted[skip:],
            states,
            angles[skip:],
            outcome,
            noise[skip:],
            scales[skip:],
            self._axes,
            self.errors[skip:2],
            self.deviations[skip:2],
        )
        return self._observe(cloud, observation)

    def mean(self, cloud: np.ndarray) -> np.ndarray:
        """The estimated state, shape (state size, lanes). Points come in mirrored pairs."""
        half = cloud.shape[1] // 2
        return 0.5 * (cloud[:, : self._lanes] + cloud[:, half : half + self._lanes])

    def _observe(self, cloud: np.ndarray, observation: np.ndarray) -> np.ndarray:
        angles, noise, scales = self._sensor_rows
        seen = self._model.observe(cloud, self._params)
        return condition(
            seen,
            cloud,
            angles,
            observation,
            noise,
            scales,
            self._pattern,
            self.errors[2:],
            self.deviations[2:],
        )


def first_guess(problem: Problem, observations: np.ndarray, from_reset: bool) -> Guess:
    """Where first observations, (observation size, n), put the state.

    What is observed gets a loose guess, so that the reading decides. What is hidden comes from the
    simulator's start states after a reset, and otherwise from all the states that it visits.
    """
    survey, sensors, periodic = problem.survey, problem.sensors, problem.model.periodic
    mean = sensors.invert(observations, problem.prior.median[:, None]).copy()
    spread = 2.0 * survey.state_scale
    spread[list(periodic)] = _ANGLE_SPREAD
    if from_reset:
        offsets = wrap_angles(survey.starts - survey.starts[:, :1], periodic)[sensors.hidden]
        mean[sensors.hidden] = survey.starts[sensors.hidden, :1] + offsets.mean(axis=1, keepdims=True)
        spread[sensors.hidden] = 1.5 * offsets.std(axis=1)
    return Guess(mean, spread[:, None])


@cache
def pattern(state_size: int, draws: int) -> np.ndarray:
    """Points with zero mean and unit covariance, in mirrored pairs, shape (state_size + draws, points).

    A state needs only the axes. Noise gets points that fill its distribution, since a simulator may put
    it through a threshold or some other transform.
    """
    size = state_size + draws
    half = np.sqrt(size) * np.eye(size)
    if draws:
        rng, count = np.random.default_rng(0), max(12, size + min(size, 6))
        levels = special.ndtri(0.5 + 0.5 * (np.arange(count) + 0.5) / count)
        tries = rng.permuted(np.tile(levels, (64, size, 1)), axis=2) * rng.choice([-1, 1], (64, size, count))
        half = tries[np.linalg.slogdet(tries @ tries.transpose(0, 2, 1))[1].argmax()]
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / count), half)[::-1]  # noise is bent least
    return np.hstack([half, -half])
