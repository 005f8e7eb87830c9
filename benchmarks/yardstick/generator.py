"""Draws a system, or its flawed twin, from a family and a seed. Nothing here consults an agent."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from abc_envs.compiled import Batch
from benchmarks.yardstick.families import FAMILIES
from benchmarks.yardstick.forecasting import Log, Problem, cut, free_run
from benchmarks.yardstick.plant import Flaws, Plant

LAYOUTS = ((1, 120), (1, 480), (4, 60), (6, 40))  # episodes, and readings in each
BURN_IN = (40, 120)  # steps between `reset` and a log's first row
FREE_RUN, WINDOW = (20, 100), (10, 10)  # readings seen, and then forecast
TEST_READINGS = 600
SENSOR_NOISE = (0.003, 0.1)  # of a channel's spread
NOISE_UNDER_FEEDBACK = 0.02  # at most, since the controllers difference their readings
ROUGH = (0.1, 0.3)  # of a channel's spread: how far a twin should depart from its simulator
FLAW_ODDS = np.array(Flaws(physics=3, lag=1, dead_band=1, saturation=1, drift=1, curved_sensor=1))


@dataclass(frozen=True)
class System:
    """A real system and what its user has.

    Attributes:
        departure: The RMS error that the flaw alone causes in a forecast, in spreads.
    """

    name: str
    seed: int
    plant: Plant
    problem: Problem
    departure: float

    @property
    def truth(self) -> dict[str, float]:
        return {name: getattr(self.plant.params, name) for name in self.problem.simulator.prior.unknown}

    def describe(self) -> str:
        plant, logs = self.plant, self.problem.logs
        flaws = [f"{name} {self.departure:.0%}" for name, size in plant.flaws._asdict().items() if size]
        words = [
            f"{logs[0].observations.shape[1]} of {len(plant.family.start)} read",
            f"noise {plant.sensor_noise:.1%}" if plant.sensor_noise else "exact",
            *["disturbed"] * ("disturbance" in self.truth),
            *["rewards"] * (logs[0].rewards is not None),
            f"{len(logs)}×{len(logs[0].observations)}",
        ]
        return ", ".join(words + flaws)


def generate(name: str, seed: int, twin: bool = False) -> System:
    """A twin shares its system's simulator, parameters, sensors and random numbers, and adds one flaw."""
    family, key = FAMILIES[name], zlib.crc32(name.encode())
    rng, pilot_rng, flaw_rng, log_rng = np.random.default_rng([key, seed]).spawn(4)
    gain = 10 ** rng.uniform(-2, 3)
    zero = gain * family.jitter * rng.choice([0.0, 30.0, -300.0, 3000.0])
    simulator = family.simulator(hidden=(key + seed) % 2 == 1, gain=gain, zero=zero)
    plant = Plant(family, simulator, simulator.params()._make(simulator.prior.sample(1, rng)[:, 0].tolist()))

    # A trial run shows how much everything varies, and what a reading says of the state.
    pilot, states = _record(plant, TEST_READINGS, pilot_rng)
    plant = replace(plant, centre=pilot.observations.mean(axis=0), spread=pilot.observations.std(axis=0))
    guess = _regression(pilot.observations, states)

    noise = np.exp(rng.uniform(*np.log(SENSOR_NOISE))) * (rng.random() < 0.7)
    episodes, readings = LAYOUTS[rng.integers(len(LAYOUTS))]
    rewarded = rng.random() < 0.3
    known, horizon = FREE_RUN if family.runs_free else WINDOW
    flaws, departure = _rough_flaw(plant, horizon, flaw_rng) if twin else (Flaws(), 0.0)
    noise = min(noise, NOISE_UNDER_FEEDBACK) if family.controller else noise
    plant = replace(plant, flaws=flaws, sensor_noise=float(noise))

    logs = [_record(plant, readings, log_rng)[0] for _ in range(episodes)]
    logs = [log if rewarded else log._replace(rewards=None) for log in logs]
    training = cut(logs, readings if family.runs_free else known + horizon, guess)
    test = cut([_record(plant, TEST_READINGS, log_rng)[0]], known + horizon, guess)
    spreads = states.std(axis=0), pilot.observations.std(axis=0)
    problem = Problem(simulator, logs, training, test, known, *spreads, family.floor)
    return System(name, seed, plant, problem, departure)


def _record(plant: Plant, readings: int, rng: np.random.Generator) -> tuple[Log, np.ndarray]:
    """A log that starts in the middle of ordinary running, and its true states."""
    skip = int(rng.integers(*BURN_IN))
    log, states = plant.play(plant.operator(rng), skip + readings - 1, rng)
    return Log(*(np.asarray(column)[skip:] for column in log)), states[skip:]


def _regression(readings: np.ndarray, states: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    centre, spread, usual = readings.mean(axis=0), readings.std(axis=0), states.mean(axis=0)
    # Without the cut-off, channels that move together would turn a little sensor noise into a wild guess.
    slopes = np.linalg.lstsq((readings - centre) / spread, states - usual, rcond=0.05)[0]
    return lambda reading: usual + (reading - centre) / spread @ slopes


def _rough_flaw(plant: Plant, horizon: int, rng: np.random.Generator) -> tuple[Flaws, float]:
    """A flaw, sized to leave the simulator rough but useful. One that cannot gives way to the next."""
    wanted, seed = rng.uniform(*ROUGH), int(rng.integers(2**32))
    tried = []
    for kind in rng.choice(Flaws._fields, len(FLAW_ODDS), replace=False, p=FLAW_ODDS / FLAW_ODDS.sum()):
        size = 0.3
        for _ in range(4):
            flaws = Flaws(**{kind: size})
            departure = _departure(replace(plant, flaws=flaws), horizon, np.random.default_rng(seed))
            if abs(departure / wanted - 1) < 0.25:
                return flaws, departure
            tried.append((flaws, departure))
            if size == 1.0 and departure < wanted:
                break
            size = min(size * wanted / max(departure, 0.01), 1.0)
    return min(tried, key=lambda trial: abs(trial[1] - wanted))


def _departure(plant: Plant, horizon: int, rng: np.random.Generator) -> float:
    """The error of forecasts from the true state and parameters, with no noise of any kind."""
    if "disturbance" in plant.params._fields:
        plant = replace(plant, params=plant.params._replace(disturbance=0.0))
    log, states = _record(plant, TEST_READINGS, rng)
    seen = cut([log], horizon, np.array).observations
    true = cut([log._replace(observations=states)], horizon, np.array)
    batch = Batch(plant.simulator, threads=1)
    forecast = free_run(batch, true.guesses[:, None], true.actions, np.array(plant.params)[:, None])[:, :, 0]
    return float(np.sqrt(np.mean(((forecast - seen).swapaxes(1, 2) / plant.spread) ** 2)))
