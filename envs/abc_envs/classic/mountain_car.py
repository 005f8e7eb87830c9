"""Models of MountainCar-v0 and MountainCarContinuous-v0. The state is (position, velocity)."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from abc_envs.prior import around
from abc_envs.scalar import clip, uniform
from abc_envs.simulator import Simulator

State = tuple[float, float]


def drive(state: State, thrust: float, gravity: float, p: Any) -> tuple[State, bool]:
    """The next state, and whether it is at the goal."""
    position, velocity = state
    velocity = clip(velocity + thrust - gravity * math.cos(3.0 * position), -p.max_speed, p.max_speed)
    position = clip(position + velocity, p.min_position, p.max_position)
    if position <= p.min_position and velocity < 0.0:
        velocity = 0.0
    return (position, velocity), position >= p.goal_position and velocity >= p.goal_velocity


def step_discrete(state: State, action: int, p: Any, noise: Any) -> tuple[State, float, bool]:
    state, arrived = drive(state, (action - 1) * p.force, p.gravity, p)
    return state, -1.0, arrived


def step_continuous(state: State, action: tuple[float], p: Any, noise: Any) -> tuple[State, float, bool]:
    # Gravity is no parameter here, because the env has no attribute for it.
    state, arrived = drive(state, clip(action[0], p.min_action, p.max_action) * p.power, 0.0025, p)
    return state, (100.0 if arrived else 0.0) - 0.1 * action[0] ** 2, arrived


def reset(p: Any, noise: Any) -> State:
    return uniform(noise[0], -0.6, -0.4), 0.0


_LIMITS = {"min_position": -1.2, "max_position": 0.6, "max_speed": 0.07, "goal_velocity": 0.0}
_SPACE = spaces.Box(np.array([-1.2, -0.07], dtype=np.float32), np.array([0.6, 0.07], dtype=np.float32))

DISCRETE = Simulator(
    step_discrete,
    reset,
    prior={"force": around(0.001), "gravity": around(0.0025), "goal_position": 0.5, **_LIMITS},
    observation_space=_SPACE,
    observation_names=("position", "velocity"),
    action_names=("push",),
    action_space=spaces.Discrete(3),
    noise=1,
)

CONTINUOUS = Simulator(
    step_continuous,
    reset,
    prior={"power": around(0.0015), "goal_position": 0.45, "min_action": -1, "max_action": 1, **_LIMITS},
    observation_space=_SPACE,
    observation_names=("position", "velocity"),
    action_names=("push",),
    action_space=spaces.Box(-1.0, 1.0, (1,)),
    noise=1,
)
