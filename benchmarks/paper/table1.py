"""Table 1 of the ABC paper, with three controls and a column for `ABCThompson`'s defaults.

Each finished run is appended to a JSON-lines file, from which an interrupted table resumes.
"""

import argparse
import json
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from abc_agents.planning import LSPI, UCT
from abc_envs.paper import DOMAINS
from benchmarks.paper.protocol import Size, score

RESULTS = Path(__file__).parents[1] / "results"
QUICK = Size(
    runs=2,
    episodes=10,
    uct_episodes=1,
    real_steps=100,
    simulations=1000,
    uct=UCT(rollouts=20, depth=150),
    lspi=LSPI(trajectories=300, iterations=3),
)

PUBLISHED_COLUMNS = "LSPI-data", "LSPI-U", "UCT-U", "LSPI-Phi", "UCT-Phi"
CONTROLS = "random", "LSPI-prior", "UCT-prior", "LSPI-true", "UCT-true"
COLUMNS = *PUBLISHED_COLUMNS, *CONTROLS, "ABCThompson"
PUBLISHED = {
    "Acrobot": (-99, -100, -97, -100, -97),
    "CartPole": (25, 41, 87, 51, 78),
    "MountainCar": (-71, -56, -47, -47, -50),
    "Pendulum": (-0.9, -0.3, 0, -0.06, 0),
    "PuddleWorld": (-360, -142, -133, -237, -108),
}

Scores = dict[tuple[str, str], dict[int, float]]
"""By domain and column, then by run."""


def read(path: Path) -> Scores:
    """The runs so far. A line that an interruption cut short is dropped from the file."""
    scores: Scores = defaultdict(dict)
    text = path.read_text() if path.exists() else ""
    if (whole := text[: text.rfind("\n") + 1]) != text:
        path.write_text(whole)
    for record in map(json.loads, whole.splitlines()):
        scores[record["domain"], record["column"]][record["run"]] = record["score"]
    return scores


def complete(path: Path, size: Size, domains: list[str], columns: list[str], jobs: int = 1) -> None:
    """Do the runs that the file lacks."""
    done = read(path)
    missing = [(d, c, r) for r, d, c in product(range(size.runs), domains, columns) if r not in done[d, c]]
    values = Parallel(jobs, return_as="generator")(delayed(score)(*cell, size) for cell in missing)
    for count, (value, (domain, column, run)) in enumerate(zip(values, missing, strict=True), start=1):
        with path.open("a") as file:
            print(json.dumps({"domain": domain, "column": column, "run": run, "score": value}), file=file)
        print(f"{count}/{len(missing)} {domain} {column} run {run}: {value:.4g}", flush=True)


def cell(runs: dict[int, float], published: float | None = None) -> str:
    """Mean ± standard error, then the paper's figure, marked if it is over two standard errors better."""
    if len(runs) < 2:
        return "not run"
    values = list(runs.values())
    mean, error = np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))
    digits = 3 if abs(mean) < 1 else 1
    text = f"{mean:.{digits}f} ± {error:.{digits}f}"
    return text if published is None else f"{text} ({published:g}){' !' * bool(mean + 2 * error < published)}"


def tables(scores: Scores) -> str:
    """The published columns, then the controls and the agent, in Markdown."""
    lines = []
    for columns in PUBLISHED_COLUMNS, COLUMNS[len(PUBLISHED_COLUMNS) :]:
        rows = [["Domain", *columns], ["---"] * (1 + len(columns))]
        for domain in DOMAINS:
            published = dict(zip(PUBLISHED_COLUMNS, PUBLISHED[domain], strict=True))
            rows.append([domain, *(cell(scores[domain, c], published.get(c)) for c in columns)])
        lines += [f"| {' | '.join(row)} |" for row in rows] + [""]
    counts = sorted({len(runs) for runs in scores.values() if runs})
    note = f"Mean ± standard error over {' or '.join(map(str, counts))} runs (the paper's figure)."
    return "\n".join([*lines, note, "! marks a cell more than two standard errors below the paper's."])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small table, to check that all of it works")
    parser.add_argument("--domains", nargs="+", choices=DOMAINS, default=list(DOMAINS))
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--results", type=Path, help="the file to resume; name a new one to start afresh")
    args = parser.parse_args()
    path = args.results or RESULTS / ("table1_quick.jsonl" if args.quick else "table1.jsonl")
    complete(path, QUICK if args.quick else Size(), args.domains, args.columns, args.jobs)
    print(tables(read(path)))


if __name__ == "__main__":
    main()
