"""What steps and policies are worth to a planner, for which a breakdown of the model is the worst ending."""

from typing import NamedTuple

import numpy as np

from abc_agents.core import Policy
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import RUNAWAY, checked, play
from abc_envs.compiled import Outcome

_TIME_CONSTANTS = 5.0  # of the discount, after which it is below 1%
_FARTHEST = 2000  # steps


class Trial(NamedTuple):
    """How some episodes went."""

    returns: np.ndarray  # (episodes,), discounted
    terminated: np.ndarray  # (episodes,)
    visited: np.ndarray  # (state size, n), every state met before any breakdown


def trial(
    problem: Problem, policy: Policy, params: np.ndarray, starts: np.ndarray, steps: int, seed: int | None
) -> Trial:
    """Play a policy from each start. `seed` fixes the noise, for rivals to meet too; None turns it off."""
    n, rng = starts.shape[1], np.random.default_rng(seed or 0)
    streams = 0 if seed is None else n
    played = list(play(problem.model, policy, params, steps, rng, starts, record="states", streams=streams))
    episodes, _, _, _, rewards, after, ended = zip(*played, strict=True)
    discounts = np.repeat(problem.gamma ** np.arange(len(played)), [len(each) for each in episodes])
    labels, paid = np.concatenate(episodes), np.concatenate(rewards)
    broken = np.isnan(paid)
    returns = np.bincount(labels, discounts * np.where(broken, ruin(problem), paid), n)
    visited = np.hstack([starts, np.hstack(after)[:, ~broken]])
    return Trial(returns, np.bincount(labels, np.concatenate(ended), n) > 0, visited)


def safe_step(
    problem: Problem,
    states: np.ndarray,
    actions: np.ndarray,
    params: np.ndarray,
    noise: np.ndarray | None = None,
) -> Outcome:
    """A step in which a breakdown of the model ends the episode at zero, with the `ruin` as its reward."""
    outcome = problem.model.step(states, actions, params, noise)
    if (marked := checked(outcome)) is outcome:
        return outcome
    after, rewards, terminated = marked
    broken = np.isnan(rewards)
    return Outcome(np.where(broken, 0.0, after), np.where(broken, ruin(problem), rewards), terminated)


def ruin(problem: Problem) -> float:
    """A return below that of any episode like the survey's."""
    low, high = problem.survey.reward_range
    return -2.0 * relevant_steps(problem) * min(max(abs(low), abs(high)) or 1.0, RUNAWAY)


def relevant_steps(problem: Problem) -> int:
    """The horizon, or how long the discount takes to fade, and never more than `_FARTHEST`."""
    fading = round(_TIME_CONSTANTS / (1.0 - problem.gamma)) if problem.gamma < 1.0 else _FARTHEST
    return min(problem.horizon, fading, _FARTHEST)
