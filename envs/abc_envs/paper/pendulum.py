"""The paper's Pendulum: keep a pole upright by pushing its cart. Gymnasium's `Pendulum-v1` is another task.

State: the angle from upright, and the angular velocity.
Actions: 0, 1 and 2 are forces of -50, 0 and 50.
Reward: 0, but -1 on the step that takes the pole past horizontal, which ends the episode.
Start: within 0.01 of upright, and almost at rest.
"""

import math
from typing import Any

from gymnasium import spaces

from abc_envs.paper.common import observations_between, scaled
from abc_envs.scalar import uniform
from abc_envs.simulator import Simulator

State = tuple[float, float]

DEFAULTS = {"masspole": 2.0, "masscart": 8.0, "length": 0.5, "gravity": 9.8, "action_noise": 0.01, "dt": 0.01}
BOX = (-math.pi / 2, -10.0), (math.pi / 2, 10.0)

_MOST_SUBSTEPS = 21.0  # what the prior's smallest `dt` needs; a smaller one gets as many over the same time

Motion = tuple[float, float, float]  # the angle, its velocity, and how many substeps are left


def _substep(motion: Motion, constants: tuple[float, ...]) -> Motion:
    angle, spin, left = motion
    if left < 1.0:
        return motion
    gravity, push, arm, inertia, dt = constants
    sin, cos = math.sin(angle), math.cos(angle)
    spin_rate = (gravity * sin - cos * (push + arm * spin * spin * sin)) / (inertia - arm * cos * cos)
    return angle + dt * spin, spin + dt * spin_rate, left - 1.0


def _three(motion: Motion, c: tuple[float, ...]) -> Motion:
    return motion if motion[2] < 1.0 else _substep(_substep(_substep(motion, c), c), c)


def step(state: State, action: int, p: Any, noise: Any) -> tuple[State, float, bool]:
    per_mass = 1.0 / (p.masspole + p.masscart)
    push = per_mass * (50.0 * (action - 1.0) + uniform(noise[0], -p.action_noise, p.action_noise))
    count = math.floor(0.1 / p.dt + 1e-9) + 1.0  # as published, one more Euler step than fits in 0.1 s
    taken = min(count, _MOST_SUBSTEPS)
    c = p.gravity, push, per_mass * p.masspole * p.length, 4.0 / 3.0 * p.length, p.dt * (count / taken)
    motion = _three(_three(_three((state[0], state[1], taken), c), c), c)  # a loop would not vectorise
    angle, spin, _ = _three(_three(_three(_three(motion, c), c), c), c)
    fallen = abs(angle) > math.pi / 2
    return (angle, spin), -1.0 if fallen else 0.0, fallen


def reset(p: Any, noise: Any) -> State:
    return uniform(noise[0], -0.01, 0.01), uniform(noise[1], -0.001, 0.001)


SIMULATOR = Simulator(
    step,
    reset,
    prior=scaled(DEFAULTS),
    observation_space=observations_between((-2 * math.pi, -40.0), (2 * math.pi, 40.0)),
    observation_names=("theta", "theta_dot"),
    action_names=("push",),
    action_space=spaces.Discrete(3),
    noise=2,
)
