"""ABCThompson on the 20-variable sigmoid plant after 500 real steps, beside the best constant action."""

import gymnasium as gym
from joblib import Parallel, delayed

from abc_agents import ABCThompson
from abc_agents.cli import episode_return
from abc_envs.sigmoid import sigmoid_simulator
from abc_envs.sigmoid.plant import Plant
from benchmarks.bandit.control import best_constant_reward
from benchmarks.recording import report, timed

INSTANCES, STEPS = 5, 1000


def run(instance: int) -> dict[str, float]:
    env = gym.make("abc_envs/SigmoidPOMDP-v0", instance=instance)
    agent = ABCThompson(simulator=sigmoid_simulator(instance=instance), seed=instance)
    _, seconds = timed(lambda: agent.learn(env, 500))
    return {
        "ABCThompson": episode_return(agent, env, 1000) / STEPS,
        "best constant": best_constant_reward(Plant.draw(instance)),
        "learn CPU s": seconds,
    }


if __name__ == "__main__":
    runs = Parallel(2)(delayed(run)(instance) for instance in range(INSTANCES))
    report("control_sigmoid", {f"instance {instance}": result for instance, result in enumerate(runs)})
