"""Fixtures for the tests of the paper's algorithms."""

import numpy as np
import pytest

from abc_agents.inference.history import Episode
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.rollout import play


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def record():
    """Plays episodes in a problem's model, as a real env would give them."""

    def record(problem, params, episodes, rng, policy=None, sensor_noise=0.0):
        policy = policy or RandomPolicy(problem.model.action_space)
        columns = np.tile(np.reshape(params, (-1, 1)).astype(float), episodes)
        played, history = list(play(problem.model, policy, columns, problem.horizon, rng)), []
        for i in range(episodes):
            before, actions, rewards, after, ends = (
                np.array([steps[field].T[steps.labels == i][0] for steps in played if i in steps.labels])
                for field in range(2, 7)
            )
            seen = np.vstack([before[:1], after])
            seen = (seen + sensor_noise * rng.standard_normal(seen.shape)).astype(np.float32).astype(float)
            history.append(Episode(seen, actions, rewards, bool(ends[-1]), policy))
        return history

    return record
