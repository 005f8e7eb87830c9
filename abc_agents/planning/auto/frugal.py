"""The default planner's choice for a slow simulator, where trying several methods would cost too much."""

import numpy as np
from gymnasium import spaces

from abc_agents.core import Planner
from abc_agents.planning.auto.balancing import BalancingPlanner
from abc_agents.planning.cross_entropy import FeedbackPlanner
from abc_agents.planning.ilqr.planner import ILQRPlanner
from abc_agents.planning.sb3 import SB3Planner
from abc_agents.planning.search import SearchPlanner
from abc_agents.planning.shooting import ShootingPlanner
from abc_agents.planning.toolkit.payoffs import payoffs
from abc_agents.planning.value_iteration.planner import GridPlanner
from abc_agents.simulation.problem import Problem
from abc_envs.spaces import size

_PPO = {
    "n_steps": 512,
    "batch_size": 256,
    "gae_lambda": 0.97,
    "ent_coef": 0.005,
    "learning_rate": lambda remaining: 1e-3 * remaining,
}


def frugal_method(problem: Problem, params: np.ndarray, quick: bool) -> Planner:
    """One method, chosen by what can be seen, and set to take some 100,000 steps a plan or an episode."""
    model = problem.model
    if not model.rewindable:
        settings = _PPO | {"gamma": min(problem.gamma, 0.995)}
        return SB3Planner("PPO", timesteps=500_000, envs=8, settings=settings)
    if quick:  # while exploring, a plan is soon replaced, so it is cheaper to look only a little ahead
        return ShootingPlanner(lookahead=16, population=12, generations=4)
    pay = payoffs(problem, params)
    if model.state_size <= 2 and size(model.action_space) == 1:
        return GridPlanner(nodes=10_000, guided=pay.goal is not None)
    if pay.survival:
        return BalancingPlanner(FeedbackPlanner(population=36, generations=8))
    if pay.flat or pay.winnable:
        return SearchPlanner(branches=900)
    if isinstance(model.action_space, spaces.Box) and not pay.perilous:
        # A policy has no clock, and on average half the episode is left.
        return ILQRPlanner(lookahead=min(60, max(problem.horizon // 2, 2)), iterations=16, explore=False)
    return ShootingPlanner(lookahead=48, population=32, generations=8, cases=1)
