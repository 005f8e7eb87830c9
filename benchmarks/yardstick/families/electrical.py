"""Electrical systems."""

import math
from typing import Any

from scipy.stats import loguniform, uniform

from abc_envs.prior import around
from benchmarks.yardstick.families.family import SUBSTEPS, Family, Floats, between


def _converter(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """A boost converter, averaged over its switching, every 0.3 ms. The flaw: the inductor saturates."""
    volts, amps = state
    dt, off = 3e-4 / SUBSTEPS, 1.0 - action[0]
    for _ in range(SUBSTEPS):
        inductance = p.inductance * (1.0 - 0.7 * flaw * math.tanh((amps / 4.0) ** 2))
        amps += dt * (12.0 + 4.0 * push - p.winding * amps - off * volts) / inductance
        volts += dt * (off * amps - volts / p.load) / p.capacitance
    return volts, amps


CONVERTER = Family(
    _converter,
    lambda state, action: -(((state[0] - 28.0) / 5.0) ** 2),
    {"inductance": around(1e-3), "capacitance": around(2e-4), "load": around(20), "winding": around(0.2)},
    between(0.2, 0.7),
    start=(12.0, 0.0),
    jitter=0.5,
    gauged=(0,),
    hold=10,
    disturbed_if_hidden=False,
)


def _levitator(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """A ball that hangs under a magnet, between stops, in SI units every 3 ms. The flaw: eddy currents."""
    gap, speed, amps = state
    dt = 0.003 / SUBSTEPS
    for _ in range(SUBSTEPS):
        amps += dt * (action[0] - p.resistance * amps) / p.inductance
        lift = p.strength * (amps / max(gap, 0.003)) ** 2
        speed += dt * (9.81 + 2.0 * push - lift - 40.0 * flaw * speed)
        gap += dt * speed
        if not 0.003 < gap < 0.02:
            gap, speed = min(max(gap, 0.003), 0.02), 0.0
    return gap, speed, amps


LEVITATOR = Family(
    _levitator,
    lambda state, action: -(((state[0] - 0.009) / 0.002) ** 2),
    {
        "strength": loguniform(8e-4, 1.2e-3),
        "resistance": uniform(7, 2),
        "inductance": loguniform(0.015, 0.04),
    },
    between(0, 24),
    start=(0.011, 0.0, 1.0),
    jitter=3e-4,
    gauged=(0,),
    hold=15,
    disturbed_if_hidden=False,
    controller=lambda now, before, wish: (
        8.0 + 2e3 * (now[0] - 0.01 - 1e-3 * wish) + 1.2e4 * (now - before)[0]
    ),
)
