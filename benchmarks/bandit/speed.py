"""Steps per second of `learn` beside PPO, and the cost of a step as the pool grows. Needs a quiet machine."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO

from abc_agents import BCRActorCritic, GaussianCritic, SigmoidPolicies
from benchmarks.bandit.common import POMDP, GaussianArms, parser
from benchmarks.recording import report

LEVERS = 100, 300, 1000, 3000, 10_000


def algorithm_1(levers: int = 300) -> BCRActorCritic:
    settings: Any = {"critic": GaussianCritic(100.0), "pull": 1, "temperature": 1}
    return BCRActorCritic(gym.make(POMDP), policies=SigmoidPolicies(levers), seed=0, **settings)


def default_critic(levers: int) -> BCRActorCritic:
    return BCRActorCritic(GaussianArms(np.random.default_rng(0).standard_normal(levers)), pull=1, seed=0)


def seconds_per_step(make: Callable[[], Any], steps: int, runs: int) -> float:
    """The median over fresh agents, after a run that is left out because it may compile."""
    times = []
    for _ in range(runs + 1):
        agent, start = make(), time.perf_counter()
        agent.learn(steps)
        times.append((time.perf_counter() - start) / agent.num_timesteps)
    return float(np.median(times[1:]))


def main() -> None:
    runs = parser(__doc__, runs=3).parse_args().runs
    torch.set_num_threads(1)
    agents: dict[str, Callable[[], Any]] = {
        "PPO": lambda: PPO("MlpPolicy", gym.make(POMDP), seed=0),
        "default": lambda: BCRActorCritic(gym.make(POMDP), seed=0),
        "Algorithm 1": algorithm_1,
    }
    rates = {name: 1 / seconds_per_step(make, 5000, runs) for name, make in agents.items()}
    results: dict[str, Any] = {
        name: {"steps per second": round(rate), "times PPO": round(rate / rates["PPO"], 1)}
        for name, rate in rates.items()
    }
    for name, make in ("Algorithm 1", algorithm_1), ("the default critic", default_critic):
        costs = {levers: seconds_per_step(partial(make, levers), 1000, runs) for levers in LEVERS}
        results[f"microseconds per step of {name}, by levers"] = {k: round(1e6 * v) for k, v in costs.items()}
    report("bandit_speed", results)


if __name__ == "__main__":
    main()
