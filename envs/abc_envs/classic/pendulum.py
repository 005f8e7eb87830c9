"""A model of Pendulum-v1. The state is (angle from upright, angular velocity)."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from abc_envs.prior import around
from abc_envs.scalar import clip, uniform, wrap
from abc_envs.simulator import Simulator

State = tuple[float, float]


def step(state: State, action: tuple[float], p: Any, noise: Any) -> tuple[State, float, bool]:
    angle, spin = state
    torque = clip(action[0], -p.max_torque, p.max_torque)
    cost = wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
    spin += p.dt * (1.5 * p.g / p.l * math.sin(angle) + 3.0 * torque / (p.m * p.l**2))
    spin = clip(spin, -p.max_speed, p.max_speed)
    return (angle + p.dt * spin, spin), -cost, False


def reset(p: Any, noise: Any) -> State:
    return uniform(noise[0], -math.pi, math.pi), uniform(noise[1], -1.0, 1.0)


def observe(state: State, p: Any) -> tuple[float, float, float]:
    return math.cos(state[0]), math.sin(state[0]), state[1]


_HIGH = np.array([1.0, 1.0, 8.0], dtype=np.float32)

SIMULATOR = Simulator(
    step,
    reset,
    observe=observe,
    prior={
        "g": around(10.0),
        "m": around(1.0),
        "l": around(1.0),
        "dt": 0.05,
        "max_speed": 8,
        "max_torque": 2,
    },
    observation_space=spaces.Box(-_HIGH, _HIGH),
    observation_names=("cos_theta", "sin_theta", "theta_dot"),
    action_names=("torque",),
    action_space=spaces.Box(-2.0, 2.0, (1,)),
    noise=2,
    periodic=[0],
)
