"""The paper's Cart-Pole: Gymnasium's physics, with three actions, a noisy force and a penalty for failing.

State: the cart's position and velocity, then the pole's angle and angular velocity.
Actions: 0, 1 and 2 push left, not at all and right.
Reward: 1, but -1 on the step that takes the cart past 2.4 or the pole past 12 degrees, which ends the
    episode.
Start: at rest, within 0.1 of the centre and 0.01 of upright.
"""

from typing import Any

from gymnasium import spaces

from abc_envs.classic.cartpole import State, move
from abc_envs.paper.common import observations_between, scaled
from abc_envs.scalar import uniform
from abc_envs.simulator import Simulator

DEFAULTS = {
    "gravity": 9.8,
    "masscart": 1.0,
    "masspole": 0.1,
    "length": 0.5,  # half the pole's
    "force_mag": 10.0,
    "tau": 0.02,
    "action_noise": 0.001,
}
MAX_POSITION, MAX_ANGLE = 2.4, 0.2094
BOX = (-MAX_POSITION, -6.0, -MAX_ANGLE, -6.0), (MAX_POSITION, 6.0, MAX_ANGLE, 6.0)


def step(state: State, action: int, p: Any, noise: Any) -> tuple[State, float, bool]:
    state = move(state, p.force_mag * (action - 1.0 + uniform(noise[0], -p.action_noise, p.action_noise)), p)
    failed = abs(state[0]) > MAX_POSITION or abs(state[2]) > MAX_ANGLE
    return state, -1.0 if failed else 1.0, failed


def reset(p: Any, noise: Any) -> State:
    return uniform(noise[0], -0.1, 0.1), 0.0, uniform(noise[1], -0.01, 0.01), 0.0


SIMULATOR = Simulator(
    step,
    reset,
    prior=scaled(DEFAULTS),
    observation_space=observations_between((-4.8, -12.0, -0.8, -24.0), (4.8, 12.0, 0.8, 24.0)),
    observation_names=("x", "x_dot", "theta", "theta_dot"),
    action_names=("push",),
    action_space=spaces.Discrete(3),
    noise=2,
)
