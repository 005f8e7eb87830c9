"""A step that is safe from a model's breakdown, and how many steps matter."""

import numpy as np

from abc_agents.simulation.problem import Problem
from abc_envs.compiled import Outcome

RUNAWAY = 1e30
"""A state or a reward this large, like NaN, means that the model has broken down."""


def safe_step(
    problem: Problem,
    states: np.ndarray,
    actions: np.ndarray,
    params: np.ndarray,
    noise: np.ndarray | None = None,
) -> Outcome:
    """A step in which a breakdown of the model ends the episode at zero, with the `ruin` as its reward."""
    after, rewards, terminated = outcome = problem.model.step(states, actions, params, noise)
    if np.abs(after).max() < RUNAWAY and np.abs(rewards).max() < RUNAWAY:
        return outcome
    sound = (np.abs(after) < RUNAWAY).all(axis=0) & (np.abs(rewards) < RUNAWAY)
    return Outcome(np.where(sound, after, 0.0), np.where(sound, rewards, ruin(problem)), terminated | ~sound)


def ruin(problem: Problem) -> float:
    """A return below that of any episode like the survey's."""
    low, high = problem.survey.reward_range
    return -2.0 * relevant_steps(problem) * min(max(abs(low), abs(high)) or 1.0, RUNAWAY)


def relevant_steps(problem: Problem) -> int:
    """The horizon, or how long the discount takes to fall below 1%, and never more than 2,000 steps."""
    return min(problem.horizon, int(5.0 / max(1.0 - problem.gamma, 0.0025) + 0.5))
