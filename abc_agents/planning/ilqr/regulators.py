"""LQR laws for rewards with no slope: they hold the start, or a state that pays more than the rest."""

import numpy as np

from abc_agents.planning.cross_entropy import FeedbackPolicy
from abc_agents.planning.evaluation import relevant_steps, safe_step, trial
from abc_agents.planning.ilqr.paths import PathOptimiser
from abc_agents.planning.scenarios import start_states
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import in_turn, mean_state, wrap_angles
from abc_envs.spaces import random_actions

_EFFORT_COSTS = 10.0, 1.0, 100.0  # of a full action, where a typical error costs 1
_GOAL_EFFORT_COSTS = 10.0 ** np.arange(6)  # the same where an error as wide as the goal does
_EPISODES, _STEPS = 8, 300  # in which laws are tried
_FINEST, _WIDEST = 0.01, 3.0  # of probes around a state, in units of the survey's scales
_PROBES, _SPREADINGS = 4096, 8  # in a batch, and the batches that spread from a first find over its region


def holding_the_start(paths: PathOptimiser, params: np.ndarray, rng: np.random.Generator) -> FeedbackPolicy:
    problem = paths.problem
    centre = mean_state(start_states(problem, params, _EPISODES, rng), problem.model.periodic)[:, 0]
    return best_law(problem, params, [paths.regulator(centre, effort) for effort in _EFFORT_COSTS], rng)


def towards_a_goal(paths: PathOptimiser, budget: int, rng: np.random.Generator) -> list[FeedbackPolicy]:
    """Laws to try, if a goal is found. By Bryson's rule, its widths weigh the errors."""
    problem = paths.problem
    if (found := _paying_states(problem, paths.params, budget, rng)) is None:
        return []
    centre = mean_state(found, problem.model.periodic)
    widths = wrap_angles(found - centre, problem.model.periodic).std(axis=1)
    widths += _FINEST * problem.survey.state_scale
    return [paths.regulator(centre[:, 0], effort, widths) for effort in _GOAL_EFFORT_COSTS]


def best_law(
    problem: Problem, params: np.ndarray, laws: list[FeedbackPolicy], rng: np.random.Generator
) -> FeedbackPolicy:
    """By some simulated episodes. The first wins a tie."""
    starts, seed = start_states(problem, params, _EPISODES, rng), int(rng.integers(2**32))
    steps = min(relevant_steps(problem), _STEPS)
    return max(laws, key=lambda law: trial(problem, law, params, starts, steps, seed).returns.mean())


def _paying_states(
    problem: Problem, params: np.ndarray, budget: int, rng: np.random.Generator
) -> np.ndarray | None:
    """States all over a region that pays more than is usual, if so many model steps find one.

    Probing states directly finds a goal that no sequence of random actions would reach.
    """
    model, scale = problem.model, problem.survey.state_scale[:, None]
    count = min(_PROBES, max(budget // _SPREADINGS, 1))

    def probe(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        widths = _FINEST * (_WIDEST / _FINEST) ** rng.random((len(scale), count))
        states = in_turn(centres, count) + scale * widths * rng.standard_normal(widths.shape)
        after, rewards, _ = safe_step(problem, states, random_actions(model.action_space, count, rng), params)
        return after, rewards

    # Each row is taken from another state, since a goal is often a mix that random play never met.
    for _ in range(budget // count):
        after, rewards = probe(rng.permuted(problem.survey.states, axis=1))
        if (best := rewards.max()) > (usual := np.median(rewards)):
            break
    else:
        return None
    found = after[:, [rewards.argmax()]]
    for _ in range(_SPREADINGS):
        after, rewards = probe(found)
        if (good := rewards >= (usual + best) / 2).any():
            found = after[:, good]
    return found
