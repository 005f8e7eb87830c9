"""Crude sensors, awkward starts and whole numbers, against exact posteriors where there are any."""

import math

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from scipy import stats

from abc_agents import ABCThompson, PosteriorWarning, Simulator
from abc_agents.core import UnsettledDraws
from abc_agents.inference import TemperedSMC
from abc_envs.mujoco_physics import make_mujoco, mujoco_physics, mujoco_simulator
from benchmarks.yardstick.regimes import REGIMES, WITH_EXACT

pytestmark = pytest.mark.filterwarnings("error::abc_agents.PosteriorWarning")


def simulator_of(step, reset, prior, most=1.0, **others):
    return Simulator(
        step,
        reset,
        prior=prior,
        observation_space=Box(-np.inf, np.inf, (1,)),
        action_space=Box(0.0, most, (1,)),
        **others,
    )


def play(simulator, truth, actions, start=None):
    p = simulator.params(**truth)
    states = [simulator.reset(p, (0.0,)) if start is None else start]
    for action in actions:
        states.append(simulator.step(states[-1], (action,), p, (0.0,))[0])
    return np.array([(simulator.observe(state, p) if simulator.observe else state)[0] for state in states])


def holds(posterior, truth, mass=0.99):
    intervals = posterior.interval(mass)
    return all(intervals[name][0] <= value <= intervals[name][1] for name, value in truth.items())


def fitted(trial):
    agent = ABCThompson(simulator=trial.simulator, seed=0)
    for log in trial.logs:
        agent.observe(*log, from_reset=trial.from_reset)
    return agent.posterior


@pytest.mark.parametrize(
    ("kind", "says"),
    [
        ("missing", "Sensor noise"),
        ("quantised", "rounds to steps of"),
        ("clipped", "is clipped at"),
        ("held", "holds its last value"),
        ("growing_noise", "noise that grows"),
        ("known_inputs", "Sensor noise (sd): inside"),
        ("whole_numbers", "Sensor noise"),
    ],
)
def test_the_posterior_is_near_the_exact_one(kind, says):
    trial = (WITH_EXACT.get(kind) or REGIMES[kind])(1)
    posterior, exact = fitted(trial), trial.exact()
    assert says in posterior.summary()
    for name in trial.truth:
        draws, sd = posterior.sample(2000)[name], exact[name].std()
        assert abs(draws.mean() - exact[name].mean()) <= 0.6 * sd
        assert 0.75 * sd <= draws.std() <= 1.4 * sd


def heater(state, action, p, noise):
    return (state[0] + (p.gain * action[0] - (state[0] - 293.0)) / p.tau,), -((state[0] - 320.0) ** 2), False


HEATER = simulator_of(
    heater,
    lambda p, noise: (293.0 + noise[0],),
    {"tau": stats.loguniform(100, 2000), "gain": stats.loguniform(20, 100)},
    noise=1,
)


def test_a_thermometer_that_reads_whole_degrees(tmp_path):
    truth, power = {"tau": 400.0, "gain": 60.0}, np.random.default_rng(0).random(10).repeat(60)
    agent = ABCThompson(simulator=HEATER, seed=0).observe(play(HEATER, truth, power).round(), power)
    assert holds(agent.posterior, truth) and np.ptp(agent.posterior.interval()["gain"]) < 3
    agent.save(tmp_path / "heater")
    agent, state, path = ABCThompson.load(tmp_path / "heater", simulator=HEATER), None, [(293.0,)]
    assert "rounds to steps of 1" in agent.posterior.summary()
    for _ in range(800):
        action, state = agent.predict(np.round(path[-1]), state, deterministic=True)
        path.append(heater(path[-1], action.tolist(), HEATER.params(**truth), ())[0])
    assert np.mean(path[-200:]) == pytest.approx(320.0, abs=0.7)


def test_a_step_test_that_ends_at_the_sensors_limit():
    truth = {"tau": 800.0, "gain": 70.0}
    readings = play(HEATER, truth, np.ones(600)) + np.random.default_rng(0).normal(0, 0.05, 601)
    clipped = np.minimum(readings, np.quantile(readings, 0.9))
    posterior = ABCThompson(simulator=HEATER, seed=0).observe(clipped, np.ones(600)).posterior
    assert holds(posterior, truth) and np.ptp(posterior.interval()["gain"]) < 1


@pytest.mark.parametrize("noise", [0.0, 0.02])
@pytest.mark.parametrize("mended", ["ffill", "dropna"])
def test_gaps_that_were_filled_or_dropped(noise, mended):
    rng, env = np.random.default_rng(2), gym.make("Pendulum-v1", g=12.0)
    torque = rng.uniform(-2, 2, 20).repeat(10)
    log = pd.DataFrame([env.reset(seed=2)[0]] + [env.step([a])[0] for a in torque[:-1]]).astype(float)
    log = (log + noise * rng.standard_normal(log.shape)).mask(rng.random(log.shape) < 0.05)
    log = getattr(log, mended)()
    posterior = (
        ABCThompson(simulator="Pendulum-v1", prior={"l": 1.0}, seed=0)
        .observe(log, torque[log.index])
        .posterior
    )
    assert holds(posterior, {"g": 12.0}) and np.ptp(posterior.interval()["g"]) < 0.3


@pytest.mark.parametrize("fault", ["held, with gaps", "held and clipped", "stuck at its highest"])
def test_a_held_sensor_with_other_faults(fault):
    rng, truth = np.random.default_rng(0), {"tau": 100.0, "gain": 60.0}
    power = np.repeat([1.0, 0.0, 0.5], 100)
    readings = play(HEATER, truth, power) + rng.normal(0, 0.05, 301)
    held = readings[::4].repeat(4)[:301]
    readings = {
        "held, with gaps": np.where(rng.random(301) < 0.2, np.nan, held),
        "held and clipped": np.minimum(held, 326.0),
        "stuck at its highest": np.where((np.arange(301) // 50) == 2, readings.max(), readings),
    }[fault]
    posterior = ABCThompson(simulator=HEATER, seed=0).observe(readings, power).posterior
    assert posterior.mean() == pytest.approx(truth, rel=0.02)
    assert posterior.particles.sensor_noise < 0.1


def test_a_system_at_rest_is_no_stuck_sensor():
    simulator = simulator_of(
        lambda x, a, p, _: ((min(x[0] + p.rate * a[0], p.top),), 0.0, False),
        lambda p, _: (0.0,),
        {"rate": stats.uniform(0, 1), "top": stats.uniform(1, 9)},
    )
    truth, push = {"rate": 0.37, "top": 4.2}, np.tile([1.0, 0.3, 0.0, 0.0], 15)
    posterior = ABCThompson(simulator=simulator, seed=0).observe(play(simulator, truth, push), push).posterior
    assert posterior.particles.gauges is None and posterior.mean() == pytest.approx(truth, rel=1e-3)


def delayed(state, action, p, noise):
    new, whole, keep = np.empty(17), int(p.dead), math.exp(-1 / p.lag)
    new[1], new[2:] = action[0], state[1:-1]
    felt = new[1 + whole] + (p.dead - whole) * (new[2 + whole] - new[1 + whole])
    new[0] = keep * state[0] + (1 - keep) * p.gain * felt
    return new, 0.0, False


@pytest.mark.parametrize("seed", [1, 5])
def test_a_dead_time_is_searched_to_the_end(seed):
    prior = {"gain": stats.uniform(0.1, 1.4), "lag": stats.loguniform(5, 100), "dead": stats.uniform(0, 14)}
    simulator = simulator_of(delayed, lambda p, _: np.zeros(17), prior, 100.0, observe=lambda x, p: (x[0],))
    truth, power = {"gain": 0.6, "lag": 25.0, "dead": 7.4}, np.repeat([0.0, 60.0, 20.0], [10, 90, 80])
    readings = play(simulator, truth, power) + np.random.default_rng(seed).normal(0, 0.15, 181)
    posterior = ABCThompson(simulator=simulator, seed=seed).observe(readings, power).posterior
    assert posterior.mean() == pytest.approx(truth, rel=0.02)


CHARGE, VOLTS = np.array([0, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0]), np.array([3.0, 3.47, 3.57, 3.67, 3.82, 4.0, 4.2])


def cell(state, action, p, noise):
    keep = math.exp(-2 / p.tau)
    return (
        (state[0] - action[0] / 4500, keep * state[1] + (1 - keep) * p.r1 * action[0], action[0]),
        0.0,
        False,
    )


def test_a_cell_whose_log_starts_half_empty():
    prior = {
        "r0": stats.loguniform(0.002, 0.1),
        "r1": stats.loguniform(0.002, 0.1),
        "tau": stats.loguniform(5, 300),
    }
    simulator = simulator_of(
        cell,
        lambda p, _: (1.0, 0.0, 0.0),
        prior,
        5.0,
        observe=lambda x, p: (np.interp(x[0], CHARGE, VOLTS) - x[1] - p.r0 * x[2],),
    )
    truth, current = (
        {"r0": 0.02, "r1": 0.015, "tau": 40.0},
        np.tile(np.repeat([0.0, 4.0, 0.0], [10, 40, 50]), 4),
    )
    readings = play(simulator, truth, current, (0.55, 0.0, 0.0)) + np.random.default_rng(0).normal(
        0, 0.001, 401
    )
    assert ABCThompson(simulator=simulator, seed=0).observe(
        readings, current
    ).posterior.mean() == pytest.approx(truth, rel=0.05)


def test_short_episodes_do_not_pin_what_trades_off_against_their_starts():
    trial = REGIMES["short_episodes"](8)  # a yield that only rescales the hidden feed
    assert holds(fitted(trial), trial.truth)


@pytest.mark.parametrize(
    "belief",
    [
        stats.randint(1, 13),
        stats.poisson(4),
        stats.randint(1, 400),
        stats.rv_discrete(values=([2, 5, 20], [0.6, 0.1, 0.3])),
    ],
)
def test_a_whole_number_beside_a_continuous_one(belief):
    def step(state, action, p, noise):
        return (state[0] + 0.4 * int(p.elements) * action[0] - p.loss * (state[0] - 20),), 0.0, False

    simulator = simulator_of(
        step, lambda p, _: (20.0,), {"elements": belief, "loss": stats.loguniform(0.02, 0.3)}
    )
    truth, duty = {"elements": 5, "loss": 0.08}, np.repeat([0.0, 1.0, 0.6], [10, 70, 40])
    readings = play(simulator, truth, duty, (60.0,)) + np.random.default_rng(0).normal(0, 0.1, 121)
    posterior = ABCThompson(simulator=simulator, seed=0).observe(readings, duty).posterior
    assert set(posterior.sample(500)["elements"]) == {5.0} and holds(posterior, truth)


@pytest.mark.parametrize("most", [8, 200])
def test_a_whole_number_that_the_data_leaves_open_keeps_its_exact_chances(most):
    simulator = simulator_of(
        lambda x, a, p, _: ((p.count * p.each * a[0],), 0.0, False),
        lambda p, _: (0.0,),
        {"count": stats.randint(1, most + 1), "each": stats.loguniform(40 / most, 120 / most)},
    )
    push = np.random.default_rng(0).random(40)
    readings = np.r_[0, 42.0 * push] + np.random.default_rng(1).normal(0, 0.3, 41)
    counts = ABCThompson(simulator=simulator, seed=0).observe(readings, push).posterior.sample(4000)["count"]
    possible = np.arange(math.ceil(42 / 120 * most), most + 1)  # all equally, as the other is log-uniform
    np.testing.assert_allclose(
        np.quantile(counts, [0.1, 0.5, 0.9]), np.quantile(possible, [0.1, 0.5, 0.9]), atol=max(1, 0.08 * most)
    )


def test_a_sampler_that_fails_its_diagnostics_is_reported():
    class Unsure:
        def sample(self, *arguments):
            return UnsettledDraws(*TemperedSMC().sample(*arguments))

    power = np.ones(20)
    agent = ABCThompson(simulator=HEATER, sampler=Unsure()).observe(play(HEATER, {}, power), power)
    with pytest.warns(PosteriorWarning, match="did not settle"):
        assert "did not settle" in agent.posterior.summary()


def test_mujocos_lagging_positions_are_no_misfit():
    usual = mujoco_physics("Pusher-v5")
    truth = {name: 1.2 * usual[name] for name in ("mass_r_forearm_link", "damping_r_shoulder_pan_joint")}
    env, actions = make_mujoco("Pusher-v5", **truth), np.random.default_rng(0).uniform(-2, 2, (20, 7))
    readings = [env.reset(seed=0)[0]] + [env.step(action)[0] for action in actions]
    simulator = mujoco_simulator(
        "Pusher-v5", {name: stats.loguniform(usual[name] / 2, usual[name] * 2) for name in truth}
    )
    posterior = ABCThompson(simulator=simulator, seed=0).observe(readings, actions).posterior
    assert posterior.mean() == pytest.approx(truth, rel=2e-3)
