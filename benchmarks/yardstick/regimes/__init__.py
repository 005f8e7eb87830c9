"""Logs and systems as they come. Each regime makes trials whose truth is known, from a seed."""

from collections.abc import Callable
from functools import partial

from benchmarks.yardstick.regimes import counts, plants, sensors
from benchmarks.yardstick.regimes.trial import Trial

REGIMES: dict[str, Callable[[int], Trial]] = {
    **{name: partial(sensors.on_a_family, name) for name in sensors.SENSORS},
    "far_start": sensors.far_start,
    "short_episodes": sensors.short_episodes,
    "known_inputs": plants.known_inputs,
    "uneven_ode": plants.uneven_ode,
    "whole_numbers": plants.whole_numbers,
    "censored_demand": counts.censored_demand,
    "small_population": counts.small_population,
    "epidemic": counts.epidemic,
    "hidden_mode": counts.hidden_mode,
}

WITH_EXACT: dict[str, Callable[[int], Trial]] = {
    name: partial(plants.heater, name) for name in sensors.SENSORS
}
"""The same regimes on a plant whose exact posterior can be worked out."""
