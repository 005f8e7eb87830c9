"""Effort is counted in model steps. These rules fit a piece of work to the steps that it may take."""

from abc_agents.core import Model

PERIOD = 100
"""A policy that plans as it acts has its budget anew for every so many steps."""

LEAST_STEPS = 20_000
"""Fewer plan nothing."""

_ROUGH_SECONDS = 0.005
_PROBE_SECONDS = 0.015  # a probe of the model is small beside the plan or the fit that it serves


def affordable(model: Model, each: int, least: int, most: int, seconds: float = _PROBE_SECONDS) -> int:
    """How many pieces of work, of `each` model steps, some nominal seconds buy."""
    return min(max(int(seconds / model.step_cost / each), least), most)


def rough_budget(model: Model) -> int:
    """For a plan that is soon replaced: that of a Thompson draw, or of a race's first round."""
    return max(int(_ROUGH_SECONDS / model.step_cost), LEAST_STEPS)


def within(budget: int | None, cost: float, *settings: int) -> list[int]:
    """Settings that multiply to a `cost` in model steps, each cut by the same factor to fit the budget."""
    if budget is None or budget >= cost:
        return list(settings)
    return [max(1, round(setting * (budget / cost) ** (1 / len(settings)))) for setting in settings]
