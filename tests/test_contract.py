"""What an SB3 user may expect of either agent."""

import copy
import csv
import random
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common import callbacks, logger
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import abc_agents
from abc_agents import ABCThompson, BCRActorCritic
from abc_agents.cli import episode_return
from tests.systems import Counter, counter_simulator


@pytest.fixture(params=[ABCThompson, BCRActorCritic])
def kind(request):
    return request.param


def cartpole(limit=25):
    return gym.make("CartPole-v1", max_episode_steps=limit)


def on_counter(kind, env):
    options = {"simulator": counter_simulator(env.action_space)} if kind is ABCThompson else {}
    return kind(env, seed=0, **options)


class Actions(callbacks.BaseCallback):
    def __init__(self):
        super().__init__()
        self.taken = []

    def _on_step(self):
        self.taken.append(self.locals["actions"].tolist())
        return True


def test_the_three_forms_of_learn(kind):
    env = Monitor(cartpole())
    agent = kind(seed=0)
    assert agent.learn(env, total_timesteps=137) is agent
    assert agent.num_timesteps == env.get_total_steps() == 137
    assert agent.learn(10).num_timesteps == 10
    assert agent.learn(total_timesteps=5.0, reset_num_timesteps=False).num_timesteps == 15
    assert env.get_total_steps() == 152
    assert kind(seed=0).learn(cartpole(500)).num_timesteps == (1000 if kind is ABCThompson else 5000)


def test_sb3s_arguments_go_by_position(kind, capsys):
    agent, actions = kind(cartpole(5), seed=0, verbose=1).learn(50, None, 1), Actions()
    assert capsys.readouterr().out.count("total_timesteps") == 10 + 1
    assert agent.learn(7, actions, None, "run", False).num_timesteps == 57
    assert len(actions.taken) == 7 and not capsys.readouterr().out


@pytest.mark.parametrize("vectorised", [False, True])
def test_a_copy_made_in_a_callback_never_steps_the_real_env(kind, vectorised):
    env = Monitor(Counter())

    def look_ahead(locals_, globals_):
        assert locals_["self"].get_env().envs[0] is env and "step" not in vars(env)
        twin = copy.deepcopy(env)
        twin.step(0)
        assert twin.unwrapped.steps == env.unwrapped.steps + 1
        return True

    on_counter(kind, DummyVecEnv([lambda: env]) if vectorised else env).learn(9, look_ahead)
    assert env.unwrapped.steps == 9


def test_a_lone_env_steps_as_in_sb3s_own_vec_env():
    ours, theirs = BCRActorCritic(cartpole(4)).get_env(), DummyVecEnv([lambda: Monitor(cartpole(4))])
    results = []
    for env in ours, theirs:
        env.seed(0)
        env.reset()
        steps = [env.step(np.array([1])) for _ in range(6)]
        del steps[3][3][0]["episode"]["t"]
        results.append(repr(steps))
    assert results[0] == results[1]


def test_every_public_name_has_a_docstring(kind):
    names = [getattr(abc_agents, name) for name in abc_agents.__all__]
    members = [getattr(kind, name) for name in dir(kind) if not name.startswith("_")]
    assert [each for each in names + members if not each.__doc__] == []


def test_learn_and_predict_say_what_they_lack(kind):
    with pytest.raises(ValueError, match="no env"):
        kind().learn(10)
    with pytest.raises(ValueError, match="no env"):
        kind().predict([0.0])
    with pytest.raises(ValueError, match="total_timesteps"):
        kind().learn(cartpole(), -1)
    with pytest.raises(ValueError, match="spaces do not match"):
        kind(cartpole()).set_env(gym.make("Pendulum-v1"))


def test_predict_is_batched_only_for_a_batch(kind):
    agent = kind(seed=0).learn(gym.make("Pendulum-v1"), 20)
    observation = [0.6, 0.8, 1.0]
    for deterministic in False, True:
        action, _ = agent.predict(observation, deterministic=deterministic)
        assert agent.action_space.contains(action)
        assert agent.predict(np.tile(observation, (5, 1)), deterministic=deterministic)[0].shape == (5, 1)
    np.testing.assert_allclose(agent.predict([observation], deterministic=True)[0], [action], atol=1e-5)
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        agent.predict([0.0, 1.0])
    with pytest.raises(ValueError, match="not finite"):
        agent.predict([0.0, 1.0, np.inf])


@pytest.mark.parametrize(
    "space", [spaces.Box(-1, 2, (1,)), spaces.Box(0, 1, (2, 1)), spaces.Discrete(3, start=-1)]
)
def test_actions_fit_awkward_spaces(kind, space):
    agent = on_counter(kind, Counter(space)).learn(12)  # the env checks each action
    action, _ = agent.predict(np.zeros(1))
    assert space.contains(action)
    assert (action.shape, action.dtype) == (space.shape, space.dtype)


def test_vec_envs_and_evaluate_policy(kind):
    agent = kind(seed=0).learn(make_vec_env(cartpole, 3, seed=0), 100)
    assert (agent.num_timesteps, agent.get_env().num_envs) == (102, 3)
    returns, lengths = evaluate_policy(
        agent, make_vec_env(cartpole, 2, seed=0), 4, return_episode_rewards=True
    )
    assert returns == lengths and len(returns) == 4
    assert agent.learn(cartpole(), 30).num_timesteps == 30


def test_subprocess_workers_find_the_envs_by_themselves(kind):
    env = SubprocVecEnv([lambda: gym.make("abc_envs:abc_envs/Pendulum-v0")], start_method="spawn")
    try:
        assert kind(seed=0).learn(env, 30).task.id == "abc_envs/Pendulum-v0"
    finally:
        env.close()


def test_other_kinds_of_env_are_refused(kind):
    with pytest.raises(TypeError, match="vector envs are not supported"):
        kind(gym.make_vec("CartPole-v1", 2))
    with pytest.raises(TypeError, match="old `gym`"):
        kind(type("Env", (), {"__module__": "gym.core"})())


def test_stock_callbacks(kind, tmp_path):
    stack = [
        callbacks.CheckpointCallback(40, str(tmp_path)),
        callbacks.EvalCallback(
            Monitor(cartpole()), eval_freq=50, best_model_save_path=str(tmp_path), verbose=0
        ),
        callbacks.StopTrainingOnMaxEpisodes(12),
    ]
    agent = kind(cartpole(), seed=0).learn(10_000, callback=stack, progress_bar=True)
    assert len(agent.ep_info_buffer) == 12
    assert kind.load(tmp_path / "rl_model_80_steps").num_timesteps == 80
    assert (tmp_path / "best_model.zip").exists()
    assert kind(cartpole()).learn(100, lambda locals_, globals_: False).num_timesteps == 1


def test_csv_and_tensorboard_logs(kind, tmp_path):
    agent = kind(cartpole(), seed=0)
    agent.set_logger(logger.configure(str(tmp_path), ["csv"]))
    agent.learn(120, log_interval=1)
    *_, last = csv.DictReader((tmp_path / "progress.csv").read_text().splitlines())
    assert last["time/total_timesteps"] == "120"
    assert float(last["rollout/ep_rew_mean"]) == np.mean([info["r"] for info in agent.ep_info_buffer])

    kind(cartpole(), seed=0, tensorboard_log=str(tmp_path)).learn(60, tb_log_name="run")
    assert EventAccumulator(str(tmp_path / "run_1")).Reload().Scalars("rollout/ep_len_mean")[-1].step == 60


def test_a_seed_fixes_training_even_with_evaluation_in_between(kind):
    def train(seed, *others):
        actions = Actions()
        kind(gym.make("Pendulum-v1", max_episode_steps=20), seed=seed).learn(70, [actions, *others])
        return actions.taken

    def global_generators():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before, env = global_generators(), Monitor(gym.make("Pendulum-v1", max_episode_steps=5))
    evaluation = callbacks.EvalCallback(env, n_eval_episodes=2, eval_freq=32, deterministic=False, verbose=0)
    assert train(0) == train(0, evaluation) != train(1)
    assert global_generators() == before


@pytest.mark.parametrize(
    ("fault", "kept"),
    [
        ({"fail_step": 7, "failure": KeyboardInterrupt()}, 6),
        ({"fail_step": 7, "failure": OSError("cable")}, 6),
        ({"fail_reset": 3, "failure": KeyboardInterrupt()}, 8),
    ],
)
@pytest.mark.parametrize("vectorised", [False, True])
def test_an_interruption_keeps_every_step(kind, fault, kept, vectorised, tmp_path):
    agent = on_counter(kind, DummyVecEnv([lambda: Counter(**fault)]) if vectorised else Counter(**fault))
    with pytest.raises(type(fault["failure"])):
        agent.learn(20)
    assert agent.num_timesteps == kept
    agent.save(tmp_path / "agent")
    assert agent.learn(10, reset_num_timesteps=False).num_timesteps == kept + 10
    if kind is ABCThompson:
        assert sum(map(len, kind.load(tmp_path / "agent", simulator=counter_simulator()).history)) == kept


@pytest.mark.parametrize("part", ["observation", "reward"])
def test_what_is_not_finite_is_an_error_that_names_the_step(kind, part):
    agent = on_counter(kind, Counter(fail_step=6, failure=part))
    with pytest.raises(ValueError, match=f"Real step 6 gave the {part}"):
        agent.learn(20)
    agent.learn(8)
    if kind is ABCThompson:
        assert [len(episode) for episode in agent.history] == [4, 1, 4, 4]


def test_a_new_process_loads_without_torch_and_plays_the_same(kind, tmp_path):
    env = gym.make("Pendulum-v1", g=13.0)
    agent = kind(seed=0).learn(env, 60)
    agent.save(tmp_path / "agent")
    script = (
        f"import sys, gymnasium as gym; from abc_agents import {kind.__name__} as kind\n"
        "from abc_agents.cli import episode_return\n"
        "agent = kind.load('agent')\n"
        "drawn = agent.predict([0.6, 0.8, 1.0])[0].item()\n"
        "print(agent.num_timesteps, drawn, episode_return(agent, gym.make('Pendulum-v1', g=13.0), 5))\n"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert list(map(float, printed)) == [
        60,
        agent.predict([0.6, 0.8, 1.0])[0].item(),
        episode_return(agent, env, 5),
    ]


def test_a_loaded_agent_goes_on_as_the_saved_one_would(kind, tmp_path):
    agent = kind(seed=0).learn(cartpole(), 80)
    agent.save(tmp_path / "agent")
    ours, theirs = Actions(), Actions()
    agent.learn(cartpole(), 60, ours)
    kind.load(tmp_path / "agent").learn(cartpole(), 60, theirs)
    assert ours.taken == theirs.taken


def test_an_absurd_number_of_actions_is_refused_at_once(kind):
    with pytest.raises(ValueError, match=r"can have 100?,000"):
        on_counter(kind, Counter(spaces.Discrete(10**10)))
