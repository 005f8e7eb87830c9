"""Do the default posterior's 90% intervals hold the truth, and is a wrong simulator reported?"""

import argparse
import warnings
from typing import Any

import numpy as np

from abc_agents import PosteriorWarning
from benchmarks.inference.references import REFERENCES
from benchmarks.inference.regimes import MISSPECIFIED, WELL_SPECIFIED, Regime
from benchmarks.recording import report, timed

FIRST_SEED = 10_000  # the tests use the low ones


def trial(name: str, regime: Regime, seed: int) -> dict[str, Any]:
    truth, episodes = regime.trial(seed)
    posterior, seconds = timed(lambda: regime.posterior(episodes, seed))
    low, high = np.array([posterior.interval()[parameter] for parameter in regime.scored]).T
    values = np.array([truth[parameter] for parameter in regime.scored])
    reference = REFERENCES[name](regime, truth, episodes) if name in REFERENCES else np.nan
    return {
        "covered": (low <= values) & (values <= high),
        "width": (high - low) / values,
        "ratio": (high - low) / reference,
        "misfit": posterior.misfit,
        "seconds": seconds,
    }


def summarise(name: str, regime: Regime, trials: int) -> dict[str, Any]:
    trial(name, regime, 0)  # compiles
    rows = [trial(name, regime, FIRST_SEED + i) for i in range(trials)]
    column = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return {
        "trials": trials,
        "coverage %": 100 * column["covered"].mean(axis=0),
        "median width %": 100 * np.median(column["width"], axis=0),
        "width over reference": np.median(column["ratio"], axis=0) if name in REFERENCES else None,
        "misfit reported %": 100 * column["misfit"].mean(),
        "CPU s, median and 95th percentile": np.quantile(column["seconds"], [0.5, 0.95]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials = parser.parse_args().trials
    warnings.simplefilter("ignore", PosteriorWarning)
    regimes = WELL_SPECIFIED | MISSPECIFIED
    report(
        "inference_calibration", {name: summarise(name, regime, trials) for name, regime in regimes.items()}
    )


if __name__ == "__main__":
    main()
