"""The cubature Kalman filter (Arasaratnam and Haykin, 2009), which needs only a simulator.

It runs in many lanes at once. Inference gives each lane its own parameters and all the same data; acting
gives each lane its own env. A belief is a cloud of sigma points, (state size, points, lanes).
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from abc_agents.core import Guess, Innovations, Memory
from abc_agents.simulation.gauges import Gauges
from abc_agents.simulation.kalman import LIKELIHOOD, Update, condition, follow
from abc_agents.simulation.kernels import Kernels
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import scheduled, under, wrap_angles

_ANGLE_SPREAD = 0.3  # radians; wider clouds curl around the circle
_LOOSE = 2.0  # of a variable's scale: a guess wide enough for the first readings to decide
_NOISE_POINTS = 12  # pairs, at least: enough to see a threshold that a simulator puts its noise through
_IDEAL = np.column_stack(Gauges.ideal(2)[:4])  # for the reward and the ending
_DESIGNS = 64  # Latin hypercubes, of which the least correlated is taken


class Noise(NamedTuple):
    """Standard deviations that the library adds to a simulator, each with a column for every lane.

    Attributes:
        sensors: Shape (observation size, lanes).
        state: Added after each step for what the simulator gets wrong, (state size, lanes), or None.
        reward: Shape (1, lanes), or None to leave rewards out. The same goes for `ending`, a 0 or 1.
    """

    sensors: np.ndarray
    state: np.ndarray | None = None
    reward: np.ndarray | None = None
    ending: np.ndarray | None = None


class CubatureFilter:
    """A `Filter` under given parameters, (parameters, 1 or lanes), and noise. `report` is `Update`'s."""

    def __init__(self, problem: Problem, params: np.ndarray, noise: Noise, report: int = LIKELIHOOD) -> None:
        model, survey = problem.model, problem.survey
        self._model, self._kernels = model, Kernels(model)
        self._params = np.array(params[None], float, order="C")
        size, (channels, lanes) = model.state_size, noise.sensors.shape

        joint = sigma_points(size, len(survey.noise_rows))
        self._draws = np.zeros((1, model.noise_size, joint.shape[1] * lanes if len(joint) > size else 1))
        if len(joint) > size:
            self._draws[0, survey.noise_rows] = np.repeat(joint[size:], lanes, axis=1)

        periodic, still = np.isin(np.arange(size), model.periodic), np.zeros((size, lanes))
        outcomes = [sd for sd in (noise.reward, noise.ending) if sd is not None]
        first = int(noise.reward is None)
        self._outcomes = first, first + len(outcomes), bool(outcomes) or noise.state is not None
        self._after_step = Update(
            np.r_[np.zeros(len(outcomes), dtype=bool), periodic],
            np.ascontiguousarray(np.vstack([*outcomes, still if noise.state is None else noise.state])),
            np.r_[np.full(len(outcomes), np.inf), survey.state_scale],
            sigma_points(size, 0),
            _IDEAL,
        )
        self._after_reading = Update(
            np.r_[np.isin(np.arange(channels), problem.sensors.angle_channels), periodic],
            np.ascontiguousarray(np.vstack([noise.sensors, still])),
            np.r_[survey.observation_scale, survey.state_scale],
            joint[:size].copy(),
            np.column_stack(problem.gauges[:4]),
            report,
        )

    def start(
        self, guess: Guess, observations: np.ndarray, inputs: np.ndarray | None = None
    ) -> tuple[Memory, Innovations]:
        size, (channels, lanes) = len(guess.mean), observations.shape
        cloud = (guess.mean[:, None] + np.sqrt(size) * np.hstack([guess.root, -guess.root])).reshape(size, -1)
        cloud = np.ascontiguousarray(cloud)
        errors, deviations = np.zeros((2 + channels, lanes)), np.ones((2 + channels, lanes))
        seen = self._model.observe(cloud, self._with(None if inputs is None else inputs[None])[0])
        actual = np.array(observations, float, order="C")
        cloud = condition(
            np.array(seen, order="C"), cloud, self._after_reading, actual, errors[2:], deviations[2:]
        )
        return (cloud.reshape(size, -1, lanes),), Innovations(errors, deviations)

    def run(
        self,
        belief: Memory,
        actions: np.ndarray,
        readings: np.ndarray,
        inputs: np.ndarray | None = None,
        moments: np.ndarray | None = None,
    ) -> tuple[Memory, Innovations]:
        """`moments`, (steps, 2, state size, lanes), receives each state's mean and standard deviation."""
        (cloud,) = belief
        size, _, lanes = cloud.shape
        found = Innovations(np.zeros(readings.shape), np.ones(readings.shape))
        arguments = (
            np.ascontiguousarray(cloud).reshape(size, -1),
            np.ascontiguousarray(actions, float),
            self._with(inputs),
            self._draws,
            self._outcomes,
            self._after_step,
            self._after_reading,
            np.ascontiguousarray(readings, float),
            *found,
            np.empty((1, 2, 0, 1)) if moments is None else moments,
        )
        cloud = self._kernels.run(follow, len(actions), *arguments)
        return (cloud.reshape(size, -1, lanes),), found

    def mean(self, belief: Memory) -> np.ndarray:
        (cloud,) = belief
        return 0.5 * (cloud[:, 0] + cloud[:, cloud.shape[1] // 2])

    def _with(self, inputs: np.ndarray | None) -> np.ndarray:
        return self._params if inputs is None else scheduled(self._params[0], inputs)


def first_guess(
    problem: Problem, observations: np.ndarray, from_reset: bool, inputs: np.ndarray | None = None
) -> Guess:
    """Where first observations, (observation size, n), put the state.

    What is observed gets a loose guess, so that the reading decides. What is hidden comes from the
    simulator's start states after a reset, and otherwise from all the states that it visits.
    """
    survey, sensors, periodic = problem.survey, problem.sensors, problem.model.periodic
    usual = under(problem.prior.median[:, None], inputs)
    if (missing := np.isnan(observations)).any():
        observations = np.where(missing, problem.model.observe(survey.starts[:, :1], usual), observations)
    mean = sensors.invert(observations, usual).copy()
    spread = _LOOSE * survey.state_scale
    spread[list(periodic)] = _ANGLE_SPREAD
    if from_reset:
        offsets = wrap_angles(survey.starts - survey.starts[:, :1], periodic)[sensors.hidden]
        mean[sensors.hidden] = survey.starts[sensors.hidden, :1] + offsets.mean(axis=1, keepdims=True)
        spread[sensors.hidden] = offsets.std(axis=1)
    return Guess(mean, np.repeat(np.diag(spread)[..., None], mean.shape[1], axis=2))


@cache
def sigma_points(state_size: int, draws: int) -> np.ndarray:
    """Points with zero mean and unit covariance, in mirrored pairs, shape (state_size + draws, points).

    A state needs only the axes, which is the cubature rule. Noise gets points that fill its distribution,
    since a simulator may put it through a threshold or some other transform.
    """
    size = state_size + draws
    half = np.sqrt(size) * np.eye(size)
    if draws:
        rng, count = np.random.default_rng(0), max(_NOISE_POINTS, size + _NOISE_POINTS // 2)
        levels = special.ndtri(0.5 + 0.5 * (np.arange(count) + 0.5) / count)
        tries = rng.permuted(np.tile(levels, (_DESIGNS, size, 1)), axis=2)
        tries *= rng.choice([-1, 1], tries.shape)
        half = tries[np.linalg.slogdet(tries @ tries.transpose(0, 2, 1))[1].argmax()]
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / count), half)[::-1]  # noise is bent least
    return np.hstack([half, -half])
