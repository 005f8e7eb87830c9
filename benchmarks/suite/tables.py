"""The tables and lists of docs/benchmarks.md, each made from the runs."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import median

from benchmarks.suite.contenders import CONTENDERS
from benchmarks.suite.estimates import (
    Cost,
    advantage,
    best_baseline,
    cost_to_threshold,
    estimate,
    final_score,
    grouped,
    seconds,
)
from benchmarks.suite.formatting import amount, interval, score, table, text, times
from benchmarks.suite.plan import CURVES, THRESHOLDS, Job
from benchmarks.suite.results import Results, Run
from benchmarks.suite.zoo_settings import tuned_budget

GOALS = {"steps": 30, "cpu": 5}

# A run that took this much longer on the clock than on the CPU was waiting for a core.
_WAITING = 1.2


def threshold_costs(runs: Sequence[Run], part: str = "threshold") -> dict[str, dict[str, Cost]]:
    """Each contender's cost, by task."""
    return {
        task: {name: cost_to_threshold(seeds) for name, seeds in contenders.items()}
        for task, contenders in grouped(runs, part).items()
    }


def ratios(runs: Sequence[Run], jobs: Sequence[Job] = ()) -> str:
    """The best baseline's cost over ABCThompson's, beside the goals. Flags tasks that lack some `jobs`."""
    cold, lacking = threshold_costs(runs, "cold"), set(jobs) - {run.job for run in runs}
    unsure = {job.task for job in lacking if job.part == "threshold" and CONTENDERS[job.contender].algorithm}
    rows = []
    for task, costs in threshold_costs(runs).items():
        if "abc" in costs:
            cells = [_ratio(costs, costs["abc"], measure) for measure in ("steps", "cpu", "process")]
            first = _ratio(costs, cold[task]["abc"], "process") if task in cold else "not measured"
            rows.append([text(task) + " †" * (task in unsure), *cells, first])
    header = [f"Real steps (goal {GOALS['steps']}×)", f"CPU time (goal {GOALS['cpu']}×)", "Whole process"]
    note = "\n\n† Some baselines or seeds were not measured, and could lower the ratio." * bool(unsure)
    return table(["Task", *header, "Whole process, first compile"], rows) + note


def _ratio(costs: dict[str, Cost], ours: Cost, measure: str) -> str:
    if not (rival := best_baseline(costs, measure)):
        return "not measured"
    theirs, own = getattr(costs[rival], measure).value, getattr(ours, measure).value
    if math.isinf(own) or math.isinf(theirs):
        return f"{'ABCThompson' if math.isinf(own) else 'SB3'} did not reach it"
    missed = ", **short of the goal**" if theirs / own < GOALS.get(measure, 0) else ""
    return f"{times(theirs / own)} ({CONTENDERS[rival].label}){missed}"


def thresholds(runs: Sequence[Run]) -> str:
    """Everything that each contender spent to reach each threshold."""
    cold = threshold_costs(runs, "cold")
    rows = []
    for task, costs in threshold_costs(runs).items():
        for index, (name, cost) in enumerate(costs.items()):
            first = cold.get(task, {}).get(name)
            process = amount(cost.process.value) + (f" ({amount(first.process.value)})" if first else "")
            spent = [interval(cost.steps, amount), amount(cost.simulated.value), interval(cost.cpu, amount)]
            rows.append(
                [
                    "" if index else f"{text(task)} ({THRESHOLDS[task]})".replace("(-", "(−"),
                    CONTENDERS[name].label,
                    f"{cost.reached} of {cost.seeds}",
                    *([*spent, process] if math.isfinite(cost.steps.value) else ["–"] * 4),
                ]
            )
    header = ["Seeds that reach it", "Real steps", "Simulated steps", "CPU s", "Process s (first compile)"]
    return table(["Task (threshold)", "Contender", *header], rows)


def returns(runs: Sequence[Run], part: str) -> str:
    """Each contender's return at its cap."""
    most = max(Counter(run.job._replace(seed=0) for run in runs).values(), default=0)

    def cell(seeds: list[Run]) -> str:
        return interval(final_score(seeds), score) + (f" (n={len(seeds)})" if len(seeds) < most else "")

    return _by_contender_and_task(runs, part, cell)


def spending(runs: Sequence[Run], part: str) -> str:
    """Real steps, simulated steps and CPU seconds at each contender's cap."""

    def cell(seeds: list[Run]) -> str:
        ends = [(p.steps, p.simulated, seconds(p)) for p in (run.points[-1] for run in seeds)]
        real, simulated, cpu = (amount(estimate(values).value) for values in zip(*ends, strict=True))
        return f"{real} / {simulated} / {cpu} s"

    return _by_contender_and_task([run for run in runs if run.job.contender != "random"], part, cell)


def _by_contender_and_task(runs: Sequence[Run], part: str, cell: Callable[[list[Run]], str]) -> str:
    tasks = grouped(runs, part)
    rows = [
        [contender.label, *(cell(found[name]) if name in found else "" for found in tasks.values())]
        for name, contender in CONTENDERS.items()
        if any(name in found for found in tasks.values())
    ]
    return table(["", *map(text, tasks)], rows)


def sb3_wins(runs: Sequence[Run]) -> str:
    """Every task on which a baseline ends above one of our agents, with the one that leads by most."""
    rows = []
    for part in CURVES:
        for task, found in grouped(runs, part).items():
            for ours in (name for name in ("abc", "bcr") if name in found):
                leads = [
                    (lead, name)
                    for name, seeds in found.items()
                    if CONTENDERS[name].algorithm and (lead := advantage(seeds, found[ours]))
                ]
                if leads and max(leads)[0].value > 0:
                    lead, name = max(leads)
                    shown = f"**{interval(lead, score)}**" if lead.low > 0 else interval(lead, score)
                    rows.append([CONTENDERS[ours].label, text(task), CONTENDERS[name].label, shown])
    header = ["Our agent", "Task", "Beaten by", "Lead in return"]
    return table(header, sorted(rows, key=lambda row: row[0])) if rows else "None in these results."


def caps(jobs: Sequence[Job]) -> str:
    """The baselines' caps in the learning curves, beside the steps that the Zoo gives them."""
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    names = [name for name, contender in CONTENDERS.items() if contender.algorithm and contender.learns]
    for job in jobs:
        if job.contender in names and not job.to_threshold:
            budget = tuned_budget(str(CONTENDERS[job.contender].algorithm), job.task)
            cells[job.task][job.contender] = amount(job.cap) + (
                f" of {amount(budget)}" if budget else ", untuned"
            )
    rows = [[text(task), *(found.get(name, "") for name in names)] for task, found in cells.items()]
    return table(["Task", *(CONTENDERS[name].label for name in names)], rows)


def missing(runs: Sequence[Run], jobs: Sequence[Job]) -> str:
    """The suite's runs that the results lack."""
    done = {run.job for run in runs}
    planned = Counter(job[:3] for job in jobs)
    tasks: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (part, task, name), count in Counter(job[:3] for job in jobs if job not in done).items():
        some = f" ({count} of {planned[part, task, name]} seeds)" if count < planned[part, task, name] else ""
        tasks[part, name].append(text(task) + some)
    if not tasks:
        return f"The results hold all {len(jobs)} runs of the suite."
    rows = [[f"`{part}`", CONTENDERS[name].label, ", ".join(ids)] for (part, name), ids in tasks.items()]
    lead = f"The results hold {len(done)} of the suite's {len(jobs)} runs. These were not measured:"
    return f"{lead}\n\n{table(['Part', 'Contender', 'Tasks'], rows)}"


def sharing(runs: Sequence[Run]) -> str:
    """Whether these runs had a core to themselves."""
    if not runs:
        return ""
    shared = [run for run in runs if run.waiting > _WAITING]
    load = f"median load average {median(run.load for run in runs):.1f}"
    if not shared:
        return f"Each of these {len(runs)} runs had a core to itself ({load})."
    counts = Counter(CONTENDERS[run.job.contender].label for run in shared)
    whose = " (" + ", ".join(f"{n} of {name}" for name, n in counts.items()) + ")" if len(counts) < 6 else ""
    return (
        f"**CPU times come from shared cores** in {len(shared)} of these {len(runs)} runs{whose}, with "
        f"{load}. Waiting is not counted, but shared caches slow a run down. Step counts are unaffected."
    )


def machines(results: Results) -> str:
    """The hardware and versions behind the runs."""
    lines = []
    for name, count in Counter(run.machine for run in results.runs.values()).items():
        machine = results.machines[name]
        versions = ", ".join(f"{package} {number}" for package, number in machine["versions"].items())
        hardware = f"{machine['cpu']}, {machine['cores']} cores, {machine['system']}"
        lines.append(f"- {count} runs: {text(hardware)}. {text(versions)}.")
    return "\n".join(lines)
