"""Measures the default agent on logs and systems as they come."""

import argparse
import json
from typing import Any

import numpy as np

from benchmarks.recording import RESULTS
from benchmarks.yardstick.command import DEVELOPMENT, REPORT
from benchmarks.yardstick.regimes import REGIMES, WITH_EXACT
from benchmarks.yardstick.regimes.trial import score
from benchmarks.yardstick.scoring import coverage
from benchmarks.yardstick.table import table

TRIALS, EXACT_TRIALS = 200, 20


def measure(name: str, seeds: range, verbose: bool) -> dict[str, Any]:
    scores, compared = [], seeds[:EXACT_TRIALS]
    for seed in seeds:
        scores.append(score(REGIMES[name](seed), seed, seed in compared))
        if verbose:
            print(name, seed, scores[-1], flush=True)
    others = [score(WITH_EXACT[name](seed), seed, True) for seed in compared] if name in WITH_EXACT else []
    ratios = [ratio for each in scores + others for ratio in each["ratios"]]
    covered, error = coverage([each["covered"] for each in scores])
    shares = {
        key: 100 * float(np.mean([each[key] for each in scores])) for key in ("misfit", "unsure", "band")
    }
    return {
        "Coverage, %": covered,
        "±": error,
        "Width over exact": float(np.median(ratios)) if ratios else None,
        "False misfits, %": shares["misfit"],
        "Unsure, %": shares["unsure"],
        "In band, %": shares["band"],
        "Median CPU s": float(np.median([each["seconds"] for each in scores])),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.yardstick.regimes", description=__doc__)
    parser.add_argument("--regimes", nargs="+", choices=REGIMES, default=list(REGIMES))
    parser.add_argument("--trials", type=int, default=TRIALS)
    parser.add_argument("--develop", action="store_true", help="start from seed 0, not from the report's")
    parser.add_argument("-v", "--verbose", action="store_true", help="print a line for each trial")
    options = parser.parse_args(arguments)
    first, rows, path = DEVELOPMENT if options.develop else REPORT, {}, RESULTS / "yardstick_regimes.json"
    for name in options.regimes:
        rows[name] = measure(name, range(first, first + options.trials), options.verbose)
        if not options.develop and options.trials == TRIALS:
            earlier = json.loads(path.read_text()) if path.exists() else {}
            rounded = {key: value and round(value, 2) for key, value in rows[name].items()}
            path.write_text(json.dumps(earlier | {name: rounded}, indent=1) + "\n")
    print(table("Regime", rows))


if __name__ == "__main__":
    main()
