"""The cubature filter against an exact Kalman filter, on a linear system with a known input."""

import numpy as np
import pytest
from scipy import stats

from abc_agents import ABCThompson
from abc_agents.core import Guess
from abc_agents.inference.history import Episode
from abc_agents.inference.likelihoods.prediction_error import PredictionError
from abc_agents.inference.likelihoods.residuals import loss
from abc_agents.simulation.cubature import CubatureFilter, Noise
from tests.systems import simulator_of

A = np.array([[0.9, 0.2, 0.0], [-0.1, 0.8, 0.3], [0.0, 0.0, 0.7]])
B, GUST, WEATHER = np.array([0.0, 0.5, 0.1]), np.array([0.1, 0.0, 0.3]), np.array([0.0, 0.0, 0.2])
C = np.array([[1.0, 0.0, 0.0], [0.0, 2.0, -1.0]])
SENSORS, STEPS = np.array([0.2, 0.1]), np.array([0.05, 0.02, 0.1])
MEAN, ROOT = np.array([0.3, -0.2, 0.1]), np.array([[1.0, 0.0, 0.0], [0.5, 0.8, 0.0], [0.0, -0.3, 0.6]])


def step(state, action, p, noise):
    x, y, z = state
    x, y, z = p.a * x + 0.2 * y, -0.1 * x + 0.8 * y + 0.3 * z + 0.5 * action[0], 0.7 * z + 0.1 * action[0]
    return (x + 0.1 * noise[0], y, z + 0.3 * noise[0] + 0.2 * p.weather), 0.0, False


def observe(state, p):
    return state[0] + p.weather, 2.0 * state[1] - state[2]


LINEAR = simulator_of(step, {"a": stats.uniform(0.4, 0.6), "weather": 0.0}, 3, observed=2, observe=observe)


def record(steps, missing, seed=0):
    rng = np.random.default_rng(seed)
    actions, weather, state, seen = rng.uniform(-1, 1, steps), rng.normal(size=steps + 1), MEAN, []
    for t in range(steps + 1):
        seen.append(C @ state + [weather[t], 0] + SENSORS * rng.normal(size=2))
        if t < steps:
            state = A @ state + B * actions[t] + WEATHER * weather[t] + GUST * rng.normal()
            state += STEPS * rng.normal(size=3)
    return np.where(rng.random((steps + 1, 2)) < missing, np.nan, seen), actions, weather


def kalman(seen, actions, weather):
    """The log-likelihood, and the last state's mean and covariance, by the textbook's recursion."""
    mean, covariance, total = MEAN, ROOT @ ROOT.T, 0.0
    for t, reading in enumerate(seen):
        if t:
            mean = A @ mean + B * actions[t - 1] + WEATHER * weather[t - 1]
            covariance = A @ covariance @ A.T + np.outer(GUST, GUST) + np.diag(STEPS**2)
        if (read := ~np.isnan(reading)).any():
            error = (reading - C @ mean - [weather[t], 0])[read]
            spread = C[read] @ covariance @ C[read].T + np.diag(SENSORS[read] ** 2)
            gain = covariance @ C[read].T @ np.linalg.inv(spread)
            total += stats.multivariate_normal.logpdf(error, cov=spread)
            mean, covariance = mean + gain @ error, covariance - gain @ spread @ gain.T
    return total, mean, covariance


@pytest.mark.parametrize("missing", [0.0, 0.4])
@pytest.mark.parametrize("chunk", [1, 60], ids=["a step at a time", "in one compiled run"])
def test_likelihood_and_state_are_a_kalman_filters(missing, chunk):
    seen, actions, weather = record(60, missing)
    problem = ABCThompson(simulator=LINEAR).problem
    tracker = CubatureFilter(problem, np.array([[0.9], [0.0]]), Noise(SENSORS[:, None], STEPS[:, None]))
    readings, inputs = np.c_[np.full((61, 2), np.nan), seen][..., None], weather[:, None, None]

    belief, first = tracker.start(Guess(MEAN[:, None], ROOT[..., None]), readings[0, 2:], inputs[0])
    found = [np.array(first)[:, None]]
    for t in range(0, 60, chunk):
        played = actions[t : t + chunk, None, None]
        belief, more = tracker.run(belief, played, readings[t + 1 : t + 1 + chunk], inputs[t : t + chunk + 1])
        found.append(more)
    errors, deviations = np.concatenate(found, axis=1)[:, ~np.isnan(readings)]

    total, mean, covariance = kalman(seen, actions, weather)
    assert stats.norm.logpdf(errors, scale=deviations).sum() == pytest.approx(total, abs=1e-7)
    np.testing.assert_allclose(tracker.mean(belief)[:, 0], mean, atol=1e-9)
    np.testing.assert_allclose(np.cov(belief[0][..., 0], bias=True), covariance, atol=1e-9)


def test_episodes_of_any_length_add_up_side_by_side():
    logs = [record(steps, 0.2, seed) for seed, steps in enumerate([40, 3, 25, 40, 7])]
    history = [Episode(y, u[:, None], from_reset=False, inputs=w[:, None]) for y, u, w in logs]
    guess = Guess(np.tile(MEAN, (5, 1)).T, np.repeat(ROOT[..., None], 5, axis=2))
    likelihood = PredictionError(ABCThompson(simulator=LINEAR).problem, history, True, guess)
    levels = np.tile(np.log(np.r_[1.0, SENSORS, STEPS]), (3, 1)).T
    losses = loss(likelihood.residuals(np.array([[0.6, 0.9, 1.0], [0.0] * 3]), levels))

    constant = np.log(2 * np.pi) / 2 * sum(np.isfinite(y).sum() for y, _, _ in logs)
    assert -losses[1] - constant == pytest.approx(sum(kalman(*log)[0] for log in logs), abs=1e-7)
    assert losses.argmin() == 1


def test_the_whole_fit_takes_missing_readings_and_known_inputs():
    seen, actions, weather = record(400, 0.4)
    agent = ABCThompson(simulator=LINEAR)
    episode = Episode(seen, actions[:, None], from_reset=False, inputs=weather[:, None])
    particles = agent.sampler.fit(agent.problem, [episode], np.random.default_rng(0))
    low, high = particles.quantiles([0.005, 0.995])[:, 0]
    assert 0.85 < low < 0.9 < high < 0.95
    assert not particles.warnings
