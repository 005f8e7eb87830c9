"""Counts and modes: the draws, the particle filter and the emulator, each against a known answer."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy import special, stats

from abc_agents import ABCThompson, PosteriorWarning, Simulator
from abc_agents.inference.history import Episode
from abc_agents.inference.likelihoods.particle import ParticleLikelihood
from abc_agents.inference.likelihoods.residuals import loss
from abc_agents.inference.sampling.emulation import Space, approach, emulate
from abc_envs.scalar import binomial, poisson
from benchmarks.yardstick.regimes import REGIMES, counts

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LEVELS = (np.arange(999) + 0.5) / 999


@pytest.mark.parametrize(
    ("function", "exact", "arguments"),
    [(poisson, stats.poisson, (rate,)) for rate in (0.01, 0.6, 3.0, 90.0, 199.0, 201.0, 1e6)]
    + [
        (binomial, stats.binom, pair)
        for pair in ((1, 0.3), (3, 0.5), (20, 0.9), (60, 0.02), (700, 0.45), (10**6, 1e-5), (5000, 0.2))
    ],
)
def test_a_draw_gives_the_count_at_its_quantile(function, exact, arguments):
    errors = [function(draw, *arguments) for draw in special.ndtri(LEVELS)] - exact.ppf(LEVELS, *arguments)
    assert np.abs(errors).max() <= 1 and np.mean(errors != 0) < 0.0011


def test_counts_at_the_edges():
    assert [poisson(2.0, 0.0), binomial(2.0, 0, 0.5), binomial(-9.0, 5, 1.0), binomial(40.0, 5, 0.5)] == [
        0,
        0,
        5,
        5,
    ]
    assert poisson(40.0, 2.0) < 40 and np.isnan([poisson(0.0, np.nan), binomial(0.0, np.inf, 0.5)]).all()


def test_the_filters_likelihood_is_the_exact_one():
    rng, simulator = np.random.default_rng(0), counts.simulator_of("shop")
    demand = rng.poisson(5.0, 100)
    stock = np.r_[0, np.maximum(7 - demand, 0)][:, None] + 0.0
    history = [Episode(stock, 7 - stock[:-1], from_reset=False)]
    likelihood = ParticleLikelihood(ABCThompson(simulator=simulator).problem, history, 1024, rng)
    for rate in 5.0, 4.0, 6.5:
        exact = np.where(demand < 7, stats.poisson.logpmf(demand, rate), stats.poisson.logsf(6, rate)).sum()
        constant = 200 * np.log(2 * np.pi) / 2  # for the readings and the endings
        assert -loss(likelihood.residuals(np.array([rate]), np.zeros(2)))[0] - constant == pytest.approx(
            exact, abs=1
        )


def test_the_emulator_finds_a_narrow_gaussian_through_noise():
    rng, centre, root = np.random.default_rng(0), np.array([0.8, -0.3]), np.array([[0.05, 0], [0.1, 0.02]])

    def evaluate(points):
        return -0.5 * (np.linalg.solve(root, points - centre[:, None]) ** 2).sum(axis=0) + rng.normal(
            0, 1.5, points.shape[1]
        )

    space = Space(np.full(2, -2.0), np.full(2, 2.0), lambda points: 0 * points[0], lambda points: points)
    emulation = emulate(space, evaluate, approach(space, evaluate, rng.uniform(-2, 2, (2, 36)), rng), rng)
    units = np.linalg.solve(root, emulation.draws(2000)[0].points - centre[:, None])
    assert emulation.settled and np.abs(units.mean(axis=1)).max() < 0.3
    np.testing.assert_allclose(np.cov(units), np.eye(2), atol=0.3)


@pytest.mark.parametrize("regime", ["censored_demand", "small_population", "epidemic", "hidden_mode"])
def test_the_default_turns_to_the_particle_filter(regime):
    trial = REGIMES[regime](4)
    agent = ABCThompson(simulator=trial.simulator, seed=0).observe(
        *trial.logs[0], from_reset=trial.from_reset
    )
    draws, exact = agent.posterior.sample(2000), trial.exact and trial.exact()
    assert "filter particles" in agent.posterior.summary()
    for name, value in trial.truth.items():
        assert abs(draws[name].mean() - value) < 3 * draws[name].std()
        if exact:
            assert abs(draws[name].mean() - exact[name].mean()) < 0.6 * exact[name].std()
            assert draws[name].std() == pytest.approx(exact[name].std(), rel=0.45)
    low, high = agent.forecast(*trial.test).interval()
    assert ((low <= trial.future) & (trial.future <= high)).sum() >= 0.7 * counts.AHEAD


def newsvendor(state, order, p, noise):
    left = state[0] + order - poisson(noise[0], p.rate)
    return (max(left, 0.0),), min(-left, 9.0 * left), False


SHOP = Simulator(
    newsvendor,
    lambda p, _: (0.0,),
    noise=1,
    prior={"rate": stats.uniform(2, 8)},
    observation_space=Box(0, np.inf, (1,)),
    action_space=Discrete(16),
)


def shop_log(demand):
    stock = np.r_[0, np.maximum(8 - demand, 0)]
    return stock, 8 - stock[:-1], np.minimum(demand - 8, 9 * (8 - demand))


def test_rewards_tell_the_demand_that_was_lost():
    demand = np.random.default_rng(0).poisson(7.0, 500)
    interval = ABCThompson(simulator=SHOP, seed=0).observe(*shop_log(demand)).posterior.interval()["rate"]
    np.testing.assert_allclose(
        interval, stats.gamma(demand.sum() + 1, scale=1 / 500).interval(0.9), atol=0.05
    )


def test_demand_that_is_no_poisson_is_a_misfit():
    demand = np.random.default_rng(0).negative_binomial(2, 0.3, 300)
    with pytest.warns(PosteriorWarning, match="does not fit"):
        assert ABCThompson(simulator=SHOP, seed=0).observe(*shop_log(demand)[:2]).posterior.misfit


def test_a_noisier_likelihood_that_is_also_narrower_needs_no_more_evaluations():
    """As a longer log's is: its variance and its curvature both grow with the length."""
    space = Space(np.full(2, -2.0), np.full(2, 2.0), lambda points: 0 * points[0], lambda points: points)
    for length in 1, 100:
        rng, calls = np.random.default_rng(0), []

        def evaluate(points, length=length, rng=rng, calls=calls):
            calls.append(n := points.shape[1])
            return -50 * length * ((points - 0.3) ** 2).sum(axis=0) + rng.normal(0, length**0.5, n)

        emulation = emulate(space, evaluate, rng.normal(0.3, 0.3, (2, 36)), rng)
        units = (emulation.draws(2000)[0].points - 0.3) * 10 * length**0.5
        assert sum(calls) < 200 and np.abs(units.mean(axis=1)).max() < 0.5
        assert units.std(axis=1) == pytest.approx([1, 1], abs=0.25)
