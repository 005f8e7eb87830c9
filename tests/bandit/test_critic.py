import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from abc_agents import GaussianCritic
from abc_agents.bandit.belief import Forecast, Scores
from abc_agents.bandit.critic import Critic
from abc_agents.bandit.hierarchy import condition
from abc_agents.bandit.summary import summarise

LEVERS = 6
seeded = settings(derandomize=True, deadline=None, max_examples=100)
histories = st.lists(
    st.tuples(st.integers(0, LEVERS - 1), st.integers(-800, 800).map(lambda n: n / 8)), max_size=40
)


def taught(history, levers=LEVERS, **model):
    critic = Critic(Scores.empty(levers), **model)
    for lever, score in history:
        critic.record(lever, score)
    return critic


def regret(means, pull, pulls, rng, **model):
    critic, total = Critic(Scores.empty(len(means)), **model), 0.0
    for t in range(pulls):
        lever = critic.choose(rng, pulls - t)
        critic.record(lever, pull(lever))
        total += means.max() - means[lever]
    return total


@seeded
@given(histories, st.floats(0.01, 100), st.floats(-10, 10), st.floats(0.01, 100))
def test_the_papers_critic_matches_the_conjugate_update(history, lam, prior_mean, prior_precision):
    m, p = np.full(LEVERS, prior_mean), np.full(LEVERS, prior_precision)
    for lever, r in history:
        m[lever] = (p[lever] * m[lever] + lam * r) / (p[lever] + lam)
        p[lever] += lam
    belief = taught(history, known=GaussianCritic(lam, prior_mean, prior_precision)).belief()
    assert belief.mean == pytest.approx(m, abs=1e-9)
    assert belief.own == pytest.approx(p**-0.5)


def test_at_temperature_one_a_lever_is_chosen_as_often_as_it_is_best():
    critic, rng = taught([(0, 1.0)], levers=2, known=GaussianCritic(1.0)), np.random.default_rng(0)
    share = np.mean([critic.choose(rng, 100, temperature=1.0) == 0 for _ in range(5000)])
    exact = stats.norm.cdf(0.5 / np.sqrt(0.5 + 1.0))
    assert share == pytest.approx(exact, abs=0.02)
    assert summarise(critic, "ab", "").probability_best[0] == pytest.approx(exact, abs=0.02)


@seeded
@given(histories, st.integers(-(10**6), 10**6), st.sampled_from([2.0**-20, 1.0, 1000.0]))
def test_the_default_belief_follows_a_shift_and_a_scale(history, shift, scale):
    plain, moved = taught(history).belief(), taught([(k, scale * (r + shift)) for k, r in history]).belief()
    assert (plain is None) == (moved is None) == (len({score for _, score in history}) < 2)
    if plain is not None:
        assert moved.mean / scale - shift == pytest.approx(plain.mean, abs=1e-2)
        assert moved.own / scale == pytest.approx(plain.own, rel=1e-2)


@seeded
@given(histories, st.permutations(range(LEVERS)))
def test_the_default_belief_is_sound_and_ignores_the_levers_order(history, order):
    critic = taught(history)
    assert not history or critic.scores.counts[critic.best()] > 0
    if (belief := critic.belief()) is not None:
        scores = [score for _, score in history]
        assert min(scores) - 1e-9 <= belief.mean.min() <= belief.mean.max() <= max(scores) + 1e-9
        assert np.all(belief.own > 0) and np.all(np.isfinite(belief.optimism(1000)))
        assert taught([(order[k], r) for k, r in history]).belief().mean[order] == pytest.approx(
            belief.mean, abs=1e-2
        )


@seeded
@given(st.integers(0, 2**32), st.floats(0.01, 10))
def test_conditioning_matches_dense_gaussian_algebra(seed, spread):
    rng = np.random.default_rng(seed)
    design, residuals, errors = rng.normal(size=(8, 4)), rng.normal(size=8), rng.uniform(0.01, 2, 8)
    errors[5:] = np.inf
    loadings = design * [spread, spread, 1, 1]
    prior = loadings @ loadings.T + spread**2 * np.eye(8)
    gain = prior[:, :5] @ np.linalg.inv(prior[:5, :5] + np.diag(errors[:5]))
    mean, own, shared = condition(residuals, errors, design, 2, spread)
    assert mean == pytest.approx(gain @ residuals[:5], abs=1e-7)
    assert np.diag(own**2) + shared @ shared.T == pytest.approx(prior - gain @ prior[:5], abs=1e-7)


def test_it_learns_the_offset_spread_and_noise():
    rng = np.random.default_rng(0)
    means = rng.normal(50.0, 3.0, 400)
    critic = taught([(k, rng.normal(means[k], 2.0)) for k in list(range(400)) * 3], levers=401)
    belief = critic.belief()
    assert (belief.mean[-1], belief.own[-1], belief.noise[-1]) == pytest.approx((50.0, 3.0, 4.0), rel=0.15)


def test_ninety_percent_intervals_cover_about_that_often():
    rng, covered = np.random.default_rng(0), []
    for _ in range(25):
        means = rng.normal(size=20)
        critic = taught([(k, rng.normal(means[k])) for k in rng.integers(20, size=60)], levers=20)
        summary = summarise(critic, [""] * 20, "")
        covered += list((summary.low < means) & (means < summary.high))
    assert 0.86 < np.mean(covered) < 0.97


def test_with_more_levers_than_pulls_it_settles_instead_of_trying_them_all():
    rng = np.random.default_rng(0)
    means = rng.normal(size=2000)
    regrets = [regret(means, lambda k: rng.normal(means[k]), 400, rng) for _ in range(5)]
    assert np.mean(regrets) < 0.6 * 400 * means.max()


def test_it_explores_less_when_little_budget_is_left():
    critic, rng = taught([(0, 1.0), (1, 0.0), (2, -1.0), (0, 1.2), (0, 0.8)] * 2), np.random.default_rng(0)
    assert critic.choose(rng, pulls_left=1) == 0
    assert critic.choose(rng, pulls_left=10_000) > 2


@pytest.mark.parametrize("quiet", [[0.0, 0.2], [0.2] * 9])
def test_a_noisy_best_arm_is_seldom_written_off_beside_quiet_ones(quiet):
    rng, means, noise = np.random.default_rng(0), np.array([1.0, *quiet]), [2.0] + [0.01] * len(quiet)
    regrets = [regret(means, lambda k: rng.normal(means[k], noise[k]), 600, rng) for _ in range(25)]
    assert np.mean(regrets) < 0.3 * 600 * 0.8


def test_zero_or_one_rewards():
    rng, means = np.random.default_rng(0), np.array([0.02, 0.05, 0.1, 0.3])
    regrets = [regret(means, lambda k: float(rng.random() < means[k]), 500, rng) for _ in range(20)]
    assert np.mean(regrets) < 0.2 * 500 * (means.max() - means.mean())


def test_it_stops_trying_checkpoints_once_they_crowd_under_a_ceiling():
    rng = np.random.default_rng(0)
    means = np.minimum(rng.uniform(0, 1000, 100), 500.0)
    regrets = [regret(means, lambda k: rng.normal(means[k], 5), 150, rng) for _ in range(10)]
    assert np.mean(regrets) < 0.5 * np.sum(500 - means)


def test_one_pull_moves_the_levers_that_the_forecast_ties_to_it():
    forecast = Forecast(np.zeros(4), np.array([[1.0], [1.0], [-1.0], [-1.0]]), noise=0.01)
    critic = taught([(0, 1.0)], levers=4, forecast=forecast)
    _, alike, opposite, _ = critic.belief().mean
    assert alike > 0.7 and opposite < 0


@pytest.mark.parametrize(
    ("shuffle", "scale", "limit"), [(0, -1, 1.2), (1, 1, 1.2), (0, 0, 1.2), (1, 1e-3, 1.2), (1, 1e3, 1.6)]
)
def test_real_scores_overrule_a_wrong_forecast(shuffle, scale, limit):
    rng = np.random.default_rng(0)
    means = rng.normal(size=30)
    forecast = Forecast(scale * np.roll(means, shuffle), np.zeros((30, 1)), noise=0.0)

    def mean_regret(**model):
        return np.mean(
            [regret(means, lambda k: rng.normal(means[k], 0.3), 150, rng, **model) for _ in range(20)]
        )

    assert mean_regret(forecast=forecast) < limit * mean_regret()
