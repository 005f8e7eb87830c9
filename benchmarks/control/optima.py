"""The default planner against optima that are known: Riccati's, fine value iteration and base-stock rules."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy import linalg, stats

from abc_agents.core import Policy
from abc_agents.planning import AutoPlanner
from abc_agents.planning.evaluation import trial
from abc_agents.planning.scenarios import quadrature, start_states
from abc_agents.planning.value_iteration.lattice import Lattice
from abc_agents.planning.value_iteration.values import iterate_values
from abc_agents.simulation.policy import Law
from abc_agents.simulation.problem import Problem
from abc_envs import MODELS, Simulator
from abc_envs.compiled import Batch
from abc_envs.scalar import poisson
from benchmarks.recording import report

REPORT = 1000  # the first seed; development uses those from 0
TIME_CONSTANTS = 5, 30, 300, 3000
_EFFORT = 0.1


class Case(NamedTuple):
    """A problem with known parameters. The best of the `rivals`, in these many episodes, is the optimum."""

    problem: Problem
    params: np.ndarray
    rivals: Callable[[], list[Any]]
    episodes: int


@dataclass(frozen=True)
class _Rule(Law):
    rule: Callable[[np.ndarray], np.ndarray]

    def choose(self, inputs: np.ndarray) -> np.ndarray:
        return self.rule(inputs)


def _case(step: Any, reset: Any, size: int, actions: Any, noise: int, prior: Any, horizon: int) -> Problem:
    space = Box(-np.inf, np.inf, (size,))
    simulator = Simulator(
        step, reset, prior=prior, observation_space=space, action_space=actions, noise=noise
    )
    return Problem(Batch(simulator), simulator.prior, horizon)


def linear_plant(seed: int, slowest: int) -> Case:
    """One to four modes, the others up to twenty times as fast, one or two actions, and quadratic costs."""
    rng = np.random.default_rng([seed, slowest])
    n, m = 1 + seed % 4, int(rng.integers(1, 3))
    axes = np.linalg.qr(rng.standard_normal((n, n)))[0]
    a = axes @ np.diag(np.exp(-np.r_[1.0, 20 ** rng.random(n - 1)] / slowest)) @ axes.T
    b = rng.standard_normal((n, m)) / slowest

    def step(state: Any, action: Any, p: Any, noise: Any) -> Any:
        after, cost = np.zeros(n), 0.0
        for i in range(n):
            cost += state[i] ** 2
            for j in range(n):
                after[i] += a[i, j] * state[j]
            for j in range(m):
                after[i] += b[i, j] * action[j]
        for j in range(m):
            cost += _EFFORT * action[j] ** 2
        return after, -cost, False

    problem = _case(
        step, lambda p, noise: np.array(noise), n, Box(-50.0, 50.0, (m,)), n, {}, 4 * slowest + 50
    )
    value = linalg.solve_discrete_are(a, b, np.eye(n), _EFFORT * np.eye(m))
    gains = np.linalg.solve(_EFFORT * np.eye(m) + b.T @ value @ b, b.T @ value @ a)
    return Case(problem, problem.prior.median[:, None], lambda: [_Rule(lambda states: -gains @ states)], 8)


@cache
def _pendulums() -> Batch:
    return Batch(MODELS["Pendulum-v1"])


def pendulum(seed: int) -> Case:
    """From the prior, against value iteration on 401 by 401 even nodes."""
    problem, rng = Problem(_pendulums(), MODELS["Pendulum-v1"].prior, 200), np.random.default_rng(seed)
    params = problem.prior.sample(1, rng)
    lattice = Lattice.of([np.linspace(-np.pi, np.pi, 401), np.linspace(-8.0, 8.0, 401)], (0,))
    cases = quadrature(problem, params, 2, rng)
    return Case(problem, params, lambda: list(iterate_values(problem, lattice, cases, 200)), 200)


def inventory(seed: int) -> Case:
    """Poisson demand with backlogs, and orders that take up to two days."""
    rng, lead = np.random.default_rng(seed), seed % 3
    prior = {"demand": rng.uniform(2.0, 12.0), "shortage": rng.uniform(4.0, 19.0)}
    most = int(stats.poisson.ppf(0.9999, prior["demand"]))

    def step(state: Any, order: int, p: Any, noise: Any) -> Any:
        pipeline = np.zeros(lead + 2)
        for i in range(lead + 1):
            pipeline[i] = state[i]
        pipeline[-1] = order
        pipeline[1] += pipeline[0] - poisson(noise[0], p.demand)
        return pipeline[1:], -max(pipeline[1], -p.shortage * pipeline[1]), False

    def up_to(level: int, states: np.ndarray) -> np.ndarray:
        return (level - states.sum(axis=0, keepdims=True)).clip(0, most)

    problem = _case(step, lambda p, noise: np.zeros(lead + 1), lead + 1, Discrete(most + 1), 1, prior, 200)
    best = int(stats.poisson.ppf(1 - 1 / (1 + prior["shortage"]), (lead + 1) * prior["demand"]))
    rules = [_Rule(partial(up_to, level)) for level in range(best - 1, best + 2)]
    return Case(problem, problem.prior.median[:, None], lambda: rules, 200)


def excess(case: Case, seed: int) -> float:
    """By what share the default planner's cost is above the optimum, from the same starts and noise."""
    problem, params, rng = case.problem, case.params.copy(), np.random.default_rng(seed)
    policy, starts = (
        AutoPlanner().plan(problem, params, rng),
        start_states(problem, params, case.episodes, rng),
    )

    def cost(policy: Policy) -> float:
        return -float(trial(problem, policy, params, starts, problem.horizon, seed).returns.mean())

    return cost(policy) / min(map(cost, case.rivals())) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--develop", action="store_true", help="start from seed 0, not from the report's")
    first = 0 if parser.parse_args().develop else REPORT
    kinds: dict[str, tuple[Callable[[int], Case], int]] = {
        **{f"linear, {steps} steps": (partial(linear_plant, slowest=steps), 5) for steps in TIME_CONSTANTS},
        "inventory": (inventory, 9),
        "pendulum": (pendulum, 50),
    }
    results = {}
    for name, (make, count) in kinds.items():
        shares = [100 * excess(make(seed), seed) for seed in range(first, first + count)]
        results[name] = {"systems": count, "median %": np.median(shares), "worst %": max(shares)}
    report("control_optima" + "_development" * (not first), results)


if __name__ == "__main__":
    main()
