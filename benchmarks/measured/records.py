"""Reads each record, and says what is fitted and what is forecast."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from abc_envs import Simulator
from benchmarks.measured import models
from benchmarks.yardstick.forecasting import Log, Problem, cut

DAY, DAYS_FORECAST, HOURS_SEEN = 24, 10, 48
HALF_SECOND, PENDULUM_SEEN = 250, 25  # rows


def tanks(folder: Path) -> Problem:
    train, test = (_log(folder / f"tanks_{part}.csv", ["level"], ["pump"]) for part in ("train", "test"))
    return _one_free_run(models.TANKS, train, test, 50, lambda y: (y[0], 5.0), [1.0, 3.0], unit=1.0)


def emps(folder: Path) -> Problem:
    train, test = (_log(folder / f"emps_{part}.csv", ["position"], ["voltage"]) for part in ("train", "test"))
    return _one_free_run(models.EMPS, train, test, 20, lambda y: (y[0], 0.0), [1e-4, 0.05], unit=1e-3)


def building(folder: Path) -> Problem:
    """The record ends at 23:00, so its last whole days start at midnight."""
    inside, inputs, _ = _log(folder / "building.csv", ["Ti"], ["Ph", "Ta"])
    split = len(inside) - DAYS_FORECAST * DAY
    train = Log(inside[:split], inputs[: split - 1])
    test = Log(inside[split - HOURS_SEEN :], inputs[split - HOURS_SEEN :])

    def guess(reading: np.ndarray) -> tuple[float, ...]:
        return reading[0], reading[0] - 2.0, reading[0] + 5.0

    training, days = cut([train], split, guess), cut([test], HOURS_SEEN + DAY, guess, every=DAY)
    return Problem(models.BUILDING, [train], training, days, HOURS_SEEN, np.array([1, 3, 15]), np.ones(1))


def double_pendulum(folder: Path) -> Problem:
    """Errors in angles and speeds are each measured against that channel's spread."""
    logs = []
    for number in range(3):
        path = folder / f"double_pendulum_{number}.csv"
        rows, torques, _ = _log(
            path, ["pos_meas1", "pos_meas2", "vel_meas1", "vel_meas2", "time"], ["tau_meas1", "tau_meas2"]
        )
        logs.append(Log(rows[:, :4], np.c_[torques, np.diff(rows[:, 4])]))
    *train, test = logs
    spread = np.vstack([log.observations for log in train]).std(axis=0)
    training = cut(train, HALF_SECOND, np.array)
    windows = cut([test], PENDULUM_SEEN + HALF_SECOND, np.array, every=HALF_SECOND)
    return Problem(models.DOUBLE_PENDULUM, train, training, windows, PENDULUM_SEEN, spread, spread)


class Record(NamedTuple):
    load: Callable[[Path], Problem]
    unit: str
    source: str


RECORDS = {
    "tanks": Record(
        tanks, "V", "Cascaded Tanks, by Schoukens, Mattsson, Wigren and Noël: nonlinearbenchmark.org"
    ),
    "emps": Record(emps, "mm", "EMPS, by Janot, Gautier and Brunot: nonlinearbenchmark.org"),
    "building": Record(building, "K", "Csaba Zagoni's darkgreybox"),
    "double_pendulum": Record(
        double_pendulum, "sd", "The DFKI Underactuated Robotics Lab's double_pendulum, design A.0"
    ),
}


def _log(path: Path, readings: list[str], inputs: list[str]) -> Log:
    """Row t's inputs lead to row t + 1's readings."""
    rows = pd.read_csv(path, usecols=readings + inputs)
    return Log(rows[readings].to_numpy(float), rows[inputs].to_numpy(float)[:-1])


def _one_free_run(
    simulator: Simulator,
    train: Log,
    test: Log,
    known: int,
    guess: Callable[[np.ndarray], tuple[float, ...]],
    spread: list[float],
    unit: float,
) -> Problem:
    training, whole = (cut([log], len(log.observations), guess) for log in (train, test))
    return Problem(simulator, [train], training, whole, known, np.array(spread), np.array([unit]))
