"""What users are told about their own simulators and priors."""

import copy
import math
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from scipy import stats

from abc_agents import ABCThompson, check_simulator, register
from abc_envs import MODELS, SimulatorEnv
from abc_envs.prior import Prior
from abc_envs.trial import SimulatorError
from tests.systems import SPRING, SPRING_PRIOR, simulator_of, spring_log, spring_step


def test_a_misspelt_parameter_lists_the_valid_names():
    with pytest.raises(ValueError, match=r"'gravty'.*Did you mean 'gravity'.*masscart, masspole"):
        ABCThompson(gym.make("CartPole-v1"), prior={"gravty": stats.uniform(5, 10)})


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"m": (0.5, 2.0)}, "frozen scipy.stats distribution"),
        ({"m": stats.norm}, "frozen scipy.stats distribution"),
        ({"m": stats.Normal}, "frozen scipy.stats distribution"),
        ({"m": stats.Normal(mu=1, sigma=-1)}, "median nan"),
        ({"m": stats.loguniform}, "frozen scipy.stats distribution"),
        ({"m": stats.uniform(2, -1)}, "median nan"),
        ({"m": stats.norm([1, 2], 1)}, "one finite number"),
        ({"m": math.nan}, "median nan"),
        ({"lambda": 1.0}, "identifier"),
    ],
)
def test_bad_priors_are_explained(prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        simulator_of(spring_step, prior)


@pytest.mark.parametrize(
    "space", [spaces.MultiDiscrete([2, 2]), spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(0, 3, (1,), int)]
)
def test_unsupported_action_spaces_are_refused_at_once(space):
    with pytest.raises((TypeError, ValueError), match="action space"):
        simulator_of(spring_step, {}, action_space=space)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda s, a, p, z: (s, 0.0, False, False, {}), {}, r"must return \(state, reward, terminated\)"),
        (lambda s, a, p, z: (s[0], 0.0, False), {}, "flat tuple"),
        (lambda s, a, p, z: ((s[0], 1.0), 0.0, False), {}, "state of 1 numbers"),
        (lambda s, a, p: (s, 0.0, False), {}, r"step\(state, action, params, noise\)"),
        (lambda s, a, p, z: ((z[3],), 0.0, False), {}, "as many draws"),
        (lambda s, a, p, z: ((p.mass,), 0.0, False), {}, "mass"),
        (lambda s, a, p, z: (s, 0.0, False), {"observed": 3}, r"shape \(3,\)"),
        (lambda s, a, p, z: (s, 0.0, False), {"periodic": [2]}, "periodic"),
        (lambda s, a, p, z: ((np.random.normal(),), 0.0, False), {}, "randomness from `noise`"),  # noqa: NPY002
        (lambda s, a, p, z: ((s[0] + (999 + len(s)) ** -1,), 0.0, False), {}, "power of an integer"),
        (lambda s, a, p, z: ((math.nan,), 0.0, False), {}, "NaN"),
    ],
)
def test_the_checker_explains_mistakes(step, options, message):
    with pytest.raises(SimulatorError, match=message):
        check_simulator(simulator_of(step, {}, **options))


@pytest.mark.parametrize(
    ("options", "what"),
    [
        ({"noise": 10**9}, "noise draws"),
        ({"observed": 10**5}, "observed channels"),
        ({"action_space": spaces.Discrete(10**12)}, "discrete actions"),
        ({"prior": dict.fromkeys(map("p{}".format, range(5000)), 1.0)}, "parameters"),
        ({"reset": lambda p, z: np.broadcast_to(0.0, 10**10)}, "state variables"),
    ],
)
def test_absurd_sizes_are_refused_before_any_work(options, what):
    with pytest.raises(ValueError, match=f"can have 10?,000 {what}"):
        check_simulator(simulator_of(spring_step, **{"prior": {}} | options))


def test_the_checker_names_a_parameter_without_effect():
    with pytest.warns(UserWarning, match="'spare' had no effect") as caught:
        check_simulator(simulator_of(spring_step, SPRING_PRIOR | {"spare": stats.norm()}, 2))
    assert len(caught) == 1


@pytest.mark.parametrize(
    "simulator", [SPRING, MODELS["Acrobot-v1"], MODELS["CartPole-v1"], MODELS["Pendulum-v1"]]
)
def test_sound_simulators_pass_in_silence(simulator):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert check_simulator(simulator) is None


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_one_call_registers_an_env_and_its_model():
    register("tests/Spring-v0", SPRING, max_episode_steps=30)
    env = gym.make("tests/Spring-v0", k=3.0)
    check_env(env.unwrapped)
    assert gym.make_vec("tests/Spring-v0", 3).reset(seed=0)[0].shape == (3, 2)
    assert ABCThompson(seed=0).learn(env, 40).posterior.mean()["k"] == pytest.approx(3.0, rel=1e-3)


@pytest.mark.parametrize(
    ("new", "frozen"),
    [
        (stats.Normal(mu=2.0, sigma=0.5), stats.norm(2.0, 0.5)),
        (stats.Uniform(a=1.0, b=4.0), stats.uniform(1.0, 3.0)),
        (stats.make_distribution(stats.gamma)(a=3.0), stats.gamma(3.0)),
        (stats.truncate(stats.Normal(mu=2.0), 1.0, 4.0), stats.truncnorm(-1.0, 2.0, 2.0)),
        (2.0 * stats.exp(stats.Normal(sigma=0.3)), stats.lognorm(0.3, scale=2.0)),
        (stats.Mixture([stats.Uniform(a=1.0, b=2.5), stats.Uniform(a=2.5, b=4.0)]), stats.uniform(1.0, 3.0)),
    ],
)
def test_new_style_distributions_give_the_posterior_of_their_frozen_twins(new, frozen):
    log = spring_log(15, sensor_noise=0.1)[:2]
    ours, theirs = (
        ABCThompson(simulator=SPRING, prior={"k": k}, seed=0).observe(*log) for k in (new, frozen)
    )
    assert ours.problem.prior["k"] is new and not ours.problem.prior.discrete
    assert ours.posterior.interval()["k"] == pytest.approx(theirs.posterior.interval()["k"], rel=0.02)


def test_a_new_style_distribution_may_be_discrete():
    new, frozen = Prior({"n": stats.Binomial(n=9, p=0.3)}), Prior({"n": stats.binom(9, 0.3)})
    assert new.discrete == frozen.discrete == ("n",)
    assert np.array_equal(*(prior.sample(99, np.random.default_rng(0)) for prior in (new, frozen)))


BUNDLED = [name for name in gym.registry if name.startswith("abc_envs/")]


@pytest.mark.parametrize(
    "make",
    [
        *(lambda name=name: gym.make(name, render_mode="rgb_array") for name in BUNDLED),
        lambda: SimulatorEnv(SPRING, resample=True, sensor_noise=0.1),
        lambda: gym.make_vec("abc_envs/CartPole-v0", 3, resample=True, sensor_noise=0.1),
    ],
)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_of_an_env_carries_on_as_the_original_does(make, clone):
    env = make()
    env.reset(seed=0)
    env.action_space.seed(0)
    env.step(action := env.action_space.sample())
    ours, theirs = ((e.step(action)[:4], e.reset()[0], e.step(action)[:4]) for e in (clone(env), env))
    np.testing.assert_equal(ours, theirs)


def test_a_reset_mask_restarts_only_its_envs_as_in_gymnasium():
    def outline(mode):
        envs = gym.make_vec("abc_envs/Pendulum-v0", 3, mode, max_episode_steps=2, sensor_noise=0.1)
        envs.reset(seed=0)
        record = []
        for mask in ([True, False, False], [False, True, False], [False, False, True]):
            before, _, _, truncated, _ = envs.step(np.ones(3, int))
            after = envs.reset(options={"reset_mask": np.array(mask)})[0]
            assert (before != after).any(axis=1).tolist() == mask
            record.append(truncated.tolist())
        return record

    expected = [[False] * 3, [False, True, True], [True, False, False]]
    assert outline("vector_entry_point") == outline("sync") == expected


@pytest.mark.parametrize("mask", [[True, True], np.ones(2), np.ones(3, bool), np.zeros(2, bool)])
def test_a_bad_reset_mask_is_refused(mask):
    with pytest.raises((TypeError, ValueError), match="reset_mask"):
        gym.make_vec("abc_envs/Pendulum-v0", 2).reset(options={"reset_mask": mask})
