"""Rejection and SMC against posteriors that are known."""

import math
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from abc_agents import ABCThompson
from abc_agents.inference import SMC, Phi, Rejection, Utility
from abc_agents.inference.abc.experiment import MISFIT
from abc_agents.inference.history import Episode
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_envs import MODELS, Simulator
from abc_envs.compiled import PYTHON_STEP_COST, Batch

BOTH = pytest.mark.parametrize("sampler", [Rejection, SMC])


def lever_step(state, action, p, noise):
    """Lever 1 pays `mean`, lever 0 its opposite. Below `floor` the simulator fails."""
    return (math.sqrt(p.mean - p.floor) * 0.0,), (2 * action - 1) * p.mean + p.sd * noise[0], False


LEVERS = Simulator(
    lever_step,
    lambda p, noise: (0.0,),
    prior={"mean": stats.norm(), "sd": 1.0, "floor": -100.0},
    observation_space=spaces.Box(-1, 1, (1,)),
    action_space=spaces.Discrete(2),
    noise=1,
)


@dataclass(frozen=True)
class Always:
    action: float
    reads, frozen = "observations", False

    def act(self, inputs, memory, context, rng):
        return np.full((1, inputs.shape[1]), self.action), ()


class Balancer:
    reads, frozen = "observations", False

    def act(self, inputs, memory, context, rng):
        return (inputs[2] + 0.3 * inputs[3] > 0)[None].astype(float), ()


def levers(**beliefs):
    return Problem(Batch(LEVERS), LEVERS.prior.updated(beliefs), horizon=4)


def pulls(reward, action=1.0):
    return [Episode(np.zeros((5, 1)), np.full((4, 1), action), np.full(4, reward), policy=Always(action))]


def cartpole(slow=False, horizon=200, **beliefs):
    model = Batch(MODELS["CartPole-v1"])
    if slow:
        model.step_cost, model.rewindable = PYTHON_STEP_COST, False
    return Problem(model, model.simulator.prior.updated(beliefs), horizon)


def moments(particles):
    mean = particles.values[0] @ particles.weights
    return mean, math.sqrt((particles.values[0] - mean) ** 2 @ particles.weights)


def gap(particles, exact):
    """The Kolmogorov-Smirnov distance of the first parameter from a distribution."""
    order = particles.values[0].argsort()
    return np.abs(particles.weights[order].cumsum() - exact.cdf(particles.values[0, order])).max()


# Four rewards of 1.5 with unit noise, under a standard-normal prior. Their sum is sufficient.
EXACT = stats.norm(1.2, math.sqrt(0.2))


@BOTH
def test_the_closed_form_posterior_is_approached_as_the_tolerance_falls(sampler, rng):
    fits = [sampler(Utility(), eps, 100_000).fit(levers(), pulls(1.5), rng) for eps in (8.0, 3.0, 0.4)]
    gaps = [gap(particles, EXACT) for particles in fits]
    assert gaps[0] > 2 * gaps[1] > 4 * gaps[2] and gaps[2] < 0.035
    assert not any(particles.warnings for particles in fits)


@BOTH
def test_the_learned_distance_finds_it_too(sampler, rng):
    particles = sampler(Utility(), simulations=20_000).fit(levers(), pulls(1.5), rng)
    assert gap(particles, EXACT) < 0.07


def test_smc_reaches_a_far_lower_tolerance_than_rejection(rng):
    smc, rejection = (
        s(Utility(), 0.0, 8000).fit(levers(sd=0.001), pulls(1.5), rng) for s in (SMC, Rejection)
    )
    assert smc.diagnostics["effective_particles"] > rejection.diagnostics["effective_particles"]
    assert smc.diagnostics["tolerance"] < rejection.diagnostics["tolerance"] / 20


@BOTH
def test_each_episode_is_simulated_under_its_own_policy(sampler, rng):
    # Opposite levers: simulated under one policy, no mean could explain both.
    history = pulls(1.5, action=1.0) + pulls(-1.5, action=0.0)
    returns = sampler(lambda episodes: [episode.rewards.sum() for episode in episodes], simulations=8000)
    assert moments(returns.fit(levers(), history, rng)) == pytest.approx((12 / 9, 1 / 3), abs=0.07)


@pytest.mark.parametrize("tolerance", [0.0, 4.5, 8.5, 20.5])
def test_remark_1_on_a_finite_set_of_deterministic_models(tolerance, rng):
    problem = levers(mean=stats.randint(0, 20), sd=0.0)
    particles = Rejection(Utility(), tolerance, 20_000).fit(problem, pulls(7.0), rng)
    divergence = -math.log(particles.weights[particles.values[0] == 7].sum())
    within = np.mean(np.abs(4 * np.arange(20) - 28) <= tolerance)
    assert divergence == pytest.approx(math.log(within * 20), abs=0.1)
    if tolerance:  # for ε ≥ 4, the prior mass within ε is at most Uε with U = 3 / 80
        assert divergence <= math.log(3 / 80 * tolerance / (1 / 20))


@BOTH
def test_an_unreachable_tolerance_stops_at_the_budget_and_says_so(sampler, rng):
    calls = []

    def total(history):
        calls.append(1)
        return history[0].rewards.sum()

    particles = sampler(total, 0.0, 1000).fit(levers(), pulls(1.5), rng)
    assert particles.diagnostics["simulations"] == len(calls) - 2 == 1000  # two calls see the real history
    assert f"{particles.diagnostics['tolerance']:.3g}" in particles.warnings[0]
    assert 0 < particles.diagnostics["tolerance"] < 1


def test_rejection_stops_at_its_stopping_condition(rng):
    particles = Rejection(Utility(), 1.0, 100_000, stop_after=1).fit(levers(), pulls(1.5), rng)
    assert particles.values.shape == (3, 1) and particles.diagnostics["simulations"] < 100


@BOTH
def test_failed_simulations_are_rejected_and_counted(sampler, rng):
    particles = sampler(Utility(), simulations=2000).fit(levers(floor=0.0), pulls(0.1), rng)
    failed = particles.diagnostics["failed_simulations"]
    assert particles.values[0].min() >= 0.0
    assert 150 < failed < 1100 and f"{failed} of 2000" in particles.warnings[0]
    for statistic in None, Utility(), len:
        with pytest.raises(ValueError, match="NaN or infinity under all"):
            sampler(statistic).fit(levers(floor=100.0), pulls(0.1), rng)


@BOTH
@pytest.mark.parametrize("simulations", [1, 7, 300, None])
def test_tiny_budgets_and_known_parameters_give_valid_particles(sampler, simulations, rng):
    for problem in levers(), levers(mean=1.5):
        particles = sampler(simulations=simulations).fit(problem, [pulls(1.5)[0].part(0, 1)], rng)
        assert np.isfinite(particles.values).all() and particles.weights.sum() == pytest.approx(1.0)


def test_a_parameter_that_enters_squared_keeps_both_signs(rng):
    squared = SMC(lambda history: history[0].rewards.mean() ** 2, simulations=4000)
    particles = squared.fit(levers(sd=0.1), pulls(1.5), rng)
    assert particles.weights[particles.values[0] > 0].sum() == pytest.approx(0.5, abs=0.15)
    assert particles.weights[np.abs(np.abs(particles.values[0]) - 1.5) < 0.4].sum() > 0.9


@pytest.mark.parametrize(("policy", "sensor_noise"), [(None, 0.0), (Balancer(), 0.0), (None, 0.01)])
def test_defaults_are_informative_and_calibrated_on_a_slow_black_box(policy, sensor_noise, record, rng):
    problem, covered, widths = cartpole(slow=True, horizon=40), [], []
    for true in problem.prior.sample(120 if sensor_noise else 20, rng).T:  # noise leaves less margin
        particles = SMC().fit(problem, record(problem, true, 6, rng, policy, sensor_noise), rng)
        low, high = particles.quantiles([0.05, 0.95])
        covered += list(((low <= true) & (true <= high))[problem.prior.unknown_rows])
        widths.append(high[3] - low[3])
    assert np.mean(covered) >= 0.85
    assert np.median(widths) < 0.05  # of the pole's length, which the prior spreads over 0.75


def test_a_slow_model_gets_a_hard_budget_however_long_the_history(record, rng):
    problem, steps = cartpole(slow=True), []
    history = record(problem, problem.prior.median, 300, rng)
    step = problem.model.step
    problem.model.step = lambda states, *rest: steps.append(states.shape[1]) or step(states, *rest)
    SMC().fit(problem, history, rng)
    assert 100_000 < sum(steps) <= 300_000


@BOTH
def test_a_truth_outside_the_prior_is_reported(sampler, record, rng):
    problem = cartpole()
    for length in 0.8, 1.5:
        history = record(problem, problem.model.simulator.params(length=length), 10, rng)
        assert (MISFIT in sampler(simulations=1500).fit(problem, history, rng).warnings) == (length == 1.5)


def test_bad_settings_and_histories_are_named(rng):
    for settings in {"tolerance": -1}, {"tolerance": np.nan}, {"simulations": 0}, {"stop_after": 1}:
        with pytest.raises(ValueError, match=next(iter(settings))):
            Rejection(**settings)
    with pytest.raises(TypeError, match="such as Utility"):
        SMC(Utility).check(levers())
    with pytest.raises(TypeError, match="must return a number"):
        SMC(lambda history: None).fit(levers(), pulls(1.0), rng)
    with pytest.raises(ValueError, match="episode 0 is unknown"):
        SMC().fit(levers(), [replace(pulls(1.0)[0], policy=None)], rng)


@pytest.mark.parametrize(
    ("statistic", "sampler", "planner"), [("utility", "rejection", "uct"), ("phi", "smc", "lspi")]
)
def test_algorithm_2_online_then_saved_and_loaded(statistic, sampler, planner, tmp_path):
    env = gym.make("abc_envs/Pendulum-v0", max_episode_steps=20)
    agent = ABCThompson(statistic=statistic, sampler=sampler, planner=planner, gamma=0.99, seed=0).learn(
        env, 45
    )
    assert isinstance(agent.sampler.statistic, Utility | Phi)
    assert all(e.policy.frozen and not isinstance(e.policy, RandomPolicy) for e in agent.history)
    for episode in agent.history:  # the stored policy is the one that acted
        np.testing.assert_array_equal(episode.policy.choose(episode.observations[:-1].T), episode.actions.T)
    agent.save(tmp_path / "agent.zip")
    again = ABCThompson.load(tmp_path / "agent.zip").learn(env, 5)
    assert sum(map(len, again.history)) == 50
    assert [again.predict([tilt, tilt], deterministic=True)[0] for tilt in (-0.6, 0.6)] == [0, 2]
