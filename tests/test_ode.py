"""`Simulator.from_ode`, against closed forms and SciPy."""

import math

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from scipy import linalg, stats

from abc_agents import ABCThompson, Simulator
from abc_envs import SimulatorEnv
from abc_envs.compiled import Batch
from abc_envs.ode import methods
from abc_envs.ode.algebra import algebra
from benchmarks.speed import ode

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def system(derivative, start, dt=1.0, **others):
    spaces = {
        "observation_space": Box(-np.inf, np.inf, (len(start),), np.float64),
        "action_space": Box(0, 1.0, (1,)),
    }
    others.setdefault("prior", {"k": stats.loguniform(0.05, 0.5)})
    return Simulator.from_ode(derivative, lambda p, noise: start, dt=dt, **spaces, **others)


def lag(state, action, p):
    return (p.k * (action[0] - state[0]),)


@pytest.mark.parametrize(("method", "order"), [(methods.cash_karp, 5), (methods.rodas, 4)])
def test_each_method_has_its_order(method, order):
    stepper = method(lambda x, action, p: (-(x[0] ** 2),), algebra((1.0,), np.ones(1)))
    coarse, fine = (abs(stepper((1.0,), h, None, None)[0][0] - 1 / (1 + h)) for h in (0.06, 0.03))
    assert math.log2(coarse / fine) > order + 0.5


def test_a_stiff_reactor_agrees_with_scipy_across_its_prior():
    simulator, rng = ode.reactor(), np.random.default_rng(0)
    params, actions = simulator.prior.sample(6, rng), rng.uniform(285, 310, (20, 1, 6))
    exact = ode.by_scipy(simulator, params, actions, "LSODA", 1e-11)
    errors = ode.by_us(Batch(simulator), params, actions) - exact
    assert (np.abs(errors).max(axis=(0, 2)) < 1e-4 * exact.std(axis=(0, 2))).all()


def rod(state, action, p):
    rates = -2.0 * state
    rates[1:] += state[:-1]
    rates[:-1] += state[1:]
    rates[0] += action[0]
    return 1000.0 * p.k * rates


def test_a_stiff_array_agrees_with_its_matrix_exponential():
    simulator, n = system(rod, np.zeros(12), dt=0.3), 12
    matrix = 200.0 * (np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n))
    exact = np.linalg.solve(matrix, (linalg.expm(0.3 * matrix) - np.eye(n))[:, 0] * 200.0)
    reached = Batch(simulator).step(np.zeros((n, 1)), np.ones((1, 1)), np.array([[0.2], [0.3]])).states
    np.testing.assert_allclose(reached[:, 0], exact, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_units_make_no_difference_and_the_reward_is_for_the_state_reached(unit):
    def spring(state, action, p):
        return state[1] * unit, -100.0 * p.k * state[0] / unit

    env = SimulatorEnv(system(spring, (unit, 0.0), reward=lambda state, action, p: state[0] / unit), k=0.25)
    env.reset()
    assert env.step([0.0])[1] == pytest.approx(math.cos(5.0), abs=1e-4)


def test_a_root_at_an_empty_tank_and_dry_friction_do_not_break_it():
    def rates(state, action, p):
        return action[0] - 20 * p.k * math.sqrt(max(state[0], 0.0)), 0.1 * action[0] - np.sign(state[1])

    env = SimulatorEnv(system(rates, (1.0, 0.5)), k=0.5)
    env.reset()
    assert env.step([0.0])[0] == pytest.approx([0.0, 0.0], abs=3e-3)


@pytest.mark.parametrize("clock", ["floats", "seconds", "hours"])
def test_uneven_timestamps_use_their_real_intervals(clock, tmp_path):
    rng = np.random.default_rng(0)
    gaps, push, level = rng.uniform(0.3, 2.0, 80), rng.random(8).repeat(10), [0.3]
    for gap, goal in zip(gaps, push, strict=True):
        level.append(goal + (level[-1] - goal) * math.exp(-0.2 * gap))
    times = np.r_[0, gaps.cumsum()]
    index = times if clock == "floats" else pd.Timestamp("2026") + pd.to_timedelta(times, clock)
    simulator = system(lag, (0.0,), observation_names=("level",), action_names=("push",))
    log = pd.DataFrame({"level": level, "push": [*push, None]}, index)
    ABCThompson(simulator=simulator, seed=0).observe(log).save(tmp_path / "uneven")
    agent = ABCThompson.load(tmp_path / "uneven", simulator=simulator)
    assert agent.posterior.mean()["k"] == pytest.approx(0.2, rel=1e-4)
    np.testing.assert_allclose(
        agent.forecast(log.assign(level=[*level[:5], *[None] * 76])).mean[:, 0], level, atol=1e-3
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda state, action, p: (1.0, 2.0), (0.0,)), "state of 1 numbers, but `derivative` gives"),
        ((lambda state, action, p: 1.0, (0.0,)), "rates from `derivative` must be a flat tuple"),
        ((lambda state, action, p: (p.typo,), (0.0,)), r"derivative\(state, action, params\)` raised"),
        ((lag, (0.0,), 0.0), "above zero"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        system(*arguments)
