"""What ABCThompson's calls cost, from a first-ever run to a hundred thousand real steps."""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from abc_agents import ABCThompson
from benchmarks.control.returns import TASKS
from benchmarks.recording import cpu_seconds, report, timed

FRESH_PROCESS = """
import json, resource, sys, time
began = time.perf_counter()
import gymnasium as gym
from abc_agents import ABCThompson
imported = time.perf_counter()
env = gym.make(sys.argv[1])
ABCThompson(seed=0).learn(env, int(sys.argv[2])).predict(env.reset(seed=0)[0], deterministic=True)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps({"import s": imported - began, "whole s": time.perf_counter() - began, "peak MB": peak}))
"""


def fresh_process(task: str, steps: int, **environment: str) -> dict[str, float]:
    command = [sys.executable, "-c", FRESH_PROCESS, task, str(steps)]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def learn_and_predict(task: str, seed: int) -> ABCThompson:
    env = gym.make(task)
    agent = ABCThompson(seed=seed).learn(env, 100)
    agent.predict(env.reset(seed=0)[0], deterministic=True)
    return agent


def predict_ms(agent: ABCThompson, task: str, envs: int, carry_state: bool, first_seed: int) -> float:
    """The mean for one env's step. Episodes restart as they end, so any number of envs plans as often."""
    seconds, steps = 0.0, 0
    for seed in range(first_seed, first_seed + max(32 // envs, 1)):
        vector = gym.make_vec(task, envs, "sync")
        (observations, _), state = vector.reset(seed=seed), None
        for _ in range(400):
            call = partial(agent.predict, observations, state if carry_state else None, deterministic=True)
            (actions, state), took = timed(call, time.perf_counter)
            observations = vector.step(actions)[0]
            seconds, steps = seconds + took, steps + envs
    return 1e3 * seconds / steps


def usual_size(task: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:
        first_ever, cached = (fresh_process(task, 100, NUMBA_CACHE_DIR=cache) for _ in range(2))
    agent, file = learn_and_predict(task, 0), io.BytesIO()
    return {
        "first-ever run": first_ever,
        "later run": cached,
        "learn and first predict, CPU s": np.median(
            [cpu_seconds(partial(learn_and_predict, task, seed)) for seed in range(1, 6)]
        ),
        "predict ms, with state": predict_ms(agent, task, 1, True, 1000),
        "predict ms, without": predict_ms(agent, task, 1, False, 2000),
        "predict ms an env, 64 envs": predict_ms(agent, task, 64, True, 3000),
        "save ms": 1e3 * cpu_seconds(partial(agent.save, file)),
        "load ms": 1e3 * cpu_seconds(partial(ABCThompson.load, file)),
    }


def main() -> None:
    results = {task: usual_size(task) for task in TASKS}
    for task in "CartPole-v1", "Pendulum-v1":
        results[f"{task}, by real steps"] = {str(n): fresh_process(task, n) for n in (1000, 10_000, 100_000)}
    report("speed_agent", results)


if __name__ == "__main__":
    main()
