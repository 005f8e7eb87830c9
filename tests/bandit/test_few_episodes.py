"""With a budget of a few episodes, no real step is wasted and the verdict claims no more than it knows."""

import io
import math

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from abc_agents import BCRActorCritic
from abc_agents.bandit.belief import Scores
from abc_agents.bandit.critic import Critic
from abc_agents.bandit.summary import summarise

BALANCERS = [lambda obs: 0, lambda obs: int(obs[2] > 0), lambda obs: int(obs[2] + 0.3 * obs[3] > 0)]


def swing_up(obs):
    cos, sin, spin = obs
    if cos > 0.8:
        return [-10 * math.atan2(sin, cos) - 2 * spin]
    return [2 * np.sign(spin) * (spin**2 / 30 + cos < 1)]


SWINGERS = [lambda obs: [0.0], lambda obs: [2.0], swing_up, lambda obs: [-obs[2]]]


@pytest.mark.filterwarnings("ignore:No pull")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("envs", "steps"), [(1, 450), (8, 2000)])
def test_a_policy_that_outlasts_the_budget_wins(envs, steps, seed):
    agent = BCRActorCritic(policies=BALANCERS, seed=seed).learn(make_vec_env("CartPole-v1", envs), steps)
    summary = agent.summary()
    assert agent.best_policy == summary.best == 2
    assert summary.high[2] == np.inf  # its true return, 500, is past anything seen
    agent.save(file := io.BytesIO())
    assert repr(BCRActorCritic.load(file, policies=BALANCERS).summary()) == repr(summary)


def test_an_episode_that_goes_on_is_counted_once():
    agent = BCRActorCritic(gym.make("CartPole-v1"), policies=BALANCERS[2:], pull="episode", seed=0)
    with pytest.warns(UserWarning, match="rough guess"):
        agent.learn(300)
    summary = agent.learn(200, reset_num_timesteps=False).summary()
    assert (summary.pulls.tolist(), summary.mean.tolist()) == ([1], [500])


def test_four_episodes_try_each_of_four_policies():
    agent = BCRActorCritic(policies=SWINGERS, seed=0).learn(gym.make("Pendulum-v1"), 800)
    assert agent.summary().pulls.tolist() == [1, 1, 1, 1]
    assert agent.best_policy == 2


@pytest.mark.filterwarnings("ignore:No pull")
def test_beginnings_are_compared_if_no_episode_ever_finishes():
    agent = BCRActorCritic(gym.make("Pendulum-v1"), policies=SWINGERS, seed=0)
    for _ in range(12):
        agent.learn(150)
    assert agent.best_policy == 2
    assert "unfinished" in agent.summary().unit


def test_scores_are_the_rewards_from_before_vec_normalize():
    env = VecNormalize(make_vec_env("CartPole-v1"), norm_obs=False)
    assert BCRActorCritic(env, policies=BALANCERS[2:], seed=0).learn(1000).summary().mean.tolist() == [500]


def test_running_reward_normalisation_is_refused():
    with pytest.raises(ValueError, match="NormalizeReward"):
        BCRActorCritic(gym.wrappers.NormalizeReward(gym.make("CartPole-v1")))


def test_four_pulls_do_not_make_two_alike_policies_look_different():
    rng, covered, sure = np.random.default_rng(0), [], []
    for _ in range(40):
        critic = Critic(Scores.empty(2))
        for lever in 0, 1, 0, 1:
            critic.record(lever, rng.standard_normal())
        summary = summarise(critic, "ab", "")
        covered.append((summary.low < 0) & (summary.high > 0))
        sure.append(summary.probability_best.max() > 0.95)
    assert np.mean(covered) >= 0.88
    assert np.mean(sure) <= 0.1
