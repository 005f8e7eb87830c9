import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from abc_agents import ABCThompson, BCRActorCritic, Simulator
from abc_agents.bandit.forecast import summarise
from abc_envs import SimulatorEnv

SETTINGS = np.linspace(-1, 1, 41)
POLICIES = [lambda _, setting=setting: [setting] for setting in SETTINGS]


def step(state, action, params, noise):
    return (
        (params.sweet_spot + 0.01 * noise[1],),
        -((action[0] - params.sweet_spot) ** 2) + 0.02 * noise[0],
        False,
    )


DIAL = Simulator(
    step,
    lambda params, noise: (0.0,),
    prior={"sweet_spot": stats.uniform(-1, 2)},
    observation_space=spaces.Box(-2, 2, (1,)),
    action_space=spaces.Box(-1, 1, (1,)),
    noise=2,
)


def dial(sweet_spot):
    spec = gym.envs.registration.EnvSpec(
        "Dial-v0", lambda: SimulatorEnv(DIAL, sweet_spot=sweet_spot), max_episode_steps=3
    )
    return gym.make(spec)


def regret(sweet_spot, episodes, **settings):
    agent = BCRActorCritic(policies=POLICIES, pull="episode", seed=0, **settings)
    return agent.learn(dial(sweet_spot), 3 * episodes).summary().pulls @ (SETTINGS - sweet_spot) ** 2


def test_a_simulator_halves_early_regret_though_its_average_says_little():
    spots = -0.8, -0.3, 0.5, 0.9
    assert sum(regret(s, 20, simulator=DIAL) for s in spots) < 0.5 * sum(regret(s, 20) for s in spots)


def test_real_rewards_overrule_a_simulator_that_is_sure_and_wrong():
    agent = BCRActorCritic(policies=POLICIES, simulator=DIAL, prior={"sweet_spot": -0.7}, seed=0)
    assert SETTINGS[agent.learn(dial(0.6), 0).best_policy] == pytest.approx(-0.7)
    assert SETTINGS[agent.learn(300).best_policy] == pytest.approx(0.6, abs=0.11)


def test_a_trained_abc_thompson_lends_its_posterior():
    thompson = ABCThompson(simulator=DIAL, seed=0).observe([[0.0], [0.41], [0.39], [0.4]], [[0.0]] * 3)
    agent = BCRActorCritic(policies=POLICIES, simulator=thompson, seed=0).learn(dial(0.4), 0)
    assert SETTINGS[agent.best_policy] == pytest.approx(0.4, abs=0.06)


def test_the_forecast_is_redone_when_an_unstated_step_limit_shows():
    env = gym.wrappers.TimeLimit(SimulatorEnv(DIAL, sweet_spot=0.0), 5)
    agent = BCRActorCritic(
        policies=POLICIES[::20], pull="episode", simulator=DIAL, prior={"sweet_spot": 0.0}, seed=0
    )
    assert agent.learn(env, 5).summary().mean == pytest.approx([-5, 0, -5], abs=0.2)


def test_the_default_pool_starts_from_the_best_simulated_lever_and_saves_it():
    agent = BCRActorCritic(simulator="CartPole-v1", seed=0).learn(
        gym.make("CartPole-v1", max_episode_steps=100), 300
    )
    assert np.mean([episode["r"] for episode in agent.ep_info_buffer]) > 60
    agent.save(file := io.BytesIO())
    assert BCRActorCritic.load(file).summary().mean == pytest.approx(agent.summary().mean)


def test_a_simulator_of_another_task_is_refused_at_once():
    with pytest.raises(ValueError, match="observation space"):
        BCRActorCritic("CartPole-v1", simulator=DIAL)


def test_models_that_blow_up_are_left_out():
    returns = np.array([[[1.0, 1.0], [3.0, 3.0], [np.nan] * 2], [[4.0, 4.0], [0.0, 0.0], [np.inf] * 2]])
    forecast = summarise(returns)
    assert forecast.mean.tolist() == [2.0, 2.0]
    assert forecast.factors @ forecast.factors.T == pytest.approx(np.array([[1, -2], [-2, 4]]))
    with pytest.raises(ValueError, match="NaN"):
        summarise(returns * np.nan)
