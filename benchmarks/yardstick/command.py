"""Measures the default agent on unfamiliar systems, and on twins that their simulators get wrong."""

import argparse
import contextlib
import io
from collections.abc import Sequence
from typing import Any

from benchmarks.recording import report
from benchmarks.yardstick.families import FAMILIES
from benchmarks.yardstick.generator import generate
from benchmarks.yardstick.scoring import Score, score_inference, score_returns, summarise
from benchmarks.yardstick.table import cell, table

SEEDS = {"right": 8, "twins": 4, "returns": 5}  # for each family, by part
TITLES = {"right": "Right simulators", "twins": "Wrong simulators", "returns": "Returns"}
DEVELOPMENT, REPORT = 0, 1000  # the first seeds


def measure(part: str, family: str, seed: int) -> Score:
    """One system's score, or the reason that it has none."""
    score: Score = {"family": family, "seed": seed}
    try:
        system = generate(family, seed, twin=part == "twins")
        score["system"] = system.describe()
        return score | (score_returns(system) if part == "returns" else score_inference(system))
    except Exception as error:  # whatever goes wrong on one system is a result
        return score | {"failure": f"{type(error).__name__}: {error}"}


def run(part: str, families: Sequence[str], seeds: Sequence[int], verbose: bool = False) -> dict[str, Any]:
    """A part's table, as a row for each family and one for all."""
    scores = []
    for family in families:
        for seed in seeds:
            scores.append(measure(part, family, seed))
            if verbose or "failure" in scores[-1]:
                print(part, _line(scores[-1]), flush=True)
    rows = {name: summarise(part, [s for s in scores if s["family"] == name]) for name in families}
    return rows | {"all": summarise(part, scores)}


def _line(score: Score) -> str:
    shown = {key: value for key, value in score.items() if key not in ("family", "seed", "system", "refused")}
    if "covered" in score:
        shown["covered"] = f"{sum(score['covered'])}/{len(score['covered'])}"
        shown["widths"] = f"{min(score['widths']):.2g}..{max(score['widths']):.2g}"
    shown |= shown.pop("named", {})
    figures = " ".join(f"{key}={cell(value)}" for key, value in shown.items() if value is not None)
    return f"{score['family']} {score['seed']} ({score.get('system', 'not generated')}): {figures}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.yardstick", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--seeds", type=int, metavar="N", help=f"for each family; by default {SEEDS}")
    parser.add_argument("--first-seed", type=int, default=REPORT, help="by default %(default)s, for reports")
    parser.add_argument(
        "--develop", action="store_const", const=DEVELOPMENT, dest="first_seed", help="start from seed 0"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="print a line for each system")
    options = parser.parse_args(arguments)
    if options.first_seed < 0 or (options.seeds is not None and options.seeds < 1):
        parser.error("--seeds must be at least 1, and --first-seed at least 0.")

    results = {}
    for part in options.parts:
        seeds = range(options.first_seed, options.first_seed + (options.seeds or SEEDS[part]))
        results[part] = run(part, options.families, seeds, options.verbose)
        print(f"\n{table(TITLES[part], results[part])}\n", flush=True)
    if vars(options) | {"verbose": False} == vars(parser.parse_args([])):
        with contextlib.redirect_stdout(io.StringIO()):  # the tables have said it
            report("yardstick", results)
