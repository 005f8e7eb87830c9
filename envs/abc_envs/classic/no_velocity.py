"""Models of RL Zoo's NoVel tasks: the classic ones with every velocity reported as zero."""

import math
from collections.abc import Callable
from copy import copy
from typing import Any

from abc_envs.classic import cartpole, mountain_car, pendulum
from abc_envs.simulator import Simulator


def cart_and_angle(state: cartpole.State, p: Any) -> tuple[float, ...]:
    return state[0], 0.0, state[2], 0.0


def position(state: mountain_car.State, p: Any) -> tuple[float, ...]:
    return state[0], 0.0


def angle(state: pendulum.State, p: Any) -> tuple[float, ...]:
    return math.cos(state[0]), math.sin(state[0]), 0.0


def _seen_through(observe: Callable[..., Any], simulator: Simulator) -> Simulator:
    masked = copy(simulator)
    masked.observe = observe
    return masked


NO_VELOCITY_MODELS = {
    "CartPoleNoVel-v1": _seen_through(cart_and_angle, cartpole.SIMULATOR),
    "MountainCarNoVel-v0": _seen_through(position, mountain_car.DISCRETE),
    "MountainCarContinuousNoVel-v0": _seen_through(position, mountain_car.CONTINUOUS),
    "PendulumNoVel-v1": _seen_through(angle, pendulum.SIMULATOR),
}
