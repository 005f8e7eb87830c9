"""The methods behind the default planner, each on its own, and the parts that they share."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from scipy import linalg

from abc_agents import ABCThompson
from abc_agents.core import Context
from abc_agents.planning import PLANNERS, SearchPlanner, search
from abc_agents.planning.payoffs import payoffs
from abc_agents.planning.thinning import Thinner
from abc_agents.planning.value_iteration.lattice import Lattice, place_nodes
from tests.planning import plants
from tests.planning.plants import median, play

METHODS = ["grid", "feedback", "lqr", "ilqr", "search", "shooting"]


@pytest.mark.parametrize("budget", [None, 200_000])
@pytest.mark.parametrize("name", METHODS)
def test_each_method_brings_the_heater_to_its_set_point(name, budget):
    played, _ = play(plants.heater(), PLANNERS[name](), 1, budget=budget)
    assert np.abs(played.visited[0, 60:] - 42.0).mean() < 1.0


@pytest.mark.parametrize("name", ["auto", *METHODS])
def test_one_step_episodes_and_broken_inputs_get_valid_actions(name):
    problem, rng = dataclasses.replace(plants.heater(), horizon=1), np.random.default_rng(0)
    policy = PLANNERS[name]().plan(problem, problem.prior.sample(4, rng), rng)
    actions, _ = policy.act(np.array([[18.0, np.nan, 1e12]]), (), Context(), rng)
    assert actions[0, 0] > 0.9
    assert ((actions >= 0) & (actions <= 1)).all()


@pytest.mark.parametrize(
    ("name", "plant", "cause"),
    [("grid", plants.swing_up, "up to 3 state"), ("ilqr", plants.maze, "Box"), ("lqr", plants.maze, "Box")],
)
def test_a_method_names_what_it_cannot_handle(name, plant, cause):
    with pytest.raises(ValueError, match=cause):
        PLANNERS[name]().check(plant())


def test_lqr_finds_the_riccati_gains():
    problem, a, b = plants.linear(), plants.A, plants.B
    cost = linalg.solve_discrete_are(a, b, np.eye(8), np.eye(3))
    law = PLANNERS["lqr"]().plan(problem, median(problem), np.random.default_rng(0))
    expected = -np.linalg.solve(np.eye(3) + b.T @ cost @ b, b.T @ cost @ a)
    np.testing.assert_allclose(law.gains, expected, atol=5e-3)


def test_search_finds_the_shortest_way_through_a_maze():
    assert play(plants.maze(), PLANNERS["search"](), 1)[0].visited.shape[1] == 1 + 68


def test_probing_tells_a_goal_from_running_rewards():
    parking = plants.parking()
    found = payoffs(parking, median(parking))
    assert found.flat and found.winnable and not found.perilous
    assert found.goal[0][:, 0] == pytest.approx([5.0, 0.0], abs=0.15)
    cliff = plants.cliff()
    found = payoffs(cliff, np.array([[2.0]]))
    assert not found.flat and not found.winnable


def test_interpolation_is_exact_for_a_plane_and_stops_at_the_edges():
    lattice = Lattice.of([np.array([0.0, 0.1, 1.0]), np.array([-1.0, 2.0]), np.array([0.0, 3.0, 4.0])], ())
    slopes = np.array([[1.0, -2.0, 0.5]])
    table = (slopes @ lattice.nodes()).T.astype(np.float32)
    states = np.random.default_rng(0).uniform(-2.0, 5.0, (3, 200))
    inside = np.clip(states, [[0.0], [-1.0], [0.0]], [[1.0], [2.0], [4.0]])
    np.testing.assert_allclose(lattice.interpolate(table, states), (slopes @ inside).T, atol=1e-5)


def test_nodes_span_the_region_and_crowd_at_the_focus():
    nodes = place_nodes(101, [(np.linspace(0, 100, 500), 1.0, 1.0), (np.linspace(40, 41, 500), 1.0, 1.0)])
    assert nodes[[0, -1]] == pytest.approx([0, 100])
    assert ((nodes >= 40) & (nodes <= 41)).sum() in (50, 51)


def test_thinning_keeps_the_best_and_a_spread_of_the_rest():
    rng = np.random.default_rng(0)
    states, scores = rng.random((2, 5000)), rng.random(5000)
    scores[states[0] > 0.9] = -np.inf
    kept = Thinner(100, (), 2)(states, scores)
    assert 50 <= len(kept) <= 200
    assert scores.argmax() in kept and np.isfinite(scores[kept]).all()
    assert np.histogram2d(*states[:, kept], bins=4)[0].min() > 0


def test_a_search_for_a_goal_out_of_reach_is_not_repeated_at_every_step(monkeypatch):
    searches, best_actions = [], search._Search.best_actions
    monkeypatch.setattr(
        search._Search, "best_actions", lambda *args: searches.append(1) or best_actions(*args)
    )
    env = gym.make("abc_envs/Acrobot-v0", gravity=10.5)
    believed = env.unwrapped.params._asdict() | {"gravity": 9.8, "goal_height": 5.0}
    agent = ABCThompson(env, prior=believed, planner=SearchPlanner(300, 100), seed=0)
    observation = env.reset(seed=0)[0]
    for _ in range(60):
        observation = env.step(agent.predict(observation, deterministic=True)[0])[0]
    assert 1 < len(searches) < 10
