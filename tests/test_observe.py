"""Logged data, in the forms that users hold it."""

from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env

from abc_agents import ABCThompson
from abc_agents.inference.abc.policies import check_policies
from abc_agents.inference.recordings import read_episodes
from abc_envs import MODELS, SimulatorEnv
from tests.systems import SPRING, SPRING_TRUTH, record, spring_log

OBSERVATIONS, ACTIONS, REWARDS, _ = (np.asarray(part, dtype=float) for part in spring_log(30))
FRAME = pd.DataFrame(OBSERVATIONS, columns=["x", "v"], index=range(500, 531)).assign(u=[*ACTIONS[:, 0], None])


def agent():
    return ABCThompson(simulator=SPRING, seed=0)


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (OBSERVATIONS.tolist(), ACTIONS.tolist()),
        (list(map(tuple, OBSERVATIONS)), ACTIONS[:, 0].tolist()),
        (np.asfortranarray(OBSERVATIONS), ACTIONS[:, 0]),
        (FRAME[["x", "v"]], FRAME["u"].iloc[:-1]),
        (FRAME[["x", "v"]].convert_dtypes(), FRAME[["u"]].convert_dtypes().iloc[:-1]),
        (pd.Series(list(OBSERVATIONS)), FRAME["u"].iloc[:-1].astype(str)),
    ],
)
def test_every_form_gives_the_same_posterior(observations, actions):
    expected = agent().observe(OBSERVATIONS, ACTIONS).posterior.mean()
    assert (
        agent().observe(observations, actions).posterior.mean()
        == expected
        == pytest.approx(SPRING_TRUTH, 1e-3)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((OBSERVATIONS[:-2], ACTIONS), "29 observations and 30 actions"),
        ((OBSERVATIONS.T, ACTIONS), "Transpose"),
        ((FRAME, ACTIONS), r"2 number\(s\), but have shape \(31, 3\)"),
        ((FRAME[["x", "v"]], FRAME["u"].shift(1)), r"Row 0 \(500\) of the action is missing"),
        ((FRAME,), "needs `observation_names` and `action_names`"),
        ((OBSERVATIONS, np.ma.masked_greater(ACTIONS, -2)), "Row 0 of the action is missing"),
        ((OBSERVATIONS, ACTIONS * 100), "Row 0 of the actions.*simulator's units"),
        ((OBSERVATIONS, ["0,5"] * 30), "must be numbers.*0,5"),
        ((OBSERVATIONS, ACTIONS, REWARDS[1:]), "as many rewards"),
        ((OBSERVATIONS, ACTIONS, REWARDS, np.arange(30) == 7), "row 7.*once for each episode"),
        ((np.broadcast_to(0.0, (10**10, 2)), ACTIONS), "10,000,000 steps"),
        ((OBSERVATIONS,), "observations and actions, .* SB3 ReplayBuffer"),
    ],
)
def test_bad_logs_are_explained_and_nothing_is_lost(arguments, message):
    learner = agent().observe(OBSERVATIONS, ACTIONS)
    with pytest.raises((ValueError, TypeError), match=message):
        learner.observe(*arguments)
    assert [len(episode) for episode in learner.history] == [30]


def test_logs_are_copied_and_add_up():
    observations = OBSERVATIONS.copy()
    learner = agent().observe(observations[:3], ACTIONS[:2])
    before = np.ptp(learner.posterior.interval()["k"])
    observations[:] = 0
    learner.observe(OBSERVATIONS[2:], ACTIONS[2:], REWARDS[2:])
    assert np.array_equal(learner.history[0].observations, OBSERVATIONS[:3])
    assert np.ptp(learner.posterior.interval()["k"]) < before / 100


def test_it_needs_a_simulator():
    with pytest.raises(ValueError, match="no simulator yet"):
        ABCThompson().observe(OBSERVATIONS, ACTIONS)


def test_a_wrapped_around_sac_buffer_with_scaled_actions():
    env = make_vec_env("Pendulum-v1", 2, seed=0, env_kwargs={"g": 14.0})
    sac = SAC("MlpPolicy", env, buffer_size=300, learning_starts=10**6, seed=0).learn(440).learn(40)
    learner = ABCThompson(simulator="Pendulum-v1", prior={"l": 1.0}, seed=0).observe(sac.replay_buffer)
    assert [len(episode) for episode in learner.history] == [110, 20, 20] * 2
    assert not any(episode.terminated for episode in learner.history)
    assert [learner.posterior.mean()[name] for name in "gm"] == pytest.approx([14.0, 1.0], rel=1e-3)


def random_buffer(env, steps, size=10_000, compact=False, timeouts=True):
    options = {
        "optimize_memory_usage": compact,
        "replay_buffer_kwargs": {"handle_timeout_termination": timeouts},
    }
    return (
        DQN("MlpPolicy", env, buffer_size=size, learning_starts=10**6, seed=0, **options)
        .learn(steps)
        .replay_buffer
    )


@pytest.mark.parametrize(("compact", "timeouts"), [(False, True), (False, False), (True, False)])
def test_a_dqn_buffer_with_endings(compact, timeouts):
    buffer = random_buffer(gym.make("CartPole-v1"), 152, 100, compact, timeouts)
    learner = ABCThompson(simulator="CartPole-v1", seed=0).observe(buffer)
    assert any(episode.terminated for episode in learner.history) == timeouts
    assert learner.posterior.mean()["length"] == pytest.approx(0.5, rel=1e-3)
    assert not learner.posterior.particles.diagnostics["outliers"]


def test_time_outs_that_a_buffer_did_not_record_are_not_read_as_endings():
    buffer = random_buffer(gym.make("MountainCar-v0", max_episode_steps=20), 100, timeouts=False)
    prior = {"goal_position": stats.uniform(-0.6, 1.2)}
    learner = ABCThompson(simulator="MountainCar-v0", prior=prior, seed=0).observe(buffer)
    assert [(len(episode), episode.terminated) for episode in learner.history] == [(19, False)] * 5
    low, high = learner.posterior.interval(0.99)["goal_position"]
    assert low < 0.5 < high


@pytest.mark.parametrize(("size", "expected"), [(100, [True] * 3), (30, [False, True])])
def test_a_wrapped_buffer_has_lost_its_first_reset(size, expected):
    buffer = random_buffer(gym.make("MountainCar-v0", max_episode_steps=20), 56, size)
    read = partial(
        read_episodes, ABCThompson(simulator="MountainCar-v0").problem, buffer, None, None, False, None
    )
    assert [episode.from_reset for episode in read(from_reset=True)] == expected
    assert not any(episode.from_reset for episode in read())


@pytest.mark.parametrize(
    ("task", "wrong", "space"),
    [
        ("Pendulum-v1", "action", gym.spaces.Box(-1, 1, (1,))),
        ("Pendulum-v1", "action", gym.spaces.Discrete(2)),
        ("MountainCar-v0", "action", gym.spaces.Discrete(2)),
        ("MountainCar-v0", "observation", gym.spaces.Box(-1, 1, (3,))),
    ],
)
def test_a_buffer_from_other_spaces_is_refused(task, wrong, space):
    spaces = {"observation_space": MODELS[task].observation_space, "action_space": MODELS[task].action_space}
    with pytest.raises(ValueError, match=f"buffer's {wrong} space .* simulator's units"):
        ABCThompson(simulator=task).observe(ReplayBuffer(10, **spaces | {f"{wrong}_space": space}))


@pytest.mark.parametrize(
    ("choose", "flaw"),
    [
        (lambda seen, t: np.clip(-0.1 * seen[:1], -1, 1), "not spread evenly"),
        (lambda seen, t: [(t % 40) / 20 - 1], "can be predicted"),
    ],
)
def test_whole_episode_samplers_refuse_a_log_whose_policy_they_would_get_wrong(choose, flaw):
    env = SimulatorEnv(SPRING, SPRING_TRUTH)
    observations, actions = [env.reset(seed=0)[0]], []
    for t in range(80):
        actions.append(choose(observations[-1], t))
        observations.append(env.step(actions[-1])[0])
    agent = ABCThompson(simulator=SPRING, sampler="smc")
    with pytest.raises(ValueError, match=f"{flaw}.*policy="):
        agent.observe(observations, actions)
    assert not agent.history
    assert ABCThompson(simulator=SPRING).observe(observations, actions).history


@pytest.mark.parametrize("task", ["CartPole-v1", "Acrobot-v1", "Pendulum-v1"])
def test_random_play_is_never_refused(task):
    agent, env = ABCThompson(simulator=task, sampler="smc"), gym.make(task)
    for seed in range(100):
        agent.observe(*record(env, 1 + seed % 30, seed))
    check_policies(agent.history, env.action_space)
    assert len(agent.history) == 100


def test_a_named_policy_must_be_the_one_that_acted():
    log, rng = spring_log(40), np.random.default_rng(0)
    agent = ABCThompson(simulator=SPRING, sampler="smc")
    with pytest.raises(ValueError, match="does not choose its actions"):
        agent.observe(*log, policy=lambda seen: [-seen[0]])
    assert agent.observe(*log, policy=lambda seen: rng.uniform(-1, 1, 1)).history
