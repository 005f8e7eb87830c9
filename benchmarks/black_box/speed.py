"""Wall-clock times with black boxes. Run it on a machine with two idle cores."""

import time
from typing import Any

import numpy as np

from abc_agents import ABCThompson
from abc_envs.black_box import EnvSimulator
from benchmarks.black_box.tasks import hidden, lunar_lander, mujoco_task, pendulum
from benchmarks.recording import report, timed


def learning(simulator: EnvSimulator, steps: int) -> dict[str, float]:
    """Building the agent, which probes the env, and then `learn`."""
    env, truth = hidden(simulator, 0)
    agent, seconds = timed(
        lambda: ABCThompson(simulator=simulator, seed=0).learn(env, steps), time.perf_counter
    )
    means = agent.posterior.mean()
    return {"seconds": seconds, "worst_error": max(abs(means[name] / truth[name] - 1) for name in truth)}


def two_workers() -> dict[str, Any]:
    """Fits to two LunarLander episodes and then three, on one process and on two."""
    simulator = lunar_lander()
    env, _ = hidden(simulator, 0)
    agents = [ABCThompson(env, simulator=simulator, n_jobs=n_jobs, seed=0) for n_jobs in (1, 2)]
    env.action_space.seed(0)
    for seed in range(2):
        observations, actions, rewards, ended = [env.reset(seed=seed)[0]], [], [], False
        while not ended:
            actions.append(env.action_space.sample())
            observation, reward, ended, _, _ = env.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
        for agent in agents:
            agent.observe(observations, actions, rewards, terminated=True)

    def fit(agent: ABCThompson) -> tuple[np.ndarray, float]:
        return timed(lambda: agent.posterior.particles.values, time.perf_counter)

    results = {}
    for name in "first fit, which starts the workers", "later fit":
        (alone, slow), (shared, fast) = map(fit, agents)
        results[name] = {
            "seconds": [slow, fast],
            "speed_up": slow / fast,
            "same": np.array_equal(alone, shared),
        }
        for agent in agents:
            agent.observe(observations, actions, rewards, terminated=True)
    return results


if __name__ == "__main__":
    report(
        "black_box_speed",
        {
            "Pendulum-v1, 100 steps": learning(pendulum(), 100),
            "Hopper-v5, 200 steps": learning(mujoco_task("Hopper-v5", "mass"), 200),
            "two workers": two_workers(),
        },
    )
