"""The real system. It runs as plain Python, so its flaws cost no compiling."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from abc_envs import Simulator
from benchmarks.yardstick.families import Family
from benchmarks.yardstick.forecasting import Log

Policy = Callable[[np.ndarray], Any]
"""From a reading to an action, for one episode."""

DRIFT_MEMORY = 0.98  # from one step to the next


class Flaws(NamedTuple):
    """What the real system has and its simulator lacks, each from 0 (absent) to 1 (gross)."""

    physics: float = 0.0  # the family's own
    lag: float = 0.0
    dead_band: float = 0.0
    saturation: float = 0.0
    drift: float = 0.0
    curved_sensor: float = 0.0


@dataclass(frozen=True)
class Plant:
    """A family's physics with true parameters, flaws and sensors.

    Attributes:
        sensor_noise: As a share of each channel's spread.
        centre, spread: Of each channel, in ordinary running.
    """

    family: Family
    simulator: Simulator
    params: Any
    flaws: Flaws = Flaws()  # noqa: RUF009 (it is immutable)
    sensor_noise: float = 0.0
    centre: np.ndarray | float = 0.0
    spread: np.ndarray | float = 1.0

    def play(self, policy: Policy, steps: int, rng: np.random.Generator) -> tuple[Log, np.ndarray]:
        """An episode from `reset`, and its true states."""
        flaws, (low, high) = self.flaws, self.family.limits
        middle, reach = (high + low) / 2, (high - low) / 2
        states = [self.simulator.reset(self.params, (rng.standard_normal(),))]
        readings, actions, rewards = [self._read(states[0], rng)], [], []
        slack = lagged = np.zeros_like(middle)  # the actuator's memory, in [-1, 1]
        drift = rng.standard_normal()
        for gust, change in rng.standard_normal((steps, 2)).tolist():
            actions.append(np.atleast_1d(policy(readings[-1])))
            asked, band = (actions[-1] - middle) / reach, 0.5 * flaws.dead_band
            slack = np.minimum(np.maximum(slack, asked - band), asked + band)
            lagged = lagged + (slack - lagged) / (1.0 + 5.0 * flaws.lag)
            applied = middle + reach * lagged / np.hypot(1.0, 2.0 * flaws.saturation * lagged)
            drift = DRIFT_MEMORY * drift + math.sqrt(1.0 - DRIFT_MEMORY**2) * change
            push = getattr(self.params, "disturbance", 0.0) * gust + 0.5 * flaws.drift * drift
            states.append(self.family.physics(states[-1], applied.tolist(), self.params, push, flaws.physics))
            readings.append(self._read(states[-1], rng))
            rewards.append(self.family.reward(states[-1], tuple(actions[-1])))
        return Log(np.array(readings), np.array(actions), np.array(rewards)), np.array(states)

    def operator(self, rng: np.random.Generator) -> Policy:
        """How logs are made: random levels held for random times, as inputs or as a controller's wishes.

        A controller sees only the readings, so its actions tell nothing more about the state.
        """
        family, (low, high) = self.family, self.family.limits
        wish, before = rng.uniform(-1, 1, len(low)), None

        def act(reading: np.ndarray) -> Any:
            nonlocal wish, before
            if rng.random() < 1 / family.hold:
                wish = rng.uniform(-1, 1, len(low))
            if isinstance(family.actions, Discrete):
                return int((wish[0] + 1) / 2 * family.actions.n)
            if family.controller is None:
                return low + (high - low) * (wish + 1) / 2
            now = self._gauged(reading)
            action, before = family.controller(now, now if before is None else before, wish[0]), now
            return np.clip(action + 0.01 * (high - low) * rng.standard_normal(), low, high)

        return act

    def _read(self, state: Any, rng: np.random.Generator) -> np.ndarray:
        observe = self.simulator.observe
        exact = np.array(observe(state, self.params) if observe else state)
        bend = 0.8 * self.flaws.curved_sensor * (np.hypot(1.0, (exact - self.centre) / self.spread) - 1.0)
        return exact + self.spread * (bend + self.sensor_noise * rng.standard_normal(len(exact)))

    def _gauged(self, reading: np.ndarray) -> np.ndarray:
        if self.simulator.observe is None:
            return reading[list(self.family.gauged)]
        return (reading - self.params.gauge_zero) / self.params.gauge_gain
