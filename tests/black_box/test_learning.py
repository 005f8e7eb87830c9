"""Inference and planning with an env as the simulator."""

import random
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import stats

from abc_agents import ABCThompson, PosteriorWarning, Simulator
from abc_agents.cli import episode_return
from abc_agents.inference import SAMPLERS
from abc_agents.planning import SB3Planner
from abc_agents.planning.sb3 import NetworkPolicy
from benchmarks.black_box.coverage import fitted
from benchmarks.black_box.tasks import CART_PRIOR, Cart, SealedCart, hidden, pendulum


class BrittleCart(SealedCart):
    def step(self, action):
        observation, *rest = super().step(action)
        return (observation * np.nan if self.push > 1.0 else observation, *rest)


def limited(env):
    return gym.wrappers.TimeLimit(env, 25)


def test_gymnasiums_pendulum_is_identified_and_planning_leaves_the_real_env_alone():
    simulator = pendulum()
    env, truth = hidden(simulator, 4)
    agent = ABCThompson(simulator=simulator, planner="shooting", seed=0).learn(env, 40)
    draws = agent.posterior.sample(50)
    assert draws["g"] / draws["l"] == pytest.approx(truth["g"] / truth["l"], rel=0.01)
    assert draws["m"] * draws["l"] ** 2 == pytest.approx(truth["m"] * truth["l"] ** 2, rel=0.01)

    def condition():
        return env._elapsed_steps, env.unwrapped.state.tolist(), env.np_random.bit_generator.state

    before = condition()
    agent.predict([1.0, 0.0, 0.0], deterministic=True)
    assert condition() == before and before[0] == 40


@pytest.mark.parametrize("kind", [Cart, SealedCart])
def test_noisy_feedback_data_gives_honest_intervals(kind):
    scores = []
    for seed in range(4):
        agent, truth = fitted(kind, seed)
        draws = agent.posterior.sample(500)
        assert np.log(draws["push"]).std() < 0.2  # the prior's is 0.4
        scores += [(draws[name].mean() - truth[name]) / draws[name].std() for name in truth]
    assert np.abs(scores).max() < 3.0


def test_draws_that_give_nan_are_rejected_and_counted():
    agent = ABCThompson(simulator=Simulator.from_env(BrittleCart), prior=CART_PRIOR, seed=0)
    episode = fitted(SealedCart, 0)[0].history[0]
    agent.observe(episode.observations, episode.actions, episode.rewards, policy=episode.policy)
    with pytest.warns(PosteriorWarning, match=r"\d+ of \d+ simulations gave NaN"):
        assert agent.posterior.sample(200)["push"].max() <= 1.0


def test_nan_under_the_whole_prior_costs_no_real_step():
    env = limited(Cart())
    with pytest.raises(ValueError, match="NaN"):
        ABCThompson(simulator=Simulator.from_env(BrittleCart), prior={"push": stats.uniform(2, 1)}).learn(
            env, 5
        )
    assert not env._elapsed_steps


def test_training_survives_draws_that_give_nan():
    problem = ABCThompson(simulator=Simulator.from_env(BrittleCart), prior=CART_PRIOR).problem
    params, rng = np.array([[0.8, 1.5], [0.2, 0.2]]), np.random.default_rng(0)
    policy = SB3Planner("A2C", 100, envs=4).plan(problem, params, rng)
    assert np.isfinite(policy.choose(np.ones((2, 1)))).all()


def test_the_budget_of_a_fit_is_hard(monkeypatch):
    agent, _ = fitted(Cart, 1, sampler=SAMPLERS["synthetic"](budget=30_000))
    _ = agent.problem.sensors  # probing belongs to no fit
    steps, step = [], Cart.step
    monkeypatch.setattr(Cart, "step", lambda env, action: steps.append(1) or step(env, action))
    with pytest.warns(PosteriorWarning, match="ran out"):
        _ = agent.posterior
    assert 10_000 < len(steps) <= 30_000


def test_the_posterior_env_draws_at_each_reset():
    agent, _ = fitted(SealedCart, 1)
    env, (low, high) = agent.posterior_env(), agent.posterior.interval(0.999)["push"]

    def push(seed):
        env.reset(seed=seed)
        return env.unwrapped.params["push"]

    pushes = [push(seed) for seed in range(20)]
    assert len(set(pushes)) > 10 and low <= min(pushes) and max(pushes) <= high
    assert push(3) == pushes[3]
    assert [env.step(np.zeros(1))[3] for _ in range(25)] == [False] * 24 + [True]


def test_ppo_plans_on_the_posterior_and_is_saved_as_weights(tmp_path):
    def generators():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    settings = {"n_steps": 128, "batch_size": 256, "learning_rate": 3e-3, "gamma": 0.9}
    agent, truth = fitted(SealedCart, 1, planner=SB3Planner("PPO", 12_000, envs=8, settings=settings))
    before, env = generators(), limited(Cart(**truth))
    assert np.mean([episode_return(agent, env, seed) for seed in range(20)]) > -4  # doing nothing: about -20
    assert generators() == before

    agent.save(tmp_path / "agent")
    script = f"""
import sys
from abc_agents import ABCThompson, Simulator
from benchmarks.black_box.tasks import CART_PRIOR, SealedCart
simulator = Simulator.from_env(SealedCart, prior=CART_PRIOR)
agent = ABCThompson.load({str(tmp_path / "agent")!r}, simulator=simulator)
print(agent.predict([0.1, -0.1], deterministic=True)[0][0], "torch" in sys.modules)
"""
    action, imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert float(action) == agent.predict([0.1, -0.1], deterministic=True)[0][0] and imported == "False"


@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [("SAC", "Pendulum-v1"), ("TD3", "Pendulum-v1"), ("A2C", "CartPole-v1"), ("DQN", "CartPole-v1")],
)
def test_each_family_of_algorithms_becomes_plain_weights(algorithm, env_id):
    problem = ABCThompson(simulator=env_id).problem
    policy = SB3Planner(algorithm, 110).plan(problem, problem.prior.median[:, None], np.random.default_rng(0))
    assert isinstance(policy, NetworkPolicy)  # which it is only if the weights act as the model does


def test_an_algorithm_that_cannot_act_in_the_space_is_refused():
    with pytest.raises(ValueError, match="SAC needs a Box"):
        ABCThompson(simulator="CartPole-v1", planner="sac")
