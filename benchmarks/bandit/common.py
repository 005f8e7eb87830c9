"""What the benchmarks of BCRActorCritic share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

ROOT = Path(__file__).parents[2]
POMDP, BANDIT = "abc_envs/SigmoidPOMDP-v0", "abc_envs/SigmoidBandit-v0"


class GaussianArms(gym.Env[np.ndarray, Any]):
    """A bandit with unit noise. It never ends, so nothing tells the agent that one step is a fair pull."""

    def __init__(self, means: np.ndarray, shift: float = 0.0, scale: float = 1.0) -> None:
        self.means, self.shift, self.scale = means, shift, scale
        self.action_space = gym.spaces.Discrete(len(means))
        self.observation_space = gym.spaces.Box(0.0, 1.0, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = self.shift + self.scale * self.np_random.normal(self.means[action])
        return np.zeros(1, np.float32), float(reward), False, False, {}


class Recorded(gym.Wrapper):
    """Keeps every action and reward."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.actions: list[Any] = []
        self.rewards: list[float] = []

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.actions.append(action)
        self.rewards.append(float(result[1]))
        return result


def episode_returns(envs: Any, act: Callable[[np.ndarray], np.ndarray], seed: int) -> np.ndarray:
    """The return of one episode in each env of a Gymnasium vector env."""
    observations, _ = envs.reset(seed=seed)
    returns, live = np.zeros(envs.num_envs), np.ones(envs.num_envs, dtype=bool)
    while live.any():
        observations, rewards, terminated, truncated, _ = envs.step(act(observations))
        returns += live * rewards
        live &= ~(terminated | truncated)
    return returns


def parser(description: str | None, runs: int) -> argparse.ArgumentParser:
    """A command line with `--runs`."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--runs", type=int, default=runs, help="how many seeds or instances")
    return result


def estimate(values: ArrayLike) -> dict[str, float]:
    """The mean of independent runs, and its standard error."""
    values = np.asarray(values, dtype=float)
    error = values.std(ddof=1) / np.sqrt(len(values))
    return {"mean": float(f"{values.mean():.5g}"), "error": float(f"{error:.2g}")}
