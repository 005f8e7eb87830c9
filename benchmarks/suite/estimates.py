"""Turns the runs of several seeds into interquartile means with bootstrap intervals."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks.suite.contenders import CONTENDERS
from benchmarks.suite.plan import THRESHOLDS
from benchmarks.suite.results import Run
from benchmarks.suite.scoring import Point

_RESAMPLES = 4000

Grouped = dict[str, dict[str, list[Run]]]
"""Each seed's run, by task and contender."""


class Estimate(NamedTuple):
    """An interquartile mean and its 95% interval."""

    value: float
    low: float
    high: float


class Cost(NamedTuple):
    """What a contender spent to reach a threshold. A seed that never did counts as infinite."""

    steps: Estimate
    simulated: Estimate
    cpu: Estimate
    process: Estimate  # `cpu`, and the start of the process too
    reached: int
    seeds: int


def estimate(values: Iterable[float]) -> Estimate:
    """The mean without the lowest and highest quarters, with a percentile bootstrap over the values."""
    sample = np.sort(np.array(list(values), dtype=float))
    resamples = np.random.default_rng(0).choice(sample, (_RESAMPLES, len(sample)))
    # Not interpolated, which would turn an infinite cost into NaN.
    low, high = np.quantile(stats.trim_mean(resamples, 0.25, axis=1), [0.025, 0.975], method="nearest")
    return Estimate(float(stats.trim_mean(sample, 0.25)), float(low), float(high))


def grouped(runs: Iterable[Run], part: str) -> Grouped:
    """One part's runs. Tasks keep the order they come in, and contenders take that of `CONTENDERS`."""
    tasks: Grouped = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if run.job.part == part:
            tasks[run.job.task][run.job.contender].append(run)
    return {
        task: {name: found[name] for name in CONTENDERS if name in found} for task, found in tasks.items()
    }


def seconds(point: Point) -> float:
    """CPU time to learn and then play one episode, so that a planner cannot hide its work in `predict`."""
    return point.cpu + point.acting


def cost_to_threshold(runs: Sequence[Run]) -> Cost:
    """The cost of the first point at which each run scored its task's threshold."""
    costs: list[tuple[float, ...]] = []
    for run in runs:
        if point := next((p for p in run.points if p.score >= THRESHOLDS[run.job.task]), None):
            costs.append((point.steps, point.simulated, seconds(point), seconds(point) + (run.startup or 0)))
    reached = len(costs)
    costs += [(math.inf,) * 4] * (len(runs) - reached)
    steps, simulated, cpu, process = map(estimate, zip(*costs, strict=True))
    return Cost(steps, simulated, cpu, process, reached, len(runs))


def best_baseline(costs: dict[str, Cost], measure: str) -> str | None:
    """The SB3 algorithm with the least of one of `Cost`'s measures."""
    names = [name for name in costs if CONTENDERS[name].algorithm]
    return min(names, key=lambda name: getattr(costs[name], measure).value, default=None)


def final_score(runs: Sequence[Run]) -> Estimate:
    return estimate(run.points[-1].score for run in runs)


def advantage(runs: Sequence[Run], others: Sequence[Run]) -> Estimate | None:
    """How far `runs` end above `others`, seed by seed: a seed fixes the physics, which so cancels out."""
    theirs = {run.job.seed: run.points[-1].score for run in others}
    gaps = [run.points[-1].score - theirs[run.job.seed] for run in runs if run.job.seed in theirs]
    return estimate(gaps) if gaps else None


def learning_curve(runs: Sequence[Run]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Real steps (points,), CPU seconds (points,), and the score with its interval (3, points)."""
    marks = list(zip(*(run.points for run in runs), strict=False))
    steps = np.array([estimate(point.steps for point in mark).value for mark in marks])
    cpu = np.array([estimate(map(seconds, mark)).value for mark in marks])
    return steps, cpu, np.array([estimate(point.score for point in mark) for mark in marks]).T
