"""Compiled kernels give what the plain functions give, and are never stale."""

import math
import subprocess
import sys
import types
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abc_envs import MODELS
from abc_envs.compiled import Batch, SlowSimulatorWarning, vectormath
from abc_envs.compiled.rebinding import fingerprint
from abc_envs.spaces import random_actions
from tests.systems import SPRING, simulator_of

NOTHING = np.zeros((0, 1))
ONE = np.ones((1, 1))


@pytest.mark.parametrize("name", ["sin", "cos", "exp", "tanh", "erf"])
@given(x=st.floats(-700, 700))
def test_polynomials_match_libm(name, x):
    assert getattr(vectormath, name)(x) == pytest.approx(getattr(math, name)(x), rel=1e-14, abs=1e-14)


def test_polynomials_keep_nan_and_limits():
    assert all(
        math.isnan(getattr(vectormath, name)(math.nan)) for name in ("sin", "cos", "exp", "tanh", "erf")
    )
    assert (vectormath.exp(1e4), vectormath.exp(-1e4), vectormath.tanh(-math.inf)) == (math.inf, 0.0, -1.0)


CARTPOLE = MODELS["CartPole-v1"]


@given(n=st.integers(1, 700), param_sets=st.integers(1, 5), steps=st.integers(1, 30), seed=st.integers(0, 99))
def test_rollouts_match_plain_python_for_any_batch_shape(n, param_sets, steps, seed):
    rng, batch, n = np.random.default_rng(seed), Batch(CARTPOLE), max(n, param_sets)
    params = CARTPOLE.prior.sample(param_sets, rng)
    starts = batch.reset(params, rng.standard_normal((4, n)))
    actions = np.stack([random_actions(CARTPOLE.action_space, n, rng) for _ in range(steps)])
    outcome = batch.rollout(starts, actions, params, gamma=0.9)
    for i in {0, n // 2, n - 1}:
        p, state, total = CARTPOLE.params()._make(params[:, i % param_sets]), starts[:, i], 0.0
        for t in range(steps):
            state, reward, terminated = CARTPOLE.step(state, int(actions[t, 0, i]), p, ())
            total += 0.9**t * reward
            if terminated:
                break
        np.testing.assert_allclose(outcome.states[:, i], state, atol=1e-10)
        assert (outcome.rewards[i], outcome.terminated[i]) == (pytest.approx(total), terminated)


def test_threads_do_not_change_a_bit():
    rng = np.random.default_rng(0)
    arguments = (
        rng.standard_normal((2, 9001)),
        rng.uniform(-1, 1, (60, 1, 9001)),
        SPRING.prior.sample(9001, rng),
    )
    one, three = (np.vstack(Batch(SPRING, threads).rollout(*arguments)) for threads in (1, 3))
    assert np.array_equal(one, three)


def test_wrong_shapes_are_refused_before_the_kernel_runs():
    with pytest.raises(ValueError, match="`states` needs 2 rows"):
        Batch(SPRING).step(np.zeros((5, 1)), ONE, SPRING.prior.median[:, None])


MIXING = np.array([[0.9, 0.1, 0.0], [0.0, 0.8, 0.2], [0.1, 0.0, 0.7]])
GAINS = [1.0, 2.0]


def array_step(state, action, p, noise):
    push = np.clip(action[0], -0.5, 0.5) * GAINS[1] + np.sin(state[0]) + np.sqrt(p.a)
    state = np.tanh(MIXING @ state) + np.clip(push * np.array(noise), -1, 1)
    return state, -np.sum(state**2), state[0] > 9


def array_reset(p, noise):
    return np.array(noise)


def test_numpy_calls_and_array_states_compile():
    simulator = simulator_of(array_step, {"a": 2.0}, 3, array_reset)
    batch, (state, noise) = Batch(simulator), np.random.default_rng(0).standard_normal((2, 3, 1))
    expected, reward, _ = array_step(state[:, 0], (1.0,), simulator.params(), noise[:, 0])
    outcome = batch.step(state, ONE, 2 * ONE, noise)
    assert not batch.slow
    np.testing.assert_allclose(np.r_[outcome.states[:, 0], outcome.rewards], np.r_[expected, reward])


def test_a_function_that_cannot_compile_runs_with_one_message():
    def step(state, action, p, noise):
        return (math.sqrt(state[0]) + float(Fraction(1, 4)),), 0.0, False

    def reset(p, noise):
        return (float(Fraction(1)),)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batch = Batch(simulator_of(step, {}, reset=reset))
        Batch(batch.simulator)
    assert [w.category for w in caught] == [SlowSimulatorWarning]
    assert "Fraction" in str(caught[0].message)
    np.testing.assert_array_equal(batch.step(np.array([[4.0, -1.0]]), ONE, NOTHING).states, [[2.25, np.nan]])


def test_a_helper_redefined_in_a_notebook_is_recompiled():
    cell = {"__name__": "__main__"}
    exec("def gain(): return 2.0\ndef step(s, a, p, z): return (s[0] * gain(),), 0.0, False", cell)
    simulator = simulator_of(cell["step"], {})
    assert Batch(simulator).step(ONE, ONE, NOTHING).states[0, 0] == 2.0
    exec("def gain(): return 3.0", cell)
    assert Batch(simulator).step(ONE, ONE, NOTHING).states[0, 0] == 3.0


def test_the_fingerprint_sees_every_captured_value():
    def digest(number=1.0, default=1.0, member=1.0, entry=1.0, inner="1.0"):
        module, table, scope = types.ModuleType("settings"), np.array([0.0, entry]), {"__name__": "user"}
        module.value = member
        exec(f"def nested(): return (lambda: {inner})()", scope)
        nested = scope["nested"]

        def step(scale=default):
            return number * scale * module.value * table[1] * nested()

        return fingerprint(step)

    changes = [{}, {"number": 2.0}, {"default": 2.0}, {"member": 2.0}, {"entry": 2.0}, {"inner": "2.0"}]
    assert len({digest(**change) for change in changes}) == len(changes)
    assert digest() == digest()


def test_the_disk_cache_hits_until_another_file_is_edited(tmp_path, monkeypatch):
    (tmp_path / "plant.py").write_text(
        "import numpy as np, gymnasium as gym, helper\n"
        "from abc_envs import Simulator\n"
        "from abc_envs.compiled import Batch\n"
        "box, one = gym.spaces.Box(-9, 9, (1,)), np.ones((1, 1))\n"
        "step = lambda s, a, p, z: ((helper.move(s[0]),), 0.0, False)\n"
        "reset = lambda p, z: (0.0,)\n"
        "batch = Batch(Simulator(step, reset, prior={}, observation_space=box, action_space=box))\n"
        "print(batch.step(one, one, one[:0]).states[0, 0], sum(batch._advance.stats.cache_hits.values()))\n"
    )
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))

    def run(source):
        (tmp_path / "helper.py").write_text(f"def move(x): return {source}")
        return subprocess.check_output([sys.executable, "-B", "plant.py"], cwd=tmp_path, text=True).split()

    assert [run("x + 1"), run("x + 1"), run("x + 2")] == [["2.0", "0"], ["2.0", "1"], ["3.0", "0"]]
