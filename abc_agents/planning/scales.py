"""How far a model's state variables move, under control and under noise."""

from typing import NamedTuple

import numpy as np

from abc_agents.planning.scenarios import start_states
from abc_agents.simulation.budgets import affordable
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import RUNAWAY
from abc_agents.simulation.rows import spread, wrap_angles
from abc_envs.spaces import random_actions

_FEWEST_PAIRS, _PAIRS, _SHORT_RUN = 8, 64, 16
_HEADROOM = 3.0  # how much farther than in a short run a controlled state may range
_NOISE_DRAWS = 32


class Scales(NamedTuple):
    """What is known of each state variable, shape (state size,)."""

    typical: np.ndarray  # how much it varies under control
    moved: np.ndarray  # whether actions or noise affect it, as they do not a clock or a stored goal
    constant: np.ndarray  # whether it never changes at all, as a set point


def state_scales(problem: Problem, params: np.ndarray) -> Scales:
    """The survey's scales, capped by short runs, because an unstable system inflates them without limit."""
    model, survey, rng = problem.model, problem.survey, np.random.default_rng(0)
    pairs = affordable(model, 4 * _SHORT_RUN, _FEWEST_PAIRS, _PAIRS)
    starts = np.hstack([start_states(problem, params, pairs, rng), survey.states[:, :pairs]])
    n = 2 * starts.shape[1]  # each start repeats, with other actions and noise
    actions = np.tile(random_actions(model.action_space, n, rng), (_SHORT_RUN, 1, 1))
    noise = rng.standard_normal((_SHORT_RUN, model.noise_size, n))
    ends = model.rollout(starts, actions, params[:, :1], noise).states
    ends = np.where(np.abs(ends) < RUNAWAY, ends, np.tile(starts, 2))
    early = np.hstack([starts[:, :pairs], ends[:, :pairs]])
    typical = np.minimum(survey.state_scale, _HEADROOM * spread(early))
    moved = (ends[:, : n // 2] != ends[:, n // 2 :]).any(axis=1)
    return Scales(typical, moved, (ends == np.tile(starts, 2)).all(axis=1))


def noise_spread(problem: Problem, params: np.ndarray) -> np.ndarray:
    """The standard deviation that one step of noise gives each state variable, shape (state size,)."""
    model, rng = problem.model, np.random.default_rng(0)
    if not len(problem.survey.noise_rows):
        return np.zeros(model.state_size)
    start = start_states(problem, params, 1, rng)
    noise = rng.standard_normal((model.noise_size, _NOISE_DRAWS))
    ends = model.step(start, random_actions(model.action_space, 1, rng), params[:, :1], noise).states
    return np.nan_to_num(wrap_angles(ends - ends[:, :1], model.periodic).std(axis=1))
