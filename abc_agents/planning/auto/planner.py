"""The default planner. It shortlists methods by what it can see of a model, and tries them in it."""

from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium import spaces

from abc_agents.core import Planner, Policy
from abc_agents.planning.auto.racing import race
from abc_agents.planning.auto.rule_of_thumb import rule_of_thumb
from abc_agents.planning.cross_entropy import FeedbackPlanner
from abc_agents.planning.dual_mode import settle
from abc_agents.planning.evaluation import relevant_steps, trial
from abc_agents.planning.ilqr.planner import ILQRPlanner, LQRPlanner
from abc_agents.planning.payoffs import Payoffs, payoffs
from abc_agents.planning.sb3 import SB3Planner
from abc_agents.planning.scenarios import TRIALS, start_states
from abc_agents.planning.search import SearchPlanner, scout
from abc_agents.planning.shooting import ShootingPlanner
from abc_agents.planning.value_iteration.planner import GridPlanner
from abc_agents.planning.value_iteration.values import GridPolicy
from abc_agents.simulation.comparison import distinct_draws
from abc_agents.simulation.problem import Problem
from abc_envs.spaces import size

_SECONDS = 3.0  # nominal, for a plan without a budget
_RACE = 300_000  # model steps; if those seconds buy fewer, trying several methods would cost too much
_GLANCE = ShootingPlanner(lookahead=16, population=12, generations=2, cases=1)  # 200 model steps an action
_PPO_STEPS, _PPO_ENVS, _PPO_GAMMA = 500_000, 8, 0.995
_PPO = {
    "n_steps": 512,
    "batch_size": 256,
    "gae_lambda": 0.97,
    "ent_coef": 0.005,
    "learning_rate": lambda remaining: 1e-3 * remaining,
}
_SMALL = 12  # state variables and action entries, beyond which sampling finds little that derivatives miss
_FEW_GAINS = 24  # the cross-entropy method tunes no more
_RACE_STEPS = 250  # of an episode, unless there is a goal, to which a slow way may be the best
_CLOSE, _FAR = 0.02, 0.3  # shares of what is at stake, by which a grid may trail a search once, and in all
_NEAR_MEDIAN = 0.3, 0.7  # but not at it, where a symmetric prior may leave nothing to do

_ROUGH_METHODS: WeakKeyDictionary[Problem, dict[int, Planner]] = WeakKeyDictionary()
"""The method for each problem and budget. It depends on those alone, so keeping it is harmless."""


@dataclass(frozen=True)
class AutoPlanner:
    """Chooses among a grid, feedback laws, iterative LQR, search and shooting. It has no settings."""

    def check(self, problem: Problem) -> None:
        """Every problem has a method."""

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> Policy:
        if not problem.model.rewindable:
            settings = _PPO | {"gamma": min(problem.gamma, _PPO_GAMMA)}
            return SB3Planner("PPO", _PPO_STEPS, _PPO_ENVS, settings).plan(problem, params, rng, budget)
        params, steps = distinct_draws(problem, params), problem.steps_in(_SECONDS)
        if steps < _RACE:
            if budget is not None and budget < steps:
                return _GLANCE.plan(problem, params, rng, budget)
            return rule_of_thumb(problem, params, rng, budget or steps)
        if budget is not None:
            return _rough_method(problem, budget).plan(problem, params, rng, budget)
        return _choose(problem, params, rng, None)[1]


def _rough_method(problem: Problem, budget: int) -> Planner:
    """A budget does not pay for a race, so one race near the prior's median serves all such plans."""
    methods = _ROUGH_METHODS.setdefault(problem, {})
    if budget not in methods:
        rng = np.random.default_rng(0)
        params = problem.prior.quantiles(rng.uniform(*_NEAR_MEDIAN, (len(problem.prior.unknown), 1)))
        methods[budget] = _choose(problem, params, rng, budget)[0]
    return methods[budget]


def _choose(
    problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None
) -> tuple[Planner, Policy]:
    """The method that plays best, and its policy. A race is costly, so two likely methods get a go first."""
    model, pay, full = problem.model, payoffs(problem, params), budget is None
    steps, seed = relevant_steps(problem), int(rng.integers(2**32))
    starts = start_states(problem, params, TRIALS, rng)

    def attempt(method: Planner) -> tuple[Planner, Policy]:
        policy = method.plan(problem, params, rng, budget)
        if isinstance(policy, GridPolicy) and isinstance(model.action_space, spaces.Box) and full:
            policy = settle(problem, params, policy, rng)
        return method, policy

    entrants = []
    if model.state_size <= 2 and size(model.action_space) == 1:
        entrants.append(attempt(GridPlanner(guided=pay.goal is not None)))
        if _matches_search(problem, params, entrants[0][1], starts, full, rng):
            return entrants[0]
    elif pay.survival:
        entrants.append(attempt(FeedbackPlanner()))
        failed = trial(problem, entrants[0][1], params, starts, steps, seed).terminated
        if failed.mean() <= (0.0 if full else 0.5):
            return entrants[0]

    tried = [method for method, _ in entrants]
    entrants += [attempt(method) for method in _shortlist(problem, pay) if method not in tried]
    if len(entrants) == 1:
        return entrants[0]
    steps = steps if pay.winnable else min(steps, _RACE_STEPS)
    return entrants[race(problem, [policy for _, policy in entrants], params, starts, steps, seed, full)]


def _shortlist(problem: Problem, pay: Payoffs) -> list[Planner]:
    """The methods that may suit, the cheapest to act with first."""
    model = problem.model
    states, actions = model.state_size, size(model.action_space)
    smooth = isinstance(model.action_space, spaces.Box) and not pay.flat
    noisy = len(problem.survey.noise_rows) > 0
    seeking = pay.flat and not pay.survival
    small = states + actions <= _SMALL
    shooting = ShootingPlanner(), (small or not smooth) and (noisy or not seeking)
    search = SearchPlanner(), not smooth or (small and pay.winnable)
    methods: list[tuple[Planner, bool]] = [
        (LQRPlanner(), smooth),
        (FeedbackPlanner(), not seeking and states * actions <= _FEW_GAINS),
        (GridPlanner(), actions <= 2 and states <= (3 if noisy else 2)),
        (ILQRPlanner(explore=small), smooth),
        *((shooting, search) if noisy else (search, shooting)),  # a search is cheap only while its plan holds
    ]
    return [method for method, suits in methods if suits]


def _matches_search(
    problem: Problem,
    params: np.ndarray,
    policy: Policy,
    starts: np.ndarray,
    full: bool,
    rng: np.random.Generator,
) -> bool:
    """Whether, without noise, a policy earns about what a brief search does."""
    shortfalls, stakes = [], []
    for path in scout(problem, params, starts[:, : 2 if full else 1], rng):
        play = partial(trial, problem, policy, params[:, :1], path.states[:1].T, seed=None)
        played = play(steps=relevant_steps(problem))
        if (
            path.trusted < len(path.actions) and not played.terminated[0]
        ):  # neither ends: compare like with like
            path, played = path._replace(rewards=path.rewards[: path.trusted]), play(steps=path.trusted)
        shortfalls.append(path.value(problem.gamma) - played.returns[0])
        stakes.append(path._replace(rewards=np.abs(path.rewards)).value(problem.gamma))
    # One small miss is no verdict: from a few starts, a search threads a gap that is finer than any grid.
    close = not full or (np.array(shortfalls) <= _CLOSE * np.array(stakes)).any()
    return bool(close and sum(shortfalls) <= _FAR * sum(stakes))
