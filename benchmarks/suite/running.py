"""Runs jobs through joblib, and writes each result as it arrives."""

import os
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from joblib import Parallel, delayed
from joblib.externals.loky import ProcessPoolExecutor
from tqdm import tqdm

from benchmarks.suite import contenders, results
from benchmarks.suite.plan import THRESHOLDS, Job
from benchmarks.suite.results import Run
from benchmarks.suite.scoring import Curve


def run_all(jobs: Sequence[Job], path: Path, workers: int = 1) -> list[Job]:
    """Run the jobs that the file lacks for this machine and these versions. Returns those that failed."""
    here = results.this_machine()[0]
    done = {job for job, run in results.read(path).runs.items() if run.machine == here}
    todo, failed = [job for job in jobs if job not in done], []
    outcomes = Parallel(workers, return_as="generator_unordered", batch_size=1)(map(delayed(_attempt), todo))
    with tqdm(total=len(jobs), initial=len(jobs) - len(todo), unit="run") as bar:
        for job, outcome in outcomes:
            if isinstance(outcome, Run):
                results.append(path, outcome)
            else:
                failed.append(job)
                bar.write(f"{job} failed:\n{outcome}")
            bar.set_postfix_str(f"{job.contender} on {job.task}", refresh=False)
            bar.update()
    return failed


def measure(job: Job) -> Run:
    """Run one job in this process."""
    wall, cpu = time.perf_counter(), time.process_time()
    curve = Curve(job.system, job.episodes, THRESHOLDS[job.task] if job.to_threshold else None)
    contenders.train(job.contender, job.system, job.marks, curve)
    waiting = (time.perf_counter() - wall) / (time.process_time() - cpu)
    load = os.getloadavg()[0] if hasattr(os, "getloadavg") else 0.0
    startup = curve.startup if job.to_threshold else None
    return Run(job, curve.points, startup, round(load, 1), round(waiting, 1))


def measure_in_new_process(job: Job) -> Run:
    """Run one job in a new interpreter, so that its start-up can be timed. A "cold" one has to compile."""
    with TemporaryDirectory() as empty:
        caches = {"NUMBA_CACHE_DIR": empty} if job.part == "cold" else {}
        with ProcessPoolExecutor(1, env=caches) as pool:
            return pool.submit(measure, job).result()


def _attempt(job: Job) -> tuple[Job, Run | str]:
    try:
        return job, measure_in_new_process(job) if job.to_threshold else measure(job)
    except Exception:  # one failure must not lose the other runs
        return job, traceback.format_exc()
