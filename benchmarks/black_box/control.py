"""Inference and control with a black box as the simulator, on physics drawn from the prior."""

import argparse
import json
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from abc_agents import ABCThompson
from benchmarks.black_box.tasks import hidden, mujoco_task, pendulum
from benchmarks.control.returns import mean_return
from benchmarks.recording import RESULTS, report


def pendulum_against_bundled(seed: int) -> dict[str, float]:
    """Returns after 100 real steps, with Gymnasium's env as the simulator and with the bundled model."""
    simulator = pendulum()
    env, _ = hidden(simulator, seed)
    agents = {"black_box": ABCThompson(simulator=simulator, seed=seed), "bundled": ABCThompson(seed=seed)}
    return {name: mean_return(agent.learn(env, 100), env, 20) for name, agent in agents.items()}


def hopper_masses(seed: int) -> dict[str, float]:
    """The relative error of each posterior mean after 200 real steps."""
    simulator = mujoco_task("Hopper-v5", "mass")
    env, truth = hidden(simulator, seed)
    means = ABCThompson(simulator=simulator, seed=seed).learn(env, 200).posterior.mean()
    return {name: abs(means[name] / truth[name] - 1) for name in truth}


def inverted_pendulum(seed: int) -> dict[str, float]:
    """The return after 200 real steps."""
    simulator = mujoco_task("InvertedPendulum-v5", "mass", "damping", "gear")
    env, _ = hidden(simulator, seed)
    return {"black_box": mean_return(ABCThompson(simulator=simulator, seed=seed).learn(env, 200), env, 10)}


def _reacher(seed: int) -> tuple[Any, gym.Env]:
    simulator = mujoco_task("Reacher-v5", "mass_body", "damping_joint", "gear")
    return simulator, hidden(simulator, seed)[0]


def reacher(seed: int) -> dict[str, float]:
    """The return after 200 real steps."""
    simulator, env = _reacher(seed)
    return {"black_box": mean_return(ABCThompson(simulator=simulator, seed=seed).learn(env, 200), env, 10)}


def reacher_by_sac(seed: int) -> dict[str, float]:
    """SAC's return on the same arm and targets, after 20,000 real steps."""
    from stable_baselines3 import SAC

    env = _reacher(seed)[1]
    return {"sac": mean_return(SAC("MlpPolicy", env, seed=seed, device="cpu").learn(20_000), env, 10)}


TASKS: dict[str, Callable[[int], dict[str, float]]] = {
    task.__name__: task
    for task in (pendulum_against_bundled, hopper_masses, inverted_pendulum, reacher, reacher_by_sac)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments, path = parser.parse_args(), RESULTS / "black_box_control.json"
    for name in arguments.tasks:
        results = [TASKS[name](seed) for seed in range(arguments.seeds)]
        earlier = json.loads(path.read_text()) if path.exists() else {}
        report(path.stem, earlier | {name: results})
