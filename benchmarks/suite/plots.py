"""The figures of docs/benchmarks.md."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from benchmarks.suite.contenders import CONTENDERS
from benchmarks.suite.estimates import Cost, Grouped, best_baseline, learning_curve
from benchmarks.suite.formatting import amount, times
from benchmarks.suite.plan import THRESHOLDS
from benchmarks.suite.results import Run

# Contenders that take no real step are level lines. Their dashes tell them apart without colour.
_DASHES: dict[str, Any] = {
    "ppo-default": (0, (5, 2)),
    "ppo-randomised": (0, (5, 2, 1, 2)),
    "plan-default": (0, (3, 2)),
    "plan-true": (0, (1, 1.5)),
    "random": "solid",
}
_MARKERS = dict(zip(CONTENDERS, "ohs^Dv<>P*x", strict=True))


def headline(costs: dict[str, dict[str, Cost]]) -> Figure:
    """Real steps and CPU time to reach each threshold, for ABCThompson and the baselines."""
    figure = Figure(figsize=(10, 1.5 + 0.62 * len(costs)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, measure, title in zip(panels, ("steps", "cpu"), ("Real steps", "CPU seconds"), strict=True):
        for row, found in enumerate(costs.values()):
            _draw_costs(axes, row, found, measure)
        _style(axes)
        axes.set_title(f"{title} to reach the threshold", loc="left", fontweight="bold")
        axes.grid(axis="y", visible=False)
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
    labels = [f"{task}\nreturn ≥ {THRESHOLDS[task]}".replace(" -", " −") for task in costs]
    panels[0].set_yticks(range(len(costs)), labels)
    panels[0].set_ylim(len(costs) - 0.5, -0.6)
    _legend(figure)
    note = (
        "ABCThompson is given a simulator, with a prior centred on the true physics. SB3 is not, and uses "
        "RL Zoo's settings.\n"
        "Interquartile means with 95% intervals. CPU time leaves out imports and compiling."
    )
    figure.supxlabel(note, fontsize=8.5, color="#555555")
    return figure


def _draw_costs(axes: Axes, row: int, costs: dict[str, Cost], measure: str) -> None:
    shown = {
        name: getattr(cost, measure)
        for name, cost in costs.items()
        if name != "bcr" and math.isfinite(cost.steps.value)
    }
    baselines = [name for name in shown if name != "abc"]
    for name, (value, low, high) in shown.items():
        # Baselines often cost much the same, so each sits a little off the row.
        y = row + (0.2 * (baselines.index(name) - (len(baselines) - 1) / 2) if name in baselines else 0)
        contender = CONTENDERS[name]
        axes.plot([low, high if math.isfinite(high) else value], [y, y], color=contender.colour, alpha=0.5)
        axes.plot(value, y, _MARKERS[name], color=contender.colour, markersize=8, label=contender.label)
    if "abc" in shown and (rival := best_baseline(costs, measure)) in shown:
        ours, theirs = shown["abc"].value, shown[rival].value
        axes.plot([ours, theirs], [row, row], color="#DDDDDD", linewidth=3, zorder=0)
        less = "fewer" if measure == "steps" else "less"
        words = f"{times(theirs / ours)} {less}" if ours < theirs else f"{times(ours / theirs)} more"
        axes.text(math.sqrt(ours * theirs), row - 0.2, words, ha="center", fontsize=9.5)


def curves(tasks: Grouped) -> Figure:
    """For each task, return against real steps and against CPU time."""
    figure = Figure(figsize=(10, 1.0 + 2.3 * len(tasks)), layout="constrained")
    rows = figure.subplots(len(tasks), 2, sharex="col", sharey="row", squeeze=False)
    for (by_steps, by_time), (task, contenders) in zip(rows, tasks.items(), strict=True):
        for name, runs in contenders.items():
            _draw_curve(by_steps, by_time, name, runs)
        by_steps.set_title(task, loc="left", fontweight="bold", parse_math=False)
        by_steps.set_ylabel("Return")
        _style(by_steps)
        _style(by_time)
    rows[-1, 0].set_xlabel("Real steps")
    rows[-1, 1].set_xlabel("CPU seconds")
    figure.align_ylabels()
    _legend(figure)
    return figure


def _draw_curve(by_steps: Axes, by_time: Axes, name: str, runs: list[Run]) -> None:
    steps, cpu, (value, low, high) = learning_curve(runs)
    contender = CONTENDERS[name]
    style: dict[str, Any] = {"color": contender.colour, "label": contender.label, "marker": _MARKERS[name]}
    if contender.learns:
        for axes, x in (by_steps, steps), (by_time, cpu):
            axes.fill_between(x, low, high, color=contender.colour, alpha=0.12, linewidth=0)
            axes.plot(x, value, markersize=4, linewidth=1.8, zorder=4 if name == "abc" else 3, **style)
        return
    by_steps.axhline(value[-1], color=contender.colour, linestyle=_DASHES[name], linewidth=1.2)
    if name == "random":
        by_time.axhline(value[-1], linewidth=1.2, color=contender.colour, label=contender.label)
    else:
        by_time.plot(cpu[-1], value[-1], linestyle=_DASHES[name], linewidth=1.2, zorder=5, **style)


def _style(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: amount(value)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(color="#EEEEEE")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure) -> None:
    found = {line.get_label(): line for axes in figure.axes for line in axes.get_lines()}
    handles = [found[contender.label] for contender in CONTENDERS.values() if contender.label in found]
    figure.legend(handles=handles, loc="outside upper center", ncols=4, frameon=False)
