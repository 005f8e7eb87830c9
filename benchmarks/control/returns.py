"""ABCThompson's return with default settings: on Gymnasium's classic tasks, and with hidden state."""

from typing import Any

import gymnasium as gym
import numpy as np

from abc_agents import ABCThompson
from abc_agents.cli import episode_return
from benchmarks.recording import report

TASKS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]
NO_VELOCITY = ["CartPoleNoVel-v1", "PendulumNoVel-v1"]
SEEDS = 3


def mean_return(agent: Any, env: gym.Env, episodes: int) -> float:
    """Over reset seeds from 1000 on."""
    return float(np.mean([episode_return(agent, env, 1000 + i) for i in range(episodes)]))


def main() -> None:
    results = {}
    for task, steps in (dict.fromkeys(TASKS, 100) | dict.fromkeys(NO_VELOCITY, 200)).items():
        env = gym.make(f"rl_zoo3.import_envs:{task}" if task in NO_VELOCITY else task)
        by_seed = [mean_return(ABCThompson(seed=seed).learn(env, steps), env, 100) for seed in range(SEEDS)]
        results[task] = {"real steps": steps, "mean": np.mean(by_seed), "by seed": by_seed}
    report("control_returns", results)


if __name__ == "__main__":
    main()
