"""The default planner. It shortlists methods by what it can see of a model, and tries them in it."""

from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium import spaces

from abc_agents.codec import saveable
from abc_agents.core import Planner, Policy
from abc_agents.planning.auto.frugal import frugal_method
from abc_agents.planning.auto.racing import race
from abc_agents.planning.cross_entropy import FeedbackPlanner
from abc_agents.planning.dual_mode import settle
from abc_agents.planning.ilqr.planner import ILQRPlanner, LQRPlanner
from abc_agents.planning.search import SearchPlanner, scout
from abc_agents.planning.shooting import ShootingPlanner
from abc_agents.planning.toolkit.cases import distinct_draws, start_states
from abc_agents.planning.toolkit.payoffs import Payoffs, payoffs
from abc_agents.planning.toolkit.stepping import relevant_steps
from abc_agents.planning.toolkit.trials import trial
from abc_agents.planning.value_iteration.planner import GridPlanner
from abc_agents.simulation.problem import Problem
from abc_envs.spaces import size

_QUICK_METHODS: WeakKeyDictionary[Problem, Planner] = WeakKeyDictionary()
"""The method for each problem's quick plans. It depends on the problem alone, so keeping it is harmless."""


@saveable
@dataclass(frozen=True)
class AutoPlanner:
    """Chooses among a grid, feedback laws, iterative LQR, search and shooting. It has no settings."""

    def check(self, problem: Problem) -> None:
        """Every problem has a method."""

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, quick: bool = False
    ) -> Policy:
        if problem.model.rewindable:
            params = distinct_draws(problem, params)
        if problem.model.slow:
            return frugal_method(problem, params, quick).plan(problem, params, rng, quick)
        if quick:
            return _quick_method(problem).plan(problem, params, rng, quick)
        return _choose(problem, params, rng, quick)[1]


def _quick_method(problem: Problem) -> Planner:
    if problem not in _QUICK_METHODS:
        rng = np.random.default_rng(0)
        # Near the prior's median but not at it, where a symmetric prior may leave nothing to do.
        params = problem.prior.quantiles(rng.uniform(0.3, 0.7, (len(problem.prior.unknown), 1)))
        _QUICK_METHODS[problem] = _choose(problem, params, rng, True)[0]
    return _QUICK_METHODS[problem]


def _choose(
    problem: Problem, params: np.ndarray, rng: np.random.Generator, quick: bool
) -> tuple[Planner, Policy]:
    """The method that plays best, and its policy. A race is costly, so two likely methods get a go first."""
    model, pay = problem.model, payoffs(problem, params)
    steps, seed = relevant_steps(problem), int(rng.integers(2**32))
    starts = start_states(problem, params, 64, rng)

    def attempt(method: Planner) -> tuple[Planner, Policy]:
        policy = method.plan(problem, params, rng, quick)
        if isinstance(method, GridPlanner) and isinstance(model.action_space, spaces.Box) and not quick:
            policy = settle(problem, params, policy, rng)
        return method, policy

    entrants = []
    if model.state_size <= 2 and size(model.action_space) == 1:
        entrants.append(attempt(GridPlanner(guided=pay.goal is not None)))
        if _matches_search(problem, params, entrants[0][1], starts, quick, rng):
            return entrants[0]
    elif pay.survival:
        entrants.append(attempt(FeedbackPlanner()))
        if trial(problem, entrants[0][1], params, starts, steps, seed).terminated.mean() <= (
            0.5 if quick else 0
        ):
            return entrants[0]

    tried = [method for method, _ in entrants]
    entrants += [attempt(method) for method in _shortlist(problem, pay) if method not in tried]
    if len(entrants) == 1:
        return entrants[0]
    if not pay.winnable:  # where there is a goal, a slow way to it may be the best
        steps = min(steps, 150 if quick else 250)
    return entrants[race(problem, [policy for _, policy in entrants], params, starts, steps, seed, quick)]


def _shortlist(problem: Problem, pay: Payoffs) -> list[Planner]:
    """The methods that may suit, the cheapest to act with first."""
    model = problem.model
    states, actions = model.state_size, size(model.action_space)
    smooth = isinstance(model.action_space, spaces.Box) and not pay.flat
    noisy = len(problem.survey.noise_rows) > 0
    seeking = pay.flat and not pay.survival
    small = states + actions <= 12
    shooting = ShootingPlanner(), (small or not smooth) and (noisy or not seeking)
    search = SearchPlanner(), not smooth or (small and pay.winnable)
    methods: list[tuple[Planner, bool]] = [
        (LQRPlanner(), smooth),
        (FeedbackPlanner(), not seeking and states * actions <= 24),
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
    quick: bool,
    rng: np.random.Generator,
) -> bool:
    """Whether, without noise, a policy earns about what a brief search does."""
    shortfalls, stakes = [], []
    for path in scout(problem, params, starts[:, : 1 if quick else 2], rng):
        play = partial(trial, problem, policy, params[:, :1], path.states[:1].T, seed=None)
        played = play(steps=relevant_steps(problem))
        if (
            path.trusted < len(path.actions) and not played.terminated[0]
        ):  # neither ends: compare like with like
            path, played = path._replace(rewards=path.rewards[: path.trusted]), play(steps=path.trusted)
        shortfalls.append(path.value(problem.gamma) - played.returns[0])
        stakes.append(path._replace(rewards=np.abs(path.rewards)).value(problem.gamma))
    # One small miss is no verdict: from a few starts, a search threads a gap that is finer than any grid.
    close = quick or (np.array(shortfalls) <= 0.02 * np.array(stakes)).any()
    return bool(close and sum(shortfalls) <= 0.3 * sum(stakes))
