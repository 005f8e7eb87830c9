"""The evolution strategy, the search for a law with it, and lookahead around that law."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import linalg

from abc_agents import ABCThompson, Simulator
from abc_agents.cli import episode_return
from abc_agents.core import Context
from abc_agents.planning import PolicySearchPlanner
from abc_agents.planning.evaluation import trial
from abc_agents.planning.policy_search.laws import Family, Moments
from abc_agents.planning.policy_search.lookahead import Lookahead, look_ahead, resumed, trial_steps
from abc_agents.simulation.evolution import Evolution
from abc_agents.simulation.model import build_model
from abc_agents.simulation.problem import Problem
from abc_agents.storage.policies import read_policy, write_policy
from abc_envs.scalar import uniform
from benchmarks.black_box.tasks import CART_PRIOR, Cart, SealedCart
from tests.planning import plants
from tests.planning.plants import median, play, problem_of

PUSH = spaces.Box(-1.0, 1.0, (1,))


def evolved(score, size, generations):
    evolution, rng = Evolution.around(np.zeros(size), 0.5), np.random.default_rng(0)
    for _ in range(generations):
        evolution = evolution.advanced(score, 24, rng)
    return evolution


def test_evolution_finds_the_top_of_a_narrow_slanted_ridge():
    axes = np.linalg.qr(np.random.default_rng(1).normal(size=(8, 8)))[0] * np.geomspace(1, 1000, 8)[:, None]
    assert evolved(lambda x: -np.square(axes @ (x - 3)).sum(axis=0), 8, 300).mean == pytest.approx(
        3, abs=1e-3
    )


def test_evolution_avoids_nan_and_widens_on_a_plateau():
    def score(x):
        return np.where(x[0] < -1, np.nan, -np.minimum(np.abs(x[0] - 20), 15))

    assert evolved(lambda x: -np.minimum(np.abs(x[0] - 20), 15), 1, 80).mean == pytest.approx(20, abs=0.01)
    assert evolved(score, 1, 80).mean == pytest.approx(20, abs=0.01)


def test_evolution_in_many_dimensions_keeps_no_matrix():
    evolution = evolved(lambda x: -np.square(x - 1).sum(axis=0), 600, 400)
    assert evolution.root is None and np.abs(evolution.mean - 1).mean() < 0.2


def test_moments_add_up():
    first, more = np.split(np.random.default_rng(0).normal(3, 2, (50, 2)), [20])
    errors = more - first.mean(axis=0)
    both = Moments(20, first.mean(axis=0), first.var(axis=0)).including(30, errors.sum(0), (errors**2).sum(0))
    assert both.mean == pytest.approx(np.r_[first, more].mean(axis=0))
    assert both.variance == pytest.approx(np.r_[first, more].var(axis=0))


def double_integrator():
    def step(state, action, p, noise):
        cost = state[0] ** 2 + state[1] ** 2 + action[0] ** 2
        return (state[0] + 0.2 * state[1], state[1] + 0.2 * p.gain * action[0]), -cost, False

    def reset(p, noise):
        return uniform(noise[0], -1.0, 1.0), uniform(noise[1], -1.0, 1.0)

    return problem_of(step, reset, 2, spaces.Box(-4.0, 4.0, (1,)), 50, noise=2)


def test_it_nears_the_riccati_optimum_and_stops_by_itself():
    problem = double_integrator()
    played, starts = play(problem, PolicySearchPlanner(), 32)
    value = linalg.solve_discrete_are([[1, 0.2], [0, 1]], [[0], [0.2]], np.eye(2), np.eye(1))
    assert -played.returns.sum() < 1.03 * np.einsum("in,ij,jn", starts, value, starts)


def test_refining_goes_on_from_the_last_result_and_leaves_that_as_it_was():
    problem, planner = double_integrator(), PolicySearchPlanner()
    params, budget = median(problem), problem.steps_in(0.02)
    laws = [planner.plan(problem, params, np.random.default_rng(0), budget)]
    for growth in 4, 16:
        laws.append(planner.refine(problem, params, laws[-1], np.random.default_rng(1), growth * budget))
    first, second, third = (law.search.value for law in laws)
    assert first <= second <= third and third > first
    again = planner.refine(problem, params, laws[0], np.random.default_rng(1), 4 * budget)
    np.testing.assert_array_equal(again.gains, laws[1].gains)
    saved = read_policy(write_policy(laws[2]), problem.model.action_space)
    kept = planner.refine(problem, params, saved, np.random.default_rng(1), 1)
    np.testing.assert_array_equal(kept.gains, saved.gains)


@pytest.mark.parametrize("budget", [5_000, 20_000])
def test_a_black_box_takes_about_its_budget(budget):
    steps = []

    class Counted(Cart):
        def step(self, action):
            steps.append(1)
            return super().step(action)

    problem, rng = (
        Problem(*build_model(Simulator.from_env(Counted), CART_PRIOR), 20),
        np.random.default_rng(0),
    )
    _ = problem.survey, steps.clear()
    law = PolicySearchPlanner().plan(problem, problem.prior.sample(4, rng), rng, budget)
    assert budget / 2 < len(steps) < 1.1 * budget
    assert law.frozen and law.gains[0, 0, 0] < 0 and law.search.value > law.search.idle / 2


def test_a_law_suits_all_the_draws():
    """Under a gain of 1 the best action is 0.8, but under 2 that is a fall."""

    def step(state, action, p, noise):
        reach = p.gain * action[0]
        return state, reach if reach < 0.8 else -5.0, False

    problem = problem_of(step, lambda p, noise: (0.0,), 1, PUSH, 3)
    law = PolicySearchPlanner().plan(problem, np.array([[1.0, 2.0]]), np.random.default_rng(0), 10**8)
    assert 0.35 < law.choose(np.zeros((1, 1)))[0, 0] < 0.4


def test_a_law_that_earns_all_there_is_ends_the_search():
    def step(state, action, p, noise):
        return (1.3 * state[0] + p.gain * action[0],), 1.0, abs(state[0]) > 2

    problem = problem_of(step, lambda p, noise: (uniform(noise[0], -1.0, 1.0),), 1, PUSH, 50, noise=1)
    law = PolicySearchPlanner().plan(
        problem, median(problem), np.random.default_rng(0), problem.steps_in(0.2)
    )
    assert law.search.value == 50 and not law.search.climbs


def test_a_law_reads_the_state_only_if_observations_lack_something_that_matters():
    def step(state, action, p, noise):
        return (state[0] + state[1], 0.9 * state[1] + action[0]), state[1], False

    def reads(observe):
        problem = problem_of(step, lambda p, noise: (0.0, 0.0), 1, PUSH, 20, observe=observe)
        family = Family(problem, median(problem))
        return family.laws(np.zeros((np.prod(family.shape), 1)), family.surveyed).reads

    assert reads(lambda state, p: (state[1],)) == "observations"
    assert reads(lambda state, p: (state[0],)) == "states"


def test_discrete_actions_balance_a_pole_and_the_law_is_saved(tmp_path, monkeypatch):
    env = gym.make("CartPole-v1")
    agent = ABCThompson(planner=PolicySearchPlanner(minutes=0.02), seed=0).learn(env, 20)
    assert episode_return(agent, env, 0) == 500
    agent.save(tmp_path / "agent")
    monkeypatch.setattr(PolicySearchPlanner, "plan", None)
    assert episode_return(ABCThompson.load(tmp_path / "agent"), env, 0) == 500


def test_lookahead_is_added_where_it_pays_and_comes_back_from_the_saved_law():
    """The best action is the sine of a clock, which no linear law can follow."""

    def step(state, action, p, noise):
        return (state[0] + 1.0,), -((action[0] - 0.3 * np.sin(0.7 * state[0])) ** 2), False

    problem, rng = problem_of(step, lambda p, noise: (0.0,), 1, PUSH, 30), np.random.default_rng(0)
    params, starts = median(problem), np.zeros((1, 2))
    law = PolicySearchPlanner().plan(problem, params, rng, problem.steps_in(0.2))
    assert look_ahead(problem, params, law, rng, 1000) is law
    policy = look_ahead(problem, params, law, rng, trial_steps(problem, 1))
    assert isinstance(policy, Lookahead) and policy.action_steps <= problem.steps_in(0.05)
    loaded = resumed(problem, params, read_policy(write_policy(policy.law), PUSH))
    usual, own, again = (
        trial(problem, each, params, starts, 30, 0).returns for each in (law, policy, loaded)
    )
    assert (own > usual / 2).all() and (own == again).all()
    actions, _ = policy.act(np.array([[1.0, np.nan, 1e12]]), (), Context(), rng)
    assert (np.abs(actions) <= 1).all()


def test_lookahead_is_left_out_where_the_law_is_the_best_there_is():
    problem, rng = double_integrator(), np.random.default_rng(0)
    law = PolicySearchPlanner().plan(problem, median(problem), rng, problem.steps_in(1.0))
    assert look_ahead(problem, median(problem), law, rng, trial_steps(problem, 2)) is law


def test_a_model_that_breaks_down_or_ends_at_once_gets_valid_actions():
    for problem in plants.tanks(), replace(plants.heater(), horizon=1):
        played, _ = play(problem, PolicySearchPlanner(), budget=problem.steps_in(0.3))
        assert np.isfinite(played.visited).all() and not played.terminated.any()


def test_mistakes_are_named():
    problem = Problem(*build_model(Simulator.from_env(SealedCart), CART_PRIOR))
    assert PolicySearchPlanner().cost(problem) is None
    with pytest.raises(ValueError, match="state can be set"):
        PolicySearchPlanner().check(problem)
    with pytest.raises(ValueError, match="`minutes` must be a positive"):
        PolicySearchPlanner(minutes=0)


def test_an_agent_that_looks_ahead_is_saved_with_its_law(tmp_path, monkeypatch):
    def searched(self, problem, params, rng, budget=None):
        return Lookahead(
            problem, params, replace(self._searched(problem, params, None, rng, 20_000), samples=8)
        )

    monkeypatch.setattr(PolicySearchPlanner, "plan", searched)
    agent = ABCThompson(simulator="Pendulum-v1", planner="policy", seed=0)
    action = agent.predict([0.6, 0.8, 0.1], deterministic=True)[0]
    agent.save(tmp_path / "agent")
    monkeypatch.setattr(PolicySearchPlanner, "plan", None)
    loaded = ABCThompson.load(tmp_path / "agent")
    assert loaded.predict([0.6, 0.8, 0.1], deterministic=True)[0] == action
    assert "no simulated steps" not in loaded.summary()


def test_a_rough_plan_that_has_found_nothing_yet_still_moves_the_system():
    problem = problem_of(
        lambda state, action, p, noise: ((state[0] + p.gain * action[0],), -(action[0] ** 2), False),
        lambda p, noise: (0.0,),
        1,
        PUSH,
        20,
    )
    law = PolicySearchPlanner().plan(problem, median(problem), np.random.default_rng(0), 1)
    assert abs(law.choose(np.zeros((1, 1)))[0, 0]) > 0.01
    assert PolicySearchPlanner(0.01).plan(problem, median(problem), np.random.default_rng(0)).offset == 0
