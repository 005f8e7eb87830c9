"""A wrong simulator is reported, and its posterior is over the parameters that forecast best."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import optimize, signal, stats

from abc_agents import ABCThompson, PosteriorWarning
from abc_envs import SimulatorEnv
from abc_envs.hidden import make_with_physics
from tests.systems import SPRING, SPRING_TRUTH, record, simulator_of, spring_log


def lag_step(state, action, p, noise):
    return (state[0] + p.rate * (p.gain * action[0] - state[0]),), -((state[0] - p.goal) ** 2), False


LAG = simulator_of(
    lag_step,
    {"rate": stats.loguniform(0.005, 0.5), "gain": stats.loguniform(0.3, 10), "goal": stats.uniform(-1, 2)},
)


def lagged(inputs, rate, gain=1.0):
    return signal.lfilter([0, rate * gain], [1, rate - 1], inputs)


def two_lags(steps, seed, noise=0.002):
    """A real system with two lags in series, where the simulator has one."""
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-1, 1, steps // 20 + 1).repeat(20)[: steps + 1]
    return lagged(lagged(inputs, 0.15), 0.05, 2.0) + noise * rng.normal(size=steps + 1), inputs


def fitted(outputs, inputs, rewards=None):
    with pytest.warns(PosteriorWarning, match="does not fit.*forecast best"):
        return ABCThompson(simulator=LAG, seed=0).observe(outputs, inputs[:-1], rewards).posterior


def least_squares(outputs, inputs):
    return optimize.least_squares(lambda x: lagged(inputs, *x) - outputs, [0.05, 2.0]).x


def test_it_forecasts_as_least_squares_does():
    log, (outputs, inputs) = two_lags(1500, 0), two_lags(3000, 1)
    posterior, rival = fitted(*log), least_squares(*log)
    best, draws = posterior.best(), posterior.sample(200)
    assert [best["rate"], best["gain"]] == pytest.approx(rival, rel=0.01)
    forecast = np.mean([lagged(inputs, *each) for each in zip(draws["rate"], draws["gain"], strict=True)], 0)
    assert np.std(forecast - outputs) < 1.05 * np.std(lagged(inputs, *rival) - outputs)
    assert "forecast horizon 1500" in posterior.summary()


def test_it_is_as_wide_as_the_best_parameters_vary_and_narrows_with_data():
    widths = {}
    for steps in 1000, 16_000:
        between = np.std([least_squares(*two_lags(steps, seed)) for seed in range(40)], axis=0)
        samples = [fitted(*two_lags(steps, seed)).sample(1000) for seed in range(3)]
        widths[steps] = np.mean([[each["rate"].std(), each["gain"].std()] for each in samples], axis=0)
        assert np.all((widths[steps] > 0.7 * between) & (widths[steps] < 3 * between))
    assert np.all(widths[16_000] < widths[1000] / 2.5)


def test_what_no_forecast_depends_on_is_still_learned():
    outputs, inputs = two_lags(600, 0)
    posterior = fitted(outputs, inputs, -((outputs[:-1] - 0.3) ** 2))
    assert posterior.interval()["goal"] == pytest.approx((0.3, 0.3), abs=0.02)
    assert posterior.best()["goal"] == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_exact_rewards_do_not_pass_a_misfit_off_as_sensor_noise(seed):
    outputs, inputs = two_lags(300, seed, noise=0.0)
    posterior = fitted(outputs, inputs, -((outputs[:-1] - 0.3) ** 2))
    assert posterior.particles.sensor_noise < 1e-3 < posterior.particles.state_noise


def test_a_missing_lag_is_named_however_long_the_log():
    for steps in 500, 8000:
        assert "as if a lag were missing" in fitted(*two_lags(steps, 0)).summary()


def test_glitches_do_not_move_the_best_forecasts():
    outputs, inputs = two_lags(1500, 0)
    clean = fitted(outputs, inputs).best()
    outputs[[200, 700, 1100]] = -999.0
    assert fitted(outputs, inputs).best() == pytest.approx(clean, rel=0.03, abs=0.002)


def toppling_step(state, action, p, noise):
    spin = state[1] + 0.05 * (p.g * state[0] + 20 * p.b * action[0])
    return (state[0] + 0.05 * spin, spin), 0.0, False


def test_an_unstable_system_under_feedback_is_forecast_in_short_windows():
    simulator = simulator_of(toppling_step, {"g": stats.uniform(5, 25), "b": stats.uniform(0.3, 1.5)}, 2)
    rng, truth = np.random.default_rng(0), simulator.params(g=15.0, b=1.0)
    states, actions, motor = [(0.0, 0.0)], [], 0.0
    for _ in range(600):
        actions.append(np.clip(-np.dot(states[-1], [2.0, 0.4]) + 0.2 * rng.normal(), -1, 1))
        motor += 0.8 * (actions[-1] - motor)  # which the simulator lacks
        states.append(toppling_step(states[-1], (motor,), truth, ())[0])
    with pytest.warns(PosteriorWarning, match="does not fit"):
        posterior = ABCThompson(simulator=simulator, seed=0).observe(states, actions).posterior
    assert 0 < posterior.particles.diagnostics["forecast_horizon"] < 40
    path, pushes = np.array(states).T, np.array(actions)

    def errors(values):
        reached, params = path[:, :-8], simulator.params()._make(values)
        for t in range(8):
            reached = toppling_step(reached, (pushes[t : len(pushes) - 7 + t],), params, ())[0]
        return ((reached - path[:, 8:]) / path.std(axis=1, keepdims=True)).ravel()

    rival = optimize.least_squares(errors, truth, bounds=([5, 0.3], [30, 1.8])).x
    assert np.std(errors(posterior.best().values())) < 1.1 * np.std(errors(rival))


def test_best_fits_on_a_ridge_where_the_means_do_not():
    best = ABCThompson(seed=0).learn(gym.make("Pendulum-v1", g=14.0), 60).posterior.best()
    assert [best["g"] / best["l"], best["m"] * best["l"] ** 2] == pytest.approx([14.0, 1.0], rel=1e-4)


def test_best_is_a_typical_draw_for_a_sampler_that_finds_no_peak():
    posterior = ABCThompson(simulator=SPRING, sampler="smc", seed=0).observe(*spring_log(100)).posterior
    assert posterior.best() == pytest.approx(SPRING_TRUTH, rel=0.2)


def swung_car(physics, noise=0.0, seed=0):
    env, rng = make_with_physics("MountainCar-v0", {}), np.random.default_rng(seed)
    vars(env.unwrapped).update(physics)
    seen, actions, done = [env.reset(seed=seed)[0]], [], False
    while not done:
        actions.append(2 * int(seen[-1][1] > 0))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        seen.append(observation)
        done = terminated or truncated
    readings = seen + noise * np.array([1.0, 0.05]) * rng.normal(size=(len(seen), 2))
    return ABCThompson(simulator="MountainCar-v0", seed=0).observe(readings, actions, None, terminated)


@pytest.mark.parametrize("noise", [0.0, 0.01])
@pytest.mark.parametrize(
    ("physics", "finding"), [({"goal_velocity": 0.06}, "went on"), ({"goal_position": 0.3}, "ended")]
)
def test_endings_that_the_simulator_gets_wrong_are_a_misfit(physics, finding, noise):
    with pytest.warns(PosteriorWarning, match=f"a real episode {finding}"):
        posterior = swung_car(physics, noise).posterior
    assert posterior.misfit
    assert posterior.best()["gravity"] == pytest.approx(0.0025, rel=0.05)


@pytest.mark.parametrize("noise", [0.0, 0.01, 0.05])
def test_right_endings_are_none_however_noisy(noise):
    assert not any(swung_car({}, noise, seed).posterior.misfit for seed in range(5))


def decay_step(state, action, p, noise):
    return p.keep * state + action[0], 0.0, False


def test_too_many_noisy_variables_are_refused_and_exact_ones_are_not():
    simulator = simulator_of(
        decay_step, {"keep": stats.uniform(0.5, 0.4)}, 1000, lambda p, noise: np.linspace(0, 1, 1000), noise=0
    )
    log = record(SimulatorEnv(simulator, keep=0.7), 20)[:2]
    assert ABCThompson(simulator=simulator).observe(*log).posterior.best()["keep"] == pytest.approx(
        0.7, rel=1e-5
    )
    agent = ABCThompson(simulator=simulator).observe(
        *record(SimulatorEnv(simulator, sensor_noise=0.1), 20)[:2]
    )
    with pytest.raises(ValueError, match="up to 200 state variables, not 1,000"):
        _ = agent.posterior
    assert len(agent.history[0]) == 20
