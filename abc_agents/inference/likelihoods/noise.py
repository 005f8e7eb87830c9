"""The noise that the library adds to a simulator, and the range in which its levels are sought.

A vector of log levels has the reward's, then each sensor's, then any state variables' step errors.
"""

from typing import NamedTuple

import numpy as np

from abc_agents.core import Model
from abc_agents.inference.history import History
from abc_agents.simulation.budgets import affordable
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import spread, under, wrap_angles
from abc_envs.spaces import random_actions

ENDING_NOISE = 0.3  # an ending is a yes or no, so each may count for only a few nats

PRECISION = 1e-4  # no sensor is trusted beyond this share of its channel's spread
_PRECISION_BESIDE_NOISE = 3e-6  # or the floor would take the place of the simulator's own noise
_FINE_PRECISION = 1e-7
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 1e-6, 1e-12  # of a reading's size, after a step's arithmetic
_EXACT_BY_CHANCE = 0.2  # each step beyond the unknowns' number lowers the floor by this factor
_LEAST_STEP_ERROR = 1e-7  # of a state variable's scale
LEAST_DITHER = 0.1  # of a rounding step: without noise, the likelihood would have cliffs
_MOST_NOISE = 3.0  # of a channel's spread
_TAIL = 0.98  # a quantile that stands for "nearly all"
_MEDIANS_TO_TAIL = 12.0  # for the square of a Gaussian
_FEWEST_PROBES, _PROBES, _STEPS_A_PROBE = 64, 256, 8
_LIVELIEST = 10.0  # how much more than the prior's usual models its extreme ones bend


class Levels(NamedTuple):
    """A vector of levels, sorted into their kinds."""

    reward: np.ndarray
    sensors: np.ndarray
    state: np.ndarray

    @classmethod
    def of(cls, levels: np.ndarray, problem: Problem) -> Levels:
        end = 1 + len(problem.survey.observation_scale)
        return cls(levels[:1], levels[1:end], levels[end:])


def level_limits(
    problem: Problem, history: History, step_errors: bool, fine: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most noise to consider, as log levels.

    Args:
        fine: Let sensors be nearly exact, since the data has shown noise that could hide below them.
    """
    survey = problem.survey
    observations = np.vstack([episode.observations for episode in history]).T
    observations[np.isnan(observations).all(axis=1)] = 0.0  # a sensor that was never read
    rewards = np.concatenate([e.rewards for e in history if e.rewards is not None] or [np.zeros(1)])[None]
    seen = np.r_[spread(rewards), spread(observations)]
    expected = np.r_[survey.reward_scale, survey.observation_scale]
    large = np.maximum(seen, expected)

    single = np.array_equal(observations, observations.astype(np.float32), equal_nan=True)
    sizes = np.r_[np.nanmax(np.abs(rewards)), np.nanquantile(np.abs(observations), _TAIL, axis=1)]
    # As many steps as unknowns can be fitted exactly whatever the noise, so they cannot show its absence.
    spare = max(sum(map(len, history)) - len(problem.prior.unknown), 0)
    floors = [
        (_FINE_PRECISION if fine else _PRECISION_BESIDE_NOISE if len(survey.noise_rows) else PRECISION)
        * np.minimum(seen, expected),
        (_SINGLE_ROUNDING if single else _DOUBLE_ROUNDING) * sizes,
        large * _EXACT_BY_CHANCE ** (1 + spare),
        _curvature(problem, history),
        np.r_[0.0, LEAST_DITHER * problem.gauges.step],
    ]
    floor = np.maximum.reduce(floors) / np.hypot(1.0, np.r_[0.0, problem.gauges.growth] * sizes)
    scale = survey.state_scale if step_errors else np.zeros(0)
    return (
        np.log(np.r_[floor, _LEAST_STEP_ERROR * scale]),
        np.log(np.r_[_MOST_NOISE * np.maximum(large, floor), scale]),
    )


def _curvature(problem: Problem, history: History) -> np.ndarray:
    """How far one step's noise moves the reward and each observed channel off a straight line.

    That part of an error is far from Gaussian, so a channel must not be trusted more finely than this.
    """
    model, survey, rng = problem.model, problem.survey, np.random.default_rng(0)
    if not len(survey.noise_rows):
        return np.zeros(1 + len(survey.observation_scale))
    states = survey.states[:, : affordable(model, _STEPS_A_PROBE, _FEWEST_PROBES, _PROBES)]
    n = states.shape[1]
    actions, params = random_actions(model.action_space, n, rng), problem.prior.sample(n, rng)
    noise = rng.standard_normal((model.noise_size, n))
    calm, shaken = (model.step(states, actions, params, z) for z in (None, noise))
    ends = 2 * calm.states - shaken.states, calm.states, shaken.states
    left, middle, right = (model.observe(x, params) for x in ends)
    bend = np.abs(wrap_angles(left + right - 2 * middle, problem.sensors.angle_channels))
    # By the median, since a rare jump, as at a goal, must not count.
    reward_bend = _MEDIANS_TO_TAIL * np.nanmedian(_reward_bends(model, states, actions, params, noise))
    # Random play seldom meets a kink, such as a stock's running out, near which a controller stays.
    if (real := _real_steps(problem, history, params)) is not None:
        reward_bend = np.fmax.reduce(_reward_bends(model, *real, noise), initial=reward_bend)
    # Extreme models are allowed for where other channels can make up for it.
    return np.r_[
        reward_bend, np.nanquantile(bend, _TAIL, axis=1) * (_LIVELIEST if problem.sensors.complete else 1)
    ]


def _reward_bends(
    model: Model, states: np.ndarray, actions: np.ndarray, params: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Zero where only some noise ends the episode, since endings are judged apart."""
    left, middle, right = (model.step(states, actions, params, z) for z in (-noise, None, noise))
    alike = (left.terminated == middle.terminated) & (right.terminated == middle.terminated)
    return np.abs(left.rewards + right.rewards - 2 * middle.rewards) * alike


def _real_steps(
    problem: Problem, history: History, params: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """For each draw, the rough state and the action of a step that was paid, and the draw with its inputs."""
    if not (paid := [e for e in history if e.rewards is not None]):
        return None
    seen, actions = np.vstack([e.observations[:-1] for e in paid]), np.vstack([e.actions for e in paid])
    if not len(read := np.flatnonzero(np.isfinite(seen).all(axis=1))):
        return None
    steps = read[np.linspace(0, len(read) - 1, params.shape[1]).astype(int)]
    if inputs := [e.inputs[:-1] for e in paid if e.inputs is not None]:
        params = under(params, np.vstack(inputs)[steps].T)
    return problem.sensors.invert(seen[steps].T.copy(), params), actions[steps].T.copy(), params
