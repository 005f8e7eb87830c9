"""Compiled kernels give what the plain functions give, and are never stale."""

import math
import subprocess
import sys
import types
import warnings
from collections import deque
from fractions import Fraction
from functools import partial

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abc_envs import MODELS
from abc_envs.compiled import Batch, SlowSimulatorWarning, cached_njit, vectormath
from abc_envs.compiled.fingerprints import fingerprint
from abc_envs.scalar import wrap
from abc_envs.spaces import random_actions
from tests.systems import SPRING, simulator_of

NOTHING = np.zeros((0, 1))
ONE = np.ones((1, 1))


@pytest.mark.parametrize("name", ["sin", "cos", "exp", "tanh", "erf"])
@given(x=st.floats(-700, 700))
def test_polynomials_match_libm(name, x):
    assert getattr(vectormath, name)(x) == pytest.approx(getattr(math, name)(x), rel=1e-14, abs=1e-14)


@given(x=st.floats(-(2.0**29), 2.0**29))
def test_polynomials_match_libm_up_to_the_largest_angle(x):
    assert (vectormath.sin(x), vectormath.cos(x)) == pytest.approx((math.sin(x), math.cos(x)), abs=1e-14)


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
    assert batch.compiled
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

        return fingerprint(step).digest

    changes = [{}, {"number": 2.0}, {"default": 2.0}, {"member": 2.0}, {"entry": 2.0}, {"inner": "2.0"}]
    assert len({digest(**change) for change in changes}) == len(changes)
    assert digest() == digest()


PLANT = """
import numpy as np, gymnasium as gym, helper
from abc_envs import Simulator
from abc_envs.compiled import Batch, kernels
box, one = gym.spaces.Box(-9, 9, (1,)), np.ones((1, 1))
step = lambda s, a, p, z: ((helper.move(s[0]),), 0.0, False)
reset = lambda p, z: (0.0,)
batch = Batch(Simulator(step, reset, prior={}, observation_space=box, action_space=box))
hits = batch._kernels[kernels.advance].stats.cache_hits
print(batch.step(one, one, one[:0]).states[0, 0], sum(hits.values()))
"""


@pytest.fixture
def run_with_helper(tmp_path, monkeypatch):
    """Runs a new process, and gives its step's result and how often it found its kernel on disk."""
    (tmp_path / "plant.py").write_text(PLANT)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))

    def run(source):
        (tmp_path / "helper.py").write_text(source)
        return subprocess.check_output([sys.executable, "-B", "plant.py"], cwd=tmp_path, text=True).split()

    return run


def test_the_disk_cache_hits_until_another_file_is_edited(run_with_helper):
    results = [run_with_helper(f"def move(x): return x + {gain}") for gain in (1, 1, 2)]
    assert results == [["2.0", "0"], ["2.0", "1"], ["3.0", "0"]]


def test_the_disk_cache_never_holds_an_old_ufunc(run_with_helper):
    source = "import numba\n@numba.vectorize\ndef move(x): return x + {}"
    assert [run_with_helper(source.format(gain))[0] for gain in (1, 2)] == ["2.0", "3.0"]


def double(x):
    return 2 * x


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:100] + bytes(9) + b[109:]]
)
def test_a_damaged_cache_file_is_replaced(tmp_path, monkeypatch, suffix, damage):
    def hits():
        compiled = cached_njit()(double)
        assert compiled(2.0) == 4.0
        return sum(compiled.stats.cache_hits.values())

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [hits(), hits()] == [0, 1]
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [hits(), hits()] == [0, 1]


HELPERS = {
    "vectorize": "@numba.vectorize(['f8(f8)'])\ndef move(x): return x + GAIN",
    "guvectorize": """
@numba.guvectorize(["f8, f8[:]"], "()->()")
def into(x, out): out[0] = x + GAIN
def move(x):
    out = np.zeros(1)
    into(np.full(1, x), out)
    return out[0]""",
    "cfunc": "@numba.cfunc('f8(f8)')\ndef move(x): return x + GAIN",
    "overload": """
def move(x): return float(Fraction(x) + Fraction(GAIN))
numba.extending.overload(move)(lambda x: lambda x: x + GAIN)""",
    "register_jitable": "@numba.extending.register_jitable\ndef move(x): return x + GAIN",
    "jitclass": """
@numba.experimental.jitclass([("x", numba.float64)])
class Mover:
    def __init__(self, x): self.x = x
    def moved(self): return self.x + GAIN
def move(x): return Mover(x).moved()""",
    "partial": "move = partial(lambda a, x, b=5.0, c=0.0: a * x + b + c, 1.0, b=GAIN)",
}


@pytest.mark.parametrize("kind", HELPERS)
def test_an_edit_inside_any_wrapper_is_compiled(kind):
    for gain in (1.0, 2.0):
        cell = {"__name__": "__main__", "numba": numba, "np": np, "partial": partial, "Fraction": Fraction}
        exec(HELPERS[kind].replace("GAIN", str(gain)), cell)
        exec("def step(s, a, p, z): return (move(s[0]),), 0.0, False", cell)
        batch = Batch(simulator_of(cell["step"], {}))
        assert batch.compiled and batch.step(ONE, ONE, NOTHING).states[0, 0] == 1.0 + gain


def test_the_functions_themselves_may_be_partial_or_have_spare_arguments():
    def step(state, action, p, noise, gain, offset=0.5):
        return (gain * state[0] + offset,), 0.0, False

    simulator = simulator_of(
        partial(step, gain=3.0), {}, reset=lambda *_: (1.0,), observe=lambda s, p, k=2.0: (k * s[0],)
    )
    batch = Batch(simulator)
    seen = batch.observe(batch.step(batch.reset(NOTHING, ONE), ONE, NOTHING).states, NOTHING)
    assert batch.compiled and seen[0, 0] == 7.0


def rounding_step(state, action, p, noise):
    x, y = state[0], state[1]
    after = float(int(x / p.width)), float(int(y * 10.0 - 2.0)), (y + 1e16) - 1e16, math.atan2(-0.0 * x, -1.0)
    return after, x / 49.0 + y / 3.0, False


def test_arithmetic_is_pythons_to_the_last_bit():
    simulator = simulator_of(rounding_step, {"width": 49.0}, 4)
    states = np.tile([[49.0], [0.3], [0.0], [0.0]], 64) * np.arange(1, 65)
    outcome = Batch(simulator).step(states, ONE, 49 * ONE)
    expected = [np.r_[rounding_step(s, (1.0,), simulator.params(), ())[:2]] for s in states.T.tolist()]
    assert np.array_equal(np.vstack(outcome[:2]).T, expected)
    assert outcome.states[:, 0].tolist() == [1.0, 1.0, 0.0, -math.pi]


def test_huge_angles_give_what_python_gives():
    def step(state, action, p, noise):
        x = state[0]
        return (x,), math.sin(x) + np.cos(x) + (10.0 if math.sin(x) > 0 else 0.0) + wrap(x), False

    simulator = simulator_of(
        step, {}, reset=lambda p, z: (math.cos(1e20 * z[0]),), observe=lambda s, p: (math.sin(s[0]),)
    )
    batch, angles = Batch(simulator), np.tile([0.5, 6e8, -3e12, 1e20, -1e300], 60)[None]
    rewards = [step((x,), (), (), ())[1] for x in angles[0].tolist()]
    np.testing.assert_allclose(batch.rollout(angles, np.ones((2, 1, 1)), NOTHING).rewards / 2, rewards, 1e-13)
    np.testing.assert_allclose(batch.observe(angles, NOTHING), np.sin(angles), atol=1e-14)
    assert batch.reset(NOTHING, ONE)[0, 0] == pytest.approx(math.cos(1e20))


@pytest.mark.filterwarnings("ignore::abc_envs.compiled.SlowSimulatorWarning")
@pytest.mark.parametrize("table", [np.array([1.0, 2.0, 9.0]), (1.0, 2.0, 9.0), deque([1.0, 2.0, 9.0])])
def test_an_index_past_the_end_is_a_step_that_broke_down(table):
    def step(state, action, p, noise):
        after = table[int(state[0])]
        return (after,), 1.0, after > 5.0

    batch = Batch(simulator_of(step, {}))
    assert batch.compiled != isinstance(table, deque)
    outcome = batch.rollout(np.array([[0.0, 2.0, -3.0, 3.0, -4.0, 1e9, np.nan]]), np.ones((2, 1, 1)), NOTHING)
    np.testing.assert_array_equal(outcome.states, [[2.0, 9.0, 2.0, *[np.nan] * 4]])
    np.testing.assert_array_equal(outcome.rewards, [2.0, 1.0, 2.0, *[np.nan] * 4])
    assert outcome.terminated.tolist() == [False, True, *[False] * 5]


def test_an_array_state_is_bounds_checked_and_stops_where_it_terminated():
    def step(state, action, p, noise):
        return state + 1.0, state[int(state[0])], state[1] > 5.0

    batch = Batch(simulator_of(step, {}, 2, lambda p, z: np.zeros(2)))
    outcome = batch.rollout(np.array([[0.0, 1.0, 1.0], [3.0, 3.0, 7.0]]), np.ones((2, 1, 1)), NOTHING)
    np.testing.assert_array_equal(np.vstack(outcome).T, [[2, 5, 4, 0], [*[np.nan] * 3, 0], [2, 8, 7, 1]])


def test_the_users_own_error_is_raised_as_in_python():
    def step(state, action, p, noise):
        if state[0] > 100.0:
            raise RuntimeError("too hot")
        return state, 0.0, False

    with pytest.raises(RuntimeError, match="too hot"):
        Batch(simulator_of(step, {})).step(np.array([[0.0, 101.0]]), ONE, NOTHING)


def test_params_may_change_at_each_step():
    rng, batch = np.random.default_rng(0), Batch(SPRING)
    params = np.stack([SPRING.prior.sample(3, rng) for _ in range(5)])
    starts, actions = rng.standard_normal((2, 300)), rng.uniform(-1, 1, (5, 1, 300))
    states, total = starts, 0.0
    for t in range(5):
        states, rewards, _ = batch.step(states, actions[t], params[t])
        total += 0.5**t * rewards
    outcome = batch.rollout(starts, actions, params, gamma=0.5)
    assert np.array_equal(outcome.states, states) and np.array_equal(outcome.rewards, total)
    with pytest.raises(ValueError, match="one set for each of 5 steps"):
        batch.rollout(starts, actions, params[:4])
