"""Picks the best of some policies, in as few simulated episodes as will tell."""

import numpy as np

from abc_agents.core import Policy
from abc_agents.planning.evaluation import trial
from abc_agents.simulation.problem import Problem

_HEAT, _FINAL = 2, 4  # episodes
# Shares of the best return within which a policy is about as good. Fewer or noisier episodes tell less.
_MARGIN, _NOISY_MARGIN, _ONLY_HEAT_MARGIN = 0.005, 0.015, 0.05
_HEAT_MARGIN = 0.25  # to reach the final


def race(
    problem: Problem,
    policies: list[Policy],
    params: np.ndarray,
    starts: np.ndarray,
    steps: int,
    seed: int,
    final: bool,
) -> int:
    """The index of the first policy that is about as good as the best.

    Policies that plan as they act are costly to try, so a heat of two episodes removes the clear losers,
    and the `final`, if there is one, has four more.
    """
    returns = {
        i: trial(problem, each, params, starts[:, :_HEAT], steps, seed).returns
        for i, each in enumerate(policies)
    }
    leaders = _leaders(returns, _HEAT_MARGIN if final else _ONLY_HEAT_MARGIN)
    if not final or len(leaders) == 1:
        return leaders[0]
    chosen = starts[:, _HEAT : _HEAT + _FINAL]
    margin = _NOISY_MARGIN if len(problem.survey.noise_rows) else _MARGIN
    finals = {i: trial(problem, policies[i], params, chosen, steps, seed + 1).returns for i in leaders}
    return _leaders({i: np.concatenate([returns[i], finals[i]]) for i in leaders}, margin)[0]


def _leaders(returns: dict[int, np.ndarray], margin: float) -> list[int]:
    """Those whose mean return is within a share `margin` of the best."""
    best = max(own.mean() for own in returns.values())
    return [i for i, own in returns.items() if own.mean() >= best - margin * abs(best)]
