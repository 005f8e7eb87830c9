"""The default planner plays the bundled tasks well, and finds known optima on plants it was not made for."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import linalg, stats

from abc_agents.core import Context
from abc_agents.planning import AutoPlanner, ILQRPlanner
from abc_agents.planning.evaluation import trial
from abc_agents.planning.scenarios import start_states
from abc_agents.simulation.comparison import distinct_draws
from abc_agents.simulation.problem import Problem
from abc_agents.storage.policies import read_policy, write_policy
from abc_envs import MODELS
from abc_envs.compiled import Batch
from abc_envs.sigmoid.plant import Plant
from abc_envs.spaces import to_env_actions
from tests.planning import plants
from tests.planning.plants import median, play


def bundled(env_id, gamma=1.0):
    return Problem(Batch(MODELS[env_id]), MODELS[env_id].prior, gym.spec(env_id).max_episode_steps, gamma)


@pytest.mark.parametrize(
    ("env_id", "least"),
    [
        ("CartPole-v1", 500),
        ("Acrobot-v1", -63),
        ("MountainCar-v0", -98.5),
        ("MountainCarContinuous-v0", 98.5),
        ("Pendulum-v1", -148),
    ],
)
def test_returns_on_gymnasiums_own_envs(env_id, least):
    problem, rng = bundled(env_id), np.random.default_rng(0)
    policy = AutoPlanner().plan(problem, median(problem), rng)
    env, total = gym.make(env_id), 0.0
    for seed in range(1000, 1100):
        env.reset(seed=seed)
        done, memory, time = False, (), 0
        while not done:
            state = np.array(env.unwrapped.state, dtype=float)[:, None]
            action, memory = policy.act(state, memory, Context(time), rng)
            _, reward, terminated, truncated, _ = env.step(to_env_actions(env.action_space, action)[0])
            total, done, time = total + reward, terminated or truncated, time + 1
    assert total / 100 >= least


@pytest.mark.parametrize(
    ("name", "episodes", "least"),
    [
        ("Acrobot", 40, -46),
        ("CartPole", 100, 99.5),
        ("MountainCar", 3000, -37),
        ("Pendulum", 100, -0.005),
        ("PuddleWorld", 500, -25),
    ],
)
def test_discounted_returns_on_the_papers_domains(name, episodes, least):
    env_id = f"abc_envs/{name}-v0"
    truth = np.array(gym.make(env_id).unwrapped.params)[:, None]
    played, _ = play(bundled(env_id, 0.99), AutoPlanner(), episodes, truth)
    assert played.returns.mean() >= least


def test_cartpole_is_balanced_anywhere_in_the_prior():
    problem = bundled("CartPole-v1")
    for params in problem.prior.sample(8, np.random.default_rng(0)).T:
        assert not play(problem, AutoPlanner(), 50, params[:, None].copy())[0].terminated.any()


def test_cartpole_is_balanced_through_noisy_sensors():
    problem, rng = bundled("CartPole-v1"), np.random.default_rng(0)
    policy = AutoPlanner().plan(problem, median(problem), rng)

    class Misreading:
        reads = "states"

        def act(self, states, memory, context, rng):
            return policy.act(states + 0.01 * rng.standard_normal(states.shape), memory, context, rng)

    starts = start_states(problem, median(problem), 100, rng)
    assert not trial(problem, Misreading(), median(problem), starts, 500, seed=0).terminated.any()


def test_a_heater_rises_at_full_power_and_holds_its_set_point():
    played, _ = play(plants.heater(), AutoPlanner(), 1)
    fastest = np.minimum(75.0 - 57.0 * 0.975 ** np.arange(1, 101), 42.0)
    assert played.returns[0] == pytest.approx(-((fastest - 42.0) ** 2).sum(), rel=1e-3)
    assert played.visited[0, -1] == pytest.approx(42.0, abs=0.01)


@pytest.mark.parametrize(
    ("plant", "a", "b"), [(plants.runaway, np.array([[1.3]]), np.eye(1)), (plants.linear, plants.A, plants.B)]
)
def test_unstable_linear_systems_reach_the_riccati_optimum(plant, a, b):
    played, starts = play(plant(), AutoPlanner())
    cost = linalg.solve_discrete_are(a, b, np.eye(len(a)), np.eye(b.shape[1]))
    assert played.returns == pytest.approx(-np.einsum("in,ij,jn->n", starts, cost, starts), rel=5e-3)


def test_a_small_goal_is_reached_in_the_least_time():
    # Ending at speed 0.1, 43 steps cover at most 22 * 22 / 100 = 4.84, and 44 steps cover 5.06.
    assert play(plants.parking(), AutoPlanner(), 1)[0].returns[0] >= -45


def test_a_reward_without_discount_is_still_fetched_by_the_shortest_way():
    played, _ = play(plants.maze(), AutoPlanner(), 1)
    assert played.returns[0] == 1
    assert played.visited.shape[1] == 1 + 68


def test_a_clock_and_a_goal_in_the_state():
    played, starts = play(plants.deadline(), AutoPlanner())
    assert played.returns == pytest.approx(-(starts[2] ** 2) / 21, rel=5e-3)  # equal pushes of goal / 21


def test_levels_are_held_although_the_model_can_give_nan():
    played, _ = play(plants.tanks(), AutoPlanner(), 1)
    assert not played.terminated[0]
    assert played.visited[1:, -1] == pytest.approx([1.5, 2.0], abs=0.02)


def test_a_pole_is_swung_up_and_kept_there():
    played, _ = play(plants.swing_up(), AutoPlanner(), 1)
    assert np.cos(played.visited[2, 100:]).min() > 0.98
    assert abs(played.visited[0, -1]) < 0.05


def test_noise_is_given_a_margin():
    played, _ = play(plants.cliff(), AutoPlanner(), 2000)
    aims = np.linspace(0.0, 1.0, 201)
    falls = stats.norm.sf(1.0, aims, 0.1)
    rewards = aims * (1 - falls) - 0.1 * stats.norm.pdf((1.0 - aims) / 0.1) - 20.0 * falls
    best_constant = (rewards * ((1 - falls[:, None]) ** np.arange(50)).sum(axis=1)).max()
    assert played.returns.mean() >= 0.97 * best_constant


def test_twenty_states_and_ten_actions_beat_any_constant_action():
    plant = Plant.draw(0)
    simulator, rng = plant.simulator(), np.random.default_rng(0)
    problem = Problem(Batch(simulator), simulator.prior, 1000)
    truth = np.array(list(plant.true_params.values()))[:, None]
    start = start_states(problem, truth, 1, rng)
    earned = trial(problem, AutoPlanner().plan(problem, truth, rng), truth, start, 100, seed=None).returns[0]

    mean, width = np.zeros((10, 1)), np.ones((10, 1))
    for _ in range(40):  # the cross-entropy method, for the best constant from this very start
        constants = np.clip(mean + width * rng.standard_normal((10, 128)), -1, 1)
        returns = problem.model.rollout(start, np.tile(constants, (100, 1, 1)), truth).rewards
        elite = constants[:, returns.argsort()[-16:]]
        mean, width = elite.mean(axis=1, keepdims=True), np.sqrt(((elite - mean) ** 2).mean(1, keepdims=True))
    assert earned > returns.max()


def test_draws_that_agree_are_planned_for_once_and_others_are_led_by_the_most_typical():
    problem = plants.heater()
    assert distinct_draws(problem, np.array([[1.0, 1.00001, 0.99999]])).shape == (1, 1)
    assert distinct_draws(problem, np.array([[0.5, 2.0, 0.6, 1.7]])).tolist() == [
        pytest.approx([1.2, 0.5, 2.0, 0.6, 1.7])
    ]


@pytest.mark.parametrize("budget", [None, 200_000])
def test_a_plan_does_not_depend_on_earlier_ones(budget):
    fresh, used = bundled("CartPole-v1"), bundled("CartPole-v1")
    AutoPlanner().plan(
        used, used.prior.sample(1, np.random.default_rng(5)), np.random.default_rng(5), 200_000
    )
    first, second = (
        AutoPlanner().plan(p, median(p), np.random.default_rng(0), budget) for p in (fresh, used)
    )
    np.testing.assert_array_equal(first.gains, second.gains)


def test_a_grid_with_its_regulator_survives_saving():
    problem, rng = plants.runaway(), np.random.default_rng(0)
    policy = AutoPlanner().plan(problem, median(problem), rng)
    loaded = read_policy(write_policy(policy), problem.model.action_space)
    states = np.linspace(-4.0, 4.0, 81)[None]
    np.testing.assert_array_equal(loaded.choose(states), policy.choose(states))


def test_a_new_episode_is_not_trapped_by_the_plan_of_the_last():
    problem, rng = bundled("Pendulum-v1"), np.random.default_rng(0)
    params, falling = median(problem), np.array([[0.35], [0.6]])  # near the top, but past saving
    policy, memory = ILQRPlanner().plan(problem, params, rng), ()
    for time in range(3):
        _, memory = policy.act(np.zeros((2, 1)), memory, Context(time), rng)
    again, anew = (policy.act(falling, each, Context(0), rng)[0] for each in (memory, ()))
    assert again == anew
