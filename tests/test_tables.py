"""Logs as users hold them: tables by name, time indexes, gaps, known inputs and Dict observations."""

import io

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.utils.env_checker import check_env
from minari.data_collector import EpisodeBuffer
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from abc_agents import ABCThompson, BCRActorCritic, Simulator
from abc_envs import SimulatorEnv
from abc_envs.vector_env import SimulatorVectorEnv

pytestmark = pytest.mark.filterwarnings("error::abc_agents.PosteriorWarning")

TRUTH = {"loss": 0.03, "heat": 0.9}
WEATHER = 5 + 6 * np.sin(np.arange(600) / 15) + np.random.default_rng(0).normal(0, 0.1, 600).cumsum()


def step(state, action, p, noise):
    inside = state[0] + p.loss * (p.outside - state[0]) + p.heat * action[0]
    return (inside,), -((inside - p.target) ** 2), False


def reset(p, noise):
    return (18.0 + noise[0],)


def room(space=None, **changes):
    arguments = {
        "prior": {"loss": stats.loguniform(0.005, 0.2), "heat": stats.loguniform(0.2, 3)},
        "observation_space": space or Box(-np.inf, np.inf, (3,), np.float64),
        "action_space": Box(0.0, 1.0, (1,)),
        "observation_names": ("outside", "inside", "target"),
        "action_names": ("valve",),
        "inputs": ("outside", "target"),
    }
    return Simulator(step, reset, noise=1, **arguments | changes)


ROOM = room()
KEYS = Dict({name: Box(-np.inf, np.inf, (1,)) for name in ROOM.observation_names})


def plant(simulator=ROOM, **changes):
    return SimulatorEnv(
        simulator, **TRUTH | {"outside": WEATHER, "target": 21.0, "sensor_noise": 0.05} | changes
    )


def table(rows=200):
    env, valve = plant(), np.random.default_rng(1).random(rows // 10).repeat(10)
    readings = [env.reset(seed=0)[0]] + [env.step([rate])[0] for rate in valve[:-1]]
    hours = pd.date_range("2026-01-01", periods=rows, freq="h", tz="UTC")
    return pd.DataFrame(np.c_[readings, valve], hours, [*ROOM.observation_names, "valve"])


def episodes(*log):
    return ABCThompson(simulator=ROOM).observe(*log).history


def holds_the_truth(posterior):
    intervals = posterior.interval(0.999)
    return intervals.keys() == TRUTH.keys() and all(
        low < TRUTH[name] < high < 1.2 * low for name, (low, high) in intervals.items()
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log[["valve", "target", "inside", "outside"]].assign(note="fine", Unnamed=1),
        lambda log: log.rename(columns={"inside": " Inside ", "valve": "VALVE", "outside": "\ufeffoutside"}),
        lambda log: log.convert_dtypes(),
        lambda log: log.astype(object),
        lambda log: log.set_axis(log.index.astype(str)),
        lambda log: log.tz_convert("Europe/Berlin"),
        lambda log: log.set_axis(log.index - log.index[0]),
        lambda log: log.set_axis(log.index + pd.to_timedelta(np.arange(len(log)) % 7, "s")),
        lambda log: log.reset_index(),
        lambda log: log.set_axis(np.random.default_rng(0).permutation(len(log))),
        lambda log: log.assign(valve=[*log["valve"][:-1], None]),
        lambda log: {name: column.tolist() for name, column in log.items()},
    ],
)
def test_a_table_is_read_as_its_arrays_are(change):
    log = table()
    (expected,), (episode,) = episodes(log.to_numpy()[:, :3], log["valve"].to_numpy()), episodes(change(log))
    np.testing.assert_array_equal(episode.observations, expected.observations)
    np.testing.assert_array_equal(episode.actions, expected.actions)
    assert len(episode) == len(log) - 1


def test_a_reward_column_belongs_to_the_step_from_its_row():
    (episode,) = episodes(table().assign(Reward=np.arange(200.0)))
    np.testing.assert_array_equal(episode.rewards, np.arange(199.0))


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.drop(log.index[50:53]),
        lambda log: log.reset_index(drop=True).drop([50, 51, 52]),
        lambda log: log.drop(log.index[50:53]).reset_index(),
        lambda log: pd.read_csv(io.StringIO(log.drop(log.index[50:53]).to_csv())),
        lambda log: dict(log.drop(log.index[50:53]).items()),
        lambda log: (
            log.drop(log.index[50:53]).assign(saved=log.index[0]).reset_index().iloc[:, ::-1].to_dict("list")
        ),
        lambda log: pd.concat([log[:50].reset_index(drop=True), log[53:].reset_index(drop=True)]),
        lambda log: pd.concat([log[:50], log[53:]], keys=["a", "b"]),
    ],
)
def test_rows_across_a_gap_are_not_consecutive_steps(change):
    assert list(map(len, episodes(change(table())))) == [49, 146]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.drop(columns="valve"), "no column 'valve'.*'outside', 'inside', 'target'"),
        (
            lambda log: log.rename(columns={"inside": "INSIDE"}).assign(Inside=0),
            "more than one column 'inside'",
        ),
        (lambda log: log.iloc[[0, 1, 2, 2, 3]], "Row 3 is at 2026-01-01 02:00.* repeats"),
        (lambda log: log[::-1], "goes back"),
        (lambda log: log.set_axis(np.r_[0:199, 198.3]), "unevenly spaced: row 199"),
        (lambda log: log.set_axis(log.index.strftime("%d/%m/%Y %H:%M")), "to_datetime"),
        (
            lambda log: log.assign(valve=log["valve"].mask(log.index.hour == 7)),
            r"Row 7 \(2026.*action 'valve' is missing",
        ),
        (
            lambda log: log.assign(outside=log["outside"].mask(log.index.hour == 9)),
            "Row 9 .*input 'outside' is missing",
        ),
        (lambda log: log.assign(inside="18,5"), "column 'inside' must be numbers"),
        (lambda log: log.assign(inside=np.inf), "Row 0 .*'inside' is infinite"),
    ],
)
def test_a_faulty_table_is_explained_and_nothing_is_lost(change, message):
    agent = ABCThompson(simulator=ROOM).observe(table())
    with pytest.raises(ValueError, match=message):
        agent.observe(change(table()))
    assert len(agent.history) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation_names": ("inside",)}, "1 name.*3 number"),
        ({"inputs": ("weather",)}, "'weather' must be one of"),
        ({"action_names": ("inside",)}, "must all differ"),
        ({"inputs": "outside"}, "tuple of names"),
    ],
)
def test_faulty_names_are_explained(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        room(**changes)


def test_two_tables_that_disagree_with_the_names_or_each_other_are_refused():
    log = table()
    with pytest.raises(ValueError, match="no column 'target'"):
        episodes(log[["inside", "outside", "target"]].rename(columns={"target": "goal"}), log["valve"])
    with pytest.raises(ValueError, match="Align them"):
        episodes(log[3:], log["valve"][:-3])


def test_known_inputs_and_sparse_readings_give_the_truth_and_are_saved(tmp_path):
    log = table().astype("Float64")
    log.loc[log.index.hour % 4 > 0, "inside"] = pd.NA
    agent = ABCThompson(simulator=ROOM, seed=0).observe(log)
    assert holds_the_truth(agent.posterior)
    assert "Sensor noise (sd): inside 0.0" in agent.posterior.summary()
    agent.save(tmp_path / "room")
    loaded = ABCThompson.load(tmp_path / "room", simulator=ROOM)
    np.testing.assert_array_equal(loaded.history[0].observations, log.to_numpy(float, na_value=np.nan)[:, :3])
    assert loaded.posterior.mean() == agent.posterior.mean()


def test_the_controller_follows_the_weather_and_a_new_set_point_through_gaps():
    agent, target = ABCThompson(simulator=ROOM, seed=0).observe(table()), np.repeat([21.0, 17.0], 100)
    env, state, errors = plant(target=target), None, []
    observation = env.reset(seed=3)[0]
    for t in range(199):
        observation[1] = np.nan if t % 3 else observation[1]
        action, state = agent.predict(observation, state, deterministic=True)
        observation = env.step(action)[0]
        errors.append(env.state[0] - target[t])
    assert np.sqrt(np.mean(np.square(errors[40:100] + errors[140:]))) < 0.15


def test_the_envs_show_their_inputs_and_step_with_those_of_the_row_before():
    env, envs = (
        plant(sensor_noise=0.0),
        SimulatorVectorEnv(ROOM, num_envs=2, outside=WEATHER, target=21.0, **TRUTH),
    )
    for first, second in (
        (env.reset(seed=0)[0], env.step([0.5])[0]),
        (envs.reset(seed=0)[0][1], envs.step([0.5, 0.5])[0][1]),
    ):
        assert (first[0], second[0], second[2]) == (WEATHER[0], WEATHER[1], 21.0)
        assert second[1] == pytest.approx(first[1] + 0.03 * (WEATHER[0] - first[1]) + 0.45)
    drawn = ABCThompson(simulator=ROOM, seed=0).observe(table()).posterior_env()
    outside = [drawn.reset(seed=seed)[0][0] for seed in range(20)]
    assert WEATHER[:200].min() <= min(outside) < max(outside) - 5 <= WEATHER[:200].max() - 5


class Dropping(gym.ObservationWrapper):
    def observation(self, observation):
        return np.where(self.np_random.random(observation.shape) < 0.3, np.nan, observation).astype(
            np.float32
        )


def test_both_agents_learn_and_act_on_an_env_that_drops_readings():
    env = Dropping(gym.make("Pendulum-v1", g=12.0))
    agent = ABCThompson(prior={"l": 1.0}, seed=0).learn(env, 100)
    assert agent.posterior.mean()["g"] == pytest.approx(12.0, rel=1e-3)
    assert evaluate_policy(agent, Monitor(env), 3)[0] > -500
    policies = [lambda seen: 0, lambda seen: int(seen[2] + seen[3] > 0)]
    assert (
        BCRActorCritic(policies=policies, seed=0).learn(Dropping(gym.make("CartPole-v1")), 1000).best_policy
        == 1
    )


@pytest.mark.parametrize("vectorised", [False, True])
def test_dict_observations_go_by_key(vectorised, tmp_path):
    def make():
        return gym.wrappers.TimeLimit(plant(room(KEYS)), 40)

    agent = ABCThompson(simulator=ROOM, seed=0).learn(DummyVecEnv([make] * 2) if vectorised else make(), 80)
    assert holds_the_truth(agent.posterior) and len(agent.history) == 2
    agent.save(tmp_path / "keys")
    loaded = ABCThompson.load(tmp_path / "keys", make(), simulator=ROOM)
    seen = {"target": 21.0, "inside": 15.0, "outside": 4.0}
    assert loaded.predict(seen, deterministic=True)[0] == pytest.approx([1.0])
    assert loaded.predict(pd.Series(seen | {"inside": 25.0}), deterministic=True)[0] == pytest.approx([0.0])
    assert ABCThompson(simulator=ROOM).act({key: np.array([value]) for key, value in seen.items()}).shape == (
        1,
    )
    loaded.update(seen, loaded.act(seen), None, seen | {"inside": None})
    np.testing.assert_array_equal(loaded.history[-1].observations, [[4, 15, 21], [4, np.nan, 21]])


def test_the_bandit_gives_dicts_to_policies_and_flattens_them_for_its_own(tmp_path):
    env = gym.wrappers.TimeLimit(plant(room(KEYS)), 20)
    check_env(plant(room(KEYS)), skip_render_check=True)
    policies = [
        PPO("MultiInputPolicy", env, seed=0),
        lambda seen: [float(seen["inside"][0] < seen["target"][0])],
    ]
    agent = BCRActorCritic(policies=policies, seed=0).learn(env, 400)
    assert agent.best_policy == 1 and agent.predict(env.reset(seed=0)[0])[0] == [1.0]
    BCRActorCritic(seed=0).learn(env, 400).save(tmp_path / "own")
    assert BCRActorCritic.load(tmp_path / "own", env).predict(env.reset(seed=0)[0])[0] in env.action_space
    typical = room(KEYS, prior={**ROOM.prior, "outside": stats.norm(5, 3), "target": 21.0})
    assert BCRActorCritic(policies=policies, simulator=typical, seed=0).learn(env, 40).best_policy == 1


def test_vectors_and_discrete_entries_of_a_dict_have_names():
    space = Dict({"arm": Dict({"angle": Box(-1.0, 1.0, (2,))}), "mode": Discrete(3)})
    simulator = Simulator(
        lambda state, action, p, noise: (state, 0.0, False),
        lambda p, noise: (0.25, 0.5, 2.0),
        prior={},
        observation_space=space,
        action_space=Discrete(2),
    )
    assert simulator.observation_names == ("arm.angle[0]", "arm.angle[1]", "mode")
    seen = SimulatorEnv(simulator).reset()[0]
    assert seen in space
    (episode,) = ABCThompson(simulator=simulator).observe([seen] * 3, [0, 1]).history
    np.testing.assert_array_equal(episode.observations, [[0.25, 0.5, 2.0]] * 3)


@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_a_minari_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, buffers = gym.make("CartPole-v1"), []
    env.unwrapped.force_mag = 14.0
    for seed in range(3):
        seen, steps = [env.reset(seed=seed)[0]], []
        while not (steps and steps[-1][2]):
            steps.append(env.step(seed % 2))
        observations, *outcomes, _ = map(list, zip(*steps, strict=True))
        buffers.append(
            EpisodeBuffer(seed, None, None, seen + observations, [seed % 2] * len(steps), *outcomes)
        )
    dataset = minari.create_dataset_from_buffers("cartpole/pushed-v0", buffers, env)
    agent = ABCThompson(simulator="CartPole-v1", prior={"masscart": 1.0}, seed=0).observe(dataset)
    assert [(len(e), e.terminated) for e in agent.history] == [(len(e), True) for e in dataset]
    assert agent.posterior.mean()["force_mag"] == pytest.approx(14.0, rel=0.01)
    with pytest.raises(ValueError, match="dataset's observation space"):
        ABCThompson(simulator="Pendulum-v1").observe(dataset)
