"""Crude sensors, gaps and awkward starts, on the yardstick's families."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from benchmarks.yardstick.families import FAMILIES
from benchmarks.yardstick.generator import System, generate
from benchmarks.yardstick.plant import Plant
from benchmarks.yardstick.regimes.trial import Trial, hide

# A controller that saw readings which the log then loses would tell more than the log does.
OPEN_LOOP = [name for name, family in FAMILIES.items() if family.runs_free and len(family.start) <= 4]
READINGS, SKIPPED, KNOWN, AHEAD = 240, 60, 40, 40
NOISE = 0.01, 0.05  # of a channel's spread


class Sensor(NamedTuple):
    """Each channel's centre, spread and noise, and how crude the sensor is, from 0 to 1."""

    centre: np.ndarray
    spread: np.ndarray
    noise: np.ndarray
    crudeness: float

    @property
    def step(self) -> np.ndarray:
        return (0.1 + 0.4 * self.crudeness) * self.spread

    @property
    def limit(self) -> np.ndarray:
        return self.centre + (1.3 - self.crudeness) * self.spread

    def sd(self, kind: str, values: np.ndarray) -> np.ndarray:
        size = np.hypot(self.centre, self.spread)
        return self.noise * (
            np.hypot(0.2 - 0.15 * self.crudeness, values / size) if kind == "growing_noise" else 1.0
        )

    def read(self, kind: str, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return SENSORS[kind](self, values + self.sd(kind, values) * rng.standard_normal(values.shape), rng)

    def log_likelihood(self, kind: str, readings: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Of one channel's readings, (rows, 1), for each column of true values."""
        sd = self.sd(kind, values)
        errors = (readings - values) / sd
        terms = -0.5 * errors**2 - np.log(sd)
        if kind == "quantised":
            near, far = (special.log_ndtr(side * self.step / 2 / sd - np.abs(errors)) for side in (1, -1))
            terms = near + np.log1p(-np.exp(far - near))
        if kind == "clipped":
            terms = np.where(readings >= self.limit, special.log_ndtr(-errors), terms)
        stale = np.diff(readings[:, 0], prepend=np.nan) == 0 if kind == "held" else False
        return terms[~(np.isnan(readings[:, 0]) | stale)].sum(axis=0)


def _missing(sensor: Sensor, readings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Lost at random, or else the first channel is read only now and then."""
    lost = rng.random(readings.shape) < 0.1 + 0.7 * sensor.crudeness
    if sensor.crudeness > 0.8:
        lost[:], lost[:, 0] = False, np.arange(len(readings)) % 10 != 0
    return np.where(lost, np.nan, readings)


def _held(sensor: Sensor, readings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rows = np.where(np.isnan(_missing(sensor, readings, rng)), 0, np.arange(len(readings))[:, None])
    return np.take_along_axis(readings, np.maximum.accumulate(rows), 0)


SENSORS: dict[str, Callable[[Sensor, np.ndarray, np.random.Generator], np.ndarray]] = {
    "missing": _missing,
    "quantised": lambda sensor, readings, _: np.round(readings / sensor.step) * sensor.step,
    "clipped": lambda sensor, readings, _: np.minimum(readings, sensor.limit),
    "held": _held,
    "growing_noise": lambda sensor, readings, _: readings,
}


def on_a_family(kind: str, seed: int) -> Trial:
    system, plant, sensor, rng = _setting(seed)
    values, actions = _record(plant, SKIPPED, READINGS, rng)
    sensor = sensor._replace(
        centre=values.mean(axis=0), spread=np.maximum(values.std(axis=0), sensor.spread / 4)
    )
    return _trial(system, plant, sensor, kind, [(sensor.read(kind, values, rng), actions)], rng)


def far_start(seed: int) -> Trial:
    """The log begins in ordinary running, and the simulator's `reset` where the family's does."""
    system, plant, sensor, rng = _setting(seed)
    values, actions = _record(plant, 10 * SKIPPED, READINGS // 2, rng)
    return _trial(system, plant, sensor, "plain", [(_plainly(sensor, values, rng), actions)], rng)


def short_episodes(seed: int) -> Trial:
    """Forty of six steps, cut from far apart in ordinary running."""
    system, plant, sensor, rng = _setting(seed)
    values, actions = _record(plant, SKIPPED, 40 * 50, rng)
    readings = _plainly(sensor, values, rng)
    logs = [(readings[i : i + 7], actions[i : i + 6]) for i in range(0, len(actions), 50)]
    return _trial(system, plant, sensor, "plain", logs, rng)


def _setting(seed: int) -> tuple[System, Plant, Sensor, np.random.Generator]:
    turn, family = divmod(seed, len(OPEN_LOOP))
    system, rng = generate(OPEN_LOOP[family], 10 * seed + turn % 2), np.random.default_rng([seed, 1])
    plant = replace(system.plant, sensor_noise=0.0)
    centre, spread = np.asarray(plant.centre), np.asarray(plant.spread)
    return (
        system,
        plant,
        Sensor(centre, spread, np.exp(rng.uniform(*np.log(NOISE))) * spread, rng.random()),
        rng,
    )


def _record(plant: Plant, skipped: int, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    log = plant.play(plant.operator(rng), skipped + rows - 1, rng)[0]
    return log.observations[skipped:], log.actions[skipped:]


def _plainly(sensor: Sensor, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return values + sensor.noise * rng.standard_normal(values.shape)


def _trial(
    system: System,
    plant: Plant,
    sensor: Sensor,
    kind: str,
    logs: list[tuple[np.ndarray, np.ndarray]],
    rng: np.random.Generator,
) -> Trial:
    values, actions = _record(plant, SKIPPED, KNOWN + AHEAD, rng)
    shown, future = hide(
        _plainly(sensor, values, rng) if kind == "plain" else sensor.read(kind, values, rng), KNOWN
    )
    if kind in ("missing", "held"):  # what is forecast is a reading taken then
        future = hide(_plainly(sensor, values, rng), KNOWN)[1]
    return Trial(system.problem.simulator, system.truth, logs, (shown, actions), future)
