"""Gymnasium's MuJoCo tasks with three hidden parameters: 200 real steps, a plan, and its real return."""

import argparse
import json
import time
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from abc_agents import ABCThompson
from abc_agents.planning import PLANNERS, PolicySearchPlanner
from abc_envs.black_box import EnvSimulator
from abc_envs.mujoco_physics import mujoco_physics, mujoco_simulator
from abc_envs.prior import around
from benchmarks.black_box.tasks import hidden
from benchmarks.recording import RESULTS, report, timed

TASKS = ["InvertedDoublePendulum", "Swimmer", "Hopper", "HalfCheetah", "Walker2d", "Ant", "Pusher"]
REAL_STEPS = 200


def robot(task: str) -> EnvSimulator:
    """The heaviest body's mass, the first motor's gear and the last driven joint's damping or armature.

    Each is known within a factor of two.
    """
    usual = mujoco_physics(env_id := f"{task}-v5")
    mass = max((name for name in usual if name.startswith("mass_")), key=usual.__getitem__)
    gears = [name for name in usual if name.startswith("gear_")]
    model = gym.make(env_id).unwrapped.model  # type: ignore[attr-defined]
    joint = model.joint(model.actuator_trnid[-1, 0]).name
    resistance = next(name for name in (f"damping_{joint}", f"armature_{joint}") if usual[name] > 0)
    return mujoco_simulator(env_id, {name: around(usual[name]) for name in (mass, gears[0], resistance)})


def episode(agent: ABCThompson, env: gym.Env, seed: int) -> tuple[float, list[float]]:
    """The return, and the CPU seconds of each action."""
    observation, state, total, seconds, done = env.reset(seed=seed)[0], None, 0.0, [], False
    while not done:
        (action, state), took = timed(partial(agent.predict, observation, state, deterministic=True))
        observation, reward, terminated, truncated, _ = env.step(action)
        total, done = total + float(reward), terminated or truncated
        seconds.append(took)
    return total, seconds


def measure(task: str, seed: int, planner: Any, episodes: int) -> dict[str, Any]:
    """With no episodes, nothing is planned for."""
    simulator = robot(task)
    env, truth = hidden(simulator, seed)
    agent, began = ABCThompson(simulator=simulator, planner=planner, seed=seed), time.process_time()
    means = agent.learn(env, REAL_STEPS).posterior.mean()
    result = {
        "learn s": time.process_time() - began,
        "worst relative error": max(abs(means[name] / truth[name] - 1) for name in truth),
    }
    if not episodes:
        return result
    _, planning = timed(lambda: agent.predict(env.reset(seed=0)[0], deterministic=True))
    returns, seconds = zip(*(episode(agent, env, 1000 + i) for i in range(episodes)), strict=True)
    return result | {
        "planning s": planning,
        "ms an action": 1e3 * np.concatenate(seconds).mean(),
        "return": np.mean(returns),
        "returns": returns,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Set NUMBA_NUM_THREADS=1: the CPU time of workers is not counted."
    )
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--planner", choices=PLANNERS, default="auto")
    parser.add_argument("--minutes", type=float, help="the most nominal CPU minutes, for --planner policy")
    parser.add_argument("--episodes", type=int, default=5, help="on the real env; 0 measures `learn` alone")
    arguments, path = parser.parse_args(), RESULTS / "black_box_robots.json"
    planner, label = arguments.planner, arguments.planner
    if arguments.minutes:
        if planner != "policy":
            parser.error("--minutes needs --planner policy")
        planner, label = PolicySearchPlanner(arguments.minutes), f"policy in {arguments.minutes:g} minutes"
    label += "" if arguments.episodes else ", learning only"
    for task in arguments.tasks:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            result = measure(task, seed, planner, arguments.episodes)
            earlier = json.loads(path.read_text()) if path.exists() else {}
            report(path.stem, earlier | {f"{task}, {label}, seed {seed}": result})


if __name__ == "__main__":
    main()
