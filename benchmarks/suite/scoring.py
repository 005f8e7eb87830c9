"""Scores a policy on fixed start states, and keeps the points of a learning curve."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from benchmarks.suite.tasks import System

FIRST_START = 1000
"""Scoring episode i starts from `reset(seed=FIRST_START + i)`, for every contender and every seed."""

Predict = Callable[..., tuple[Any, Any]]
"""SB3's `predict(observations, state, episode_start, deterministic)`."""


class Point(NamedTuple):
    """A policy's score, and what it cost to get."""

    steps: int  # real steps
    score: float  # the mean return of the scoring episodes
    cpu: float  # seconds of learning and planning, up to the first action
    acting: float  # further seconds in `predict`, for each scoring episode
    simulated: int  # simulated steps, up to the first action


class Curve:
    """The points of one run.

    Args:
        system: Where policies are scored.
        episodes: How many episodes make a score.
        threshold: A score at which the run should stop.
    """

    def __init__(self, system: System, episodes: int, threshold: float | None = None) -> None:
        self.points: list[Point] = []
        self.startup = 0.0
        self._envs = [system.real_env() for _ in range(episodes)]
        self._threshold = threshold

    @property
    def reached(self) -> bool:
        return self._threshold is not None and any(point.score >= self._threshold for point in self.points)

    def begin(self) -> None:
        """Note the process's CPU time so far, which went on imports, compiling and warming up."""
        self.startup = time.process_time()

    def add(
        self, predict: Predict, steps: int, cpu: float, simulated: int = 0, together: bool = True
    ) -> None:
        """Score a policy. One that plans should not play `together`: it would plan for finished episodes."""
        numbers = range(len(self._envs))
        returns, acting = [], 0.0
        for group in [numbers] if together else [[i] for i in numbers]:
            totals, seconds = play(predict, [self._envs[i] for i in group], [FIRST_START + i for i in group])
            returns += totals
            acting += seconds
        self.points.append(Point(steps, float(np.mean(returns)), cpu, acting / len(returns), simulated))


def play(predict: Predict, envs: Sequence[gym.Env], seeds: Sequence[int]) -> tuple[list[float], float]:
    """The return of one episode in each env, and the CPU seconds spent in `predict`."""
    space, count = envs[0].observation_space, len(envs)
    seen = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)]
    totals, playing = [0.0] * count, set(range(count))
    state, starts, seconds = None, np.ones(count, dtype=bool), 0.0
    while playing:
        empty: Any = create_empty_array(space, count)
        batch = concatenate(space, seen, empty)
        before = time.process_time()
        actions, state = predict(batch, state, starts, True)
        seconds += time.process_time() - before
        starts = np.zeros(count, dtype=bool)
        for i in list(playing):
            seen[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
            totals[i] += float(reward)
            if terminated or truncated:
                playing.remove(i)
    return totals, seconds


def checkpoints(first: int, last: int, per_decade: int) -> list[int]:
    """Step counts evenly spaced on a log axis, from `first` or just above it, ending on `last`."""
    powers = range(int(np.ceil(per_decade * np.log10(first))), int(np.ceil(per_decade * np.log10(last))))
    return sorted({min(round(10 ** (power / per_decade)), last) for power in powers} | {last})
