"""How often 90% intervals hold the truth, on a noisy cart that is played with feedback."""

import argparse
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from abc_agents import ABCThompson, Simulator
from benchmarks.black_box.tasks import CART_PRIOR, Cart, SealedCart, hidden, steer
from benchmarks.recording import report

EPISODES, STEPS = 2, 25


def fitted(kind: Callable[..., gym.Env], seed: int, **settings: Any) -> tuple[ABCThompson, dict[str, float]]:
    """An agent that has seen some steered episodes, and the truth behind them."""
    simulator = Simulator.from_env(kind, prior=CART_PRIOR)
    env, truth = hidden(simulator, seed)
    env.spec = EnvSpec("Cart-v0", max_episode_steps=STEPS)
    agent = ABCThompson(env, simulator=simulator, seed=seed, **settings)
    for episode in range(EPISODES):
        observations, actions, rewards = [env.reset(seed=EPISODES * seed + episode)[0]], [], []
        for _ in range(STEPS):
            actions.append(steer(observations[-1]))
            observation, reward, *_ = env.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
        agent.observe(observations, actions, rewards, policy=steer)
    return agent, truth


def coverage(kind: type[Cart], trials: int) -> dict[str, Any]:
    held, widths = [], []
    for seed in range(trials):
        agent, truth = fitted(kind, seed)
        intervals = agent.posterior.interval(0.9)
        held.append([low <= truth[name] <= high for name, (low, high) in intervals.items()])
        widths.append(
            [(high - low) / np.ptp(CART_PRIOR[k].interval(0.9)) for k, (low, high) in intervals.items()]
        )
    return {
        "trials": trials,
        "parameters": list(CART_PRIOR),
        "coverage": np.mean(held, axis=0),
        "median_share_of_prior_interval": np.median(widths, axis=0),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    report("black_box_coverage", {"settable": coverage(Cart, trials), "sealed": coverage(SealedCart, trials)})
