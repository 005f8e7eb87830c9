import io
import random
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from matplotlib import pyplot as plt
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.monitor import Monitor

from abc_agents import BCRActorCritic, GaussianCritic, SigmoidPolicies
from abc_agents.archive import LoadError
from benchmarks.bandit.common import Recorded
from tests.bandit.tasks import Levers, arms, constants

POMDP = "abc_envs/SigmoidPOMDP-v0"
ALGORITHM_1 = {"policies": SigmoidPolicies(), "critic": GaussianCritic(100.0), "pull": 1, "temperature": 1}


def actions_of(agent, task, steps, **options):
    env = Recorded(gym.make(task, max_episode_steps=100))
    agent.learn(env, steps, **options)
    return np.array(env.actions)


def test_shifted_or_scaled_rewards_get_the_same_pulls():
    def pulls(shift, scale):
        env = arms(shift + scale * np.random.default_rng(0).normal(size=50), noise=scale)
        BCRActorCritic(seed=0).learn(env, 500)
        return env.actions

    assert pulls(0, 1) == pulls(100, 1) == pulls(0, 1000)


def test_constant_rewards_share_the_pulls_and_claim_no_winner():
    summary = BCRActorCritic(policies=constants(4), seed=0).learn(arms([7.0] * 4, noise=0.0), 40).summary()
    assert summary.pulls.tolist() == [10] * 4
    assert summary.probability_best.tolist() == [0.25] * 4
    assert summary.low.tolist() == summary.high.tolist() == [7.0] * 4


def test_one_policy_gets_the_usual_interval_for_a_mean():
    summary = BCRActorCritic(policies=constants(1), seed=0).learn(arms([5.0], noise=2.0), 400).summary()
    assert summary.probability_best.tolist() == [1.0]
    assert summary.mean[0] == pytest.approx(5.0, abs=0.3)
    assert summary.high[0] - summary.low[0] == pytest.approx(2 * 1.645 * 2.0 / 20, rel=0.1)


def test_algorithm_1_approaches_the_best_lever_of_the_papers_bandit():
    env = Recorded(gym.make("abc_envs/SigmoidBandit-v0", levers=40))
    settings = ALGORITHM_1 | {"policies": constants(40)}
    BCRActorCritic(seed=0, **settings).learn(env, 1500)
    means = env.unwrapped.means
    assert means[env.actions[-300:]].mean() > means.mean() + 0.8 * (means.max() - means.mean())


def test_the_table_and_the_plot_put_the_best_first_and_show_names_as_written():
    agent = BCRActorCritic(policies=constants(3), seed=0).learn(arms([0, 3, 1], noise=0.1), 30)
    names = ["a", r"cost $\bad{ $5", "_c"]
    assert str(agent.summary(names)).splitlines()[2].startswith(f"1 {names[1]}")
    figure = agent.plot(names)
    figure.savefig(io.BytesIO())
    assert figure.axes[0].get_yticklabels()[0].get_text() == f"1 {names[1]}"
    plt.close(figure)


def test_an_agent_that_has_not_learned_can_be_summarised_and_plotted():
    agent = BCRActorCritic(arms([0, 1]), policies=constants(2))
    assert np.isinf(agent.summary().high).all()
    plt.close(agent.plot())


@pytest.mark.parametrize(("task", "settings"), [("CartPole-v1", {}), (POMDP, {}), (POMDP, ALGORITHM_1)])
def test_a_loaded_agent_goes_on_exactly_as_the_saved_one(task, settings):
    agent = BCRActorCritic(seed=0, **settings)
    actions_of(agent, task, 605)
    agent.save(file := io.BytesIO())
    loaded = BCRActorCritic.load(file)
    assert np.array_equal(actions_of(loaded, task, 300), actions_of(agent, task, 300))


def test_a_new_process_loads_and_predicts_without_torch(tmp_path):
    agent = BCRActorCritic(seed=0).learn(gym.make(POMDP), 500)
    agent.save(tmp_path / "agent")
    script = (
        "import sys; from abc_agents import BCRActorCritic as A; "
        "print(A.load(sys.argv[1]).predict([0.5] * 10)[0].tolist(), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "agent"], text=True)
    assert printed.strip() == f"{agent.predict([0.5] * 10)[0].tolist()} False"


def test_the_users_policies_go_to_load_again():
    agent = BCRActorCritic(policies=constants(3), seed=0).learn(arms([0, 3, 1]), 50)
    agent.save(file := io.BytesIO())
    assert BCRActorCritic.load(file, policies=constants(3)).predict([0.0])[0] == 1
    for settings, message in [
        ({}, "Pass it again"),
        ({"policies": constants(2)}, "saved with 3 policies"),
        ({"policies": constants(3), "pull": 5}, "pull='auto'"),
    ]:
        with pytest.raises(LoadError, match=message):
            BCRActorCritic.load(file, **settings)


def test_evaluating_in_the_middle_changes_nothing():
    check = EvalCallback(Monitor(gym.make("CartPole-v1")), eval_freq=150, n_eval_episodes=1, verbose=0)
    watched = actions_of(BCRActorCritic(seed=1), "CartPole-v1", 600, callback=check)
    assert np.array_equal(watched, actions_of(BCRActorCritic(seed=1), "CartPole-v1", 600))


def test_global_generators_are_untouched():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    pools = None, [PPO("MlpPolicy", "CartPole-v1"), lambda _: 0]
    before = states()
    for policies in pools:
        BCRActorCritic(policies=policies, seed=0).learn(gym.make("CartPole-v1"), 600).predict([0.0] * 4)
    assert states() == before


def test_a_failing_env_loses_no_finished_pull():
    env = Levers(2, lambda arm, *_: (np.nan if len(env.actions) == 11 else arm, True))
    agent = BCRActorCritic(env, policies=constants(2), seed=0)
    with pytest.raises(ValueError, match="step 11"):
        agent.learn(20)
    assert agent.learn(5).summary().pulls.sum() == 15


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pull": 0}, "`pull`"),
        ({"pull": "episodes"}, "`pull`"),
        ({"temperature": -1}, "`temperature`"),
        ({"policies": []}, "empty"),
        ({"policies": ["ppo.zip"]}, "Policy 0"),
        ({"policies": lambda _: 0}, "must be a list"),
        ({"policies": SigmoidPolicies()}, "supports Box"),
        ({"critic": "gaussian"}, "`critic`"),
        ({"simulator": 3}, "`simulator`"),
        ({"prior": {"g": 1}}, "needs `simulator"),
        ({"critic": GaussianCritic(1.0), "simulator": "CartPole-v1"}, "its own prior"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        BCRActorCritic("CartPole-v1", **settings)
