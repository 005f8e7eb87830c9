"""Fits each measured record with the default agent and with least squares, and compares their forecasts."""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.measured.records import RECORDS
from benchmarks.yardstick.fitting import fit, forecast_bands, posterior_errors
from benchmarks.yardstick.forecasting import Problem, forecast_error
from benchmarks.yardstick.least_squares import least_squares
from benchmarks.yardstick.table import table


def compare(problem: Problem, seed: int = 0) -> dict[str, Any]:
    """One row of the table."""
    agent, seconds = fit(problem, seed)
    mean, best = posterior_errors(problem, agent.posterior)
    rival = forecast_error(problem, least_squares(problem))
    bands = forecast_bands(problem, agent)
    return {
        "Mean forecast": mean,
        "best()": best,
        "Least squares": rival,
        "Ratio": mean / rival,
        "Misfit": bool(agent.posterior.misfit),
        "forecast()": bands["error"],
        "In 90% band, %": 100 * bands["covered"],
        "Its width": bands["width"],
        "CPU s": seconds,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.measured", description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="where the records are, as CSV files")
    parser.add_argument("--records", nargs="+", choices=RECORDS, default=list(RECORDS))
    parser.add_argument("--seed", type=int, default=0, help="the agent's")
    options = parser.parse_args(arguments)
    if options.data is None:
        print("The records are not part of this project. Their owners publish them:")
        print(*(f"  {name}: {RECORDS[name].source}" for name in options.records), sep="\n")
        print("Put them in a folder as docs/yardstick.md describes, and pass it with --data.")
        return
    try:
        problems = {
            f"{name}, {RECORDS[name].unit}": RECORDS[name].load(options.data) for name in options.records
        }
    except (OSError, ValueError) as error:
        parser.error(f"{error}\ndocs/yardstick.md lists the files and columns that --data must hold.")
    print(table("RMSE", {name: compare(problem, options.seed) for name, problem in problems.items()}))
