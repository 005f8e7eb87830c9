"""The samplers against closed-form posteriors, given nothing but a log-density."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from scipy import stats

from abc_agents import ABCThompson
from abc_agents.inference import LaplaceImportance, TemperedSMC
from tests.systems import SPRING, SPRING_TRUTH, spring_log

SAMPLERS = pytest.mark.parametrize(
    "sampler", [LaplaceImportance(), TemperedSMC()], ids=lambda s: type(s).__name__
)


@dataclass
class Density:
    """A `Target` with the same prior on each coordinate."""

    prior: Any
    size: int
    log_likelihood: Any
    cost = 1.0

    def __post_init__(self):
        self.low, self.high = (np.full(self.size, limit) for limit in self.prior.support())

    def draw_prior(self, n, rng):
        return self.prior.rvs((self.size, n), random_state=rng)

    def log_prior(self, points):
        return self.prior.logpdf(points).sum(axis=0)


def draws(sampler, target):
    rng = np.random.default_rng(0)
    points, weights = sampler.sample(target, 2000, np.inf, rng)
    return points[:, rng.choice(len(weights), 8000, p=weights)]


def distance(values, cdf):
    return stats.kstest(values, cdf).statistic


@SAMPLERS
def test_a_sharp_correlated_regression(sampler):
    rng = np.random.default_rng(1)
    inputs = rng.normal(size=(40, 4)) @ (np.eye(4) + 0.9)
    outputs = inputs @ [0.5, -1.0, 0.2, 1.5] + 0.01 * rng.normal(size=40)
    target = Density(stats.norm(), 4, lambda x: -0.5 * (((inputs @ x).T - outputs) ** 2).sum(axis=1) / 1e-4)
    covariance = np.linalg.inv(np.eye(4) + inputs.T @ inputs / 1e-4)
    offsets = draws(sampler, target) - (covariance @ inputs.T @ outputs / 1e-4)[:, None]
    for whitened in np.linalg.solve(np.linalg.cholesky(covariance), offsets):
        assert distance(whitened, stats.norm.cdf) < 0.05


@SAMPLERS
def test_a_skewed_posterior_against_a_limit(sampler):
    target = Density(stats.uniform(), 1, lambda x: stats.binom.logpmf(1, 30, x[0]))
    assert distance(draws(sampler, target)[0], stats.beta(2, 30).cdf) < 0.05


@SAMPLERS
def test_two_peaks_get_their_shares(sampler):
    def two_peaks(x):
        return np.logaddexp(
            np.log(0.3) + stats.norm.logpdf(x[0], -1, 0.02), np.log(0.7) + stats.norm.logpdf(x[0], 1, 0.05)
        )

    assert np.mean(draws(sampler, Density(stats.uniform(-2, 4), 2, two_peaks))[0] > 0) == pytest.approx(
        0.7, abs=0.05
    )


@SAMPLERS
def test_a_plateau_beside_a_region_where_the_likelihood_is_zero(sampler):
    target = Density(stats.uniform(-2, 4), 1, lambda x: np.where(x[0] > 0.5, 0.0, -np.inf))
    assert distance(draws(sampler, target)[0], stats.uniform(0.5, 1.5).cdf) < 0.05


def test_the_agent_takes_a_sampler_and_both_agree(tmp_path):
    log = spring_log(100, sensor_noise=0.05)[:2]
    usual = ABCThompson(simulator=SPRING, seed=0).observe(*log).posterior.sample(4000)
    ABCThompson(simulator=SPRING, sampler=TemperedSMC(), seed=0).observe(*log).save(tmp_path / "agent")
    agent = ABCThompson.load(tmp_path / "agent", simulator=SPRING)
    assert agent.sampler.sampler == TemperedSMC()
    tempered = agent.posterior.sample(4000)
    for name in SPRING_TRUTH:
        assert stats.ks_2samp(usual[name], tempered[name]).statistic < 0.12
