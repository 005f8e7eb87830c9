"""The five domains against published vectors and values."""

import gymnasium as gym
import numpy as np
import pytest

from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.rollout import play, returns
from abc_envs.compiled import Batch
from abc_envs.paper import DOMAINS

VECTORS = [
    ("Acrobot", (0.1, -0.2, 0.3, 0.4), 2, (0.12201247, -0.04120610, -0.00579498, 1.01607358), -1, False),
    ("Acrobot", (1, 1, 2, -3), 0, (1.39829105, 0.26197284, 1.92623957, -4.01268311), -1, False),
    ("CartPole", (0.05, 0.1, 0.02, -0.1), 2, (0.052, 0.29482969, 0.018, -0.38630648), 1, False),
    ("CartPole", (0, 0, 0.2, 1), 0, (0, -0.19715117, 0.22, 1.34824069), -1, True),
    ("MountainCar", (-0.5, 0.01), 2, (-0.48917684, 0.01082316), -1, False),
    ("MountainCar", (-1.19, -0.05), 0, (-1.19, 0.01), -1, False),
    ("MountainCar", (0.49, 0.05), 1, (0.5, 0.04974844), 0, True),
    ("Pendulum", (0.1, -0.2), 2, (0.03823285, -1.01632775), 0, False),
    ("Pendulum", (1.4, 3), 1, (1.80997059, 4.61610068), -1, True),
    ("PuddleWorld", (0.35, 0.72), 0, (0.40, 0.72), -49, False),
    ("PuddleWorld", (0.95, 0.92), 2, (0.95, 0.97), 0, True),
]

# The discounted return of random play, and its standard error.
RANDOM_VALUES = {
    "Acrobot": (-99.59, 0.04),
    "CartPole": (19.8, 0.1),
    "MountainCar": (-82.4, 0.3),
    "Pendulum": (-0.930, 0.0005),
    "PuddleWorld": (-473, 12),
}


def true_system(name):
    env = gym.make(f"abc_envs/{name}-v0").unwrapped
    return env.simulator, env.params


@pytest.mark.parametrize(("name", "state", "action", "after", "reward", "terminated"), VECTORS)
def test_one_step_vectors_in_python_and_compiled(name, state, action, after, reward, terminated):
    simulator, params = true_system(name)
    plain = simulator.step(state, action, params, (0.0,) * simulator.noise)
    compiled = Batch(simulator).step(np.c_[list(state)], np.c_[[action]], np.c_[list(params)])
    for result in plain, compiled:
        values = np.concatenate([np.ravel(part) for part in result])
        np.testing.assert_allclose(values, [*after, reward, terminated], atol=1e-8)


@pytest.mark.parametrize("name", DOMAINS)
def test_value_of_the_random_policy(name):
    simulator, params = true_system(name)
    columns = np.tile(np.c_[list(params)], 3000)
    policy, rng = RandomPolicy(simulator.action_space), np.random.default_rng(0)
    values = returns(play(Batch(simulator), policy, columns, 1000, rng), 3000, 0.99)
    expected, error = RANDOM_VALUES[name]
    assert values.mean() == pytest.approx(expected, abs=3 * np.hypot(error, values.std() / 3000**0.5))


@pytest.mark.parametrize("name", DOMAINS)
def test_observations_stay_in_their_space_under_the_whole_prior(name):
    simulator, rng = true_system(name)[0], np.random.default_rng(0)
    space, params = simulator.observation_space, simulator.prior.sample(2000, rng)
    for steps in play(Batch(simulator), RandomPolicy(simulator.action_space), params, 200, rng):
        seen = steps.after.T.astype(np.float32)
        assert ((space.low <= seen) & (seen <= space.high)).all()


def test_priors_are_the_published_ones():
    car = true_system("MountainCar")[0].prior
    assert car["force"].support() == pytest.approx((0.0001, 0.0101))
    assert car["min_velocity"].support() == pytest.approx((-0.105, -0.035))
    assert car["action_noise"].support() == pytest.approx((0.0, 0.2))
    width, height = true_system("PuddleWorld")[0].prior.sample(20_000, np.random.default_rng(0))[:2]
    assert np.mean(width + height < 1.9) == pytest.approx(0.405, abs=0.01)
