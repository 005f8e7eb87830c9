"""Every registered env against Gymnasium's and SB3's contracts."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_checker import check_env as sb3_check
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from abc_envs.paper import DOMAINS

REGISTERED = sorted(id for id in gym.registry if id.startswith("abc_envs/"))
PAPER = [f"abc_envs/{name}-v0" for name in DOMAINS]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("id", REGISTERED)
def test_both_checkers_pass_without_warnings(id):
    assert gym.spec(id).max_episode_steps == 1000
    gymnasium_check(gym.make(id).unwrapped)
    sb3_check(gym.make(id).unwrapped)


@pytest.mark.parametrize("id", PAPER)
def test_frames_follow_the_state(id):
    env = gym.make(id, render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    for _ in range(4):
        env.step(2)
    assert first.dtype == np.uint8 and first.shape[2] == 3
    assert 0 < np.mean(first != env.render()) < 0.1


@pytest.mark.parametrize("id", PAPER)
def test_vector_env_steps_as_the_single_env_does(id):
    quiet = {name: 0.0 for name in gym.make(id).unwrapped.simulator.prior if name.endswith("noise")}
    envs, single = gym.make_vec(id, 4, prior_seed=1, **quiet), gym.make(id, prior_seed=1, **quiet).unwrapped
    envs.reset(seed=0)
    envs.action_space.seed(0)
    single.reset(seed=0)
    ended = np.zeros(4, dtype=bool)
    for _ in range(60):
        states, actions = envs.states.T.tolist(), envs.action_space.sample()
        observations, rewards, terminated, _, _ = envs.step(actions)
        for i in np.flatnonzero(~ended):
            single.state = tuple(states[i])
            seen, reward, done, _, _ = single.step(actions[i])
            np.testing.assert_allclose(
                [*observations[i], rewards[i], terminated[i]], [*seen, reward, done], atol=1e-5
            )
        assert not rewards[ended].any() and not terminated[ended].any()
        ended = terminated


def test_vector_env_truncates_resets_and_repeats_with_its_seed():
    envs = gym.make_vec("abc_envs/MountainCar-v0", 3, max_episode_steps=2)

    def run(seed):
        envs.reset(seed=seed)
        return [envs.step(np.ones(3, dtype=int)) for _ in range(3)]

    first, again, other = run(0), run(0), run(1)
    assert [step[3].all() for step in first] == [False, True, False]
    np.testing.assert_array_equal(first[-1][0], again[-1][0])
    assert (first[-1][0] != other[-1][0]).all()


def test_parameters_come_from_keywords_or_the_prior():
    def params(**kwargs):
        env = gym.make("abc_envs/CartPole-v0", **kwargs)
        env.reset()
        return env.unwrapped.params

    assert params(length=0.7)[:4] == (9.8, 1.0, 0.1, 0.7)
    assert params(prior_seed=3) == params(prior_seed=3) != params(prior_seed=4)
    redrawn = [params(resample=True, length=0.7) for _ in range(2)]
    assert redrawn[0].gravity != redrawn[1].gravity and redrawn[0].length == redrawn[1].length == 0.7


def test_sensor_noise_has_the_size_asked_for():
    envs = gym.make_vec("abc_envs/PuddleWorld-v0", 4000, sensor_noise=np.array([0.1, 0.0]))
    errors = envs.reset(seed=0)[0] - envs.states.T
    np.testing.assert_allclose(errors.std(axis=0), [0.1, 0.0], atol=0.005)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [({"gravty": 1}, "gravity"), ({"gravity": np.nan}, "a number"), ({"sensor_noise": [1, 2]}, "shape")],
)
def test_bad_keywords_are_named(kwargs, message):
    with pytest.raises(ValueError, match=message):
        gym.make("abc_envs/CartPole-v0", **kwargs)


def test_bad_actions_are_refused():
    env, envs = gym.make("abc_envs/CartPole-v0"), gym.make_vec("abc_envs/CartPole-v0", 2)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0])
    for system, action in (env, 3), (envs, [0, 3]), (envs, [-1, 0]), (envs, [0, 1, 1, 0]):
        system.reset(seed=0)
        with pytest.raises(ValueError, match=r"Discrete\(3\)|shape"):
            system.step(action)


@pytest.mark.parametrize("id", PAPER)
def test_ppo_and_dqn_update_their_networks(id):
    for model in (
        PPO("MlpPolicy", id, n_steps=64, n_epochs=1, seed=0),
        DQN("MlpPolicy", id, buffer_size=100, learning_starts=32, seed=0),
    ):
        before = model.policy.parameters_to_vector()
        after = model.learn(64).policy.parameters_to_vector()
        assert np.isfinite(after).all() and (after != before).any()


def test_ppo_learns_to_balance():
    model = PPO("MlpPolicy", "abc_envs/CartPole-v0", n_steps=512, learning_rate=1e-3, seed=0).learn(4096)
    env = Monitor(gym.make("abc_envs/CartPole-v0", max_episode_steps=200))
    env.reset(seed=0)
    assert evaluate_policy(model, env, n_eval_episodes=5)[0] > 70  # random play gets about 23
