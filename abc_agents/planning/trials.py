"""Compares policies by playing them in the model."""

from typing import NamedTuple

import numpy as np

from abc_agents.codec import is_saveable
from abc_agents.planning.scenarios import safe_step
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.policy import Policy
from abc_agents.simulation.problem import Problem


class Trial(NamedTuple):
    """How some episodes went."""

    returns: np.ndarray  # (episodes,), discounted
    terminated: np.ndarray  # (episodes,)
    visited: np.ndarray  # (state size, n), every state met


def trial(
    problem: Problem, policy: Policy, params: np.ndarray, starts: np.ndarray, steps: int, seed: int | None
) -> Trial:
    """Play a policy that reads states from each start. `seed` fixes the noise, and None turns it off."""
    world, own = np.random.default_rng(seed or 0).spawn(2)
    states, episodes = starts, starts.shape[1]
    params = params[:, np.arange(episodes) % params.shape[1]]
    returns, live, visited = np.zeros(episodes), np.arange(episodes), [states]
    for t in range(steps):
        noise = None if seed is None else step_noise(problem.model, episodes, world)
        states, rewards, terminated = safe_step(
            problem, states, policy.act(states, own), params, None if noise is None else noise[:, live]
        )
        returns[live] += problem.gamma**t * rewards
        visited.append(states)
        if terminated.any():
            states, params, live = states[:, ~terminated], params[:, ~terminated], live[~terminated]
            if not len(live):
                break
    return Trial(returns, ~np.isin(np.arange(episodes), live), np.hstack(visited))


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
