"""Populations and inventories."""

import math
from typing import Any

from gymnasium.spaces import Discrete
from scipy.stats import loguniform, uniform

from benchmarks.yardstick.families.family import SUBSTEPS, Family, Floats, between


def _fishery(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """Tonnes of prey, which is fished, and of predators, each quarter. The flaw: predators get sated."""
    prey, predators = state
    years = 0.25 / SUBSTEPS
    for _ in range(SUBSTEPS):
        attack = p.attack * (1.0 + 0.3 * flaw) / (1.0 + flaw * abs(prey) / 7e4)
        prey *= math.exp(years * (p.births * (1.0 - prey / p.room) - attack * predators - action[0] + push))
        predators *= math.exp(years * (p.conversion * attack * prey - p.deaths))
    return prey, predators


FISHERY = Family(
    _fishery,
    lambda state, action: -(((state[1] - 5e3) / 3e3) ** 2) - (action[0] - 0.3) ** 2,
    {
        "births": loguniform(0.8, 1.6),
        "room": loguniform(8e4, 1.6e5),
        "attack": loguniform(7e-5, 1.4e-4),
        "conversion": uniform(0.15, 0.15),
        "deaths": loguniform(0.3, 0.6),
    },
    between(0, 0.6),
    start=(6e4, 1e3),
    jitter=5e3,
    floor=0.0,
    gauged=(0,),
    hold=10,
    disturbed_if_hidden=True,
)


def _warehouse(state: Floats, action: Floats, p: Any, push: float, flaw: float) -> Floats:
    """Perishable goods, ordered daily by the pallet of 100. The flaw: the dock gets congested."""
    stock, ordered, shipped, docked = state
    sent, landed = p.dispatch * ordered, p.transport * shipped
    shelved = 0.8 * docked / (1.0 + flaw * abs(docked) / 300.0)
    sold = stock * (1.0 - math.exp(-p.demand * math.exp(push) / (abs(stock) + 50.0)))
    return (
        (stock - sold) * (1.0 - p.spoilage) + shelved,
        ordered + 100.0 * action[0] - sent,
        shipped + sent - landed,
        docked + landed - shelved,
    )


WAREHOUSE = Family(
    _warehouse,
    lambda state, action: -(((state[0] - 500.0) / 200.0) ** 2) - 0.05 * action[0],
    {
        "dispatch": uniform(0.3, 0.6),
        "transport": uniform(0.15, 0.45),
        "demand": loguniform(80, 200),
        "spoilage": loguniform(0.03, 0.15),
    },
    Discrete(4),
    start=(50.0, 0.0, 0.0, 0.0),
    jitter=10.0,
    floor=0.0,
    gauged=(0,),
    hold=5,
    disturbed_if_hidden=False,
)
