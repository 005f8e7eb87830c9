"""The default posterior against closed forms, known ridges and known faults."""

import math

import gymnasium as gym
import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy import stats

from abc_agents import ABCThompson, PosteriorWarning
from abc_agents.inference.particles import Particles
from abc_agents.inference.posterior import Posterior
from abc_envs import SimulatorEnv
from abc_envs.hidden import make_with_physics
from benchmarks.inference.regimes import MISSPECIFIED, WELL_SPECIFIED
from benchmarks.speed.systems import CRANE
from tests.systems import (
    SPRING,
    SPRING_POSITION,
    SPRING_TRUTH,
    count_reset,
    position,
    record,
    simulator_of,
    spring_log,
)

pytestmark = pytest.mark.filterwarnings("error::abc_agents.PosteriorWarning")


def fit(simulator, env, steps, seed=0, **options):
    observations, actions, _, _ = record(env, steps, seed)
    return ABCThompson(simulator=simulator, seed=seed, **options).observe(observations, actions).posterior


def infer(regime, seed):
    truth, episodes = regime.trial(seed)
    return truth, regime.posterior(episodes, seed)


def regression_step(state, action, p, noise):
    return (p.a * state[0] + p.b * action[0] + 0.3 * noise[0],), 0.0, False


def test_it_matches_bayesian_linear_regression():
    simulator = simulator_of(regression_step, {"a": stats.norm(0.5, 0.2), "b": stats.norm(0, 1)})
    observations, actions, _, _ = record(SimulatorEnv(simulator, a=0.7, b=-0.6), 300, seed=1)
    draws = ABCThompson(simulator=simulator, seed=0).observe(observations, actions).posterior.sample(20_000)

    inputs, prior_precision = np.c_[observations[:-1], actions], np.diag([25.0, 1.0])
    covariance = np.linalg.inv(prior_precision + inputs.T @ inputs / 0.09)
    mean = covariance @ (prior_precision @ [0.5, 0] + inputs.T @ observations[1:, 0] / 0.09)
    for name, exact_mean, exact_sd in zip("ab", mean, np.sqrt(np.diag(covariance)), strict=True):
        assert abs(draws[name].mean() - exact_mean) < 0.25 * exact_sd
        assert draws[name].std() == pytest.approx(exact_sd, rel=0.15)


@pytest.mark.parametrize(
    "name", ["Both", "Hidden, noisy", "Feedback policy, torque noise", "Wall bounce, sensor noise"]
)
def test_intervals_cover_the_truth_and_are_narrow(name):
    covered, widths = [], []
    for seed in range(20):
        truth, posterior = infer(WELL_SPECIFIED[name], seed)
        for parameter in "gm":
            low, high = posterior.interval()[parameter]
            covered.append(low <= truth[parameter] <= high)
            widths.append((high - low) / truth[parameter])
    assert np.mean(covered) >= 0.8
    assert np.median(widths) < 0.2


@pytest.mark.parametrize("name", MISSPECIFIED)
def test_a_misfit_is_reported(name):
    with pytest.warns(PosteriorWarning, match="g above" if "prior" in name else "does not fit"):
        _, posterior = infer(MISSPECIFIED[name], 0)
    assert posterior.misfit
    assert "WARNING" in posterior.summary()


def test_a_pole_outside_the_prior_is_a_misfit_and_one_inside_is_not():
    def learn(length):
        return ABCThompson(seed=0).learn(make_with_physics("CartPole-v1", {"length": length}), 100).posterior

    assert learn(0.8).mean()["length"] == pytest.approx(0.8, rel=1e-3)
    with pytest.warns(PosteriorWarning, match="length above"):
        assert learn(1.5).misfit


def test_a_straight_ridge_stays_wide_and_is_named():
    posterior = fit("Pendulum-v1", gym.make("Pendulum-v1"), 60)
    g, m, length = (posterior.sample(2000, seed=0)[name] for name in "gml")
    np.testing.assert_allclose(g / length, 10, rtol=2e-3)
    np.testing.assert_allclose(m * length**2, 1, rtol=2e-3)
    assert stats.kstest(m, stats.loguniform(0.5, 2).cdf).statistic < 0.08
    assert "cannot tell g, m, l apart: scaling them by k, k^-2, k" in posterior.summary()


def bent_step(state, action, p, noise):
    return (0.5 * state[0] + (p.a + p.b**2) * action[0],), 0.0, False


@pytest.mark.parametrize("seed", range(3))
def test_exact_rewards_beside_noisy_sensors_leave_a_ridge_wide(seed):
    _, posterior = infer(WELL_SPECIFIED["Sensor noise, exact rewards, l unknown too"], seed)
    assert "cannot tell g, m, l apart" in posterior.summary()
    low, high = posterior.interval()["m"]
    assert high > 1.1 * low


def test_exact_rewards_beside_noisy_sensors_are_no_misfit():
    env = SimulatorEnv(CRANE, prior_seed=1, sensor_noise=0.01)
    agent = ABCThompson(simulator=CRANE, seed=0)
    for seed in range(10):
        agent.observe(*record(env, 100, seed))
    assert not agent.posterior.misfit
    assert agent.posterior.mean() == pytest.approx(env.params._asdict(), rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_a_row_of_narrow_peaks_and_faint_noise(seed):
    truth, posterior = infer(WELL_SPECIFIED["The paper's Pendulum, unknown substeps"], seed)
    assert posterior.mean()["dt"] == pytest.approx(truth["dt"], rel=1e-3)
    assert posterior.mean()["action_noise"] == pytest.approx(truth["action_noise"], rel=0.2)


def test_a_curved_ridge_is_followed_to_its_ends():
    simulator = simulator_of(bent_step, {"a": stats.uniform(-1, 3), "b": stats.uniform(-1.4, 2.8)})
    draws = fit(simulator, SimulatorEnv(simulator, a=1.0, b=0.5), 40).sample(4000)
    np.testing.assert_allclose(draws["a"] + draws["b"] ** 2, 1.25, atol=2e-3)
    assert stats.kstest(draws["b"], simulator.prior["b"].cdf).statistic < 0.12  # every b has its a


def mirrored_step(state, action, p, noise):
    return (0.5 * state[0] + p.a**2 * action[0],), 0.0, False


def test_two_peaks_share_the_mass():
    simulator = simulator_of(mirrored_step, {"a": stats.uniform(-2, 4)})
    draws = fit(simulator, SimulatorEnv(simulator, a=1.2), 30).sample(2000)["a"]
    np.testing.assert_allclose(np.abs(draws), 1.2, rtol=1e-3)
    assert 0.4 < np.mean(draws > 0) < 0.6


def limited_step(state, action, p, noise):
    return (min(0.5 * state[0] + action[0], p.limit),), -abs(state[0] - p.goal), False


def test_a_limit_never_reached_is_only_bounded_and_rewards_tell_the_goal():
    simulator = simulator_of(limited_step, {"limit": stats.uniform(0, 2), "goal": stats.uniform(0, 1)})
    log = record(SimulatorEnv(simulator, limit=1.9, goal=0.3), 30)
    draws = ABCThompson(simulator=simulator, seed=0).observe(*log).posterior.sample(2000)
    highest = log[0][1:].max()
    assert stats.kstest(draws["limit"], stats.uniform(highest, 2 - highest).cdf).statistic < 0.1
    np.testing.assert_allclose(draws["goal"], 0.3, atol=1e-3)
    without_rewards = ABCThompson(simulator=simulator, seed=0).observe(*log[:2]).posterior
    assert "says little about goal" in without_rewards.summary()


def test_a_few_noisy_steps_do_not_pass_for_exact_ones():
    posterior = fit(SPRING, SimulatorEnv(SPRING, SPRING_TRUTH, sensor_noise=0.05), 2)
    assert all(
        np.ptp(posterior.interval()[name]) > 0.5 * np.ptp(SPRING.prior[name].support()) for name in "kc"
    )


def test_hidden_state_sensor_noise_and_a_glitch():
    observations, actions, _, _ = spring_log(300, simulator=SPRING_POSITION, sensor_noise=0.02)
    observations[150] = 30.0
    posterior = ABCThompson(simulator=SPRING_POSITION, seed=0).observe(observations, actions).posterior
    assert posterior.particles.sensor_noise == pytest.approx([0.02], rel=0.25)
    assert posterior.mean() == pytest.approx(SPRING_TRUTH, rel=0.06)


def rooted_step(state, action, p, noise):
    return (0.5 * state[0] + math.sqrt(p.a) * action[0],), 0.0, False


def test_nan_under_half_the_prior_is_rejected_and_counted():
    simulator = simulator_of(rooted_step, {"a": stats.uniform(-1.05, 2)})
    posterior = fit(simulator, SimulatorEnv(simulator, a=0.5), 30)
    assert posterior.mean()["a"] == pytest.approx(0.5, rel=1e-3)
    assert posterior.particles.diagnostics["nan_share"] == pytest.approx(0.5, abs=0.12)
    assert "gave NaN" in posterior.summary()


def test_nan_under_all_the_prior_is_an_error_before_any_real_step():
    simulator = simulator_of(rooted_step, {"a": stats.uniform(0.1, 1)})
    agent = ABCThompson(simulator=simulator, prior={"a": stats.uniform(-2, 1)})
    with pytest.raises(ValueError, match="NaN"):
        agent.learn(SimulatorEnv(simulator), 10)
    assert agent.num_timesteps == 0


def test_mass_at_an_edge_of_the_prior_is_pointed_out():
    posterior = fit(SPRING, SimulatorEnv(SPRING, SPRING_TRUTH, k=3.99), 40)
    assert "k is piled at the upper edge" in posterior.summary()


def test_weights_are_honoured_everywhere():
    agent = ABCThompson(simulator=SPRING).observe(*spring_log())
    particles = Particles(np.array([[1.0, 2.0], [1.0, 3.0], [0.1, 0.9]]), np.array([0.99, 0.01]))
    posterior = Posterior(agent.problem, agent.history, particles, seed=0)
    assert posterior.mean()["m"] == pytest.approx(1.01)
    assert posterior.interval()["m"] == (1.0, 1.0)
    assert posterior.sample(5000)["m"].mean() == pytest.approx(1.01, abs=0.01)
    assert "1 to 1" in posterior.summary()


def test_a_very_long_log_is_thinned_and_says_so():
    posterior = fit(SPRING, SimulatorEnv(SPRING, SPRING_TRUTH), 30_000)
    assert posterior.mean() == pytest.approx(SPRING_TRUTH, rel=1e-4)
    assert "after 30,000 real steps" in posterior.summary()
    assert posterior.particles.diagnostics["steps"] == 10_000


def test_the_plot_shows_parameters_ridges_and_trajectories():
    figure = fit("Pendulum-v1", gym.make("Pendulum-v1"), 40).plot({"g": 10.0})
    figure.canvas.draw()
    assert [axes.get_xlabel() for axes in figure.axes[:3]] == ["g", "m", "l"]
    assert figure.axes[3].get_title() == "These two trade off"
    *_, simulated, real = figure.axes[-1].lines
    np.testing.assert_allclose(simulated.get_ydata()[10:], real.get_ydata()[10:], atol=0.05)
    plt.close(figure)


def test_without_data_the_posterior_is_the_prior():
    posterior = ABCThompson(simulator="Pendulum-v1", prior={"m": 1.5}, seed=0).posterior
    draws = posterior.sample(4000)
    assert set(draws["m"]) == {1.5}
    assert np.log(draws["g"]).mean() == pytest.approx(math.log(10), abs=0.03)
    assert "this is the prior" in posterior.summary()
    plt.close(posterior.plot())


def room_step(state, action, p, noise):
    return (state[0] + p.k * (p.outside - state[0]) + 2 * action[0],), 0.0, False


def room_reset(p, noise):
    return (p.outside,)


ROOM = simulator_of(
    room_step, {"k": stats.loguniform(0.005, 0.3), "outside": stats.uniform(10, 25)}, 1, room_reset
)


def test_a_start_tells_of_its_parameter_only_if_it_is_a_reset():
    observations, actions, _, _ = record(
        SimulatorEnv(ROOM, k=0.01, outside=18.0, sensor_noise=0.3), 60, seed=3
    )
    away = np.abs(observations[:20] - 18).argmax()
    assert abs(observations[away] - 18) > 2

    def interval(start, **options):
        agent = ABCThompson(simulator=ROOM, seed=0).observe(observations[start:], actions[start:], **options)
        return agent.posterior.interval(0.99)["outside"]

    for (low, high), widest in (interval(away), 25), (interval(0, from_reset=True), 2):
        assert low < 18 < high < low + widest


@pytest.mark.parametrize("noise", [0.0, 0.1])
@pytest.mark.parametrize("prior", [stats.uniform(0, 2.5), stats.uniform(0, 10), stats.norm(0, 10)])
def test_a_prior_that_is_mostly_unstable_still_narrows(prior, noise):
    posterior = fit(
        ROOM, SimulatorEnv(ROOM, k=0.2, outside=18.0, sensor_noise=noise), 100, prior={"k": prior}
    )
    assert posterior.interval()["k"] == pytest.approx((0.2, 0.2), abs=0.01)


def toppling_step(state, action, p, noise):
    spin = state[1] + 0.05 * (p.g * state[0] + 20 * p.b * action[0])
    return (state[0] + 0.05 * spin, spin), 0.0, False


def test_an_unstable_plant_under_feedback():
    simulator = simulator_of(toppling_step, {"g": stats.uniform(5, 25), "b": stats.uniform(0.5, 1)}, 2)
    env, rng = SimulatorEnv(simulator, g=15.0, b=1.0, sensor_noise=0.003), np.random.default_rng(0)
    env.reset(seed=0)
    env.state, actions = (0.0, 0.0), []
    observations = [np.zeros(2)]
    for _ in range(200):
        actions.append(np.clip([-observations[-1] @ [2.0, 0.4] + 0.2 * rng.normal()], -1, 1))
        observations.append(env.step(actions[-1])[0])
    posterior = ABCThompson(simulator=simulator, seed=0).observe(observations, actions).posterior
    assert posterior.interval()["g"] == pytest.approx((15, 15), abs=0.5)


def test_a_glitch_in_the_first_row_and_a_large_offset():
    observations, actions, _, _ = spring_log(100, sensor_noise=0.01)
    observations[0] = -999
    agent = ABCThompson(simulator=SPRING, seed=0).observe(observations, actions)
    assert agent.posterior.mean() == pytest.approx(SPRING_TRUTH, rel=0.05)

    pressure, pushes = [101_325.0], 0.01 * np.random.default_rng(0).uniform(-1, 1, 100)
    for push in pushes:
        pressure.append(pressure[-1] + 0.1 * (101_325 - pressure[-1]) + 2 * push)
    agent = ABCThompson(simulator=ROOM, prior={"outside": 101_325}, seed=0).observe(pressure, pushes)
    assert agent.posterior.interval()["k"] == pytest.approx((0.1, 0.1), rel=0.01)


def speed_limited_step(state, action, p, noise):
    return (min(state[0] + 0.1 * action[0] + 0.01 * noise[0], p.limit),), 0.0, False


def test_a_limit_met_only_now_and_then_is_found():
    simulator = simulator_of(speed_limited_step, {"limit": stats.uniform(0, 10)}, reset=count_reset)
    limit = 0.8 * float(record(SimulatorEnv(simulator, limit=10.0), 400, seed=2)[0].max())
    observations, actions, _, _ = record(SimulatorEnv(simulator, limit=limit), 400, seed=2)
    assert 0 < np.sum(observations == np.float32(limit)) < 40
    posterior = ABCThompson(simulator=simulator, seed=0).observe(observations, actions).posterior
    assert posterior.interval()["limit"] == pytest.approx((limit, limit), abs=0.005)


def test_states_far_beyond_random_play_are_read_from_their_observations():
    heavy = {"LINK_MASS_1": 1.2, "LINK_MASS_2": 1.9, "LINK_LENGTH_1": 1.6, "LINK_COM_POS_2": 0.95}
    problem = ABCThompson(simulator="Acrobot-v1", prior=heavy).problem
    states = np.random.default_rng(0).uniform(-1, 1, (4, 500)) * [[np.pi], [np.pi], [12], [28]]
    params = problem.prior.median[:, None]
    read = problem.sensors.invert(problem.model.observe(states, params), params)
    assert np.abs(np.sin((read - states) / 2)).max() < 1e-4


@pytest.mark.parametrize("seed", [1, 8, 10, 18, 22])
def test_a_limit_never_reached_is_not_pinned_to_the_highest_noisy_reading(seed):
    truth = {
        "max_velocity": 0.1,
        "min_velocity": -0.1,
        "force": 0.005,
        "gravity": 0.007,
        "action_noise": 0.02,
    }
    log = record(gym.make("abc_envs/MountainCar-v0", **truth), 100, seed)
    posterior = ABCThompson(simulator="abc_envs/MountainCar-v0", seed=seed).observe(*log).posterior
    for name in "max_velocity", "min_velocity":
        low, high = posterior.interval(0.99)[name]
        assert low - 1e-3 < truth[name] < high + 1e-3


@pytest.mark.parametrize("from_reset", [False, True])
def test_many_short_episodes_with_hidden_state(from_reset):
    agent = ABCThompson(simulator=SPRING_POSITION, seed=0)
    for seed in range(300):
        agent.observe(*spring_log(6, seed, SPRING_POSITION, sensor_noise=0.01)[:2], from_reset=from_reset)
    for name, (low, high) in agent.posterior.interval(0.99).items():
        assert low < SPRING_TRUTH[name] < high < 1.5 * low


def heater_step(state, action, p, noise):
    room, element = state
    room += p.link * (element - room) - p.loss * room
    return (room, element + 0.05 * (p.gain * action[0] - element)), 0.0, False


def test_a_start_far_from_reset_does_not_cut_a_ridge_short():
    prior = {"link": stats.loguniform(0.02, 0.3), "loss": stats.uniform(0, 0.05), "gain": stats.uniform(1, 4)}
    heater, covered = simulator_of(heater_step, prior, 2, observed=1, observe=position), []
    for seed in range(15):
        env, rng = SimulatorEnv(heater, prior_seed=seed, sensor_noise=0.02), np.random.default_rng(seed)
        env.reset(seed=seed)
        env.state, power = (5.0, 40.0), rng.uniform(-1, 1, 8).repeat(40)
        seen = [env.step([each])[0] for each in power]
        low, high = (
            ABCThompson(simulator=heater, seed=0).observe(seen, power[1:]).posterior.interval()["link"]
        )
        covered.append(low < env.params.link < high)
    assert sum(covered) >= 11
