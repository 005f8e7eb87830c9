"""The one way in which every contender forecasts: estimate the state from a few readings, then run free."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from abc_envs import Simulator
from abc_envs.compiled import Batch

DIFFERENCE = 1e-3  # of a variable's spread: coarse enough to see past the steps that sign() leaves
DIVERGED = 1e6  # in a channel's units of error: what a run that blows up is charged
STAGES = (0.25, 0.5, 1.0)  # the shares of a window that a fit takes in, in turn
STATE_ITERATIONS = 8  # of Gauss-Newton; a linear system needs two or three
STEP_LENGTHS = np.array([0.0, 1.0, 0.5, 0.2, 0.05])  # tried together, so that no iteration does harm


class Log(NamedTuple):
    """One episode, as `ABCThompson.observe` takes it."""

    observations: np.ndarray  # (steps + 1, channels)
    actions: np.ndarray  # (steps, entries)
    rewards: np.ndarray | None = None


class Windows(NamedTuple):
    """Stretches of equal length."""

    observations: np.ndarray  # (steps + 1, channels, windows)
    actions: np.ndarray  # (steps, entries, windows)
    guesses: np.ndarray  # (state size, windows): roughly where each starts

    def first(self, readings: int) -> Windows:
        return Windows(self.observations[:readings], self.actions[: readings - 1], self.guesses)


def cut(
    logs: Iterable[Log], readings: int, guess: Callable[[np.ndarray], Any], every: int | None = None
) -> Windows:
    """Whole windows of `readings` rows, starting `every` rows apart. `guess` maps a reading to a state."""
    pieces = [
        (log.observations[i : i + readings], log.actions[i : i + readings - 1], guess(log.observations[i]))
        for log in logs
        for i in range(0, len(log.observations) - readings + 1, every or readings)
    ]
    return Windows(*(np.stack(part, axis=-1).astype(float) for part in zip(*pieces, strict=True)))


@dataclass(frozen=True)
class Problem:
    """A simulator, data to fit it to, and data to forecast.

    Attributes:
        logs: What the agent is given.
        training: The same, as the free runs that least squares fits.
        test: What is forecast.
        known: How many readings of each test window are seen. The rest are scored.
        state_spread: How far each state variable may lie from its guess, as a standard deviation.
        error_unit: What counts as an error of 1 in each channel.
        state_floor: The least that an estimated start may hold in any variable.
    """

    simulator: Simulator
    logs: Sequence[Log]
    training: Windows
    test: Windows
    known: int
    state_spread: np.ndarray
    error_unit: np.ndarray
    state_floor: float = -math.inf

    @cached_property
    def batch(self) -> Batch:
        return Batch(self.simulator, threads=1)

    def as_array(self, draws: Mapping[str, Any]) -> np.ndarray:
        """Draws, or one parameter set, by name, as (parameters, draws). Known values may be left out."""
        prior = self.simulator.prior
        rows = [draws[name] if name in prior.unknown else draws.get(name, prior[name]) for name in prior]
        return np.array(np.broadcast_arrays(*map(np.atleast_1d, rows)), dtype=float)


def forecast_error(problem: Problem, draws: Mapping[str, Any]) -> float:
    """The RMSE of the draws' mean forecast. Each draw estimates the state for itself."""
    params = problem.as_array(draws)
    offsets = estimate_starts(problem, problem.test.first(problem.known), params)
    errors = run_errors(problem, problem.test, params, offsets)[problem.known :]
    return float(np.sqrt(np.mean(errors.mean(axis=2) ** 2)))


def run_errors(problem: Problem, windows: Windows, params: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Free runs less the readings, in units of error: (readings, channels, runs, windows).

    Args:
        params: (parameters, runs).
        offsets: (state size, runs, windows): each start's distance from its guess, in spreads.
    """
    starts = windows.guesses[:, None] + problem.state_spread[:, None, None] * offsets
    starts = np.maximum(starts, problem.state_floor)
    errors = free_run(problem.batch, starts, windows.actions, params) - windows.observations[:, :, None]
    errors /= problem.error_unit[:, None, None]
    return np.fmax(np.fmin(errors, DIVERGED, out=errors), -DIVERGED, out=errors)


def free_run(batch: Batch, starts: np.ndarray, actions: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Noise-free observations (steps + 1, channels, runs, windows) from starts (state size, runs, windows).

    A call for each step would spend its time in Python. So one pass leaps to the start of each of about
    √steps legs, and a second walks all the legs side by side.
    """
    (size, runs, windows), readings = starts.shape, len(actions) + 1
    length = math.isqrt(readings)
    count = -(-readings // length)
    padded = np.pad(actions, [(0, count * length - len(actions)), (0, 0), (0, 0)])
    legs = padded.reshape(count, length, -1, windows)

    checkpoints, repeated = [starts.reshape(size, -1)], params.repeat(windows, axis=1)
    for leg in legs[:-1]:
        checkpoints.append(batch.rollout(checkpoints[-1], leg, repeated).states)

    states = np.stack([each.reshape(starts.shape) for each in checkpoints], axis=2).reshape(size, -1)
    repeated, seen = params.repeat(count * windows, axis=1), []
    for action in legs.transpose(1, 2, 0, 3).reshape(length, -1, count * windows):
        seen.append(batch.observe(states, repeated).reshape(-1, runs, count, windows))
        states = batch.step(states, action, repeated).states
    return np.array(seen).transpose(3, 0, 1, 2, 4).reshape(count * length, -1, runs, windows)[:readings]


def estimate_starts(problem: Problem, windows: Windows, params: np.ndarray) -> np.ndarray:
    """The most probable start of each window under each parameter set, as `run_errors`' offsets.

    Offsets have a standard normal prior, which settles what the readings cannot, and the readings have
    Gaussian errors of unknown size. The first few readings are fitted first, since impacts and
    instability give a long run many false minima.
    """
    size, count = windows.guesses.shape
    offsets = np.zeros((params.shape[1], count, size))
    for share in STAGES:
        readings = math.ceil(share * len(windows.observations))
        offsets = _gauss_newton(problem, windows.first(readings), params, offsets)
    return offsets.transpose(2, 0, 1)


def _gauss_newton(problem: Problem, windows: Windows, params: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Improve offsets (draws, windows, state size), as many small problems at once."""
    draws, count, size = offsets.shape
    readings = windows.observations[..., 0].size

    def errors_at(offsets: np.ndarray) -> np.ndarray:
        """(trials, draws, windows, state size) to (trials, draws, windows, readings)."""
        flat = offsets.reshape(-1, count, size).transpose(2, 0, 1)
        errors = run_errors(problem, windows, np.tile(params, len(offsets)), flat)
        return np.moveaxis(errors.reshape(readings, -1, draws, count), 0, -1)

    def variance(errors: np.ndarray) -> np.ndarray:
        return np.mean(errors**2, axis=-1) + 1e-12

    errors = errors_at(offsets[None])[0]
    for _ in range(STATE_ITERATIONS):
        nudged = errors_at(offsets + DIFFERENCE * np.eye(size)[:, None, None])
        slopes = np.moveaxis(nudged - errors, 0, -2) / DIFFERENCE
        weight = variance(errors)[..., None, None]
        curvature = slopes @ slopes.swapaxes(-1, -2) + weight * np.eye(size)
        gradient = slopes @ errors[..., None] + weight * offsets[..., None]
        step = (np.linalg.pinv(curvature, hermitian=True) @ gradient)[..., 0]
        trials = offsets - STEP_LENGTHS[:, None, None, None] * step
        tried = errors_at(trials)
        costs = readings * np.log(variance(tried)) + np.sum(trials**2, axis=-1)
        best = costs.argmin(axis=0)[None, ..., None]
        offsets, errors = np.take_along_axis(trials, best, 0)[0], np.take_along_axis(tried, best, 0)[0]
        if np.max(costs[0] - costs.min(axis=0)) < 0.01:  # in twice the log-probability
            break
    return offsets
