"""`agent.forecast`, against an autoregression's closed form."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from matplotlib import pyplot as plt
from scipy import signal, stats

from abc_agents import ABCThompson, PosteriorWarning, Simulator
from abc_envs import SimulatorEnv


def step(state, action, p, noise):
    return (p.keep * state[0] + action[0] + p.shake * noise[0],), 0.0, False


def simulator(**prior):
    return Simulator(
        step,
        lambda p, noise: (0.0,),
        noise=1,
        prior=prior,
        observation_space=Box(-np.inf, np.inf, (1,), np.float64),
        action_space=Box(-1.0, 1.0, (1,)),
        observation_names=("$level_$",),
        action_names=("push",),
    )


@pytest.fixture(scope="module")
def agent():
    system, push = (
        simulator(keep=stats.uniform(0.5, 0.49), shake=0.3),
        np.random.default_rng(0).uniform(-1, 1, 1500),
    )
    env = SimulatorEnv(system, keep=0.9)
    return ABCThompson(simulator=system, seed=0).observe(
        [env.reset(seed=0)[0]] + [env.step([a])[0] for a in push], push
    )


def test_the_mean_and_the_band_are_the_closed_forms(agent):
    readings, ahead, steps = np.r_[1.0, 2.0, np.full(30, np.nan)], np.arange(1, 31), len(agent.history[0])
    forecast = agent.forecast(readings, np.full(32, 0.5))
    mean, sd = 5.0 - 3.0 * 0.9**ahead, 0.3 * np.sqrt((1 - 0.81**ahead) / 0.19)
    low, high = forecast.interval(0.8)
    assert forecast.mean.shape == low.shape == (32, 1) and low[1] == forecast.mean[1] == high[1] == 2.0
    np.testing.assert_allclose(forecast.mean[2:, 0], mean, atol=0.35)
    np.testing.assert_allclose((high - low)[2:, 0], 2 * stats.norm.ppf(0.9) * sd, rtol=0.25)
    assert sum(map(len, agent.history)) == steps
    np.testing.assert_array_equal(agent.forecast(readings, np.full(32, 0.5)).mean, forecast.mean)


@pytest.mark.parametrize("gap", [1, 10])
def test_a_gap_is_predicted_from_what_came_before_alone(agent, gap):
    forecast = agent.forecast(np.r_[4.4, 4.0, np.full(gap, np.nan), 2.4, 2.0, np.nan], np.zeros(gap + 4))
    assert forecast.mean[[2, -1], 0] == pytest.approx([3.6, 1.8], abs=0.25)


def test_a_table_keeps_its_rows_and_names_stay_text_in_the_plot(agent):
    times = pd.date_range("2026", periods=12, freq="h").delete([5, 6])
    forecast = agent.forecast(pd.DataFrame({"$level_$": [1.0, None] * 5, "push": 0.0}, times))
    assert forecast.mean.shape == (10, 1) and np.isfinite(forecast.mean).all()
    figure = forecast.plot()
    figure.canvas.draw()
    assert figure.axes[0].get_ylabel() == "$level_$"
    plt.close(figure)


def test_a_wrong_simulators_band_is_as_wide_as_its_errors():
    def log(seed):
        push = np.random.default_rng(seed).uniform(-1, 1, 60).repeat(15)
        return signal.lfilter([0, 1], [1, -0.9], signal.lfilter([0.3], [1, -0.7], push)), push

    with pytest.warns(PosteriorWarning):
        agent = ABCThompson(simulator=simulator(keep=stats.uniform(0.5, 0.49), shake=0.0), seed=0).observe(
            *log(0)
        )
        real, push = log(1)
        low, high = agent.forecast(np.r_[real[:20], np.full(880, np.nan)], push).interval()
    assert 0.8 < np.mean((low[20:, 0] < real[20:]) & (real[20:] < high[20:, 0])) < 0.99


def test_the_posteriors_plot_of_a_balanced_pendulum_looks_only_as_far_as_makes_sense():
    agent = ABCThompson(seed=0).learn(gym.make("Pendulum-v1", g=13.0), 200)
    figure = agent.posterior.plot()
    panel = next(axes for axes in figure.axes if axes.get_ylabel() == "cos_theta")
    forecast, real = (line.get_ydata() for line in panel.lines)
    assert np.isfinite(forecast).mean() > 0.4 and np.nanmax(np.abs(forecast - real)) < 0.3
    plt.close(figure)


def test_a_column_of_times_labels_the_forecast(agent):
    times = pd.date_range("2026", periods=4, freq="h", tz="UTC")
    forecast = agent.forecast(pd.DataFrame({"when": times, "$level_$": [1.0, None] * 2, "push": 0.0}))
    assert list(forecast.index) == list(times)


def test_a_band_widens_for_a_log_that_is_forecast_worse_than_those_fitted():
    def log(seed, draught):
        rng = np.random.default_rng(seed)
        push, gusts = rng.uniform(-1, 1, 600), signal.lfilter([1], [1, -0.8], rng.normal(0, draught, 600))
        return signal.lfilter([0, 1], [1, -0.9], push + gusts), push

    with pytest.warns(PosteriorWarning):
        system = simulator(keep=stats.uniform(0.5, 0.49), shake=0.0)
        agent = ABCThompson(simulator=system, seed=0).observe(*log(0, 0.02))
        widths = []
        for real, push in log(1, 0.02), log(1, 0.1):
            low, high = agent.forecast(np.r_[real[:400], np.full(200, np.nan)], push).interval()
            widths.append((high - low)[400:].mean())
            assert np.mean((low[400:, 0] < real[400:]) & (real[400:] < high[400:, 0])) > 0.75
    assert widths[1] > 3 * widths[0]


def test_step_errors_in_a_hidden_variable_of_unknown_units_do_not_blur_the_band():
    def heated(state, action, p, noise):
        return (0.9 * state[0] + p.into * state[1], 0.5 * state[1] + p.power * action[0]), 0.0, False

    system = Simulator(
        heated,
        lambda p, noise: (0.0, 0.0),
        observe=lambda state, p: (state[0],),
        prior={"into": stats.loguniform(0.03, 30), "power": stats.loguniform(0.03, 30)},
        observation_space=Box(-np.inf, np.inf, (1,), np.float64),
        action_space=Box(-1.0, 1.0, (1,)),
    )
    rng = np.random.default_rng(0)
    push = rng.uniform(-1, 1, 500)
    real = signal.lfilter([0, 0, 1], np.poly([0.9, 0.5]), push + rng.normal(0, 0.1, 500))
    agent = ABCThompson(simulator=system, seed=0).observe(real[:450], push[:450])
    low, high = agent.forecast(np.r_[real[400:450], np.full(50, np.nan)], push[400:]).interval()
    exact = 0.1 * np.linalg.norm(signal.lfilter([1], np.poly([0.9, 0.5]), np.eye(50)[0]))
    assert (high - low)[-10:].mean() == pytest.approx(2 * 1.645 * exact, rel=0.35)
