import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from abc_envs.compiled import Batch
from abc_envs.sigmoid import sigmoid_simulator
from abc_envs.sigmoid.plant import Plant

POMDP, BANDIT = "abc_envs/SigmoidPOMDP-v0", "abc_envs/SigmoidBandit-v0"
SMALL = {"action_size": 2, "observation_size": 3, "hidden_size": 4}


def f(x):
    return 2 / (1 + np.exp(-x)) - 1


@pytest.mark.parametrize("env_id", [POMDP, BANDIT])
@pytest.mark.parametrize("sizes", [{}, SMALL])
def test_gymnasiums_checker_has_nothing_to_say(env_id, sizes):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(env_id, render_mode="rgb_array", **sizes).unwrapped)


def test_a_step_follows_the_papers_equation():
    env, plant = gym.make(POMDP, instance=3, noise=0.0), Plant.draw(3)
    env.reset(seed=0)
    action = np.linspace(-1, 1, 10, dtype=np.float32)
    expected = f(plant.mu @ np.concatenate([action, env.unwrapped.state]))[:10]
    observation, reward, *_ = env.step(action)
    assert plant.mu.shape == (20, 30)
    assert observation == pytest.approx(expected, abs=1e-6)
    assert reward == pytest.approx(-np.mean((expected - plant.target) ** 2))


def test_the_instance_fixes_the_plant_and_the_seed_only_the_start_and_noise():
    def rewards(instance, seed):
        env = gym.make(POMDP, instance=instance)
        env.reset(seed=seed)
        steps = [env.step(np.ones(10, np.float32)) for _ in range(1000)]
        assert [step[3] for step in steps] == [False] * 999 + [True]
        return np.array([step[1] for step in steps[100:]])

    first, reseeded, other = rewards(0, 0), rewards(0, 1), rewards(1, 0)
    assert first.std() == pytest.approx(0.1, rel=0.1)
    assert first.mean() == pytest.approx(reseeded.mean(), abs=0.02)
    assert abs(first.mean() - other.mean()) > 0.02


def test_a_levers_mean_is_its_long_run_reward_on_the_plant():
    bandit = gym.make(BANDIT, instance=2, levers=20, noise=0.0).unwrapped
    measured = np.zeros(20)
    for lever in range(20):
        for seed in range(4):
            bandit.reset(seed=seed)
            seen, rewards, *_ = zip(*(bandit.step(lever) for _ in range(100)), strict=True)
            assert set(rewards) == {bandit.means[lever]}
            measured[lever] -= np.mean((np.array(seen[30:]) - Plant.draw(2).target) ** 2) / 4
    assert np.corrcoef(measured, bandit.means)[0, 1] > 0.9
    assert measured.mean() == pytest.approx(bandit.means.mean(), abs=0.02)


def test_the_simulator_compiles_and_matches_the_env_at_the_true_parameters():
    simulator = sigmoid_simulator(instance=1, **SMALL)
    env = gym.make(POMDP, instance=1, noise=0.0, gain=1.5, **SMALL)
    env.reset(seed=0)
    assert set(simulator.prior) == {"gain", "target_0", "target_1", "target_2"}
    batch, action = Batch(simulator), np.array([0.3, -0.8])
    params = np.array(env.unwrapped.params)[:, None]
    states, rewards, _ = batch.step(env.unwrapped.state[:, None], action[:, None], params)
    observation, reward, *_ = env.step(action)
    assert batch.compiled
    assert batch.observe(states, params)[:, 0] == pytest.approx(observation, abs=1e-6)
    assert rewards[0] == pytest.approx(reward)


@pytest.mark.parametrize("bad", [{"noise": -1}, {"instance": 0.5}, {"observation_size": 0}, {"levers": 0}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        gym.make(BANDIT, **bad)
