"""The default planner, which chooses among the methods of this folder."""

from dataclasses import dataclass

import numpy as np

from abc_agents.codec import saveable
from abc_agents.planning.feedback import FeedbackPlanner
from abc_agents.planning.grid import GridPlanner
from abc_agents.planning.planner import Planner
from abc_agents.planning.scenarios import distinct_draws, safe_step
from abc_agents.planning.search import SearchPlanner
from abc_agents.planning.shooting import ShootingPlanner
from abc_agents.simulation.policy import Policy
from abc_agents.simulation.problem import Problem
from abc_envs.spaces import random_actions, size


@saveable
@dataclass(frozen=True)
class AutoPlanner:
    """Chooses a method from the sizes of the state and the action, and from how the rewards behave."""

    def check(self, problem: Problem) -> None:
        ShootingPlanner().check(problem)

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, quick: bool = False
    ) -> Policy:
        params = distinct_draws(problem, params)
        return _method(problem, params).plan(problem, params, rng, quick)


def _method(problem: Problem, params: np.ndarray) -> Planner:
    model, states = problem.model, problem.survey.states
    if model.state_size <= 2 and size(model.action_space) <= 2:
        return GridPlanner()
    actions = random_actions(model.action_space, states.shape[1], np.random.default_rng(0))
    _, rewards, terminated = safe_step(problem, states, actions, params[:, :1])
    if terminated.all() or np.ptp(rewards[~terminated]) > 0:
        return ShootingPlanner()
    return FeedbackPlanner() if rewards[~terminated][0] > 0 else SearchPlanner()
