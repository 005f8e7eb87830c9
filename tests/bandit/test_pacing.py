from collections import deque

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from abc_agents import BCRActorCritic
from abc_agents.bandit.pacing import reward_memory
from benchmarks.bandit.common import GaussianArms
from tests.bandit.tasks import Levers, constants


@pytest.mark.parametrize(("reward", "best"), [(-1.0, 0), (1.0, 2)])
def test_where_every_step_pays_the_same_the_episodes_length_decides(reward, best):
    env = Levers(3, lambda action, clock, _: (reward, clock >= (10, 20, 30)[action]))
    agent = BCRActorCritic(policies=constants(3), seed=0).learn(env, 400)
    assert (agent.pull_length, agent.best_policy) == ("episode", best)
    assert agent.summary().mean[best] == pytest.approx(reward * (10, 20, 30)[best], abs=1.0)


def test_a_task_that_pays_only_as_time_runs_out_is_judged_by_episodes():
    env = Levers(3, lambda action, clock, _: action * (clock == 50), limit=50)
    agent = BCRActorCritic(policies=constants(3), seed=0).learn(env, 500)
    assert (agent.pull_length, agent.best_policy) == ("episode", 2)


@pytest.mark.parametrize(("task", "steps"), [("Pendulum-v1", 2000), ("MountainCarContinuous-v0", 1000)])
def test_slow_physics_with_a_time_limit_is_judged_by_episodes(task, steps):
    assert BCRActorCritic(seed=0).learn(gym.make(task), steps + 1000).pull_length == "episode"


def test_a_crowded_bandit_keeps_single_steps_even_with_a_time_limit():
    means = np.random.default_rng(0).normal(size=300)
    env = Levers(300, lambda arm, _, rng: rng.normal(means[arm]), limit=100)
    agent = BCRActorCritic(seed=0).learn(env, 5000)
    assert agent.pull_length == 1
    assert means[env.actions[-1000:]].mean() > means.max() - 0.4


@pytest.mark.parametrize("delay", [3, 15])
@pytest.mark.parametrize("seed", range(3))
def test_a_lever_that_costs_now_and_pays_later_wins(delay, seed):
    owed = deque([0] * delay)

    def pay(action, _, rng):
        owed.append(2 * action)
        return owed.popleft() - action + 0.3 * rng.normal()

    agent = BCRActorCritic(policies=constants(4), seed=seed).learn(Levers(4, pay), 3000)
    assert agent.best_policy == 3
    assert agent.pull_length >= 2 * delay


def test_reward_memory_sees_carry_over_and_not_uneven_noise():
    rng = np.random.default_rng(0)
    levers = np.repeat(rng.integers(5, size=250), 8)
    noise = rng.standard_t(2, len(levers)) * 10.0**-levers
    assert reward_memory(levers, levers + noise) == 0
    assert reward_memory(levers, levers * 0.1) == 0
    assert 4 <= reward_memory(levers, np.convolve(levers, np.ones(16))[: len(levers)]) <= 32


def test_a_given_length_holds_across_episodes_and_skips_its_first_quarter():
    env = Levers(2, lambda action, clock, _: action + clock, limit=4)
    agent = BCRActorCritic(policies=constants(2), pull=8, seed=0).learn(env, 160)
    assert np.ptp(np.reshape(env.actions, (20, 8)), axis=1).max() == 0
    assert agent.summary().pulls.sum() == 20
    assert agent.summary().mean[1] == pytest.approx(1 + np.mean([3, 4, 1, 2, 3, 4]), abs=0.02)


def test_an_episode_that_is_broken_off_is_not_scored():
    agent = BCRActorCritic(Levers(1, lambda *_: 1.0, limit=10), policies=constants(1), pull="episode")
    summary = agent.learn(15).learn(15).summary()
    assert (summary.pulls[0], summary.mean[0]) == (2, 10.0)
    assert agent.learn(5, reset_num_timesteps=False).summary().pulls[0] == 3


def test_parallel_envs_keep_their_pulls_apart():
    def make():
        return Levers(3, lambda action, clock, _: (1.0, clock >= 3 + 2 * action))

    agent = BCRActorCritic(policies=constants(3), pull="episode", seed=0).learn(DummyVecEnv([make] * 4), 400)
    scores = agent._player.critic.scores
    assert scores.means.tolist() == [3, 5, 7] and not scores.squares.any()


def test_a_budget_in_which_no_pull_ends_gets_a_warning():
    with pytest.warns(UserWarning, match="No pull"):
        BCRActorCritic(policies=constants(2), pull="episode").learn(Levers(2, lambda *_: 0.0), 50)


@pytest.mark.parametrize("seed", [15, 31, 39])  # runs in which chance alone passes three deviations
def test_chance_does_not_lengthen_a_crowded_bandits_pulls(seed):
    env = GaussianArms(np.random.default_rng(seed).standard_normal(300))
    assert BCRActorCritic(seed=seed).learn(env, 5000).pull_length == 1
