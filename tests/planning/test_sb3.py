"""An SB3 algorithm as the planner: the policy that comes back acts as the one that was trained."""

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.sac.policies import SACPolicy

from abc_agents import ABCThompson
from abc_agents.core import Context
from abc_agents.planning import SB3Planner
from abc_agents.simulation.rollout import play
from abc_envs import SimulatorEnv
from tests.planning import plants
from tests.planning.plants import median

SHORT = {"n_steps": 32, "batch_size": 32}


def kept(kind):
    """A subclass of an algorithm, and a list that receives its instances."""
    made = []

    class Kept(kind):
        def __init__(self, *arguments, **settings):
            super().__init__(*arguments, **settings)
            made.append(self)

    return Kept, made


def drift(actions):
    """Starts at exactly zero, and moves away whatever is done."""

    def step(state, action, p, noise):
        return (state[0] + 0.2 * p.gain,), -state[0], False

    return plants.problem_of(step, lambda p, noise: (0.0,), 1, actions, 20)


def check_acts_as_trained(problem, kind, settings):
    """Plan, and compare each action of two episodes with the algorithm's own. Returns the policy."""
    (algorithm, made), rng = kept(kind), np.random.default_rng(0)
    policy = SB3Planner(algorithm, 64, settings=settings).plan(problem, median(problem), rng)
    state, first = None, getattr(problem.model.action_space, "start", 0)
    for steps in play(problem.model, policy, np.array([[0.5, 1.0]]), 20, rng):
        expected, state = made[0].predict(steps.before.T, state, deterministic=True)
        np.testing.assert_allclose(steps.actions, first + expected.reshape(2, -1).T, atol=1e-5)
    return policy


class Squares(FlattenExtractor):
    def forward(self, observations):
        return 9 * observations**2


class Capped(SACPolicy):
    def _predict(self, observation, deterministic=False):
        return super()._predict(observation.clamp(max=1.0), deterministic)


@pytest.mark.parametrize(
    ("kind", "settings", "frozen"),
    [
        (SAC, {}, True),
        (TQC, {}, True),
        (TRPO, SHORT, True),
        (ARS, {"n_delta": 2, "zero_policy": False}, True),
        (ARS, {"n_delta": 2, "zero_policy": False, "policy": "LinearPolicy"}, True),
        (SAC, {"policy_kwargs": {"features_extractor_class": Squares}}, False),
        (PPO, SHORT | {"policy_kwargs": {"features_extractor_class": Squares}}, False),
        (SAC, {"policy": Capped}, False),  # the same as its weights at the start, but not later on
        (RecurrentPPO, SHORT, False),
    ],
)
def test_a_network_is_frozen_only_if_it_then_acts_as_trained(kind, settings, frozen):
    assert check_acts_as_trained(drift(spaces.Box(-1.0, 3.0, (2,))), kind, settings).frozen == frozen


@pytest.mark.parametrize(
    ("kind", "settings"), [(PPO, SHORT), (DQN, {}), (QRDQN, {}), (ARS, {"n_delta": 2}), (RecurrentPPO, SHORT)]
)
def test_discrete_actions_need_not_start_at_zero(kind, settings):
    check_acts_as_trained(drift(spaces.Discrete(3, start=-1)), kind, settings)


def test_training_finds_the_best_of_actions_that_start_below_zero():
    def step(state, action, p, noise):
        return state, -p.gain * action, False

    problem = plants.problem_of(step, lambda p, noise: (1.0,), 1, spaces.Discrete(3, start=-1), 5)
    policy = SB3Planner(A2C, 500).plan(problem, median(problem), np.random.default_rng(0))
    assert policy.act(np.ones((1, 1)), (), Context(), None)[0] == -1


@pytest.mark.parametrize("passes_state", [True, False])
def test_a_recurrent_policy_remembers_within_an_episode_and_forgets_at_the_next(passes_state):
    simulator, (algorithm, made) = drift(spaces.Box(-1.0, 1.0, (1,))).model.simulator, kept(RecurrentPPO)
    planner = SB3Planner(algorithm, 64, settings=SHORT)
    env, state = SimulatorEnv(simulator, gain=1.0), None
    agent = ABCThompson(simulator=simulator, prior={"gain": 1.0}, planner=planner, seed=0)
    for _ in range(2):
        observation, own = env.reset(seed=0)[0], None
        for time in range(200):
            told = (state, [time == 0]) if passes_state else ()
            action, state = agent.predict(observation, *told, deterministic=True)
            expected, own = made[0].predict(observation, own, deterministic=True)
            assert action == pytest.approx(expected, abs=1e-7)
            observation = env.step(action)[0]


def test_planning_leaves_the_settings_as_they_were():
    problem, planner = plants.heater(), SB3Planner("A2C", 10, settings={"policy_kwargs": {"net_arch": [4]}})
    planner.plan(problem, median(problem), np.random.default_rng(0))
    assert planner.settings == {"policy_kwargs": {"net_arch": [4]}}
