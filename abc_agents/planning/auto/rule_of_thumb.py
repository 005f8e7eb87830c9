"""The default planner's choice where the budget does not stretch to a race: the likeliest method."""

import numpy as np
from gymnasium import spaces

from abc_agents.core import Policy
from abc_agents.planning.cross_entropy import FeedbackPlanner, FeedbackPolicy
from abc_agents.planning.evaluation import relevant_steps, trial
from abc_agents.planning.ilqr.paths import PathOptimiser
from abc_agents.planning.ilqr.planner import ILQRPlanner
from abc_agents.planning.payoffs import payoffs
from abc_agents.planning.scenarios import TRIALS, start_states
from abc_agents.planning.search import SearchPlanner
from abc_agents.planning.shooting import ShootingPlanner
from abc_agents.planning.value_iteration.planner import GridPlanner
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import mean_state
from abc_envs.spaces import size

_EFFORT_COSTS = 10.0, 1.0, 100.0  # to try in turn for a regulator, the likeliest first
_EPISODES, _STEPS = 16, 500  # that it has to survive
_LOOKAHEAD, _ITERATIONS = 60, 16  # of iterative LQR, which then takes some 100,000 steps an episode
_SHOOTING = ShootingPlanner(population=32, generations=8, cases=1)  # likewise


def rule_of_thumb(problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int) -> Policy:
    """The policy of the method that is likeliest to suit."""
    model, pay = problem.model, payoffs(problem, params)
    if model.state_size <= 2 and size(model.action_space) == 1:
        return GridPlanner(guided=pay.goal is not None).plan(problem, params, rng, budget)
    if pay.survival:
        return _balance(problem, params, rng) or FeedbackPlanner().plan(problem, params, rng, budget)
    if pay.flat or pay.winnable:
        return SearchPlanner().plan(problem, params, rng, budget)
    if isinstance(model.action_space, spaces.Box) and not pay.perilous:
        lookahead = min(_LOOKAHEAD, max(problem.horizon // 2, 2))  # on average, half the episode is left
        return ILQRPlanner(lookahead, _ITERATIONS, explore=False).plan(problem, params, rng)
    return _SHOOTING.plan(problem, params, rng)


def _balance(problem: Problem, params: np.ndarray, rng: np.random.Generator) -> FeedbackPolicy | None:
    """A regulator that holds the state where episodes start, if one is seen to last."""
    starts, paths = start_states(problem, params, TRIALS, rng), PathOptimiser(problem, params, 1)
    steps, seed = min(relevant_steps(problem), _STEPS), int(rng.integers(2**32))
    for effort in _EFFORT_COSTS:
        law = paths.regulator(mean_state(starts, problem.model.periodic)[:, 0], effort)
        if not trial(problem, law, params, starts[:, :_EPISODES], steps, seed).terminated.any():
            return law
    return None
