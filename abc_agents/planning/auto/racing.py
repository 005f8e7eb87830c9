"""Picks the best of some policies, in as few simulated episodes as will tell."""

import numpy as np

from abc_agents.codec import is_saveable
from abc_agents.core import Policy
from abc_agents.planning.toolkit.trials import trial
from abc_agents.simulation.problem import Problem


def race(
    problem: Problem,
    policies: list[Policy],
    params: np.ndarray,
    starts: np.ndarray,
    steps: int,
    seed: int,
    quick: bool,
) -> int:
    """The index of the first policy that is about as good as the best.

    Policies that plan as they act are costly to try, so a heat of two episodes removes the clear losers,
    and a quick race ends there. The final has four more.
    """
    returns = {
        i: trial(problem, each, params, starts[:, :2], steps, seed).returns for i, each in enumerate(policies)
    }
    leaders = _leaders(returns, 0.05 if quick else 0.25)
    if quick or len(leaders) == 1:
        return leaders[0]
    chosen = starts[:, 2:6].copy()
    if is_saveable(favourite := policies[leaders[0]]):
        # A fixed law may fail from rare starts. It is cheap to find its worst, and to hold the final there.
        worst = trial(problem, favourite, params, starts, steps, seed).returns.argsort()[:2]
        chosen[:, :2] = starts[:, worst]
    margin = 0.015 if len(problem.survey.noise_rows) else 0.005
    finals = {i: trial(problem, policies[i], params, chosen, steps, seed + 1).returns for i in leaders}
    return _leaders({i: np.concatenate([returns[i], finals[i]]) for i in leaders}, margin)[0]


def _leaders(returns: dict[int, np.ndarray], margin: float) -> list[int]:
    """Those whose mean return is within a share `margin` of the best."""
    best = max(own.mean() for own in returns.values())
    return [i for i, own in returns.items() if own.mean() >= best - margin * abs(best)]
