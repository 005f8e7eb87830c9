"""The paper's Figure 2: Algorithm 1's time-averaged reward against the optimum, on SigmoidBandit-v0."""

from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from abc_agents import BCRActorCritic, GaussianCritic
from benchmarks.bandit.common import BANDIT, ROOT, Recorded, estimate, parser
from benchmarks.recording import report

STEPS = 5000
# The env's noise has sd 0.1. The paper leaves the prior open; this is about how h is spread.
CRITIC = GaussianCritic(precision=100.0, prior_mean=-0.45, prior_precision=100.0)


def run(instance: int) -> tuple[np.ndarray, np.ndarray]:
    """The reward at each step, and the levers' true means."""
    env: Any = Recorded(gym.make(BANDIT, instance=instance))
    # The policies run inside this env, so the agent's levers are its constant actions.
    levers = [lambda _, lever=lever: lever for lever in range(env.action_space.n)]
    BCRActorCritic(policies=levers, critic=CRITIC, pull=1, temperature=1, seed=instance).learn(env, STEPS)
    return np.array(env.rewards), env.unwrapped.means


def main() -> None:
    runs = parser(__doc__, runs=100).parse_args().runs
    rewards, means = map(np.array, zip(*map(run, range(runs)), strict=True))
    steps = np.arange(1, STEPS + 1)
    averaged = rewards.cumsum(axis=1) / steps

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.axhline(means.max(axis=1).mean(), color="black", linestyle="--", label="best lever")
    axes.plot(steps, averaged.mean(axis=0), color="#1f6fb4", label=f"Algorithm 1, mean of {runs} runs")
    axes.axhline(means.mean(), color="grey", linestyle=":", label="random lever")
    axes.set(xlabel="step", ylabel="time-averaged reward")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", frameon=False)
    figure.savefig(ROOT / "docs" / "images" / "bcr_figure2.png", dpi=120)

    results = {f"average to step {t}": estimate(averaged[:, t - 1]) for t in (100, 500, 1000, 2500, 5000)}
    results["last 500 steps"] = estimate(rewards[:, -500:].mean(axis=1))
    results["best lever"] = estimate(means.max(axis=1))
    results["random lever"] = estimate(means.mean(axis=1))
    report("bandit_figure2", {"runs": runs, **results})


if __name__ == "__main__":
    main()
