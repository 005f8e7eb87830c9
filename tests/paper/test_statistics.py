"""Statistics against values worked out by hand, and the replay that feeds them."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from abc_agents.inference import Phi, Utility
from abc_agents.inference.abc.replay import cutoffs, excerpt, recorded_steps, simulated_steps
from abc_agents.inference.abc.statistics import FunctionOfHistory
from abc_agents.inference.history import Episode
from abc_agents.simulation.problem import Problem
from abc_envs import MODELS
from abc_envs.compiled import Batch

SPACE = spaces.Discrete(2)
HISTORY = [
    Episode(np.array([[1.0, 0], [2, 1], [4, 2]]), np.zeros((2, 1)), np.array([1.0, 2]), terminated=True),
    Episode(np.array([[3.0, 1], [100, 100]]), np.zeros((1, 1)), np.array([5.0])),
]


def value(statistic, history=HISTORY):
    return statistic.summariser(history, SPACE)(recorded_steps(history), 1)[:, 0]


def episode(steps, terminated):
    return Episode(np.zeros((steps + 1, 1)), np.zeros((steps, 1)), None, terminated)


def test_utility_is_the_mean_return_of_the_episodes_with_rewards():
    assert value(Utility()) == [4.0]
    assert value(Utility(gamma=0.5)) == [3.5]
    assert value(Utility(), [HISTORY[0], replace(HISTORY[1], rewards=None)]) == [3.0]
    with pytest.raises(ValueError, match="needs rewards"):
        value(Utility(), [episode(3, False)])


def test_phi_projects_the_discounted_features():
    projection = np.random.default_rng(7).standard_normal((3, 2))
    phi = Phi(rows=3, gamma=0.5, seed=7)
    np.testing.assert_allclose(value(phi), projection @ [(1 + 1 + 1 + 3) / 2, (0.5 + 0.5 + 1) / 2])
    squares = [(1 + 2 + 4 + 9) / 2, (0.5 + 1 + 1) / 2]
    np.testing.assert_allclose(value(replace(phi, features=np.square)), projection @ squares)
    with pytest.raises(ValueError, match="a column for each"):
        value(Phi(features=np.sum))


@pytest.mark.parametrize("rewindable", [True, False])
def test_batched_statistics_equal_those_of_the_simulated_histories(rewindable, record, rng):
    simulator = MODELS["CartPole-v1"]
    problem = Problem(Batch(simulator), simulator.prior, horizon=25)
    problem.model.rewindable = rewindable
    history = record(problem, simulator.prior.median, 6, rng)
    history[2] = replace(history[2], rewards=None)
    limits, params = np.array([25, 3, 25, 25, 12, 25]), simulator.prior.sample(20, rng)
    stream = list(simulated_steps(problem.model, history, limits, params, np.zeros(20, bool), rng))

    def check_then(statistic):
        def function(simulated):
            if simulated is not history:
                assert all(
                    len(e) == limit or e.terminated for e, limit in zip(simulated, limits, strict=True)
                )
                assert [e.rewards is None for e in simulated] == [e.rewards is None for e in history]
            return value(statistic, simulated)

        return FunctionOfHistory(function)

    for statistic in Utility(0.9), Phi():
        batched, one_by_one = (
            s.summariser(history, SPACE)(stream, 20) for s in (statistic, check_then(statistic))
        )
        np.testing.assert_allclose(batched, one_by_one)


def test_terminated_episodes_get_cutoffs_from_the_kaplan_meier_estimate(rng):
    history = [episode(5, True), episode(3, False), episode(10, False), episode(20, True), episode(30, True)]
    limits = np.array([cutoffs(history, 100, rng) for _ in range(600)])
    assert (limits[:, 1:] == [3, 10, 100, 100]).all()
    assert set(limits[:, 0]) == {10, 100}
    assert np.mean(limits[:, 0] == 10) == pytest.approx(1 / 3, abs=0.06)


@pytest.mark.parametrize(
    ("episodes", "steps", "kept"), [(3, 50, 3), (1, 5000, 1), (300, 200, 10), (300, 5, 128)]
)
def test_an_excerpt_fits_its_allowance(episodes, steps, kept):
    history, limits = excerpt([episode(steps, False)] * episodes, np.full(episodes, steps), 640)
    assert len(history) == kept
    assert limits.sum() == sum(map(len, history)) == min(640, episodes * steps)
