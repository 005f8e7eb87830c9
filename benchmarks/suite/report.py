"""Writes the tables into a page, between its marker comments, and saves the figures."""

import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.suite import plots, tables
from benchmarks.suite.estimates import best_baseline, grouped
from benchmarks.suite.plan import CURVES, Job
from benchmarks.suite.results import Results, Run

_GENERATED = re.compile(r"(<!-- begin (\S+) -->\n).*?(<!-- end \2 -->)", re.DOTALL)


def update_page(page: Path, results: Results, jobs: Sequence[Job]) -> None:
    """Bring the manual's page and its images up to date with the results of `jobs`."""
    page.write_text(fill(page.read_text(encoding="utf-8"), sections(results, jobs)), encoding="utf-8")
    save_figures(runs_of(results, jobs), page.parent / "images")


def sections(results: Results, jobs: Sequence[Job]) -> dict[str, str]:
    """The generated text of the page, by the name of its marker."""
    runs = runs_of(results, jobs)
    return {
        "ratios": tables.ratios(runs, jobs),
        "thresholds": tables.thresholds(runs),
        "threshold-sharing": tables.sharing([run for run in runs if run.job.to_threshold]),
        "curve-sharing": tables.sharing([run for run in runs if not run.job.to_threshold]),
        "wins": tables.sb3_wins(runs),
        "caps": tables.caps(jobs),
        "missing": tables.missing(runs, jobs),
        "machines": tables.machines(results),
    } | {part: _curve_section(runs, part, "images/") for part in CURVES}


def write_summary(folder: Path, results: Results, jobs: Sequence[Job]) -> str:
    """Write a page and figures for a quick or custom run. Returns the page."""
    runs = runs_of(results, jobs)
    blocks = []
    if grouped(runs, "threshold"):
        blocks += ["## Cost to reach a threshold", tables.thresholds(runs)]
        blocks += ["The best baseline's cost over ABCThompson's:", tables.ratios(runs, jobs)]
    for part in _curve_parts(runs):
        blocks += [f"## Return at the end: {part}", _curve_section(runs, part, "")]
    summary = "\n\n".join([*blocks, tables.sharing(runs)]) + "\n"
    (folder / "summary.md").write_text(summary, encoding="utf-8")
    save_figures(runs, folder)
    return summary


def fill(page: str, texts: dict[str, str]) -> str:
    """`page` with new text between each `<!-- begin name -->` and `<!-- end name -->`."""
    return _GENERATED.sub(lambda found: f"{found[1]}\n{texts[found[2]]}\n\n{found[3]}", page)


def save_figures(runs: Sequence[Run], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    costs = {
        task: found for task, found in tables.threshold_costs(runs).items() if best_baseline(found, "cpu")
    }
    if costs:
        plots.headline(costs).savefig(folder / "headline.png", dpi=150)
    for part in _curve_parts(runs):
        plots.curves(grouped(runs, part)).savefig(folder / f"curves-{part}.png", dpi=110)


def runs_of(results: Results, jobs: Sequence[Job]) -> list[Run]:
    """The finished runs among `jobs`, in that order."""
    return [results.runs[job] for job in jobs if job in results.runs]


def _curve_parts(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(run.job.part for run in runs if not run.job.to_threshold))


def _curve_section(runs: Sequence[Run], part: str, folder: str) -> str:
    if not grouped(runs, part):
        return "Not measured."
    return "\n\n".join(
        [
            tables.returns(runs, part),
            "Real steps / simulated steps / CPU time behind those returns:",
            tables.spending(runs, part),
            f"![Return against real steps and against CPU time]({folder}curves-{part}.png)",
        ]
    )
