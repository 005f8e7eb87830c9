"""Iterative LQR, for smooth systems with continuous actions, and the fixed LQR law that it settles into."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from gymnasium import spaces

from abc_agents.core import Cost
from abc_agents.planning.cross_entropy import FeedbackPolicy
from abc_agents.planning.ilqr.paths import PathOptimiser, path_steps
from abc_agents.planning.ilqr.regulators import best_law, holding_the_start, towards_a_goal
from abc_agents.planning.mpc import Plan, PlanFollower, Solver
from abc_agents.planning.payoffs import payoffs
from abc_agents.planning.requirements import NeedsState
from abc_agents.planning.scenarios import start_states
from abc_agents.planning.search import SearchPlanner
from abc_agents.simulation.budgets import PERIOD, within
from abc_agents.simulation.problem import Problem
from abc_envs.spaces import size

_ITERATION_SECONDS = 1e-3  # nominal, of the planner's own arithmetic in an iteration
_LONGEST_ITERATION = 1.0  # nominal seconds, beyond which it does not enter a race
_TRIED_STEPS = 24  # model steps for each of a path's, for second derivatives and for trying changes
_BRANCHES = 1500  # of the search for a first path
_BRIEF = 4  # an update or a rival guess gets one part in so many of the effort
_LOST_SHARE, _LOST_STEPS = 0.25, 5.0  # a path disappoints by this share, plus so many steps' typical rewards


class _NeedsBox(NeedsState):
    def check(self, problem: Problem) -> None:
        super().check(problem)
        if not _boxed(problem):
            raise ValueError(f"LQR planners need a Box of actions, not {problem.model.action_space}.")


@dataclass(frozen=True)
class ILQRPlanner(_NeedsBox):
    """Optimises a path for the most typical draw, and follows it with feedback.

    Attributes:
        lookahead: The most steps in a path. Large systems get fewer.
        iterations: The most for a new path. Updating a path takes up to a quarter as many.
        explore: Whether to start from a search's path too, which costs several times as much and
            escapes local optima, as a swing-up must.
    """

    lookahead: int = 200
    iterations: int = 32
    explore: bool = True

    def cost(self, problem: Problem) -> Cost | None:
        if not _is_practical(problem, self.lookahead) or payoffs(problem, problem.prior.median[:, None]).flat:
            return None
        return Cost(
            0, 2 * self.iterations * _iteration_steps(problem, path_steps(problem, self.lookahead)) / PERIOD
        )

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> PlanFollower:
        paths = PathOptimiser(problem, params, self.lookahead)
        search = SearchPlanner(_BRANCHES, 2 * paths.steps)
        explorers = [search.solver(problem, params, budget)] if self.explore else []
        iterations = _iterations(paths, self.iterations, budget and budget // 2)  # renewals take as much
        return PlanFollower(problem, params, partial(_solve, paths, explorers, iterations), rng)


@dataclass(frozen=True)
class LQRPlanner(_NeedsBox):
    """One linear law, optimal near the state where an optimised path comes to rest.

    It is exact for a linear system with quadratic costs whose actions stay within their limits. Where
    rewards have no slope, it may instead steer to a state that was found to pay.

    Attributes:
        lookahead: The most steps in that path.
        iterations: The most to spend on it.
    """

    lookahead: int = 200
    iterations: int = 16

    def cost(self, problem: Problem) -> Cost | None:
        if not _is_practical(problem, self.lookahead):
            return None
        return Cost(self.iterations * _iteration_steps(problem, path_steps(problem, self.lookahead)))

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> FeedbackPolicy:
        paths = PathOptimiser(problem, params, self.lookahead)
        if (pay := payoffs(problem, params)).survival:
            return holding_the_start(paths, params, rng)
        start, iterations = (
            start_states(problem, paths.params, 1, rng)[:, 0],
            _iterations(paths, self.iterations, budget),
        )
        path = _best_improved(paths, paths.first_guesses(start, rng), iterations)
        rest = len(path.actions) * 2 // 3
        law = paths.law(path.states[rest], path.actions[rest])
        if not pay.plateau:
            return law
        probes = budget or self.iterations * _iteration_steps(problem, paths.steps)
        return best_law(problem, params, [law, *towards_a_goal(paths, probes, rng)], rng)


def _iterations(paths: PathOptimiser, most: int, budget: int | None) -> int:
    return within(budget, most * _iteration_steps(paths.problem, paths.steps), most)[0]


def _iteration_steps(problem: Problem, steps: int) -> int:
    entries = problem.model.state_size + size(problem.model.action_space)
    return steps * (2 * entries + _TRIED_STEPS) + problem.steps_in(_ITERATION_SECONDS)


def _is_practical(problem: Problem, lookahead: int) -> bool:
    """No budget cuts a plan below a few iterations, each with second derivatives in every pair of entries."""
    entries = problem.model.state_size + size(problem.model.action_space)
    steps = _iteration_steps(problem, path_steps(problem, lookahead)) + entries**2
    return _boxed(problem) and steps < problem.steps_in(_LONGEST_ITERATION)


def _boxed(problem: Problem) -> bool:
    return isinstance(problem.model.action_space, spaces.Box)


def _best_improved(paths: PathOptimiser, guesses: list[Plan], iterations: int) -> Plan:
    if len(guesses) > 1:
        guesses = [paths.improve(guess, iterations // _BRIEF) for guess in guesses]
    return paths.improve(max(guesses, key=lambda guess: guess.value(paths.problem.gamma)), iterations)


def _solve(
    paths: PathOptimiser,
    explorers: list[Solver],
    iterations: int,
    state: np.ndarray,
    earlier: Plan | None,
    rng: np.random.Generator,
) -> Plan:
    guesses: list[Plan] = []
    if earlier is not None:
        if resting := paths.stay(state, earlier):
            return resting
        # Noise can make a system stray at nearly every step, so real effort waits until renewal is due.
        due = earlier.trusted <= 0
        resumed = paths.improve(paths.resume(state, earlier), iterations // (_BRIEF if due else _BRIEF**2))
        blocked = due and len(resumed.actions) < paths.steps  # it may have run into something
        if not blocked and not _disappoints(paths.problem, resumed, earlier):
            return resumed
        guesses.append(resumed)
    guesses += [*paths.first_guesses(state, rng), *(explore(state, None, rng) for explore in explorers)]
    plan = _best_improved(paths, guesses, iterations)
    if not paths.is_risky(plan):
        return plan
    # No slope leads away from a risk, so the optimum is approached from the safe side too.
    careful = paths.improve(paths.steady(state, rng), iterations)
    return max(plan, careful, key=lambda each: each.value(paths.problem.gamma))


def _disappoints(problem: Problem, plan: Plan, earlier: Plan) -> bool:
    """Whether a plan earns so much less than was promised that another route may now be better."""
    steps = min(len(plan.rewards), len(earlier.rewards))
    promised, loss = earlier.rewards[:steps], (earlier.rewards[:steps] - plan.rewards[:steps]).sum()
    return bool(loss > _LOST_SHARE * np.abs(promised).sum() + _LOST_STEPS * problem.survey.reward_scale)
