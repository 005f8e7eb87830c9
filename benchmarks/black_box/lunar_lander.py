"""LunarLander, whose state cannot be set: gravity from 10 real episodes, then PPO on the posterior."""

import argparse

import numpy as np
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

from abc_agents import ABCThompson
from abc_agents.cli import episode_return
from benchmarks.black_box.tasks import hidden, lunar_lander
from benchmarks.recording import report


def run(seed: int) -> dict[str, float]:
    simulator = lunar_lander()
    env, truth = hidden(simulator, seed)
    agent = ABCThompson(simulator=simulator, seed=seed)
    agent.learn(env, total_timesteps=10_000, callback=StopTrainingOnMaxEpisodes(10))
    low, high = agent.posterior.interval(0.9)["gravity"]
    print(agent.posterior.summary(truth), flush=True)
    returns = [episode_return(agent, env, 1000 + episode) for episode in range(50)]
    return {
        "real_steps": agent.num_timesteps,
        "gravity": truth["gravity"],
        "low": low,
        "high": high,
        "share_of_prior_interval": (high - low) / np.ptp(simulator.prior["gravity"].interval(0.9)),
        "mean_return": float(np.mean(returns)),
        "standard_error": float(np.std(returns) / np.sqrt(len(returns))),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    report("black_box_lunar_lander", {f"seed {seed}": run(seed) for seed in range(parser.parse_args().seeds)})
