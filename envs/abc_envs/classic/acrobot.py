"""A model of Acrobot-v1. The state is the two joints' angles, then their angular velocities."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from abc_envs.prior import around
from abc_envs.scalar import clip, uniform, wrap
from abc_envs.simulator import Simulator

State = tuple[float, float, float, float]

GRAVITY = 9.8  # no parameter, because the env has no attribute for it


def rates(state: State, torque: float, p: Any) -> State:
    """The state's time derivative: the manipulator equation, solved by Cramer's rule."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    sin_shoulder, cos_shoulder = math.sin(shoulder), math.cos(shoulder)
    sin_elbow, cos_elbow = math.sin(elbow), math.cos(elbow)
    moment_2 = p.LINK_MASS_2 * p.LINK_COM_POS_2
    moment_1 = p.LINK_MASS_1 * p.LINK_COM_POS_1 + p.LINK_MASS_2 * p.LINK_LENGTH_1
    coupling = moment_2 * p.LINK_LENGTH_1

    upper_arm = p.LINK_MASS_1 * p.LINK_COM_POS_1**2 + p.LINK_MASS_2 * p.LINK_LENGTH_1**2 + p.LINK_MOI
    inertia_22 = moment_2 * p.LINK_COM_POS_2 + p.LINK_MOI
    along, across = coupling * cos_elbow, coupling * sin_elbow
    inertia_12, inertia_11 = inertia_22 + along, (upper_arm + inertia_22) + 2.0 * along

    weight_2 = GRAVITY * moment_2 * (sin_shoulder * cos_elbow + cos_shoulder * sin_elbow)
    weight_1 = GRAVITY * moment_1 * sin_shoulder + weight_2
    force_1 = across * (elbow_spin * (elbow_spin + 2.0 * shoulder_spin)) - weight_1
    force_2 = torque - across * shoulder_spin**2 - weight_2

    inverse = 1.0 / (upper_arm * inertia_22 - along**2)  # of the inertia's determinant
    shoulder_rate = (inertia_22 * force_1 - inertia_12 * force_2) * inverse
    elbow_rate = (inertia_11 * force_2 - inertia_12 * force_1) * inverse
    return shoulder_spin, elbow_spin, shoulder_rate, elbow_rate


def _plus(a: State, scale: float, b: State) -> State:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2], a[3] + scale * b[3]


def step(state: State, action: int, p: Any, noise: Any) -> tuple[State, float, bool]:
    torque = action - 1.0
    k1 = rates(state, torque, p)  # fourth-order Runge-Kutta
    k2 = rates(_plus(state, p.dt / 2, k1), torque, p)
    k3 = rates(_plus(state, p.dt / 2, k2), torque, p)
    k4 = rates(_plus(state, p.dt, k3), torque, p)
    slope = _plus(_plus(k1, 1.0, k4), 2.0, _plus(k2, 1.0, k3))
    shoulder, elbow, shoulder_spin, elbow_spin = _plus(state, p.dt / 6, slope)
    shoulder_spin = clip(shoulder_spin, -p.MAX_VEL_1, p.MAX_VEL_1)
    elbow_spin = clip(elbow_spin, -p.MAX_VEL_2, p.MAX_VEL_2)
    raised = -math.cos(shoulder) - math.cos(shoulder + elbow) > 1.0
    return (wrap(shoulder), wrap(elbow), shoulder_spin, elbow_spin), 0.0 if raised else -1.0, raised


def reset(p: Any, noise: Any) -> State:
    a, b, c, d = noise
    return uniform(a, -0.1, 0.1), uniform(b, -0.1, 0.1), uniform(c, -0.1, 0.1), uniform(d, -0.1, 0.1)


def observe(state: State, p: Any) -> tuple[float, ...]:
    shoulder, elbow, shoulder_spin, elbow_spin = state
    return math.cos(shoulder), math.sin(shoulder), math.cos(elbow), math.sin(elbow), shoulder_spin, elbow_spin


_HIGH = np.array([1.0, 1.0, 1.0, 1.0, 4 * math.pi, 9 * math.pi], dtype=np.float32)

SIMULATOR = Simulator(
    step,
    reset,
    observe=observe,
    prior={
        "LINK_MASS_1": around(1.0),
        "LINK_MASS_2": around(1.0),
        "LINK_LENGTH_1": around(1.0),
        "LINK_COM_POS_1": around(0.5),
        "LINK_COM_POS_2": around(0.5),
        "LINK_MOI": around(1.0),
        "dt": 0.2,
        "MAX_VEL_1": 4 * math.pi,
        "MAX_VEL_2": 9 * math.pi,
    },
    observation_space=spaces.Box(-_HIGH, _HIGH),
    observation_names=("cos_theta1", "sin_theta1", "cos_theta2", "sin_theta2", "theta1_dot", "theta2_dot"),
    action_names=("torque",),
    action_space=spaces.Discrete(3),
    noise=4,
    periodic=[0, 1],
)
