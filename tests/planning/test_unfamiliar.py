"""Plants on which a plan can fail without a sound: slow, moved, risky, flat or numb ones."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy import stats

from abc_agents import ABCThompson, Simulator
from abc_agents.cli import episode_return
from abc_agents.planning import PLANNERS, AutoPlanner
from abc_agents.planning.discretisation import state_box
from abc_agents.planning.evaluation import trial
from abc_agents.planning.pace import in_strides, settling_time
from abc_agents.planning.scenarios import start_states
from abc_envs import SimulatorEnv
from abc_envs.mujoco_physics import mujoco_simulator
from abc_envs.scalar import clip, uniform
from benchmarks.control import optima
from tests.planning.plants import median, play, problem_of
from tests.planning.test_auto import bundled


def system(step, reset, states, actions, **options):
    space = Box(-np.inf, np.inf, (states,), np.float64)
    return Simulator(step, reset, observation_space=space, action_space=actions, **options)


def heating(state, action, p, noise):
    return (state[0] + (46.0 * action[0] - state[0] + 293.0) / p.tau,), -((state[0] - 320.0) ** 2), False


def heater(tau):
    return system(
        heating, lambda p, noise: (293.0 + noise[0],), 1, Box(0.0, 1.0, (1,)), prior={"tau": tau}, noise=1
    )


def test_a_slow_heater_reaches_its_set_point_as_soon_as_full_power_does():
    simulator = heater(1500.0)
    agent, p, degrees = ABCThompson(simulator=simulator, seed=0), simulator.params(), [293.0]
    for _ in range(2000):
        action = agent.predict(degrees[-1:], deterministic=True)[0].astype(float)
        degrees.append(heating(degrees[-1:], action, p, ())[0][0])
    np.testing.assert_allclose(
        degrees, np.minimum(339 - 46 * (1 - 1 / 1500) ** np.arange(2001), 320), atol=0.1
    )


@pytest.mark.parametrize("tau", [10.0, 300.0, 3000.0])
def test_the_settling_time_is_a_few_time_constants(tau):
    problem = ABCThompson(simulator=heater(tau)).problem
    assert 1.5 * tau < settling_time(problem, median(problem)) < 4.5 * tau


def test_a_stride_is_its_steps_in_a_row():
    problem = bundled("Pendulum-v1", 0.99)
    states, actions = problem.survey.states[:, :5], np.random.default_rng(0).uniform(-2, 2, (3, 1, 5))
    coarse = in_strides(problem, 7).model.rollout(states, actions, median(problem))
    fine = problem.model.rollout(states, actions.repeat(7, axis=0), median(problem), gamma=0.99)
    np.testing.assert_array_equal(np.vstack(coarse), np.vstack(fine))


def filling(state, action, p, noise):
    level = state[0] + 0.3 * action[0] - p.drain * math.sqrt(max(state[0], 0.0))
    return (level, state[1]), -((level - state[1]) ** 2), False


@pytest.mark.parametrize("planner", ["auto", "grid"])
def test_a_set_point_that_reset_never_gives_is_held_and_the_usual_one_is_as_before(planner):
    tank = system(
        filling, lambda p, z: (0.5 + 0.1 * z[0], 1.0), 2, Box(0.0, 1.0, (1,)), prior={"drain": 0.12}, noise=1
    )
    agent, level = ABCThompson(simulator=tank, planner=planner, seed=0), 0.5
    before = agent.predict([0.9, 1.0], deterministic=True)[0]
    for target in 1.0, 1.5, 0.6, 1.05:
        for _ in range(60):
            action = agent.predict([level, target], deterministic=True)[0].astype(float)
            level = filling((level, target), action, tank.params(), ())[0][0]
        assert level == pytest.approx(target, abs=0.03)
    assert agent.predict([0.9, 1.0], deterministic=True)[0] == before


def test_a_balancing_law_gives_way_to_a_swing_up_once_the_pole_has_fallen():
    def swinging(state, action, p, noise):
        spin = state[1] + 0.05 * (15.0 * math.sin(state[0]) + p.power * action[0])
        return (state[0] + 0.05 * spin, spin), math.cos(state[0]) - 1.0 - 0.01 * spin**2, False

    pole = system(
        swinging,
        lambda p, z: (0.05 * z[0], 0.0),
        2,
        Box(-1.0, 1.0, (1,)),
        prior={"power": 6.0},
        noise=1,
        periodic=[0],
    )
    agent, state = ABCThompson(simulator=pole, seed=0), (3.0, 0.0)
    for _ in range(200):
        state = swinging(state, agent.predict(state, deterministic=True)[0].astype(float), pole.params(), ())[
            0
        ]
    assert math.cos(state[0]) > 0.999


def reacting(state, action, p, noise):
    left, heat, target = state
    for _ in range(5):
        rate = p.gain * math.exp(-8750.0 * (1 / heat - 1 / 350))
        left = (left + 0.01) / (1.01 + 0.01 * rate)
        heat += 0.01 * (350 + 0.5 * noise[0] - heat + 209.2 * rate * left + 2.092 * (action[0] - heat))
    return (
        (left, heat, target),
        -(((heat - target) / 10) ** 2) - (100 + 10 * (heat - 365) if heat > 365 else 0.0),
        False,
    )


def test_an_unstable_reactor_is_held_near_its_limit_and_never_ignites():
    def reset(p, noise):
        return 0.877 + 0.01 * noise[0], 324.5 + 0.5 * noise[1], uniform(noise[2], 350.0, 358.0)

    problem = problem_of(reacting, reset, 3, Box(270.0, 320.0, (1,)), 120, noise=3)
    played, starts = play(problem, AutoPlanner(), 12, np.array([[1.0, 0.99, 1.01]]))
    assert played.visited[1].max() < 365
    assert played.visited[1, -12:] == pytest.approx(starts[2], abs=1.0)


def test_a_goal_that_pays_only_on_arrival_is_reached_by_the_shortest_way():
    def step(state, action, p, noise):
        x, y = (
            clip(state[0] + 0.13 * p.gain * action[0], -5.0, 5.0),
            clip(state[1] + 0.13 * action[1], -5.0, 5.0),
        )
        return (
            (x, y, state[2], state[3]),
            -1.0 if math.hypot(x - state[2], y - state[3]) > 0.1 else 0.0,
            False,
        )

    def reset(p, z):
        return uniform(z[0], -1, 1), uniform(z[1], -1, 1), uniform(z[2], -1, 1), uniform(z[3], -1, 1)

    played, starts = play(problem_of(step, reset, 4, Box(-1.0, 1.0, (2,)), 50, noise=4), AutoPlanner(), 6)
    assert (played.returns >= -np.abs(starts[:2] - starts[2:]).max(axis=0) / 0.13 - 1).all()


@pytest.mark.parametrize("planner", ["lqr", "ilqr"])
def test_a_dead_zone_does_not_keep_a_servo_still(planner):
    def step(state, action, p, noise):
        drive = max(state[2] - 0.08, 0.0) + min(state[2] + 0.08, 0.0)
        speed = state[1] + 0.02 * (40.0 * p.gain * drive - 2.0 * state[1] - 12.0 * math.sin(state[0]))
        return (
            (state[0] + 0.02 * speed, speed, action[0]),
            -((state[0] - 1) ** 2) - 0.001 * action[0] ** 2,
            False,
        )

    problem = problem_of(step, lambda p, noise: (0.0, 0.0, 0.0), 3, Box(-1.0, 1.0, (1,)), 150)
    assert play(problem, PLANNERS[planner](), 1)[0].visited[0, -1] == pytest.approx(1.0, abs=0.02)


def test_a_fast_pendulum_is_not_left_leaning_on_its_motor():
    problem, rng = bundled("Pendulum-v1"), np.random.default_rng(0)
    params = np.array(problem.model.simulator.params(g=9.0, m=0.75, l=0.65))[:, None]
    starts = start_states(problem, params, 12, rng)
    grid, paths = (
        trial(problem, PLANNERS[name]().plan(problem, params, rng), params, starts, 200, None).returns
        for name in ("auto", "ilqr")
    )
    assert grid.mean() > 1.02 * paths.mean()


@pytest.mark.parametrize(
    "case", [optima.linear_plant(0, 5), optima.linear_plant(1, 100), optima.inventory(1)]
)
def test_known_optima_are_reached(case):
    assert optima.excess(case, 0) < 0.03


def test_lspi_needs_no_box_to_balance_the_papers_pendulum():
    problem = bundled("abc_envs/Pendulum-v0", 0.99)
    truth = np.array(gym.make("abc_envs/Pendulum-v0").unwrapped.params)[:, None]
    assert state_box(problem, None)[:, 0] == pytest.approx([-np.pi / 2, np.pi / 2], abs=0.02)
    assert play(problem, PLANNERS["lspi"](), 50, truth)[0].returns.mean() > -0.3


def test_a_double_pendulum_in_mujoco_is_balanced_by_default():
    env = gym.make("InvertedDoublePendulum-v5")
    agent = ABCThompson(env, simulator=mujoco_simulator("InvertedDoublePendulum-v5"), seed=0)
    assert episode_return(agent, env, 0) > 9300


def parking(state, action, p, noise):
    place, speed, angle, spin = state
    push = action[0] - 0.2 * speed
    spin -= 0.1 * (9.81 * math.sin(angle) + push * math.cos(angle)) / p.rope
    speed += 0.1 * push
    place, angle = place + 0.1 * speed, angle + 0.1 * spin
    parked = abs(place + 2.0) < 0.1 and abs(speed) < 0.1 and abs(angle) < 0.03 and abs(spin) < 0.06
    return (place, speed, angle, spin), 1.0 if parked else 0.0, False


@pytest.mark.parametrize("seed", [0, 1])
def test_a_load_is_parked_where_random_play_never_was(seed):
    simulator = system(parking, lambda p, noise: (0.0,) * 4, 4, Box(-1.0, 1.0, (1,)), prior={"rope": 3.0})
    agent, state, p = ABCThompson(simulator=simulator, seed=seed), (0.0,) * 4, simulator.params()
    paid, memory = [], None
    for _ in range(200):
        action, memory = agent.predict(state, memory, deterministic=True)
        state, reward, _ = parking(state, action.astype(float), p, ())
        paid.append(reward)
    assert all(paid[120:])


def ordering(state, action, p, noise):
    left = state[0] + state[1] - (p.demand + 30.0 * noise[0])
    return (left, state[2], state[3], action[0]), -max(left, -9.0 * left), False


def test_a_long_lead_time_costs_what_the_best_base_stock_rule_does():
    simulator = system(
        ordering, lambda p, noise: (100.0,) * 4, 4, Box(0.0, 300.0, (1,)), prior={"demand": 100.0}, noise=1
    )
    env = gym.wrappers.TimeLimit(SimulatorEnv(simulator), 100)
    agent, p = ABCThompson(env, simulator=simulator, seed=0), simulator.params()

    def cost(rule):
        state, total = (100.0,) * 4, 0.0
        for noise in np.random.default_rng(0).standard_normal((2000, 1)):
            state, reward, _ = ordering(state, rule(state), p, noise)
            total -= reward
        return total

    level = 400 + 60 * stats.norm.ppf(0.9)  # the critical fractile of four steps' demand
    best = cost(lambda state: [clip(level - sum(state), 0.0, 300.0)])
    assert cost(lambda state: agent.predict(state, deterministic=True)[0].astype(float)) < 1.03 * best
