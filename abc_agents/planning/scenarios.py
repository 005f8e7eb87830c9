"""What the planners share: the cases to plan for, the actions to try, and a step that is safe from NaN."""

import itertools
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from scipy.special import ndtri

from abc_agents.simulation.problem import Problem
from abc_envs.compiled import Outcome
from abc_envs.spaces import ActionSpace, action_bounds, random_actions

RUNAWAY = 1e30
"""A state or a reward this large, like NaN, means that the model has broken down."""


class Scenarios(NamedTuple):
    """Equally likely cases, one to a column."""

    params: np.ndarray  # (parameters, cases)
    noise: np.ndarray | None  # (steps, noise size, cases); None if steps are deterministic


def scenarios(
    problem: Problem, params: np.ndarray, count: int, steps: int, rng: np.random.Generator
) -> Scenarios:
    """`count` cases that stand for the draws and the noise, or a single one if nothing is uncertain."""
    noisy = len(problem.survey.noise_rows) > 0
    if count == 1 or (params.shape[1] == 1 and not noisy):
        return Scenarios(params[:, :1], None)
    params = params[:, np.arange(count) % params.shape[1]]
    if not noisy:
        return Scenarios(params, None)
    # Evenly spaced quantiles in a random order have the right mean and variance, however few they are.
    levels = ndtri((np.arange(count) + 0.5) / count)
    noise = np.tile(levels / levels.std(), (steps, problem.model.noise_size, 1))
    return Scenarios(params, rng.permuted(noise, axis=2))


def distinct_draws(problem: Problem, params: np.ndarray) -> np.ndarray:
    """`params`, or only its first column if all predict the same step to a thousandth of its size."""
    draws = params.shape[1]
    if draws == 1:
        return params
    probes = problem.survey.states[:, :64]
    actions = random_actions(problem.model.action_space, probes.shape[1], np.random.default_rng(0))
    states = np.repeat(probes, draws, axis=1)
    after, rewards, _ = problem.model.step(states, np.repeat(actions, draws, axis=1), params)
    changes = np.vstack([after - states, rewards]).reshape(len(states) + 1, -1, draws)
    changes = np.where(np.abs(changes) < RUNAWAY, changes, 0.0)
    disagreement = np.abs(changes - changes[:, :, :1]).mean(axis=(1, 2))
    return params[:, :1] if (disagreement <= 1e-3 * np.abs(changes).mean(axis=(1, 2))).all() else params


def start_states(problem: Problem, params: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Start states, (state size, n), under the draws in turn. The survey's replace any that are NaN."""
    params = params[:, np.arange(n) % params.shape[1]]
    starts = problem.model.reset(params, rng.standard_normal((problem.model.noise_size, n)))
    return np.where(np.isfinite(starts).all(axis=0), starts, problem.survey.starts[:, :1])


def action_menu(space: ActionSpace, levels: int) -> np.ndarray:
    """Every Discrete action, or each combination of `levels` even levels of a Box: (action size, n)."""
    if isinstance(space, spaces.Discrete):
        return float(space.start) + np.arange(space.n)[None]
    low, high = action_bounds(space)
    shares = np.array(list(itertools.product(np.linspace(0.0, 1.0, levels), repeat=len(low)))).T
    return low + (high - low) * shares


def safe_step(
    problem: Problem,
    states: np.ndarray,
    actions: np.ndarray,
    params: np.ndarray,
    noise: np.ndarray | None = None,
) -> Outcome:
    """A step in which a breakdown of the model ends the episode at zero, with the `ruin` as its reward."""
    after, rewards, terminated = outcome = problem.model.step(states, actions, params, noise)
    if abs(after.sum() + rewards.sum()) < RUNAWAY:
        return outcome
    sound = (np.abs(after) < RUNAWAY).all(axis=0) & (np.abs(rewards) < RUNAWAY)
    return Outcome(np.where(sound, after, 0.0), np.where(sound, rewards, ruin(problem)), terminated | ~sound)


def ruin(problem: Problem) -> float:
    """A return below that of any episode like the survey's."""
    low, high = problem.survey.reward_range
    return -2.0 * problem.horizon * (max(abs(low), abs(high)) or 1.0)


def relevant_steps(problem: Problem) -> int:
    """The horizon, or how long the discount takes to fall below 1%, if that is sooner."""
    if problem.gamma >= 1.0:
        return problem.horizon
    return min(problem.horizon, int(5.0 / (1.0 - problem.gamma)))
