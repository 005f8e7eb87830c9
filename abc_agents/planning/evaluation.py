"""What steps and policies are worth to a planner, for which a breakdown of the model is the worst ending."""

from typing import NamedTuple

import numpy as np

from abc_agents.core import Policy
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import RUNAWAY, checked, play
from abc_agents.simulation.rows import in_turn
from abc_envs.compiled import Outcome

_TIME_CONSTANTS = 5.0  # of the discount, after which it is below 1%


class Trial(NamedTuple):
    """How some episodes went."""

    returns: np.ndarray  # (episodes,), discounted
    terminated: np.ndarray  # (episodes,)
    visited: np.ndarray  # (state size, n), every state met before any breakdown
    rewards: np.ndarray  # (steps, episodes), discounted, and NaN once an episode is over

    def so_far(self, steps: int) -> np.ndarray:
        """The return after each of so many steps, shape (steps, episodes)."""
        return np.nancumsum(self.rewards, axis=0).take(np.arange(steps), axis=0, mode="clip")


def trial(
    problem: Problem,
    policy: Policy,
    params: np.ndarray,
    starts: np.ndarray,
    steps: int,
    seed: int | None,
    least: float = -np.inf,
) -> Trial:
    """Play a policy from each start. `seed` fixes the noise, for rivals to meet too; None turns it off.

    Args:
        least: A mean return at which to give up, for a caller who knows that it could only fall further.
    """
    n, rng = starts.shape[1], np.random.default_rng(seed or 0)
    streams = 0 if seed is None else n
    played, total = [], 0.0
    stream = play(problem.model, policy, params, steps, rng, starts, record="states", streams=streams)
    if not problem.model.rewindable:  # it makes its own starts, and shows only observations
        stream = play(problem.model, policy, in_turn(params, n), steps, rng)
    for step in stream:
        played.append(step)
        if least > -np.inf and (total := total + problem.gamma**step.times * step.rewards.sum()) < n * least:
            break
    episodes, _, _, _, rewards, after, ended = zip(*played, strict=True)
    times = np.repeat(np.arange(len(played)), [len(each) for each in episodes])
    labels, paid = np.concatenate(episodes), np.concatenate(rewards)
    broken, table = np.isnan(paid), np.full((len(played), n), np.nan)
    table[times, labels] = problem.gamma**times * np.where(broken, ruin(problem), paid)
    visited = np.hstack([played[0].before, np.hstack(after)[:, ~broken]])
    return Trial(np.nansum(table, axis=0), np.bincount(labels, np.concatenate(ended), n) > 0, visited, table)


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
    if not problem.model.rewindable:  # it has no survey
        return -RUNAWAY
    low, high = problem.survey.reward_range
    return -2.0 * relevant_steps(problem) * min(max(abs(low), abs(high)) or 1.0, RUNAWAY)


def relevant_steps(problem: Problem) -> int:
    """The horizon, or how long the discount takes to fade, and never more than the farthest."""
    fading = round(_TIME_CONSTANTS / (1.0 - problem.gamma)) if problem.gamma < 1.0 else problem.farthest
    return min(problem.horizon, fading, problem.farthest)
