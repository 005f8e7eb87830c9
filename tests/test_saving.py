"""The file format: whole round trips, no code, and clear errors for damaged files."""

import dataclasses
import io
import json
import os
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor

from abc_agents import ABCThompson, BCRActorCritic
from abc_agents.archive import FORMAT_VERSION, LoadError, read_archive, write_archive
from abc_agents.cli import episode_return
from abc_agents.inference import SyntheticLikelihood
from abc_agents.inference.history import Episode
from abc_agents.planning import FeedbackPlanner, LQRPlanner
from abc_agents.storage import cache
from abc_agents.storage.draws import signature_fits
from abc_agents.storage.episodes import read_history, write_history
from abc_agents.storage.settings import read_setting, write_setting
from tests.fixtures import make
from tests.systems import (
    SPRING,
    SPRING_TRUTH,
    Counter,
    counter_simulator,
    simulator_of,
    spring_log,
    spring_step,
)

FIXTURES = Path(__file__).parent / "fixtures"
CASES = [(kind, name) for kind, cases in make.KINDS.items() for name in cases]


def file_of(agent):
    agent.save(file := io.BytesIO())
    return file


def bundled(version, name):
    with zipfile.ZipFile(FIXTURES / f"format_{version}.zip") as bundle:
        return bundle.read(f"{name}.zip")


@pytest.fixture(scope="module", params=[1, FORMAT_VERSION])
def saved(request):
    old = (FIXTURES / "format_1_abc_thompson.zip").read_bytes()
    return old if request.param == 1 else file_of(ABCThompson.load(io.BytesIO(old))).getvalue()


def rewritten(saved, change, member="agent.json"):
    """The file, with `change` applied to the bytes of one member."""
    with zipfile.ZipFile(io.BytesIO(saved)) as source, zipfile.ZipFile(file := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, change(source.read(name)) if name == member else source.read(name))
    return file


def with_entries(saved, **entries):
    return rewritten(saved, lambda text: json.dumps(json.loads(text) | entries))


def assert_holds(agent, expected):
    facts, expected = json.loads(json.dumps(make.describe(agent))), dict(expected)
    for ours, theirs in zip(facts.pop("policies", ()), expected.pop("policies", ()), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)
    for key in "action", "means":
        assert facts.pop(key, []) == pytest.approx(expected.pop(key, []), rel=1e-5, abs=1e-9)
    assert facts == expected


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize(("kind", "name"), CASES, ids=[name for _, name in CASES])
def test_every_kind_of_agent_opens_whole_from_every_format(version, kind, name):
    make_env, _, settings, code = make.KINDS[kind][name]
    expected = json.loads((FIXTURES / f"format_{version}.json").read_text())[name]
    agent = kind.load(io.BytesIO(bundled(version, name)), **code)
    assert_holds(agent, expected)
    assert_holds(kind.load(file_of(agent), **code), expected)
    fresh = kind(make_env and make_env(), **settings, **code)
    for setting in {"sampler", "planner", "critic", "temperature", "pull"} & vars(fresh).keys():
        assert getattr(agent, setting) == getattr(fresh, setting)
    if make_env and name not in ("network", "sealed_box"):  # those two would spend seconds in torch
        agent.learn(make_env(), 3, reset_num_timesteps=False)
        assert agent.num_timesteps == expected["steps"] + 3


def test_an_old_plan_plays_on(saved, monkeypatch):
    agent = ABCThompson.load(io.BytesIO(saved))
    monkeypatch.setattr(type(agent.planner), "plan", None)
    assert (agent.num_timesteps, agent.seed, agent.task.id) == (60, 0, "CartPole-v1")
    assert agent.problem.prior["length"].support() == (0.3, 0.9)
    assert agent.posterior.mean()["length"] == pytest.approx(0.5, rel=1e-3)
    assert episode_return(agent, gym.make("CartPole-v1"), 0) == 500


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("cache.json", lambda text: text.replace(b'"gains"', b'"weights"')),
        ("cache.json", lambda text: text.replace(b'"feedback"', b'"linear"')),
        ("cache.json", lambda text: text[:40]),
        ("cache/plans/best/policy/gains.npy", lambda content: content[:-3]),
    ],
)
def test_a_cached_plan_that_cannot_be_read_costs_no_data(member, change):
    agent = make.trained(ABCThompson, "names")
    saved = file_of(agent).getvalue()
    changed = rewritten(saved, change, member)
    assert zipfile.ZipFile(changed).read(member) != zipfile.ZipFile(io.BytesIO(saved)).read(member)
    loaded = ABCThompson.load(changed, simulator=make.TANK)
    assert make.describe(loaded) == make.describe(agent)
    assert loaded.predict([0.1], deterministic=True)[0] == agent.predict([0.1], deterministic=True)[0]


def test_an_unreadable_signature_costs_only_a_new_fit():
    agent = make.trained(ABCThompson, "names")
    file = rewritten(file_of(agent).getvalue(), lambda text: text.replace(b'"answers"', b'"replies"'))
    loaded = ABCThompson.load(file, simulator=make.TANK)
    assert make.describe(loaded)["episodes"] == make.describe(agent)["episodes"]
    assert loaded.posterior.mean()["gain"] == pytest.approx(1.2, rel=1e-3)


def test_renaming_the_class_or_a_field_of_a_plan_costs_no_data(monkeypatch):
    agent = make.trained(ABCThompson, "names")
    renamed = dataclasses.make_dataclass("LinearLaw", ["weights"])
    file = file_of(agent)
    monkeypatch.setattr("abc_agents.storage.policies.FeedbackPolicy", renamed)
    assert make.describe(ABCThompson.load(file, simulator=make.TANK)) == make.describe(agent)


@pytest.mark.parametrize("name", ["linear", "linear_box", "paper", "rules", "informed"])
@pytest.mark.parametrize("why", ["other code", "renamed field"])
def test_a_critic_is_rebuilt_from_the_log(name, why, monkeypatch):
    agent, (make_env, _, _, code) = make.trained(BCRActorCritic, name), make.BCR[name]
    agent.learn(make_env(), 100)  # which cuts an episode off
    file = file_of(agent)
    if why == "other code":
        monkeypatch.setattr(cache, "code_version", lambda: "another")
    else:
        file = rewritten(file.getvalue(), lambda text: text.replace(b'"spread"', b'"width"'), "cache.json")
    loaded = BCRActorCritic.load(file, **code)
    assert_holds(loaded, make.describe(agent))
    ours, theirs = (read_archive(file_of(one), "BCRActorCritic")[0] for one in (loaded, agent))
    np.testing.assert_equal(ours, theirs)


def test_old_statistics_and_new_pulls_are_rebuilt_together(monkeypatch):
    agent = BCRActorCritic.load(io.BytesIO(bundled(2, "linear"))).learn(make.BCR["linear"][0](), 1000)
    file = file_of(agent)
    monkeypatch.setattr(cache, "code_version", lambda: "another")
    assert_holds(BCRActorCritic.load(file), make.describe(agent))


def test_the_log_keeps_every_step_through_a_change_of_length():
    env = Monitor(gym.make("CartPole-v1"))
    pulls = read_archive(file_of(BCRActorCritic(seed=0).learn(env, 600)), "BCRActorCritic")[0]["pulls"]
    log, [last] = pulls["log"], pulls["under_way"]
    assert set(log["length"]) == {0, 1}
    assert log["steps"].sum() + (last["steps"] if last else 0) == 600
    episodes = (log["length"] == 0) & (log["ending"] == 1)
    assert log["score"][episodes].tolist() == env.get_episode_rewards()[-episodes.sum() :]
    assert (log["score"][log["length"] == 1] == 1.0).all()


def test_many_short_episodes_share_a_few_arrays():
    rng, agent = np.random.default_rng(0), ABCThompson(simulator=SPRING)
    for i in range(300):
        agent.observe(rng.normal(size=(3, 2)), [0.1, 0.2], [1.0, i] if i % 2 else None, terminated=i % 3 == 0)
    file = file_of(agent)
    assert len(zipfile.ZipFile(file).namelist()) < 20
    assert np.load(io.BytesIO(file.getvalue()))["episodes/observations"].shape == (900, 2)
    for ours, theirs in zip(ABCThompson.load(file, simulator=SPRING).history, agent.history, strict=True):
        np.testing.assert_equal(vars(ours), vars(theirs))


def test_uneven_intervals_are_kept_with_their_episodes():
    history = [
        Episode(np.ones((3, 1)), np.ones((2, 1)), intervals=each)
        for each in (np.ones(2), None, np.arange(2.0))
    ]
    back = read_history(write_history(history), make.PUSH)
    np.testing.assert_equal([vars(e) for e in back], [vars(e) for e in history])


def test_the_best_parameters_are_kept_with_the_draws(monkeypatch):
    fit, best = SyntheticLikelihood.fit, np.array([1.0, 2.0, 3.0])
    monkeypatch.setattr(SyntheticLikelihood, "fit", lambda *a: dataclasses.replace(fit(*a), best=best))
    agent = ABCThompson(simulator=SPRING, seed=0).observe(*spring_log(20))
    particles = agent.posterior.particles
    loaded = ABCThompson.load(file_of(agent), simulator=SPRING).posterior.particles
    assert loaded is not particles
    np.testing.assert_equal(vars(loaded), vars(particles))


def test_a_users_own_planner_goes_to_load_again():
    class Mine(FeedbackPlanner):
        pass

    file = file_of(ABCThompson(simulator="CartPole-v1", planner=Mine()))
    with pytest.raises(LoadError, match=r"`planner` held code \(Mine\)"):
        ABCThompson.load(file)
    assert isinstance(ABCThompson.load(file, planner=Mine()).planner, Mine)


def test_a_setting_that_a_method_no_longer_has_is_named_and_left_out():
    saved = file_of(ABCThompson(planner=LQRPlanner(7, 3))).getvalue()
    with pytest.warns(UserWarning, match="former settings .'passes'"):
        loaded = ABCThompson.load(rewritten(saved, lambda text: text.replace(b"iterations", b"passes")))
    assert loaded.planner == LQRPlanner(7)


def test_scipys_random_variables_are_data():
    prior = {"a": stats.Normal(mu=1.0, sigma=2.0), "b": stats.Normal(), "c": stats.Uniform(a=1.0, b=4.0)}
    back = read_setting(write_setting(prior))
    assert [back[name].icdf(0.9) for name in prior] == [belief.icdf(0.9) for belief in prior.values()]
    assert "code" in write_setting(stats.exp(stats.Normal()))


@pytest.mark.parametrize("kind", [ABCThompson, BCRActorCritic])
def test_narrow_integer_actions_load_with_their_env(kind):
    space = spaces.Discrete(2, dtype=np.int32)
    code = {"simulator": counter_simulator(space)} if kind is ABCThompson else {}
    file = file_of(kind(Counter(space), seed=0, **code).learn(8))
    assert kind.load(file, **code).action_space == space
    assert kind.load(file, Counter(space), **code).learn(4).num_timesteps == 4


def test_saving_keeps_a_files_permissions_and_writes_through_a_symlink(tmp_path):
    target, link = tmp_path / "store" / "kept.zip", tmp_path / "latest.zip"
    ABCThompson(gamma=0.5).save(target)
    target.chmod(0o640)
    link.symlink_to(target)
    ABCThompson(gamma=0.9).save(link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert ABCThompson.load(target).gamma == 0.9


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
    write_archive(file := io.BytesIO(), "Agent", {"value": value}, {})
    back = read_archive(file, "Agent")[0]["value"]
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
    problem = ABCThompson.load(file, simulator=simulator(wall, goal)).problem
    assert signature_fits(read_archive(file, "ABCThompson")[0]["signature"], problem) == kept


def test_other_files_are_named(saved, tmp_path):
    PPO("MlpPolicy", "CartPole-v1").save(tmp_path / "ppo")
    with pytest.raises(LoadError, match="Stable-Baselines3 model"):
        ABCThompson.load(tmp_path / "ppo")
    with pytest.raises(LoadError, match="not a BCRActorCritic"):
        BCRActorCritic.load(io.BytesIO(saved))
    with pytest.raises(LoadError, match=r"format 99.*Upgrade"):
        ABCThompson.load(with_entries(saved, format=99))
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
def test_only_plain_data_is_built_from_an_old_file(content):
    with pytest.raises(LoadError, match="damaged"):
        ABCThompson.load(with_entries(bundled(2, "unbound"), content=content))


@pytest.mark.parametrize(
    "setting",
    [
        {"distribution": "describe", "args": [[1]], "arguments": {}},
        {"method": "os/system", "arguments": {}},
        {"eval": "1 + 1"},
        {"$array": "cache.json"},
    ],
)
def test_only_plain_data_is_built_from_a_file(setting):
    with pytest.raises(LoadError, match="damaged"):
        ABCThompson.load(with_entries(file_of(ABCThompson()).getvalue(), settings={"prior": setting}))


def test_a_pickled_array_is_refused():
    np.save(pickled := io.BytesIO(), np.array([{}], dtype=object))
    saved = file_of(ABCThompson(simulator="CartPole-v1")).getvalue()
    with pytest.raises(LoadError, match="allow_pickle"):
        ABCThompson.load(rewritten(saved, lambda _: pickled.getvalue(), "task/observation_space/low.npy"))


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
