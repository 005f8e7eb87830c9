"""A model of CartPole-v1. The state is (position, velocity, angle, angular velocity)."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from abc_envs.prior import around
from abc_envs.scalar import uniform
from abc_envs.simulator import Simulator

State = tuple[float, float, float, float]


def move(state: State, force: float, p: Any) -> State:
    """One Euler step of a pole on a cart. `p` has gravity, masscart, masspole, length (half) and tau."""
    x, velocity, angle, spin = state
    sin, cos = math.sin(angle), math.cos(angle)
    per_mass = 1.0 / (p.masscart + p.masspole)
    share = p.masspole * per_mass
    push = force * per_mass + share * p.length * spin * spin * sin
    spin_rate = (p.gravity * sin - cos * push) / (p.length * (4.0 / 3.0 - share * cos * cos))
    acceleration = push - share * p.length * spin_rate * cos
    return (
        x + p.tau * velocity,
        velocity + p.tau * acceleration,
        angle + p.tau * spin,
        spin + p.tau * spin_rate,
    )


def step(state: State, action: int, p: Any, noise: Any) -> tuple[State, float, bool]:
    state = move(state, p.force_mag if action == 1 else -p.force_mag, p)
    return state, 1.0, abs(state[0]) > p.x_threshold or abs(state[2]) > p.theta_threshold_radians


def reset(p: Any, noise: Any) -> State:
    a, b, c, d = noise
    return uniform(a, -0.05, 0.05), uniform(b, -0.05, 0.05), uniform(c, -0.05, 0.05), uniform(d, -0.05, 0.05)


_HIGH = np.array([4.8, np.inf, math.radians(24), np.inf], dtype=np.float32)

SIMULATOR = Simulator(
    step,
    reset,
    prior={
        "gravity": around(9.8),
        "masscart": around(1.0),
        "masspole": around(0.1),
        "length": around(0.5),
        "force_mag": around(10.0),
        "tau": 0.02,
        "x_threshold": 2.4,
        "theta_threshold_radians": math.radians(12),
    },
    observation_space=spaces.Box(-_HIGH, _HIGH),
    observation_names=("x", "x_dot", "theta", "theta_dot"),
    action_names=("push",),
    action_space=spaces.Discrete(2),
    noise=4,
)
