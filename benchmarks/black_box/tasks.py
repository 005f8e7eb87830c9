"""Black boxes with hidden physics, for the benchmarks and the tests."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy import stats

from abc_agents import Simulator
from abc_envs.black_box import EnvSimulator
from abc_envs.hidden import make_with_physics
from abc_envs.prior import around


class Cart(gym.Env):
    """A cart in gusts, which is to be kept at the origin. Its state is in `.state`."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1.0, 1.0, (1,), np.float64)
    holder = "state"

    def __init__(self, push: float = 1.0, drag: float = 0.2, gusts: float = 0.1) -> None:
        self.push, self.drag, self.gusts = push, drag, gusts

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        start = self.np_random.uniform(-1.0, 1.0, 2)
        setattr(self, self.holder, start)
        return start.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        position, speed = getattr(self, self.holder).tolist()
        gust = self.gusts * self.np_random.standard_normal()
        speed += 0.3 * self.push * float(action[0]) - self.drag * speed + gust
        position += 0.3 * speed
        setattr(self, self.holder, np.array([position, speed]))
        return np.array([position, speed]), -(position**2), False, False, {}


class SealedCart(Cart):
    """The same cart, with its state where the library does not look."""

    holder = "_motion"


CART_PRIOR = {"push": around(1.0), "drag": around(0.2)}


def steer(observation: np.ndarray) -> np.ndarray:
    """Feedback for a cart. It saturates, which is what tells the push from the drag."""
    return np.array([min(max(-4.0 * observation[0] - observation[1], -1.0), 1.0)])


def _classic(env_id: str, /, **params: float) -> gym.Env:
    return make_with_physics(env_id, params)


def pendulum() -> EnvSimulator:
    """Gymnasium's own Pendulum-v1."""
    prior = {"g": around(10.0), "m": around(1.0), "l": around(1.0)}
    return Simulator.from_env(partial(_classic, "Pendulum-v1"), prior=prior)


def lunar_lander() -> EnvSimulator:
    """LunarLander-v3, which accepts a gravity between -12 and 0."""
    return Simulator.from_env(
        partial(gym.make, "LunarLander-v3"), prior={"gravity": stats.uniform(-11.9, 7.9)}
    )


def mujoco_task(env_id: str, *kinds: str) -> EnvSimulator:
    """A MuJoCo env whose parameters that start with one of `kinds` are known within a factor of two."""
    from abc_envs.mujoco_physics import mujoco_physics, mujoco_simulator

    usual = mujoco_physics(env_id)
    return mujoco_simulator(env_id, {k: around(v) for k, v in usual.items() if k.startswith(kinds) and v > 0})


def hidden(simulator: EnvSimulator, seed: int) -> tuple[gym.Env, dict[str, float]]:
    """A real env with physics drawn from the prior, and those physics."""
    drawn = simulator.prior.sample(1, np.random.default_rng([seed, 99]))[:, 0]
    truth = dict(zip(simulator.prior.names, drawn.tolist(), strict=True))
    return simulator.make_env(**truth), truth
