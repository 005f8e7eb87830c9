"""Compares policies by playing them in the model."""

from typing import NamedTuple

import numpy as np

from abc_agents.planning.scenarios import safe_step, start_states
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.policy import Policy
from abc_agents.simulation.problem import Problem


class Trial(NamedTuple):
    """How some episodes went."""

    returns: np.ndarray  # (episodes,), discounted
    terminated: np.ndarray  # (episodes,)
    visited: np.ndarray  # (state size, n), every state met


def trial(
    problem: Problem, policy: Policy, params: np.ndarray, episodes: int, steps: int, seed: int
) -> Trial:
    """Play a policy that reads states. Trials with one seed share their starts, draws and noise."""
    world, own = np.random.default_rng(seed).spawn(2)
    states = start_states(problem, params, episodes, world)
    params = params[:, np.arange(episodes) % params.shape[1]]
    returns, live, visited = np.zeros(episodes), np.arange(episodes), [states]
    for t in range(steps):
        noise = step_noise(problem.model, episodes, world)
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
