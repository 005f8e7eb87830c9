"""Chemical and hydraulic systems."""

import math
from typing import Any

from scipy.stats import loguniform, norm, uniform

from abc_envs.prior import around
from benchmarks.yardstick.families.family import SUBSTEPS, Family, Floats, between


def _reactor(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """A stirred tank that runs away unless its jacket is controlled: kelvin and mol/l, every 3 s.

    The flaw: the reaction is partly of second order.
    """
    heat, reactant = state
    minutes = 0.05 / SUBSTEPS
    for _ in range(SUBSTEPS):
        rate = p.rate * math.exp(p.activation * (1.0 / 350.0 - 1.0 / max(heat, 200.0)))
        rate *= 1.0 + flaw * math.tanh(4.0 * (reactant - 0.5))
        reactant = (reactant + minutes) / (1.0 + minutes * (1.0 + rate))  # implicit, as a runaway is stiff
        feed = 350.0 + 10.0 * push
        heat += minutes * (feed - heat + p.enthalpy * rate * reactant + p.cooling * (action[0] - heat))
    return heat, reactant


REACTOR = Family(
    _reactor,
    lambda state, action: -(((state[0] - 350.0) / 5.0) ** 2),
    {
        "rate": loguniform(0.7, 1.4),
        "activation": norm(8750, 400),
        "enthalpy": uniform(170, 60),
        "cooling": loguniform(1.7, 2.8),
    },
    between(230, 370),
    start=(345.0, 0.5),
    jitter=1.0,
    floor=0.0,
    gauged=(0,),
    hold=15,
    disturbed_if_hidden=True,
    controller=lambda now, before, wish: 300.0 + 6.0 * (348.0 + 6.0 * wish - now[0]),
)


def _fermenter(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """Monod growth in a chemostat: g/l, every hour. The flaw: the product poisons the cells."""
    cells, sugar, product = state
    hours, dilution, feed = 1.0 / SUBSTEPS, action[0], 20.0 * math.exp(0.5 * push)
    for _ in range(SUBSTEPS):
        uptake = p.growth * cells / (p.cell_yield * (p.half_rate + abs(sugar)))
        sugar = (sugar + hours * dilution * feed) / (1.0 + hours * (dilution + abs(uptake)))
        deaths = 0.01 * flaw * product * cells
        cells += hours * (p.cell_yield * uptake * sugar - dilution * cells - deaths)
        product += hours * (p.product_yield * uptake * sugar - dilution * product)
    return cells, sugar, product


FERMENTER = Family(
    _fermenter,
    lambda state, action: -(((state[1] - 3.0) / 2.0) ** 2),
    {
        "growth": loguniform(0.3, 0.6),
        "half_rate": around(4),
        "cell_yield": uniform(0.3, 0.3),
        "product_yield": uniform(0.1, 0.3),
    },
    between(0.02, 0.3),
    start=(1.0, 15.0, 0.0),
    jitter=0.1,
    floor=0.0,
    gauged=(1,),
    hold=12,
    disturbed_if_hidden=False,
)


def _through_valve(head: float) -> float:
    """Torricelli's law, turning laminar below a centimetre."""
    return head / math.sqrt(abs(head) + 0.01)


def _reservoirs(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """Three joined tanks with a pump at each end: metres and m³/s, every 10 s. The flaw: a leak."""
    first, middle, last = state
    rise = 10.0 / SUBSTEPS / p.area
    for _ in range(SUBSTEPS):
        upper, lower = p.upper * _through_valve(first - middle), p.lower * _through_valve(middle - last)
        leak = 2e-4 * flaw * _through_valve(max(first - 0.5, 0.0))
        first += rise * (action[0] + 5e-5 * push - upper - leak)
        middle += rise * (upper - lower)
        last += rise * (action[1] + lower - p.outlet * _through_valve(last))
    return first, middle, last


RESERVOIRS = Family(
    _reservoirs,
    lambda state, action: -((state[0] - 0.7) ** 2 + (state[2] - 0.3) ** 2) / 0.04,
    {"area": loguniform(0.01, 0.03), "upper": around(1e-4), "lower": around(1e-4), "outlet": around(2e-4)},
    between(0, 1e-4, entries=2),
    start=(0.05, 0.05, 0.05),
    jitter=0.01,
    gauged=(0, 2),
    hold=20,
    disturbed_if_hidden=True,
)
