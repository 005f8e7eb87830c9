"""How fitting and forecasting grow with a log's length, for each kind of log."""

import resource
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

from abc_agents import ABCThompson, PosteriorWarning
from benchmarks.recording import report, timed
from benchmarks.yardstick.regimes import counts, plants
from benchmarks.yardstick.regimes.trial import Trial

SIZES = 100, 1000, 10_000  # the first only compiles


def plant(make: Callable[[int], Trial], rows: int) -> Trial:
    with patch.multiple(plants, ROWS=rows, AHEAD=rows):
        return make(0)


def colony(rows: int) -> Trial:
    with patch.multiple(counts, AHEAD=rows):
        return counts.recorded("colony", 0, 30, rows, rows, lambda time, seen, rng: time // 15 % 2)


KINDS: dict[str, Callable[[int], Trial]] = {
    "a table with known inputs": partial(plant, plants.known_inputs),
    "missing readings": partial(plant, partial(plants.heater, "missing")),
    "a sensor that rounds": partial(plant, partial(plants.heater, "quantised")),
    "a stiff ODE at uneven times": partial(plant, plants.uneven_ode),
    "discrete parameters": partial(plant, plants.whole_numbers),
    "counts": colony,
}


def measure(trial: Trial) -> list[float]:
    """The CPU seconds of the fit, and of a forecast as long as the log."""
    agent = ABCThompson(simulator=trial.simulator, seed=0)
    return [
        timed(lambda: agent.observe(*trial.logs[0]).posterior)[1],
        timed(lambda: agent.forecast(*trial.test))[1],
    ]


def main() -> None:
    warnings.simplefilter("ignore", PosteriorWarning)
    results: dict[str, Any] = {}
    for name, make in KINDS.items():
        results[name] = dict(list(zip(SIZES, [measure(make(rows)) for rows in SIZES], strict=True))[1:])
    report("speed_logs", results | {"peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024})


if __name__ == "__main__":
    main()
