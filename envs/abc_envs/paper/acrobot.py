"""The paper's Acrobot: swing the tip of two links above a line, with a motor at the elbow only.

This is the published system, whose Coriolis term has the wrong sign and whose joints have hard stops.
Gymnasium's `Acrobot-v1` is the textbook one.

State: the shoulder's and the elbow's angle, then their velocities. Zero hangs at rest.
Actions: 0, 1 and 2 are torques of -1, 0 and 1.
Reward: -1, but 0 on the step that lifts the tip above `goal_height`, which ends the episode.
Start: each variable uniform on [-0.5, 0.5].
"""

import math
from typing import Any

from gymnasium import spaces

from abc_envs.paper.common import observations_between, scaled
from abc_envs.scalar import clip, uniform
from abc_envs.simulator import Simulator

State = tuple[float, float, float, float]

DEFAULTS = {
    "mass_1": 1.0,
    "mass_2": 1.0,
    "length_1": 1.0,
    "length_2": 1.0,
    "centre_1": 0.5,
    "centre_2": 0.5,
    "inertia_1": 1.0,
    "inertia_2": 1.0,
    "gravity": 9.8,
    "dt": 0.05,
    "goal_height": 1.0,
}
MAX_SHOULDER_SPIN, MAX_ELBOW_SPIN = 4 * math.pi, 9 * math.pi
BOX = (
    (-math.pi, -math.pi, -MAX_SHOULDER_SPIN, -MAX_ELBOW_SPIN),
    (math.pi, math.pi, MAX_SHOULDER_SPIN, MAX_ELBOW_SPIN),
)


def _substep(state: State, torque: float, p: Any) -> State:
    """One semi-implicit Euler step."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    moment_2 = p.mass_2 * p.centre_2
    coupling = moment_2 * p.length_1
    along, across = coupling * math.cos(elbow), coupling * math.sin(elbow)

    inertia_22 = moment_2 * p.centre_2 + p.inertia_2
    inertia_12 = inertia_22 + along
    inertia_11 = p.mass_1 * p.centre_1**2 + p.mass_2 * p.length_1**2 + p.inertia_1 + inertia_12 + along

    weight_2 = p.gravity * moment_2 * math.sin(shoulder + elbow)
    weight_1 = p.gravity * (p.mass_1 * p.centre_1 + p.mass_2 * p.length_1) * math.sin(shoulder) + weight_2
    force_1 = across * elbow_spin * (elbow_spin - 2.0 * shoulder_spin) - weight_1  # physics has + 2
    force_2 = torque - across * shoulder_spin**2 - weight_2

    scale = p.dt / (inertia_11 * inertia_22 - inertia_12**2)
    shoulder_spin += (inertia_22 * force_1 - inertia_12 * force_2) * scale
    elbow_spin += (inertia_11 * force_2 - inertia_12 * force_1) * scale
    return shoulder + p.dt * shoulder_spin, elbow + p.dt * elbow_spin, shoulder_spin, elbow_spin


def _limit(angle: float, spin: float, max_spin: float) -> tuple[float, float]:
    return clip(angle, -math.pi, math.pi), 0.0 if abs(angle) > math.pi else clip(spin, -max_spin, max_spin)


def step(state: State, action: int, p: Any, noise: Any) -> tuple[State, float, bool]:
    torque = action - 1.0
    state = _substep(_substep(state, torque, p), torque, p)  # four times, as a loop would not vectorise
    state = _substep(_substep(state, torque, p), torque, p)
    shoulder, shoulder_spin = _limit(state[0], state[2], MAX_SHOULDER_SPIN)
    elbow, elbow_spin = _limit(state[1], state[3], MAX_ELBOW_SPIN)
    raised = -p.length_1 * math.cos(shoulder) - p.length_2 * math.cos(shoulder + elbow) > p.goal_height
    return (shoulder, elbow, shoulder_spin, elbow_spin), 0.0 if raised else -1.0, raised


def reset(p: Any, noise: Any) -> State:
    a, b, c, d = noise
    return uniform(a, -0.5, 0.5), uniform(b, -0.5, 0.5), uniform(c, -0.5, 0.5), uniform(d, -0.5, 0.5)


SIMULATOR = Simulator(
    step,
    reset,
    prior=scaled(DEFAULTS),
    observation_space=observations_between(*BOX),
    observation_names=("theta1", "theta2", "theta1_dot", "theta2_dot"),
    action_names=("torque",),
    action_space=spaces.Discrete(3),
    noise=4,
)
