"""Plays a policy in the model, on starts and noise that its rivals can meet too."""

from typing import NamedTuple

import numpy as np

from abc_agents.core import Policy
from abc_agents.planning.toolkit.stepping import safe_step
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import in_turn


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
    params = in_turn(params, episodes)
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
