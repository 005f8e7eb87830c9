"""LSPI, UCT and the frozen stand-in, on a small MDP that is solved exactly."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from abc_agents.core import Context
from abc_agents.planning import LSPI, UCT
from abc_agents.planning.distillation import TreePolicy, freeze, grow_tree
from abc_agents.planning.lspi import GaussianGrid, Transitions
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import play, returns
from abc_agents.storage.policies import read_policy, write_policy
from abc_envs import MODELS, Simulator
from abc_envs.compiled import Batch, SlowSimulatorWarning
from abc_envs.scalar import uniform

# A corridor of five rooms. Leaving on the left pays 1 and on the right 2; a move goes wrong one time in ten.
GAMMA, ROOMS, BOX = 0.6, np.arange(5.0)[None], ([-0.5], [4.5])


def walk(state, action, p, noise):
    room = round(state[0]) + (2 * action + 1) * (-1 if uniform(noise[0], 0.0, 1.0) < p.slip else 1)
    return (float(room),), 1.0 if room < 0 else 2.0 if room > 4 else 0.0, room < 0 or room > 4


def corridor(step=walk):
    simulator = Simulator(
        step,
        lambda p, noise: (2.0,),
        prior={"slip": 0.1},
        observation_space=spaces.Box(-1, 5, (1,)),
        action_space=spaces.Discrete(2, start=-1),
        noise=1,
    )
    return Problem(Batch(simulator), simulator.prior, 100, GAMMA), simulator.prior.median[:, None]


def optimal_values():
    """Q*, shape (rooms, actions), by value iteration."""
    q = np.zeros((5, 2))
    for _ in range(100):
        arrival = np.r_[1.0, GAMMA * q.max(axis=1), 2.0]
        q = np.c_[arrival[:-2], arrival[2:]] @ [[0.9, 0.1], [0.1, 0.9]]
    return q


OPTIMAL = optimal_values().argmax(axis=1) - 1.0


def bundled(id):
    return Problem(Batch(MODELS[id]), MODELS[id].prior, 200, 0.99)


def test_the_optimum_turns_both_ways():
    assert OPTIMAL.tolist() == [-1, -1, 0, 0, 0]


@pytest.mark.parametrize("mixing", [0.0, 0.5, 1.0])
def test_uct_finds_the_optimal_actions_and_values(mixing, rng):
    planner = UCT(rollouts=20_000, depth=30, intervals=5, exploration=0.5, mixing=mixing, box=BOX)
    policy = planner.plan(*corridor(), rng)
    np.testing.assert_array_equal(policy.act(ROOMS, (), Context(), rng)[0][0], OPTIMAL)
    np.testing.assert_allclose(policy.values.max(axis=1), optimal_values().max(axis=1), atol=0.03)
    assert policy.visits.sum() == policy.model_steps


def test_uct_runs_a_simulator_that_does_not_compile_with_the_same_result(rng):
    opaque = {"walk": walk}
    with pytest.warns(SlowSimulatorWarning):
        slow = corridor(lambda *arguments: opaque["walk"](*arguments))
    planner = UCT(rollouts=30, depth=10, intervals=5, exploration=0.5, box=BOX)
    policies = [planner.plan(*problem, rng) for problem in (slow, corridor())]
    for policy in policies:
        policy.act(ROOMS, (), Context(), np.random.default_rng(1))
    np.testing.assert_allclose(policies[0].values, policies[1].values)


def test_lspi_finds_the_optimum_from_a_model(rng):
    policy = LSPI(trajectories=20_000, box=BOX).plan(*corridor(), rng)
    np.testing.assert_array_equal(policy.act(ROOMS, (), Context(), rng)[0][0], OPTIMAL)


def test_lspi_finds_the_exact_values_from_data_in_exact_proportions():
    rooms, actions, draws = np.mgrid[:5, -1:1, :10].reshape(3, -1)
    after = rooms + (2 * actions + 1) * np.where(draws == 0, -1, 1)
    data = Transitions(rooms[None], actions, (after < 0) + 2.0 * (after > 4), after[None], abs(after - 2) > 2)
    policy = LSPI(box=BOX).fit(data, spaces.Discrete(2, start=-1), GAMMA)
    np.testing.assert_allclose((policy.weights @ policy.basis.features(ROOMS)).T, optimal_values(), atol=1e-5)


def test_the_basis_is_the_papers():
    features = GaussianGrid(np.array([[0.0, 0.0], [5.0, 10.0]]), 5).features(np.array([[0.5], [3.0]]))[:, 0]
    assert len(features) == 26
    np.testing.assert_allclose(features[[1, 0, 6, 5, 25]], np.exp([0, -2, -2, -4, 0]))


@pytest.mark.parametrize("planner", [UCT(), LSPI()])
def test_defaults_find_their_own_box_and_solve_mountain_car(planner, rng):
    problem = bundled("abc_envs/MountainCar-v0")
    true = np.c_[[0.07, -0.07, 0.001, 0.0025, 0.2]]
    policy = planner.plan(problem, true, rng)
    assert (
        returns(play(problem.model, policy, np.tile(true, 32), 150, rng), 32, 0.99).mean() > -55
    )  # random: -66


@pytest.mark.parametrize("planner", [UCT(), LSPI()])
def test_what_a_planner_cannot_handle_is_refused(planner):
    black_box = bundled("CartPole-v1").model
    black_box.rewindable = False
    for settings, problem, message in [
        ({}, bundled("Pendulum-v1"), "Discrete actions"),
        ({"intervals": 100}, bundled("CartPole-v1"), r"100\^4 cells"),
        ({"box": BOX}, bundled("CartPole-v1"), "4 finite numbers"),
        ({}, replace(bundled("CartPole-v1"), model=black_box), "planner='auto'"),
    ]:
        with pytest.raises(ValueError, match=message):
            replace(planner, **settings).check(problem)
    with pytest.raises(ValueError, match="intervals"):
        replace(planner, intervals=0)


def test_a_frozen_policy_is_its_own_stand_in(rng):
    problem, params = corridor()
    policy = RandomPolicy(problem.model.action_space)
    assert freeze(problem, policy, params, rng) is policy


def test_the_stand_in_for_a_search_balances_the_pole_and_can_be_saved(rng):
    problem = bundled("CartPole-v1")
    params = problem.prior.median[:, None]
    frozen = freeze(problem, UCT().plan(problem, params, rng, budget=200_000), params, rng)
    loaded = read_policy(write_policy(frozen), problem.model.action_space)
    assert (
        returns(play(problem.model, loaded, np.tile(params, 50), 200, rng), 50, 1.0).mean() > 120
    )  # random: 22


def test_a_tree_imitates_continuous_actions(rng):
    seen, unseen = rng.uniform(-1, 1, (2, 3, 2000))
    tree = grow_tree(seen, np.array([seen[1], -seen[1]]), spaces.Box(-1, 1, (2,)))
    np.testing.assert_allclose(tree.choose(unseen), [unseen[1], -unseen[1]], atol=0.03)
    with pytest.raises(ValueError, match="do not form"):
        TreePolicy(tree.channels, tree.thresholds, 0 * tree.children, tree.actions)
