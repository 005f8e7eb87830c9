"""An epidemic fitted by the default agent, and by particle MCMC in the `particles` package.

That package needs NumPy 1, so it runs under another Python, which `--peer` names. Accuracy is the error in
the posterior's means and standard deviations, in standard deviations of a reference on a grid.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special, stats

from abc_agents import ABCThompson
from benchmarks.recording import report, timed
from benchmarks.yardstick.regimes.counts import POPULATION, epidemic

SEEDS, ITERATIONS = range(1000, 1016, 2), 1000
LENGTHS = 125, 250, 500, 1000  # at which the peer's chain is scored
_MARKS, _PARTICLES = 24, 400


def reference(cases: np.ndarray, lockdowns: np.ndarray, around: np.ndarray) -> np.ndarray:
    """Means and standard deviations on a grid, by a filter that is written for this very model."""
    rng, (low, high) = np.random.default_rng(0), np.clip(around, [0.2, 0.05], [0.6, 0.25])
    marks = low + (high - low) * (np.arange(_MARKS)[:, None] + 0.5) / _MARKS
    contact, recovery = (each.reshape(-1, 1) for each in np.meshgrid(*marks.T))
    susceptible, infected = (np.full((_MARKS**2, _PARTICLES), n) for n in (int(POPULATION) - 10, 10))
    total, rows = np.zeros(_MARKS**2), np.arange(_MARKS**2)[:, None]
    for count, lockdown in zip(cases.astype(int), lockdowns, strict=True):
        half = -np.expm1(-contact * (1 - 0.6 * lockdown) * infected / POPULATION) / 2
        weights = stats.binom.pmf(count, susceptible, half) + 1e-300
        total += np.log(weights.mean(axis=1))
        edges = weights.cumsum(axis=1) / weights.sum(axis=1, keepdims=True) + rows
        chosen = np.searchsorted(edges.ravel(), (np.arange(_PARTICLES) + rng.random()) / _PARTICLES + rows)
        susceptible, infected, half = (
            each.take(chosen, mode="clip") for each in (susceptible, infected, half)
        )
        new = np.minimum(
            count + rng.binomial(np.maximum(susceptible - count, 0), half / (1 - half)), susceptible
        )
        susceptible, infected = susceptible - new, infected + new - rng.binomial(infected, recovery)
    points, weights = np.c_[contact, recovery], special.softmax(total)
    return np.array([mean := weights @ points, np.sqrt(weights @ (points - mean) ** 2)])


def error(draws: np.ndarray, exact: np.ndarray) -> float:
    return float(
        np.sqrt(np.mean(((np.array([draws.mean(axis=0), draws.std(axis=0)]) - exact) / exact[1]) ** 2))
    )


def compare(seed: int, peer: str) -> dict[str, Any]:
    trial = epidemic(seed)
    cases, lockdowns = trial.logs[0]

    def fit() -> np.ndarray:
        agent = ABCThompson(simulator=trial.simulator, seed=seed).observe(cases, lockdowns, from_reset=True)
        return np.column_stack(list(agent.posterior.sample(4000).values()))

    fit()  # which compiles
    draws, seconds = timed(fit)
    exact = reference(cases[1:, 0], lockdowns, draws.mean(axis=0) + 5 * np.outer([-1, 1], draws.std(axis=0)))
    asked = json.dumps([cases[1:, 0].tolist(), lockdowns.tolist(), ITERATIONS, seed])
    script = Path(__file__).with_name("epidemic_peer.py")
    answer = subprocess.run([peer, "-I", script], input=asked, text=True, capture_output=True, check=True)
    chain, their_seconds = json.loads(answer.stdout)
    theirs = {
        f"particles, {n} iterations": [
            error(np.array(chain[n // 5 : n]), exact),
            their_seconds * n / ITERATIONS,
        ]
        for n in LENGTHS
    }
    return {"ours": [error(draws, exact), seconds], **theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON", help="one in which `pip install particles` was run")
    if (peer := parser.parse_args().peer) is None:
        return parser.print_help()
    runs = [compare(seed, peer) for seed in SEEDS]
    medians = {name: np.median([run[name] for run in runs], axis=0) for name in runs[0]}
    report("inference_epidemic", {name: {"error": row[0], "CPU s": row[1]} for name, row in medians.items()})


if __name__ == "__main__":
    main()
