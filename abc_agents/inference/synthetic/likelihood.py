"""Synthetic likelihoods: how well candidate models predict each real step from those before it.

Conditioning on every real step is what allows the recorded actions to be replayed, even if they were
chosen in reaction to noise.
"""

from typing import NamedTuple, Protocol

import numpy as np

from abc_agents.inference.history import Episode, History
from abc_agents.simulation.conditioning import OUTLIER
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import spread, wrap_angles
from abc_envs.spaces import random_actions

_PRECISION = 1e-4  # no sensor is trusted beyond this share of its channel's spread
ENDING_NOISE = 0.3  # an ending is a yes or no, so each may count for only a few nats
_SLOW_STEP_SECONDS = 3e-5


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


def readings(episode: Episode) -> np.ndarray:
    """Reward, ending and observation at each time, shape (steps + 1, channels), with NaN where unknown."""
    outcomes = np.full((len(episode) + 1, 2), np.nan)
    outcomes[1:, 1] = 0.0
    outcomes[-1, 1] = episode.terminated
    if episode.rewards is not None:
        outcomes[1:, 0] = episode.rewards
    return np.hstack([outcomes, episode.observations])


def tied_rows(problem: Problem) -> np.ndarray:
    """Which rows of the start state depend on unknown parameters."""
    model, prior, rng = problem.model, problem.prior, np.random.default_rng(0)
    draws = rng.standard_normal((model.noise_size, 4))
    change = model.reset(prior.sample(4, rng), draws) - model.reset(prior.median[:, None], draws)
    return (np.abs(change) > 1e-9 * problem.survey.state_scale[:, None]).any(axis=1)
