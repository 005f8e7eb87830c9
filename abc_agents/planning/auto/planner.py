"""The default planner, which tries the others in the simulator and takes the best."""

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium import spaces

from abc_agents.core import Contender, Cost, Planner, Policy
from abc_agents.planning.appraisal import Appraisal, Arena, Played, appraise
from abc_agents.planning.auto.entries import Entry, Terms
from abc_agents.planning.auto.racing import winner
from abc_agents.planning.cross_entropy import FeedbackPlanner
from abc_agents.planning.dual_mode import settle
from abc_agents.planning.ilqr.planner import ILQRPlanner, LQRPlanner
from abc_agents.planning.pace import Striding, at_own_pace, in_strides
from abc_agents.planning.payoffs import payoffs
from abc_agents.planning.policy_search.climb import POPULATION
from abc_agents.planning.policy_search.episodes import effort
from abc_agents.planning.policy_search.laws import StateLaw
from abc_agents.planning.policy_search.lookahead import Lookahead, look_ahead, trial_steps
from abc_agents.planning.policy_search.planner import PolicySearchPlanner
from abc_agents.planning.sb3 import SB3Planner
from abc_agents.planning.search import SearchPlanner
from abc_agents.planning.shooting import ShootingPlanner
from abc_agents.planning.value_iteration.planner import GridPlanner
from abc_agents.planning.value_iteration.values import GridPolicy
from abc_agents.simulation.budgets import LEAST_STEPS, PERIOD, rough_budget
from abc_agents.simulation.comparison import distinct_draws
from abc_agents.simulation.problem import Problem
from abc_envs.spaces import size

MOST_SECONDS = 540.0
"""The nominal seconds that one method may take, if its return goes on growing. A race then ends in 900."""

_ROUGH_RACE_SECONDS = (
    0.2  # nominal, for each method. If they buy too little, there is no race for rough plans
)
_GLANCE = ShootingPlanner(lookahead=16, population=12, generations=2, cases=1)  # 200 model steps an action
_FINEST_GRID = 160_000
_SEARCH_EPISODES = (
    500  # times the root of its weights, in which a policy search may still be finding its feet
)
_LOOKAHEAD_EPISODES = 2
_SMALL = 12  # state variables and action entries, beyond which a search finds little that derivatives miss
_NEAR_MEDIAN = 0.3, 0.7  # but not at it, where a symmetric prior may leave nothing to do
_PPO_STEPS, _PPO_ENVS, _PPO_GAMMA = 500_000, 8, 0.995
_PPO = {
    "n_steps": 512,
    "batch_size": 256,
    "gae_lambda": 0.97,
    "ent_coef": 0.005,
    "learning_rate": lambda remaining: 1e-3 * remaining,
}

_ROUGH_METHODS: WeakKeyDictionary[Problem, dict[int, Planner]] = WeakKeyDictionary()
"""The method for each problem and budget. It depends on those alone, so keeping it is harmless."""


class Recipe(NamedTuple):
    """All that a winner that plans as it acts is made from, so that it needs no second race."""

    method: str
    budget: int
    seed: int

    def policy(self, problem: Problem, params: np.ndarray) -> Policy | None:
        """None if no such method enters any more."""
        problem, stride = at_own_pace(problem, params := distinct_draws(problem, params))
        method = _at_each_pace(problem, params, stride).get(self.method)
        return method.plan(problem, params, np.random.default_rng(self.seed), self.budget) if method else None


class Choice(NamedTuple):
    """A policy, and how it did in the trials by which it was chosen, if there were any."""

    policy: Policy
    appraisal: Appraisal | None = None
    recipe: Recipe | None = None


@dataclass(frozen=True)
class AutoPlanner:
    """Races the built-in methods by successive halving. It has no settings."""

    def check(self, problem: Problem) -> None:
        """Every problem has a method."""

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> Policy:
        if not problem.model.rewindable:
            settings = _PPO | {"gamma": min(problem.gamma, _PPO_GAMMA)}
            return SB3Planner("PPO", _PPO_STEPS, _PPO_ENVS, settings).plan(problem, params, rng, budget)
        if budget is None:
            return self.choose(problem, params, rng).policy
        params = distinct_draws(problem, params)
        return _rough_method(problem, budget).plan(problem, params, rng, budget)

    def choose(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, seconds: float = MOST_SECONDS
    ) -> Choice:
        """A full plan, on which no method spends more than these nominal seconds."""
        if not problem.model.rewindable:
            return Choice(self.plan(problem, params, rng))
        params, least = distinct_draws(problem, params), rough_budget(problem.model)
        terms, best = _race(problem, params, rng, least, max(problem.steps_in(seconds), least))
        arena, policy, played = terms.arena, best.policy, best.played
        recipe = None if policy.frozen else Recipe(best.name, best.budget, terms.seed)
        if isinstance(policy, GridPolicy) and isinstance(problem.model.action_space, spaces.Box):
            policy, played = settle(arena, params, policy, played)
        steps = min(best.cost.action, best.budget / PERIOD)
        name = best.name
        if isinstance(policy, StateLaw):
            trials = min(trial_steps(arena.problem, _LOOKAHEAD_EPISODES), problem.steps_in(seconds))
            if isinstance(policy := look_ahead(arena.problem, params, policy, rng, trials), Lookahead):
                name, steps = f"{name} with lookahead, which adds to the return below", policy.action_steps
        return Choice(policy, appraise(arena, policy, name, steps, played), recipe)


def _methods(problem: Problem, params: np.ndarray) -> dict[str, Contender]:
    """By name, the cheapest to act with first."""
    model = problem.model
    guided = payoffs(problem, params).goal is not None or model.state_size > 2
    searches: dict[str, Contender] = {"search": SearchPlanner(), "shooting": ShootingPlanner()}
    return {
        "lqr": LQRPlanner(),
        "feedback": FeedbackPlanner(),
        "grid": GridPlanner(_FINEST_GRID, guided),
        "ilqr": ILQRPlanner(explore=model.state_size + size(model.action_space) <= _SMALL),
        # A search is cheap only while its plan holds.
        **(dict(reversed(searches.items())) if len(problem.survey.noise_rows) else searches),
    }


def _at_each_pace(problem: Problem, params: np.ndarray, stride: int) -> dict[str, Contender]:
    methods = _methods(problem, params)
    if stride > 1:
        coarse = in_strides(problem, stride)
        methods |= {
            f"{name}, in strides of {stride}": Striding(method, coarse, stride)
            for name, method in _methods(coarse, params).items()
        }
    return methods


def _race(
    problem: Problem, params: np.ndarray, rng: np.random.Generator, least: int, most: int
) -> tuple[Terms, Entry]:
    problem, stride = at_own_pace(problem, params)
    methods = _at_each_pace(problem, params, stride)
    entries = [
        Entry(name, method, cost) for name, method in methods.items() if (cost := method.cost(problem))
    ]
    arena = Arena(problem, params, rng)
    entries += _policy_search(arena, {entry.name for entry in entries})
    terms = Terms(arena, params, payoffs(problem, params), int(rng.integers(2**32)), least, most, stride)
    played = Played(arena.idling, arena.episodes, arena.steps)
    return terms, winner(
        terms, entries, Entry("doing nothing", _GLANCE, Cost(0), policy=arena.idle, played=played)
    )


def _policy_search(arena: Arena, rivals: set[str]) -> list[Entry]:
    """Its entry, if it has one. Beside a compiled model's other methods it is slow."""
    problem, model, method = arena.problem, arena.problem.model, PolicySearchPlanner()
    # Under noise, only the grid optimises the mean return as finely. Feedback enters where gains are few.
    needed = len(problem.survey.noise_rows) > 0 and "grid" not in rivals and "feedback" in rivals
    if (model.compiled and not needed) or not (cost := method.cost(problem)):
        return []
    weights = (model.state_size + 1) * size(model.action_space)
    steps = _SEARCH_EPISODES * np.sqrt(weights) * arena.steps
    patience = effort(model, weights, steps, steps / POPULATION) if model.compiled else int(steps)
    return [Entry("policy", method, cost, patience, needed)]


def _rough_method(problem: Problem, budget: int) -> Planner:
    """A budget does not pay for a race, so one race near the prior's median serves all such plans."""
    if (budget := min(budget, problem.steps_in(_ROUGH_RACE_SECONDS))) < LEAST_STEPS:
        return _GLANCE
    known = _ROUGH_METHODS.setdefault(problem, {})
    if budget not in known:
        rng = np.random.default_rng(0)
        usual = problem.prior.quantiles(rng.uniform(*_NEAR_MEDIAN, (len(problem.prior.unknown), 1)))
        known[budget] = _race(problem, usual, rng, budget, budget)[1].method
    return known[budget]
