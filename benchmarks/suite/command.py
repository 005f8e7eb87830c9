"""Benchmark both agents against Stable-Baselines3. An interrupted run resumes where it stopped."""

import argparse
from pathlib import Path

import gymnasium as gym

from benchmarks.suite import plan, report, results
from benchmarks.suite.contenders import CONTENDERS
from benchmarks.suite.plan import Job
from benchmarks.suite.running import run_all
from benchmarks.suite.scripts import FOLDER, run_scripts

RESULTS = FOLDER / "results" / "suite.jsonl"
PAGE = FOLDER.parent / "docs" / "benchmarks.md"


def main(argv: list[str] | None = None, environment: dict[str, str] | None = None) -> int:
    """Returns the exit status. `environment` is for the other folders' scripts."""
    parser = _parser()
    args = parser.parse_args(argv)
    try:
        jobs = choose_jobs(args)
    except (gym.error.Error, ImportError) as error:
        parser.error(str(error))
    if not jobs:
        parser.error("none of these agents plays any of these tasks")

    # Only the suite's own runs belong in the manual.
    local = args.quick or args.env or args.steps or args.seeds or args.output
    folder = args.output or FOLDER / "results" / "suite-local"
    path = folder / "suite.jsonl" if local else RESULTS
    failed: list[str] = []
    if not args.report:
        path.parent.mkdir(parents=True, exist_ok=True)
        if args.again:
            results.tidy(path, drop=set(jobs))
        failed += [
            f"{job.contender} on {job.task}, seed {job.seed}" for job in run_all(jobs, path, args.jobs)
        ]
        results.tidy(path)
    if not path.exists():
        print(f"There are no results in {path}.")
        return 1

    if local:
        print(f"\n{report.write_summary(folder, results.read(path), jobs)}\nResults and figures: {folder}")
    else:
        report.update_page(PAGE, results.read(path), plan.suite_jobs())
        print(f"Updated {PAGE}")
    if not (local or args.parts or args.agents or args.report or args.no_scripts):
        failed += run_scripts(environment)
    if failed:
        print("Failed:", *failed, sep="\n  ")
    return int(bool(failed))


def choose_jobs(args: argparse.Namespace) -> list[Job]:
    seeds = args.seeds or (2 if args.quick else plan.SEEDS)
    if args.env:
        jobs = plan.custom_jobs(args.env, args.agents, seeds)
    else:
        jobs = plan.quick_jobs(seeds) if args.quick else plan.suite_jobs(args.parts or plan.PARTS, seeds)
    jobs = [job for job in jobs if job.contender in (args.agents or CONTENDERS)]
    return list(dict.fromkeys(job._replace(cap=job.cap and (args.steps or job.cap)) for job in jobs))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, what = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    what("--quick", action="store_true", help="a few minutes of the suite")
    what("--parts", nargs="+", choices=plan.PARTS, metavar="PART", help="any of: %(choices)s")
    what("--env", nargs="+", metavar="ID", help="Gymnasium ids; module:Name-v0 imports the module first")
    add("--agents", nargs="+", choices=list(CONTENDERS), metavar="AGENT", help="any of: %(choices)s")
    add("--seeds", type=_positive, help=f"how many (default: {plan.SEEDS}, or 2 with --quick)")
    add("--steps", type=_positive, help="one budget for every contender, in place of its own")
    add("--jobs", type=_positive, default=1, help="runs at a time, each on one thread (default: 1)")
    add("--again", action="store_true", help="drop the chosen runs' results, and run them again")
    add("--report", action="store_true", help="run nothing; write the tables and figures")
    add("--no-scripts", action="store_true", help="skip the benchmarks in the other folders")
    add("--output", type=Path, metavar="FOLDER", help="write there, and leave the docs alone")
    return parser


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)
