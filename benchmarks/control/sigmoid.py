"""ABCThompson on the 20-variable sigmoid plant after 500 real steps, beside the best constant action."""

import gymnasium as gym
import numpy as np
from scipy import optimize

from abc_agents import ABCThompson
from abc_agents.cli import episode_return
from abc_envs.compiled import Batch
from abc_envs.sigmoid import sigmoid_simulator
from benchmarks.recording import report, timed

INSTANCES, STEPS = 5, 1000


class Constant:
    def __init__(self, action: np.ndarray) -> None:
        self.action = action.astype(np.float32)

    def predict(self, *args: object, **kwargs: object) -> tuple[np.ndarray, None]:
        return self.action, None


def best_constant(env: gym.Env) -> Constant:
    """Found on the true plant, by differential evolution."""
    plant = env.unwrapped
    batch, params = Batch(plant.simulator), np.array(plant.params)[:, None]  # type: ignore[attr-defined]
    start = batch.reset(params, np.random.default_rng(0).standard_normal((batch.noise_size, 1)))

    def cost(actions: np.ndarray) -> np.ndarray:
        held = np.repeat(actions.reshape(1, 10, -1), 30, axis=0)
        return -batch.rollout(batch.rollout(start, held, params).states, held, params).rewards

    found = optimize.differential_evolution(
        cost,
        [(-1, 1)] * 10,
        maxiter=150,
        popsize=8,
        rng=0,
        polish=False,
        vectorized=True,
        updating="deferred",
    )
    return Constant(found.x)


def run(instance: int) -> dict[str, float]:
    env = gym.make("abc_envs/SigmoidPOMDP-v0", instance=instance)
    agent = ABCThompson(simulator=sigmoid_simulator(instance=instance), seed=instance)
    _, seconds = timed(lambda: agent.learn(env, 500))
    return {
        "ABCThompson": episode_return(agent, env, 1000) / STEPS,
        "best constant": episode_return(best_constant(env), env, 1000) / STEPS,
        "learn CPU s": seconds,
    }


if __name__ == "__main__":
    report("control_sigmoid", {f"instance {instance}": run(instance) for instance in range(INSTANCES)})
