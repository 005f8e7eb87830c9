"""Thermal systems."""

import math
from typing import Any

import numpy as np
from scipy.stats import loguniform, norm

from abc_envs.prior import around
from benchmarks.yardstick.families.family import Family, Floats, between


def _oven(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """Kelvin and watts, every 30 s. The flaw: the element gives less power as it gets hotter."""
    (heat,) = state
    power = action[0] * (1.0 - 0.8 * flaw * math.tanh((heat - 480.0) / 100.0)) + 1500.0 * push
    loss = p.convection * (heat - 293.0) + p.radiation * (heat**4 - 293.0**4)
    return (heat + 30.0 * (power - loss) / p.capacity,)


OVEN = Family(
    _oven,
    lambda state, action: -(((state[0] - 500.0) / 50.0) ** 2),
    {"capacity": around(8000), "convection": around(4), "radiation": loguniform(3e-9, 3e-8)},
    between(0, 3000),
    start=(293.0,),
    jitter=3.0,
    gauged=(0,),
    hold=15,
    disturbed_if_hidden=False,
)


def _rod(state: np.ndarray, action: Floats, p: Any, push: float, flaw: float) -> np.ndarray:
    """Twenty slices in °C, heated at both ends. The flaw: a clamp draws heat from one of them."""
    slices = state.copy()
    for _ in range(2):
        inflow = p.left_heater * (action[0] + 0.5 * push)
        for i in range(20):
            outflow = p.conduction * (slices[i] - slices[i + 1]) if i < 19 else -p.right_heater * action[1]
            loss = p.loss + (0.2 * flaw if i == 5 else 0.0)
            slices[i] += inflow - outflow - loss * (slices[i] - p.ambient)
            inflow = outflow
    return slices


ROD = Family(
    _rod,
    lambda state, action: -((state[3] - 50.0) ** 2 + (state[16] - 40.0) ** 2) / 100.0,
    {
        "conduction": around(0.2),
        "loss": around(0.01),
        "left_heater": around(5),
        "right_heater": around(5),
        "ambient": norm(20, 3),
    },
    between(0, 1, entries=2),
    start=np.full(20, 20.0),
    jitter=2.0,
    gauged=(2, 9, 17),
    hold=20,
    disturbed_if_hidden=False,
)
