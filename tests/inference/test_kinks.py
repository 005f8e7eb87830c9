"""Right simulators whose rewards or observations have a corner where the system is."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy import stats

from abc_agents import ABCThompson, Simulator
from abc_envs.scalar import clip

pytestmark = pytest.mark.filterwarnings("error")

ANY = Box(-np.inf, np.inf, (1,), np.float64)


def stock(state, action, p, noise):
    left = state[0] + action[0] - (p.demand + 30.0 * noise[0])
    return (left,), -max(left, -9.0 * left), False


@pytest.mark.parametrize("level", [110.0, 140.0, 170.0])
def test_a_kink_in_the_reward_leaves_the_exact_posterior(level):
    prior, rng = {"demand": stats.uniform(60, 80)}, np.random.default_rng(0)
    simulator = Simulator(
        stock,
        lambda p, noise: (0.0,),
        noise=1,
        prior=prior,
        observation_space=ANY,
        action_space=Box(0, 400, (1,)),
    )
    demands = rng.normal(100, 30, 200)
    left = np.r_[0.0, level - demands]
    orders = (level - left[:-1]).clip(0)
    left = np.r_[0.0, np.cumsum(orders - demands)]
    agent = ABCThompson(simulator=simulator, seed=0)
    agent.observe(left[:, None], orders[:, None], -np.maximum(left, -9 * left)[1:])
    exact = stats.norm(demands.mean(), 30 / np.sqrt(200)).interval(0.9)
    assert agent.posterior.interval(0.9)["demand"] == pytest.approx(exact, abs=0.8)


def wheel(state, action, p, noise):
    return (state[0] + p.gain * action[0] - p.drag * state[0],), 0.0, False


def test_steps_from_a_reading_that_the_simulator_clips_need_no_filter(monkeypatch):
    simulator = Simulator(
        wheel,
        lambda p, noise: (0.0,),
        observe=lambda state, p: (clip(state[0], -2.0, 2.0),),
        prior={"gain": stats.uniform(0.5, 1), "drag": stats.uniform(0.1, 0.2)},
        observation_space=ANY,
        action_space=Box(-1, 1, (1,)),
    )
    actions, speeds = np.sin(np.arange(100) / 5)[:, None], [0.0]
    for action in actions:
        speeds.append(wheel(speeds[-1:], action, simulator.params(gain=0.7, drag=0.2), ())[0][0])
    assert 0.3 < np.mean(np.abs(speeds) > 2) < 0.7
    monkeypatch.delattr("abc_agents.simulation.cubature.CubatureFilter.run")
    agent = ABCThompson(simulator=simulator, seed=0).observe(np.clip(speeds, -2, 2)[:, None], actions)
    assert agent.posterior.mean() == pytest.approx({"gain": 0.7, "drag": 0.2}, rel=1e-3)
