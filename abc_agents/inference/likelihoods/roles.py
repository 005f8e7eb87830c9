"""Where in a simulator its unknown parameters act, found by probing."""

import numpy as np

from abc_agents.simulation.problem import Problem
from abc_envs.spaces import random_actions

_PROBES = 16


def tied_rows(problem: Problem) -> np.ndarray:
    """Which rows of the start state depend on unknown parameters."""
    model, prior, rng = problem.model, problem.prior, np.random.default_rng(0)
    draws = rng.standard_normal((model.noise_size, 4))
    change = model.reset(prior.sample(4, rng), draws) - model.reset(prior.median[:, None], draws)
    return (np.abs(change) > 1e-9 * problem.survey.state_scale[:, None]).any(axis=1)


def has_silent_parameter(problem: Problem) -> bool:
    """Whether some unknown parameter leaves the state's course alone, as a goal's position does."""
    model, prior, rng = problem.model, problem.prior, np.random.default_rng(0)
    states, actions = problem.survey.states[:, :_PROBES], random_actions(model.action_space, _PROBES, rng)
    noise = rng.standard_normal((model.noise_size, _PROBES)) if model.noisy_steps else None
    size = len(prior.unknown)
    params = prior.quantiles(0.5 + 0.25 * np.eye(size, size + 1)).repeat(_PROBES, axis=1)
    after = model.step(states, actions, params, noise).states.reshape(-1, size + 1, _PROBES)
    return bool((after[:, :-1] == after[:, -1:]).all(axis=(0, 2)).any())
