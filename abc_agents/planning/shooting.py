"""Evolves sequences of actions by playing them in the model. It needs no derivatives and no small state."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from gymnasium import spaces

from abc_agents.core import Cost
from abc_agents.planning.evaluation import relevant_steps
from abc_agents.planning.mpc import Plan, PlanFollower, Solver, trace
from abc_agents.planning.requirements import NeedsState
from abc_agents.planning.scenarios import Scenarios, scenarios
from abc_agents.simulation.budgets import PERIOD, within
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import RUNAWAY
from abc_envs.spaces import ActionSpace, action_bounds, random_actions

_RENEWALS = 12  # how often a plan is updated within its lookahead
_UPDATE = 4  # a new plan takes this many times the generations of an update
_TOLERANCE = 0.02  # in typical scales; a sequence has no feedback, so it cannot serve far off its path
_BROOD = 16  # children of each survivor
_FINEST = 0.003  # of the action's range: the smallest mutation, which is how finely a set point is held
_OVERHEAD = 3e-8  # nominal seconds of breeding for each model step


@dataclass(frozen=True)
class ShootingPlanner(NeedsState):
    """Model-predictive control by evolution, warm-started. It averages over noise and over the draws.

    Attributes:
        lookahead: Steps in a sequence.
        population: Sequences in a generation.
        generations: For a new plan. Updating a plan takes a quarter as many.
        cases: How many draws and noise sequences to average over, if those matter.
    """

    lookahead: int = 48
    population: int = 64
    generations: int = 16
    cases: int = 4

    def cost(self, problem: Problem) -> Cost | None:
        return Cost(
            0, self._steps_for_a_case(problem) * (self.cases if len(problem.survey.noise_rows) else 1)
        )

    def _steps_for_a_case(self, problem: Problem) -> float:
        """In each action."""
        return (
            _RENEWALS
            * self.population
            * self.generations
            / _UPDATE
            * (1 + _OVERHEAD / problem.model.step_cost)
        )

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> PlanFollower:
        return PlanFollower(problem, params, self.solver(problem, params, budget), rng)

    def solver(self, problem: Problem, params: np.ndarray, budget: int | None = None) -> Solver:
        """The function that plans from one state."""
        uncertain = params.shape[1] > 1 or len(problem.survey.noise_rows) > 0
        cost = PERIOD * self._steps_for_a_case(problem)
        (cases,) = within(budget, cost * self.cases, self.cases) if uncertain else (1,)
        population, generations = within(budget, cost * cases, self.population, self.generations)
        return partial(
            ShootingPlanner(self.lookahead, population, generations, cases)._solve, problem, params
        )

    def _solve(
        self,
        problem: Problem,
        params: np.ndarray,
        state: np.ndarray,
        earlier: Plan | None,
        rng: np.random.Generator,
    ) -> Plan:
        steps = min(self.lookahead, relevant_steps(problem))
        cases = scenarios(problem, params, self.cases, steps, rng)
        generations = max(1, self.generations // (1 if earlier is None else _UPDATE))
        guess = (
            None if earlier is None else earlier.actions[np.arange(steps).clip(0, len(earlier.actions) - 1)]
        )
        actions, _ = evolve(problem, cases, state, guess, steps, self.population, generations, rng)
        trusted = max(1, steps // _RENEWALS)
        return trace(problem, params, state, actions, trusted)._replace(trusted=trusted, tolerance=_TOLERANCE)


def evolve(
    problem: Problem,
    cases: Scenarios,
    state: np.ndarray,
    guess: np.ndarray | None,
    steps: int,
    population: int,
    generations: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """The best sequence found, (steps, action size), and its mean return, which is no less than `guess`'s."""
    space = problem.model.action_space
    if guess is None:
        low, high = action_bounds(space)
        middle = np.floor((low + high) / 2) if isinstance(space, spaces.Discrete) else (low + high) / 2
        constant = np.hstack([middle, random_actions(space, population, rng)])
        pool = np.concatenate([np.tile(constant, (steps, 1, 1)), _wander(space, steps, population, rng)], 2)
    else:
        pool = guess[:, :, None]
    returns = mean_returns(problem, cases, state, pool)
    for _ in range(generations):
        elite = np.argsort(-returns, kind="stable")[: max(1, population // _BROOD)]
        parents = pool[:, :, elite]
        children = _mutate(space, parents[:, :, np.arange(population) % len(elite)], rng)
        if len(returns) > 1 and not np.ptp(returns):  # with nothing to climb, look elsewhere
            children = _wander(space, steps, population, rng)
        pool = np.concatenate([parents, children], axis=2)
        returns = np.concatenate([returns[elite], mean_returns(problem, cases, state, children)])
    best = returns.argmax()
    return pool[:, :, best], float(returns[best])


def mean_returns(problem: Problem, cases: Scenarios, state: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """The return of each sequence in `pool`, (steps, action size, n), averaged over the cases."""
    count = cases.params.shape[1]
    actions = np.repeat(pool, count, axis=2) if count > 1 else pool
    returns = problem.model.rollout(state[:, None], actions, cases.params, cases.noise, problem.gamma).rewards
    return np.where(np.abs(returns) < RUNAWAY, returns, -RUNAWAY).reshape(-1, count).mean(axis=1)


def _wander(space: ActionSpace, steps: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """Random sequences, each holding its actions for a typical time of its own."""
    fresh = random_actions(space, steps * n, rng).reshape(-1, steps, n).transpose(1, 0, 2)
    changes = rng.random((steps, 1, n)) < np.geomspace(min(2.0 / steps, 0.5), 0.5, n)
    latest = np.maximum.accumulate(changes * np.arange(steps)[:, None, None])
    return np.take_along_axis(fresh, latest, axis=0)


def _mutate(space: ActionSpace, parents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change two stretches of each sequence, of any length and more often early, where it matters most."""
    steps, entries, n = parents.shape
    time, children = np.arange(steps)[:, None, None], parents
    low, high = action_bounds(space)
    for chance in 1.0, 0.5:
        first = (steps * rng.random(n) ** 2).astype(int)
        length = (2.0 * steps) ** (rng.random(n) ** 2) * (rng.random(n) < chance)
        inside = (time >= first) & (time < first + length.astype(int))
        if isinstance(space, spaces.Discrete):
            children = np.where(inside, random_actions(space, n, rng), children)
        else:
            nudge = (high - low) * rng.standard_normal((entries, n)) * _FINEST ** rng.random(n)
            children = np.minimum(np.maximum(children + inside * nudge, low), high)
    return children
