"""The results file: JSON lines, one for each run and one for each set of versions and hardware."""

import hashlib
import json
import os
import platform
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.suite.plan import Job
from benchmarks.suite.scoring import Point

_PACKAGES = "abc-agents stable-baselines3 sb3-contrib rl_zoo3 gymnasium torch numba numpy scipy"


class Run(NamedTuple):
    job: Job
    points: list[Point]
    startup: float | None  # CPU seconds before learning began, if the run had a process of its own
    load: float  # the machine's one-minute load average as the run ended
    waiting: float  # wall time over CPU time: 1 on a core of its own
    machine: str = ""


class Results(NamedTuple):
    runs: dict[Job, Run]
    machines: dict[str, dict[str, Any]]


def read(path: Path) -> Results:
    """Everything in the file. Of two rows for one job, the later counts."""
    results = Results({}, {})
    for line in path.read_text().splitlines() if path.exists() else []:
        try:
            row = json.loads(line)
        except json.JSONDecodeError:  # cut off by an interruption, so that run is done again
            continue
        if "job" in row:
            job = Job(*row["job"])
            results.runs[job] = Run(**row | {"job": job, "points": [Point(*p) for p in row["points"]]})
        else:
            results.machines[row.pop("machine")] = row
    return results


def append(path: Path, run: Run) -> None:
    """Add a run made on this machine."""
    name, machine = this_machine()
    lines = [] if name in read(path).machines else [_line({"machine": name} | machine)]
    if path.exists() and path.read_text()[-1:] not in ("", "\n"):
        lines.insert(0, "\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write("".join([*lines, _line(run._replace(machine=name)._asdict())]))


def tidy(path: Path, drop: Collection[Job] = ()) -> None:
    """Rewrite the file in order, without the jobs to `drop` or the rows that later ones replaced."""
    if not path.exists():
        return
    found, machines = read(path)
    runs = {job: run for job, run in found.items() if job not in drop}
    rows = [{"machine": name} | machines[name] for name in sorted({run.machine for run in runs.values()})]
    draft = path.with_suffix(".draft")
    draft.write_text("".join(map(_line, rows + [runs[job]._asdict() for job in sorted(runs)])))
    draft.replace(path)


def this_machine() -> tuple[str, dict[str, Any]]:
    """A short name for this hardware with these versions, and their description."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    machine = {
        "cpu": names[0] if names else platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"Python": platform.python_version()}
        | {name: version(name) for name in _PACKAGES.split()},
    }
    return hashlib.sha256(json.dumps(machine).encode()).hexdigest()[:6], machine


def _line(row: dict[str, Any]) -> str:
    return json.dumps(_rounded(row), separators=(",", ":")) + "\n"


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value
