"""Mechanical systems, in SI units."""

import math
from typing import Any

from scipy.stats import loguniform, uniform

from abc_envs.prior import around
from benchmarks.yardstick.families.family import SUBSTEPS, Family, Floats, between


def _drive(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """A motor turns a load that sticks and slips, through a soft shaft, every 20 ms. The flaw: backlash."""
    motor, twist, load = state
    dt = 0.02 / SUBSTEPS
    for _ in range(SUBSTEPS):
        shaft = p.stiffness * (twist - min(max(twist, -0.2 * flaw), 0.2 * flaw))
        motor += dt * (action[0] - shaft - p.viscous * motor) / p.motor_inertia
        load += dt * (shaft + push - p.viscous * load) / p.load_inertia
        grip = dt * p.dry_friction / p.load_inertia
        load -= min(max(load, -grip), grip)
        twist += dt * (motor - load)
    return motor, twist, load


DRIVE = Family(
    _drive,
    lambda state, action: -(((state[2] - 3.0) / 3.0) ** 2) - 0.01 * action[0] ** 2,
    {
        "motor_inertia": around(0.01),
        "load_inertia": around(0.02),
        "stiffness": around(3),
        "viscous": around(0.04),
        "dry_friction": around(0.3),
    },
    between(-1.5, 1.5),
    start=(0.0, 0.0, 0.0),
    jitter=0.1,
    gauged=(0,),
    hold=12,
    disturbed_if_hidden=True,
)


def _bumper(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """A sprung slide that bounces off a stop on either side, every 20 ms. The flaw: quadratic drag."""
    place, speed = state
    dt = 0.02 / SUBSTEPS
    for _ in range(SUBSTEPS):
        drag = (p.damping + 15.0 * flaw * abs(speed)) * speed
        speed += dt * (action[0] + 3.0 * push - p.spring * place - drag) / p.mass
        place += dt * speed
        beyond = place - min(max(place, -p.travel), p.travel)
        if beyond * speed > 0.0:
            place, speed = place - (1.0 + p.restitution) * beyond, -p.restitution * speed
    return place, speed


BUMPER = Family(
    _bumper,
    lambda state, action: -(((state[0] - 0.06) / 0.05) ** 2),
    {
        "mass": around(1),
        "spring": around(20),
        "damping": around(0.8),
        "restitution": uniform(0.4, 0.5),
        "travel": uniform(0.08, 0.04),
    },
    between(-4, 4),
    start=(0.0, 0.0),
    jitter=0.01,
    gauged=(0,),
    hold=10,
    disturbed_if_hidden=False,
    chaotic=True,
)


def _shear(drift: float, rate: float, stiffness: float, damping: float, flaw: float) -> float:
    return stiffness * drift / (1.0 + 100.0 * flaw * abs(drift)) + damping * rate


def _tower(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """Four storeys, forced at the roof, every 50 ms. The flaw: the columns soften as they bend."""
    x4, x3, x2, x1, v4, v3, v2, v1 = state
    dt = 0.05 / SUBSTEPS
    for _ in range(SUBSTEPS):
        s1, s2 = _shear(x1, v1, p.k1, p.damping, flaw), _shear(x2 - x1, v2 - v1, p.k2, p.damping, flaw)
        s3 = _shear(x3 - x2, v3 - v2, p.k3, p.damping, flaw)
        s4 = _shear(x4 - x3, v4 - v3, p.k4, p.damping, flaw)
        kick = dt / p.mass
        v1, v2, v3 = v1 + kick * (s2 - s1), v2 + kick * (s3 - s2), v3 + kick * (s4 - s3)
        v4 += kick * (action[0] + 2e4 * push - s4)
        x1, x2, x3, x4 = x1 + dt * v1, x2 + dt * v2, x3 + dt * v3, x4 + dt * v4
    return x4, x3, x2, x1, v4, v3, v2, v1


TOWER = Family(
    _tower,
    lambda state, action: -((state[0] / 0.01) ** 2) - 0.1 * (action[0] / 2e4) ** 2,
    {"mass": around(2e4), "damping": around(1e5), **dict.fromkeys(("k1", "k2", "k3", "k4"), around(4e6))},
    between(-2e4, 2e4),
    start=(0.0,) * 8,
    jitter=0.02,
    gauged=(0, 2),
    hold=5,
    disturbed_if_hidden=True,
)


def _ship(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """A hull that will not hold a course by itself, every 2 s. The flaw: wind turns it by its heading."""
    heading, turn, rudder = state
    dt = 2.0 / SUBSTEPS
    for _ in range(SUBSTEPS):
        rudder += dt * (action[0] - rudder) / p.servo_time
        steering = p.authority * (rudder + 0.3 * push + 0.4 * flaw * math.sin(2.0 * heading))
        turn += dt * (steering + p.instability * turn - p.cubic_drag * turn**3) / p.hull_time
        heading += dt * turn
    return heading, turn, rudder


SHIP = Family(
    _ship,
    lambda state, action: 20.0 * (math.cos(state[0] - 1.0) - 1.0) - 0.1 * action[0] ** 2,
    {
        "servo_time": loguniform(1, 3),
        "authority": loguniform(0.07, 0.15),
        "instability": uniform(0.1, 0.5),
        "cubic_drag": around(400),
        "hull_time": loguniform(25, 60),
    },
    between(-0.6, 0.6),
    start=(0.0, 0.0, 0.0),
    jitter=0.1,
    gauged=(0,),
    hold=25,
    disturbed_if_hidden=True,
    controller=lambda now, before, wish: 1.2 * (1.0 + 0.7 * wish - now[0]) - 13.0 * (now - before)[0],
    periodic=(0,),
)
