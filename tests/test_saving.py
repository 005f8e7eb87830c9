"""The file format: whole round trips, no code, and clear errors for damaged files."""

import io
import json
import os
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import stats
from stable_baselines3 import PPO

from abc_agents import ABCThompson, BCRActorCritic
from abc_agents.archive import LoadError, read_archive
from abc_agents.cli import episode_return
from abc_agents.codec import decode, encode
from tests.systems import SPRING, SPRING_TRUTH, simulator_of, spring_log, spring_step

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def saved():
    return (FIXTURES / "format_1_abc_thompson.zip").read_bytes()


def rewritten(saved, change):
    """The file, with `change` applied to its JSON document."""
    with zipfile.ZipFile(io.BytesIO(saved)) as source, zipfile.ZipFile(file := io.BytesIO(), "w") as target:
        target.writestr("agent.json", json.dumps(change(json.loads(source.read("agent.json")))))
        target.writestr("arrays.bin", source.read("arrays.bin"))
    return file


def test_format_1_of_abc_thompson_opens_whole():
    agent = ABCThompson.load(FIXTURES / "format_1_abc_thompson")
    stored = read_archive(FIXTURES / "format_1_abc_thompson", "ABCThompson")["knowledge"]
    assert (agent.num_timesteps, agent.seed, agent.task.id) == (60, 0, "CartPole-v1")
    assert sum(map(len, agent.history)) == 60
    assert agent.problem.prior["length"].support() == (0.3, 0.9)
    assert np.array_equal(agent.posterior.particles.values, stored["posterior"].values)  # not a new fit
    assert agent.posterior.mean()["length"] == pytest.approx(0.5, rel=1e-3)
    assert episode_return(agent, gym.make("CartPole-v1"), 0) == 500
    assert agent.learn(gym.make("CartPole-v1"), 10, reset_num_timesteps=False).num_timesteps == 70


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | arrays.arrays(
        st.sampled_from(["?", "u1", "<i8", ">f4", "f8"]), arrays.array_shapes(min_dims=0, min_side=0)
    ),
    lambda inner: (
        st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=8,
)


@given(values)
def test_values_come_back_as_they_were(value):
    document = json.dumps(encode(value, blob := bytearray()), allow_nan=False)
    back = decode(json.loads(document), bytes(blob))
    np.testing.assert_equal(back, value)
    assert repr(back) == repr(value)


def test_code_is_left_out_and_asked_for_again(tmp_path):
    agent = ABCThompson(simulator=SPRING, prior={"c": stats.beta(2, b=3)}, seed=0)
    agent.observe(*spring_log(), policy=lambda observation: [0.0])
    expected = agent.posterior.summary()
    agent.save(tmp_path / "v1.5" / "plant.final")
    with pytest.raises(LoadError, match=r"Pass it again: ABCThompson.load\(path, simulator=...\)"):
        ABCThompson.load(tmp_path / "v1.5" / "plant.final")
    assert (
        ABCThompson.load(tmp_path / "v1.5" / "plant.final.zip", simulator=SPRING).posterior.summary()
        == expected
    )


def test_another_prior_at_load_refits_the_same_data():
    agent = ABCThompson(simulator=SPRING, prior={"k": stats.uniform(0.5, 1)}, seed=0).observe(*spring_log())
    with pytest.warns(UserWarning, match="k above"):
        assert agent.posterior.misfit
    agent.save(file := io.BytesIO())
    assert ABCThompson.load(file, simulator=SPRING, prior={}).posterior.mean() == pytest.approx(
        SPRING_TRUTH, 1e-3
    )


@pytest.mark.parametrize(("wall", "goal", "kept"), [(99.0, 2.0, True), (1.5, 2.0, False), (99.0, 2.5, False)])
def test_a_posterior_is_kept_only_for_a_simulator_that_behaves_the_same(wall, goal, kept):
    def simulator(wall, goal):
        def step(state, action, p, noise):
            (x, v), reward, _ = spring_step(state, action, p, noise)
            return (min(x, wall), v), reward, x > goal

        return simulator_of(step, SPRING.prior, 2)

    agent = ABCThompson(simulator=simulator(99.0, 2.0), seed=0).observe(*spring_log(20))
    assert agent.posterior.mean() == pytest.approx(SPRING_TRUTH, 1e-2)
    agent.save(file := io.BytesIO())
    saved = read_archive(file, "ABCThompson")["knowledge"]["signature"]
    assert saved.fits(ABCThompson.load(file, simulator=simulator(wall, goal)).problem) == kept


def test_other_files_are_named(saved, tmp_path):
    PPO("MlpPolicy", "CartPole-v1").save(tmp_path / "ppo")
    with pytest.raises(LoadError, match="Stable-Baselines3 model"):
        ABCThompson.load(tmp_path / "ppo")
    with pytest.raises(LoadError, match="not a BCRActorCritic"):
        BCRActorCritic.load(io.BytesIO(saved))
    with pytest.raises(LoadError, match=r"format 99.*Upgrade"):
        ABCThompson.load(rewritten(saved, lambda document: document | {"format": 99}))
    with pytest.raises(FileNotFoundError):
        ABCThompson.load(tmp_path / "missing")


def test_an_archive_that_unpacks_absurdly_is_refused():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("agent.json", b" " * 50_000_000)
    with pytest.raises(LoadError, match="unpacks to 50,000,000 bytes"):
        ABCThompson.load(file)


@pytest.mark.parametrize(
    "content",
    [
        {"array": ["O", [1], 0]},
        {"array": ["f8", [10**9, 10**9], 0]},
        {"distribution": ["describe", {"tuple": [[1]]}, {"dict": []}]},
        {"eval": "1 + 1"},
        {"dict": []},
    ],
)
def test_only_plain_data_is_built_from_a_file(saved, content):
    with pytest.raises(LoadError, match="damaged"):
        ABCThompson.load(rewritten(saved, lambda document: document | {"content": content}))


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_cut_or_corrupted_file_is_an_error_or_harmless(saved, where, cut):
    at = int(where * len(saved))
    damaged = saved[:at] if cut else saved[:at] + bytes([saved[at] ^ 0x55]) + saved[at + 1 :]
    try:
        agent = ABCThompson.load(io.BytesIO(damaged))
    except LoadError:
        return
    assert agent.posterior.mean() == ABCThompson.load(io.BytesIO(saved)).posterior.mean()  # such as a date


def test_a_failed_save_leaves_the_earlier_file(saved, tmp_path, monkeypatch):
    (tmp_path / "agent.zip").write_bytes(saved)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        ABCThompson().save(tmp_path / "agent")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [saved]


def test_format_1_of_bcr_actor_critic_opens_whole():
    agent = BCRActorCritic.load(FIXTURES / "format_1_bcr_actor_critic")
    assert (agent.num_timesteps, agent.seed, agent.pull_length) == (3000, 0, "episode")
    assert (agent.best_policy, agent.summary().pulls.sum()) == (30, 16)
    assert episode_return(agent, gym.make("CartPole-v1"), 0) == 381
    assert agent.learn(gym.make("CartPole-v1"), 10, reset_num_timesteps=False).num_timesteps == 3010


def test_format_2_keeps_an_unfinished_episode():
    agent = BCRActorCritic.load(FIXTURES / "format_2_bcr_actor_critic", policies=[lambda obs: 0] * 3)
    assert (agent.num_timesteps, agent.best_policy) == (450, 2)
    assert agent.summary().pulls.tolist() == [1, 1, 1]
