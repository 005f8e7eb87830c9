"""Whether draws of a model's parameters behave alike, judged by one step from the survey's states."""

import numpy as np

from abc_agents.simulation.budgets import affordable
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles
from abc_envs.spaces import random_actions

_SAME = 3e-4  # of each row's scale; so small a difference changes no plan
_FEWEST_PROBES, _PROBES = 32, 512
_USUAL_DRAWS = 16  # fewer draws get no more probes, so that the verdict on a pair is the same in any company


def disagreement(problem: Problem, params: np.ndarray) -> np.ndarray:
    """How far draws, (parameters, m), differ from the first after one step.

    Returns:
        The root mean square for each row of the state and then the reward, in units of its scale.
    """
    if params.shape[1] == 1:
        return np.zeros(problem.model.state_size + 1)
    return _size(_gaps(problem, params)[:, 1:])


def alike(problem: Problem, params: np.ndarray) -> bool:
    """Whether draws behave so much the same that they can share a plan."""
    return problem.model.rewindable and bool(disagreement(problem, params).max() < _SAME)


def distinct_draws(problem: Problem, params: np.ndarray) -> np.ndarray:
    """The draws worth planning for, led by the one that predicts most like their average.

    The mean of the draws may lead too. If they are all alike, only the first is kept.
    """
    if (m := params.shape[1]) == 1:
        return params
    params = np.hstack([params, params[:, :1] + (params - params[:, :1]).mean(axis=1, keepdims=True)])
    gaps = _gaps(problem, params)
    if _size(gaps[:, 1:m]).max() < _SAME:
        return params[:, :1]
    leader = np.abs(gaps - gaps[:, :m].mean(axis=1, keepdims=True)).mean(axis=2).max(axis=0).argmin()
    return params[:, [leader, *(draw for draw in range(m) if draw != leader)]]


def _gaps(problem: Problem, params: np.ndarray) -> np.ndarray:
    """Each draw's next state and reward less the first draw's, in scales: (state size + 1, m, probes)."""
    model, survey, m = problem.model, problem.survey, params.shape[1]
    states = survey.states[:, : affordable(model, max(m, _USUAL_DRAWS), _FEWEST_PROBES, _PROBES)]
    n, rng = states.shape[1], np.random.default_rng(0)
    noise, actions = step_noise(model, n, rng), random_actions(model.action_space, n, rng)
    outcome = model.step(states, actions, np.repeat(params, n, axis=1), noise)
    results = np.vstack([outcome.states, outcome.rewards + outcome.terminated * survey.reward_scale])
    results = results.reshape(-1, m, n)
    gaps = wrap_angles(results - results[:, :1], model.periodic)
    return np.nan_to_num(gaps / np.r_[survey.state_scale, survey.reward_scale][:, None, None])


def _size(gaps: np.ndarray) -> np.ndarray:
    return np.sqrt((gaps.clip(-1, 1) ** 2).mean(axis=(1, 2)))
