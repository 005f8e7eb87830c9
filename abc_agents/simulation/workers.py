"""Shares slow simulations among joblib's workers. Timing decides where work is done, never its result."""

import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any

import joblib
import numba
import numpy as np

from abc_agents.simulation.progress import count_steps, uncounted
from abc_envs.mujoco_faults import SILENCE

_WORTH_SENDING = 0.04  # seconds of work; joblib takes about 0.01 to hand any out
_CHUNK = 1.0  # seconds of work for each job, at most, between updates of the progress bar

_IN_WORKER: ContextVar[bool] = ContextVar("in_worker", default=False)


class Workers:
    """Splits work by columns.

    Args:
        n_jobs: As in joblib, where None defers to `joblib.parallel_config`.
        step_cost: The seconds that a step is expected to take, until some have been timed.
    """

    def __init__(self, n_jobs: int | None, step_cost: float) -> None:
        self.n_jobs, self._seconds = n_jobs, step_cost

    def share(
        self, work: Callable[..., Any], arrays: tuple[np.ndarray, ...], *rest: Any, steps: int = 0
    ) -> list[Any]:
        """`work(*arrays, *rest)` for runs of columns, in order. Narrow arrays repeat.

        Args:
            steps: The most that a column takes. 0 is for work that takes none, such as a reset.
        """
        n = max(array.shape[-1] for array in arrays)
        seconds = n * max(steps, 1) * self._seconds
        jobs = joblib.effective_n_jobs(self.n_jobs) if seconds > _WORTH_SENDING and not in_worker() else 1
        count = min(n, jobs * (1 + int(seconds / jobs / _CHUNK)))
        runs = [range(n * k // count, n * (k + 1) // count) for k in range(count)]
        # In a partial, or joblib would leave the arrays on one Dask worker, and they would be lost with it.
        calls = [partial(work, *(columns(array, run) for array in arrays), *rest) for run in runs]
        answers = map(_timed, calls) if jobs == 1 else _timed_by_workers(calls, self.n_jobs)
        results, spent = [], 0.0
        for (result, took), run in zip(answers, runs, strict=True):
            results.append(result)
            spent += took
            count_steps(len(run) * steps)
        if steps:
            self._seconds = spent / (n * steps)
        return results


def columns(array: np.ndarray, particles: np.ndarray | range) -> np.ndarray:
    """What these particles read of an array whose columns repeat."""
    if isinstance(particles, range) and particles.stop <= array.shape[-1]:
        return array[..., particles.start : particles.stop]
    return array.take(particles, axis=-1, mode="wrap")


def in_worker() -> bool:
    """Whether this is a share of some work, so that the other cores are taken."""
    return _IN_WORKER.get()


def jobs_for_long_work(n_jobs: int | None) -> int:
    """The workers that the user chose, by `n_jobs` or `joblib.parallel_config`, or else all cores."""
    chosen = n_jobs or joblib.parallel.get_active_backend()[1]
    jobs = joblib.effective_n_jobs(n_jobs)
    return jobs if chosen or jobs > 1 else numba.config.NUMBA_NUM_THREADS


def spread_out(calls: list[Callable[[], Any]], n_jobs: int) -> list[Any]:
    """The answer to each call, in order. The steps that they take are the caller's to count."""
    with uncounted():
        answers = map(_timed, calls) if len(calls) == 1 else _timed_by_workers(calls, n_jobs)
        return [result for result, _ in answers]


def _timed_by_workers(calls: list[Any], n_jobs: int | None) -> Iterable[tuple[Any, float]]:
    """Timed answers, in order. The multiprocessing backend neither streams them nor pickles a lambda."""
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    workers = joblib.Parallel(
        n_jobs, return_as="generator" if streams else "list", batch_size=1, max_nbytes=None
    )
    return workers(joblib.delayed(_as_worker)(joblib.wrap_non_picklable_objects(call)) for call in calls)


def _as_worker(call: Callable[[], Any]) -> tuple[Any, float]:
    token = _IN_WORKER.set(True)
    try:
        return _timed(call)
    finally:
        _IN_WORKER.reset(token)


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    with SILENCE:
        return call(), time.perf_counter() - began
