"""How the benchmark scripts time work and keep their results."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least CPU time of several calls. The first may pay for compiling."""
    return min(timed(work)[1] for _ in range(repeats))


def timed(work: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> tuple[Any, float]:
    """What `work` returns, and how long it took."""
    began = clock()
    return work(), clock() - began


def report(name: str, results: dict[str, Any]) -> None:
    """Print `results`, and write them to benchmarks/results/<name>.json."""
    text = json.dumps(results, default=lambda array: array.tolist())
    results = json.loads(text, parse_float=lambda number: float(f"{float(number):.5g}"))
    for key, value in results.items():
        print(f"{key}: {value}")
    (RESULTS / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")
