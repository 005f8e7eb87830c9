"""The default planner. It shortlists methods by what it can see of a model, and tries them in it."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium import spaces

from abc_agents.codec import is_saveable, saveable
from abc_agents.planning.feedback import FeedbackPlanner
from abc_agents.planning.grid import GridPlanner
from abc_agents.planning.ilqr import ILQRPlanner, LQRPlanner
from abc_agents.planning.payoffs import payoffs
from abc_agents.planning.planner import Planner
from abc_agents.planning.scenarios import distinct_draws, relevant_steps, start_states
from abc_agents.planning.search import SearchPlanner
from abc_agents.planning.settling import settle
from abc_agents.planning.shooting import ShootingPlanner
from abc_agents.planning.trials import race, trial
from abc_agents.simulation.policy import Policy
from abc_agents.simulation.problem import Problem
from abc_envs.spaces import size

_QUICK_METHODS: WeakKeyDictionary[Problem, Planner] = WeakKeyDictionary()
"""The method for each problem's quick plans. It depends on the problem alone, so keeping it is harmless."""


@saveable
@dataclass(frozen=True)
class AutoPlanner:
    """Chooses among a grid, feedback laws, iterative LQR, search and shooting. It has no settings."""

    def check(self, problem: Problem) -> None:
        ShootingPlanner().check(problem)

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, quick: bool = False
    ) -> Policy:
        params = distinct_draws(problem, params)
        if quick:
            return _quick_method(problem).plan(problem, params, rng, quick)
        method, policy = _choose(problem, params, rng, quick)
        if isinstance(method, GridPlanner) and isinstance(problem.model.action_space, spaces.Box):
            return settle(problem, params, policy, rng)
        return policy


def _quick_method(problem: Problem) -> Planner:
    if problem not in _QUICK_METHODS:
        rng = np.random.default_rng(0)
        # Near the prior's median but not at it, where a symmetric prior may leave nothing to do.
        params = problem.prior.quantiles(rng.uniform(0.3, 0.7, (len(problem.prior.unknown), 1)))
        methods = _shortlist(problem, params)[0]
        _QUICK_METHODS[problem] = methods[0] if len(methods) == 1 else _choose(problem, params, rng, True)[0]
    return _QUICK_METHODS[problem]


def _shortlist(problem: Problem, params: np.ndarray) -> tuple[list[Planner], bool]:
    """The methods that may suit, the cheapest to act with first, and whether the task is only to survive."""
    model = problem.model
    states, actions = model.state_size, size(model.action_space)
    if states <= 2 and actions == 1:
        return [GridPlanner()], False
    pay = payoffs(problem, params)
    survival = pay.flat and pay.perilous and pay.rate >= 0 and pay.prize <= pay.rate
    smooth = isinstance(model.action_space, spaces.Box) and not pay.flat
    noisy = len(problem.survey.noise_rows) > 0
    seeking = pay.flat and not survival
    if seeking and not noisy and states > 2:
        return [SearchPlanner()], False
    small = states + actions <= 12
    methods: list[tuple[Planner, bool]] = [
        (LQRPlanner(), smooth),
        (FeedbackPlanner(), not seeking and (survival or states * actions <= 24)),
        (GridPlanner(), actions <= 2 and (states <= 2 or (states == 3 and noisy))),
        (ILQRPlanner(explore=small), smooth),
        (ShootingPlanner(), small or not smooth),
        (SearchPlanner(), not smooth or (small and pay.goal is not None)),
    ]
    return [method for method, suits in methods if suits], survival


def _choose(
    problem: Problem, params: np.ndarray, rng: np.random.Generator, quick: bool
) -> tuple[Planner, Policy]:
    """The best of the shortlist, and its policy."""
    methods, survival = _shortlist(problem, params)
    steps, seed = relevant_steps(problem), int(rng.integers(2**32))
    starts = start_states(problem, params, 64, rng)
    policies = []
    for method in methods:
        policies.append(policy := method.plan(problem, params, rng, quick))
        if len(methods) == 1:
            return method, policy
        if survival and is_saveable(policy):
            failures = trial(problem, policy, params, starts, steps, seed).terminated.mean()
            if failures <= (0.5 if quick else 0.0):
                return method, policy
    winner = race(problem, policies, params, starts, seed, quick)
    return methods[winner], policies[winner]
