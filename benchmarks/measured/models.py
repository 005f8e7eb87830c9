"""The textbook model of each record, with the priors of a user who knows only orders of magnitude."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from scipy import stats

from abc_envs import Simulator

Floats = tuple[float, ...]
Step = tuple[Floats, float, bool]


def _channels(count: int) -> Box:
    return Box(-np.inf, np.inf, (count,), np.float64)


def _first(state: Floats, p: Any) -> Floats:
    return (state[0],)


TANKS_DT, BRIM = 4.0, 10.0  # s, V


def _tanks_step(state: Floats, action: Floats, p: Any, noise: Floats) -> Step:
    lower, upper = state
    through, out = math.sqrt(max(upper, 0.0)), math.sqrt(max(lower, 0.0))
    upper += TANKS_DT * (p.k4 * action[0] - p.k1 * through)
    lower += TANKS_DT * (p.k2 * through - p.k3 * out) + p.k5 * max(upper - BRIM, 0.0)
    return (min(lower, BRIM), min(upper, BRIM)), 0.0, False


TANKS = Simulator(
    _tanks_step,
    lambda p, noise: (5.0 + 2.0 * noise[0], 5.0 + 2.0 * noise[1]),
    observe=_first,
    noise=2,
    prior={**dict.fromkeys(("k1", "k2", "k3", "k4"), stats.loguniform(0.01, 0.2)), "k5": stats.uniform(0, 1)},
    observation_space=_channels(1),
    action_space=Box(0.0, 10.0, (1,), np.float64),
)

EMPS_DT, NEWTONS_A_VOLT = 0.001, 35.15065188


def _emps_step(state: Floats, action: Floats, p: Any, noise: Floats) -> Step:
    position, speed = state
    friction = p.viscous * speed + p.coulomb * np.sign(speed)
    speed += EMPS_DT * (NEWTONS_A_VOLT * action[0] - friction - p.offset) / p.mass
    return (position + EMPS_DT * speed, speed), 0.0, False


EMPS = Simulator(
    _emps_step,
    lambda p, noise: (0.1 * noise[0], 0.05 * noise[1]),
    observe=_first,
    noise=2,
    prior={
        "mass": stats.loguniform(30, 300),
        "viscous": stats.loguniform(50, 500),
        "coulomb": stats.loguniform(5, 60),
        "offset": stats.uniform(-10, 20),
    },
    observation_space=_channels(1),
    action_space=Box(-10.0, 10.0, (1,), np.float64),
)


def _building_step(state: Floats, action: Floats, p: Any, noise: Floats) -> Step:
    room, wall, radiator = state
    power, outside = action
    for _ in range(4):  # quarters of an hour
        room, wall, radiator = (
            room + 0.25 * (p.room_from_radiator * (radiator - room) + p.room_from_wall * (wall - room)),
            wall + 0.25 * (p.wall_from_room * (room - wall) + p.wall_from_outside * (outside - wall)),
            radiator + 0.25 * (p.heating * power + p.radiator_from_room * (room - radiator)),
        )
    return (room, wall, radiator), 0.0, False


BUILDING = Simulator(
    _building_step,
    lambda p, noise: (19.0 + 2.0 * noise[0], 17.0 + 3.0 * noise[1], 30.0 + 15.0 * noise[2]),
    observe=_first,
    noise=3,
    prior={
        "heating": stats.loguniform(0.02, 2),
        "radiator_from_room": stats.loguniform(0.05, 2),
        "room_from_radiator": stats.loguniform(0.001, 0.3),
        "room_from_wall": stats.loguniform(0.01, 1),
        "wall_from_room": stats.loguniform(0.002, 0.3),
        "wall_from_outside": stats.loguniform(0.0005, 0.1),
    },
    observation_space=_channels(1),
    action_space=Box(np.array([0.0, -20.0]), np.array([200.0, 40.0]), dtype=np.float64),
)

GRAVITY, UPPER_LINK, GEAR, ROTOR = 9.81, 0.3, 6.0, 7.7e-5  # in SI units
SLIDING = 0.05  # rad/s, about the speed sensors' noise: dry friction is smoothed below it


def _double_pendulum_step(state: Floats, action: Floats, p: Any, noise: Floats) -> Step:
    q1, q2, v1, v2 = state
    torque1, torque2, dt = action
    # `j1` and `j2` are about the centres of mass, so that every draw is a body that could exist.
    inertia1, inertia2 = p.j1 + p.m1 * p.r1**2 + p.m2 * UPPER_LINK**2, p.j2 + p.m2 * p.r2**2
    along, across = p.m2 * UPPER_LINK * p.r2 * math.cos(q2), p.m2 * UPPER_LINK * p.r2 * math.sin(q2)
    m11 = inertia1 + inertia2 + 2.0 * along + (GEAR**2 + 1.0) * ROTOR
    m12 = inertia2 + along - GEAR * ROTOR
    m22 = inertia2 + GEAR**2 * ROTOR
    weight2 = GRAVITY * p.m2 * p.r2 * math.sin(q1 + q2)
    weight1 = GRAVITY * (p.m1 * p.r1 + p.m2 * UPPER_LINK) * math.sin(q1) + weight2
    friction1 = p.viscous1 * v1 + p.coulomb1 * math.tanh(v1 / SLIDING)
    friction2 = p.viscous2 * v2 + p.coulomb2 * math.tanh(v2 / SLIDING)
    f1 = torque1 - weight1 - friction1 + across * v2 * (2.0 * v1 + v2)
    f2 = torque2 - weight2 - friction2 - across * v1 * v1
    determinant = m11 * m22 - m12 * m12
    v1 += dt * (m22 * f1 - m12 * f2) / determinant
    v2 += dt * (m11 * f2 - m12 * f1) / determinant
    return (q1 + dt * v1, q2 + dt * v2, v1, v2), 0.0, False


DOUBLE_PENDULUM = Simulator(
    _double_pendulum_step,
    lambda p, noise: (0.1 * noise[0], 0.1 * noise[1], 0.1 * noise[2], 0.1 * noise[3]),
    noise=4,
    prior={
        **dict.fromkeys(("m1", "m2"), stats.loguniform(0.25, 1.2)),
        "r1": stats.uniform(0.1, 0.25),
        "r2": stats.uniform(0.07, 0.18),
        **dict.fromkeys(("j1", "j2"), stats.loguniform(1e-4, 0.02)),
        **dict.fromkeys(("coulomb1", "coulomb2"), stats.loguniform(0.01, 0.3)),
        **dict.fromkeys(("viscous1", "viscous2"), stats.loguniform(1e-4, 0.05)),
    },
    observation_space=_channels(4),
    action_space=Box(np.array([-6.0, -6.0, 0.0]), np.array([6.0, 6.0, 0.01]), dtype=np.float64),
    periodic=(0, 1),
)
