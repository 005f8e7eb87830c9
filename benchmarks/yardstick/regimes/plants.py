"""Regimes on first-order plants, whose exact posteriors are told the sensor and not the start."""

import math
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from abc_envs import Simulator
from benchmarks.yardstick.families.family import between
from benchmarks.yardstick.regimes.sensors import Sensor
from benchmarks.yardstick.regimes.trial import Trial, drawn, exact_draws, hide

ROWS, KNOWN, AHEAD, NOISE = 200, 30, 30, 0.1
LAG = {"rate": stats.loguniform(0.02, 0.2), "gain": stats.loguniform(5, 20)}
_READING = between(-np.inf, np.inf)


def _heater(state: Any, action: Any, p: Any, noise: Any) -> Any:
    return (state[0] + p.rate * (p.gain * action[0] - state[0]),), 0.0, False


def _room(state: Any, action: Any, p: Any, noise: Any) -> Any:
    return (state[0] + p.rate * (p.outside + p.gain * action[0] - state[0]),), 0.0, False


def _probe(state: Any, action: Any, p: Any) -> Any:
    """A slow lag, read through one that is a thousand times as fast."""
    return p.rate * (p.gain * action[0] - state[0]), 1000.0 * p.rate * (state[0] - state[1])


def _bank(state: Any, action: Any, p: Any, noise: Any) -> Any:
    """Some heating elements, whose power arrives some steps late."""
    level, first, second, third = state
    felt = (action[0], first, second, third)[int(p.delay)]
    return (level + p.elements * felt / 8.0 - p.rate * level, action[0], first, second), 0.0, False


@cache
def _simulator(kind: str) -> Simulator:
    shared: dict[str, Any] = {"observation_space": _READING, "action_space": between(0.0, 1.0)}
    if kind == "room":
        names: dict[str, Any] = {"observation_names": ("inside", "outside"), "action_names": ("valve",)}
        shared["observation_space"] = between(-np.inf, np.inf, 2)
        return Simulator(_room, lambda p, _: (18.0,), prior=LAG, inputs=("outside",), **names, **shared)
    if kind == "probe":
        return Simulator.from_ode(
            _probe, lambda p, _: (0.0, 0.0), dt=1.0, observe=lambda x, p: (x[1],), prior=LAG, **shared
        )
    if kind == "bank":
        prior = {"rate": LAG["rate"], "elements": stats.randint(1, 13), "delay": stats.randint(0, 4)}
        return Simulator(_bank, lambda p, _: (0.0,) * 4, observe=lambda x, p: (x[0],), prior=prior, **shared)
    return Simulator(_heater, lambda p, _: (0.0,), prior=LAG, **shared)


def _levels(rows: int, rng: np.random.Generator) -> np.ndarray:
    return rng.random(math.ceil(rows / 20)).repeat(20)[:rows, None]


def _lagged(start: Any, goals: np.ndarray, shares: Any) -> np.ndarray:
    """A row for each row of `goals`: each step goes that share of the way there."""
    path, shares = (
        np.empty(np.broadcast(goals, shares, start).shape),
        np.broadcast_to(shares, np.broadcast(goals, shares).shape),
    )
    path[0] = start
    for t in range(len(path) - 1):
        path[t + 1] = path[t] + shares[t] * (goals[t] - path[t])
    return path


def _gaussian(readings: np.ndarray, values: np.ndarray) -> np.ndarray:
    return -0.5 * (((readings - values) / NOISE) ** 2).sum(axis=0)


def _start(readings: np.ndarray) -> dict[str, Any]:
    return {"start": stats.norm(np.nanmean(readings), 10.0)}


def heater(kind: str, seed: int) -> Trial:
    simulator, rng = _simulator("heater"), np.random.default_rng(seed)
    truth, actions = drawn(simulator, rng), _levels(ROWS + AHEAD, rng)
    values = _lagged(rng.uniform(0, 10), truth["gain"] * actions, truth["rate"])
    sensor = Sensor(values.mean(axis=0), values.std(axis=0), np.full(1, NOISE), rng.random())
    readings = sensor.read(kind, values, rng)

    def log_likelihood(rate: np.ndarray, gain: np.ndarray, start: np.ndarray) -> np.ndarray:
        return sensor.log_likelihood(kind, readings[:ROWS], _lagged(start, gain * actions[:ROWS], rate))

    shown, future = hide(readings, ROWS)
    log = readings[:ROWS], actions[:ROWS]
    return Trial(
        simulator,
        truth,
        [log],
        (shown, actions),
        future,
        lambda: exact_draws(LAG | _start(readings), log_likelihood),
    )


def known_inputs(seed: int) -> Trial:
    simulator, rng, rows = _simulator("room"), np.random.default_rng(seed), ROWS + AHEAD
    truth, valve = drawn(simulator, rng), _levels(rows, rng)
    outside = (rng.uniform(-5, 15) + 5 * np.sin(np.arange(rows) / 8) + rng.normal(0, 0.3, rows).cumsum())[
        :, None
    ]
    inside = _lagged(rng.uniform(5, 25), outside + truth["gain"] * valve, truth["rate"]) + rng.normal(
        0, NOISE, (rows, 1)
    )

    def log_likelihood(rate: np.ndarray, gain: np.ndarray, start: np.ndarray) -> np.ndarray:
        return _gaussian(inside[:ROWS], _lagged(start, (outside + gain * valve)[:ROWS], rate))

    shown, future = hide(np.c_[inside, outside], ROWS, 0)
    table = pd.DataFrame(
        np.c_[shown, valve], pd.date_range("2026", periods=rows, freq="h"), ["inside", "outside", "valve"]
    )
    return Trial(
        simulator,
        truth,
        [(table[:ROWS],)],
        (table,),
        future,
        lambda: exact_draws(LAG | _start(inside), log_likelihood),
    )


def uneven_ode(seed: int) -> Trial:
    simulator, rng, rows = _simulator("probe"), np.random.default_rng(seed), ROWS + AHEAD
    truth, actions, intervals = drawn(simulator, rng), _levels(rows, rng), rng.uniform(0.2, 2.5, (rows, 1))

    def probed(rate: Any, gain: Any, start: Any) -> np.ndarray:
        """By the closed form, in which the probe's own transient has long died away."""
        level = _lagged(start, gain * actions, -np.expm1(-rate * intervals))
        return np.vstack([level[:1], level[1:] + (level[1:] - gain * actions[:-1]) / 999.0])

    readings = probed(**truth, start=rng.uniform(0, 10)) + rng.normal(0, NOISE, (rows, 1))
    shown, future = hide(readings, ROWS)
    series = pd.Series(shown[:, 0], np.r_[0.0, intervals[:-1, 0].cumsum()])

    def log_likelihood(**values: np.ndarray) -> np.ndarray:
        return _gaussian(readings[:ROWS], probed(**values)[:ROWS])

    log = series.iloc[:ROWS], actions[:ROWS]
    return Trial(
        simulator,
        truth,
        [log],
        (series, actions),
        future,
        lambda: exact_draws(LAG | _start(readings), log_likelihood),
    )


def whole_numbers(seed: int) -> Trial:
    simulator, rng, rows = _simulator("bank"), np.random.default_rng(seed), ROWS + AHEAD
    truth, asked = drawn(simulator, rng), _levels(rows + 20, rng)[:, 0]

    def levels(rate: Any, elements: Any, delay: Any, start: Any) -> np.ndarray:
        felt = asked[np.arange(10, 10 + rows)[:, None] - np.asarray(delay, int)]
        return _lagged(start, elements * felt / 8.0 / rate, rate)

    readings = levels(**truth, start=rng.uniform(0, 10)) + rng.normal(0, NOISE, (rows, 1))
    (shown, future), actions = hide(readings, ROWS), asked[10 : 10 + rows]

    def log_likelihood(**values: np.ndarray) -> np.ndarray:
        return _gaussian(readings[:ROWS], levels(**values)[:ROWS])

    prior, log = dict(simulator.prior) | _start(readings), (readings[:ROWS], actions[:ROWS])
    return Trial(
        simulator, truth, [log], (shown, actions), future, lambda: exact_draws(prior, log_likelihood)
    )
