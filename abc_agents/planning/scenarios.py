"""The cases to plan for: draws, noise and start states. Also the actions to try."""

import itertools
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from scipy.special import ndtri

from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import in_turn
from abc_envs.spaces import ActionSpace, action_bounds

TRIALS = 64
"""How many starts a frozen policy is tried from. A failure in a few per cent of episodes then shows."""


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
    params = in_turn(params, count)
    if not noisy:
        return Scenarios(params, None)
    # Evenly spaced quantiles in a random order have the right mean and variance, however few they are.
    levels = ndtri((np.arange(count) + 0.5) / count)
    noise = np.tile(levels / levels.std(), (steps, problem.model.noise_size, 1))
    return Scenarios(params, rng.permuted(noise, axis=2))


class Quadrature(NamedTuple):
    """Weighted cases for a single step, one to a column."""

    params: np.ndarray  # (parameters, cases)
    noise: np.ndarray | None  # (noise size, cases); None if steps are deterministic
    weights: np.ndarray  # (cases,), summing to 1


def quadrature(problem: Problem, params: np.ndarray, count: int, rng: np.random.Generator) -> Quadrature:
    """Like `scenarios` for one step, but reaching into the tails of the noise. `count` must be even."""
    params, noise = scenarios(problem, params, count, 1, rng)
    if noise is None:
        return Quadrature(params, None, np.full(params.shape[1], 1 / params.shape[1]))
    # Importance sampling from a wider normal, in mirrored pairs so that the mean stays zero.
    rows, draws = problem.survey.noise_rows, noise[0]
    half = ndtri(0.5 + (np.arange(count // 2) + 0.5) / count)
    half = rng.permuted(np.tile(half, (len(rows), 1)), axis=1) * np.sign(draws[rows, : len(half)])
    width = 1.0 + 1.0 / len(rows)
    wide = width * np.hstack([half, -half])
    weights = np.exp(-0.5 * (1.0 - width**-2) * (wide**2).sum(axis=0))
    weights /= weights.sum()
    draws[rows] = wide / np.sqrt(wide**2 @ weights)[:, None]
    return Quadrature(params, draws, weights)


def start_states(problem: Problem, params: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Start states, (state size, n), under the draws in turn. The survey's replace any that are NaN."""
    if not problem.model.rewindable:
        return np.zeros((0, n))
    params = in_turn(params, n)
    starts = problem.model.reset(params, rng.standard_normal((problem.model.noise_size, n)))
    return np.where(np.isfinite(starts).all(axis=0), starts, problem.survey.starts[:, :1])


def action_menu(space: ActionSpace, levels: int) -> np.ndarray:
    """Every Discrete action, or each combination of `levels` even levels of a Box: (action size, n)."""
    if isinstance(space, spaces.Discrete):
        return float(space.start) + np.arange(space.n)[None]
    low, high = action_bounds(space)
    shares = np.array(list(itertools.product(np.linspace(0.0, 1.0, levels), repeat=len(low)))).T
    return low + (high - low) * shares


def nearest_actions(space: ActionSpace, wanted: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The nearest actions in the space. NaN gives the lowest."""
    return np.fmin(np.fmax(np.rint(wanted) if isinstance(space, spaces.Discrete) else wanted, low), high)
