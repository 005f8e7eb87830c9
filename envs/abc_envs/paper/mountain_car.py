"""The paper's Mountain Car: rock an underpowered car out of a valley.

Unlike Gymnasium's `MountainCar-v0`, it starts anywhere, its throttle is noisy and the left wall bounces.

State: position and velocity.
Actions: 0, 1 and 2 drive left, coast and drive right.
Reward: -1, but 0 on the step that reaches position 0.5, which ends the episode.
Start: uniform over all positions and velocities.
"""

import math
from typing import Any

from gymnasium import spaces

from abc_envs.paper.common import observations_between, scaled
from abc_envs.scalar import clip, uniform
from abc_envs.simulator import Simulator

State = tuple[float, float]

DEFAULTS = {
    "max_velocity": 0.07,
    "min_velocity": -0.07,
    "force": 0.001,
    "gravity": 0.0025,
    "action_noise": 0.2,
}
WALL, GOAL = -1.2, 0.5
BOX = (WALL, -0.07), (GOAL, 0.07)


def step(state: State, action: int, p: Any, noise: Any) -> tuple[State, float, bool]:
    position, velocity = state
    thrust = p.force * (action - 1.0 + uniform(noise[0], -p.action_noise, p.action_noise))
    velocity = clip(velocity + thrust - p.gravity * math.cos(3.0 * position), p.min_velocity, p.max_velocity)
    position += velocity
    if position < WALL:
        position, velocity = WALL + 0.01, 0.01
    arrived = position >= GOAL
    return (GOAL if arrived else position, velocity), 0.0 if arrived else -1.0, arrived


def reset(p: Any, noise: Any) -> State:
    return uniform(noise[0], WALL, GOAL), uniform(noise[1], p.min_velocity, p.max_velocity)


SIMULATOR = Simulator(
    step,
    reset,
    # As published: wide, and far from centred on the true system.
    prior=scaled(DEFAULTS)
    | scaled({name: DEFAULTS[name] for name in ("force", "gravity")}, 0.1, 10.1)
    | scaled({"action_noise": DEFAULTS["action_noise"]}, 0.0, 1.0),
    observation_space=observations_between((WALL, -0.105), (GOAL, 0.105)),
    observation_names=("position", "velocity"),
    action_names=("push",),
    action_space=spaces.Discrete(3),
    noise=2,
)
