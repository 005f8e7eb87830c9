"""What the agent says of its plan."""

import io
import re
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

from abc_agents import ABCThompson, PlanWarning, check_simulator
from abc_agents.cli import episode_return
from abc_agents.planning import LSPI, GridPlanner
from abc_envs import MODELS
from tests.planning.test_unfamiliar import system

PUSH = Box(-1.0, 1.0, (1,))


def returns(summary):
    return list(
        map(float, re.search(r"return: (\S+), against (\S+) for doing nothing and (\S+)", summary).groups())
    )


def drifting(state, action, p, noise):
    return (state[0] + 0.2 * p.gain * action[0],), -(state[0] ** 2), False


@pytest.mark.parametrize(("planner", "method"), [("auto", "grid"), ("grid", "grid"), ("ilqr", "ilqr")])
def test_the_summary_has_the_method_and_returns_like_the_real_ones(planner, method):
    env = gym.make("Pendulum-v1")
    agent = ABCThompson(planner=planner, seed=0).learn(env, 50)
    summary = agent.summary()
    own, idle, random = returns(summary)
    assert summary.startswith(agent.posterior.summary()) and f"Plan: {method}" in summary
    assert ("no simulated steps" in summary) == (method == "grid") and "WARNING" not in summary
    assert max(idle, random) < -800 and own > -400
    if method == "grid":
        assert own == pytest.approx(np.mean([episode_return(agent, env, seed) for seed in range(50)]), abs=40)
    agent.save(file := io.BytesIO())
    assert ABCThompson.load(file).summary() == summary


def test_doing_nothing_is_worth_what_it_should_be():
    simulator = system(drifting, lambda p, noise: (2.0,), 1, PUSH, prior={"gain": 1.0})
    own, idle, _ = returns(ABCThompson(simulator=simulator, seed=0).summary())
    assert idle == -4000 and own == pytest.approx(-(np.linspace(0, 2, 11) ** 2).sum(), rel=0.01)


def test_a_plan_that_gains_nothing_says_so():
    agent = ABCThompson(
        simulator=system(drifting, lambda p, noise: (2.0,), 1, PUSH, prior={"gain": 0.0}), seed=0
    )
    with pytest.warns(PlanWarning, match="no better than doing nothing"):
        agent.predict([2.0], deterministic=True)
    assert "WARNING: In the simulator" in agent.summary()


def test_the_warning_comes_even_if_the_summary_made_the_plan():
    agent = ABCThompson(
        simulator=system(drifting, lambda p, noise: (2.0,), 1, PUSH, prior={"gain": 0.0}), seed=0
    )
    agent.summary()
    with pytest.warns(PlanWarning, match="no better than doing nothing"):
        agent.predict([2.0], deterministic=True)


def test_a_winner_that_plans_as_it_acts_is_not_raced_again_after_loading(monkeypatch):
    env = gym.make("Acrobot-v1")
    agent = ABCThompson(seed=0).learn(env, 50)
    assert "Plan: search" in agent.summary()
    agent.save(file := io.BytesIO())
    monkeypatch.delattr("abc_agents.planning.auto.planner.winner")
    loaded = ABCThompson.load(file)
    assert [episode_return(loaded, env, seed) for seed in range(3)] == [
        episode_return(agent, env, seed) for seed in range(3)
    ]


@pytest.mark.parametrize(("start", "stuck"), [(2.0, True), (2.0, False), (6.0, False)])
def test_real_returns_far_below_the_simulated_are_told_unless_the_start_was_harder(start, stuck):
    simulator = system(drifting, lambda p, noise: (2.0,), 1, PUSH, prior={"gain": 1.0})
    agent, place = ABCThompson(simulator=simulator, planner="lqr", seed=0), (start,)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for time in range(40):
            action = agent.act(place, explore=False)
            after, reward, _ = drifting(
                place, action.astype(float), simulator.params(gain=1.0 - 0.8 * stuck), ()
            )
            agent.update(place, action, reward, after, truncated=time == 39)
            place = after
    assert (
        any(each.category is PlanWarning and "real episode" in str(each.message) for each in caught) == stuck
    )


def test_a_trip_that_ends_the_costs_is_pointed_out():
    def tripping(state, action, p, noise):
        heat = state[0] + 0.3 * action[0]
        return (heat,), -1.0 - heat**2, heat > 1.0

    simulator = system(tripping, lambda p, noise: (0.0,), 1, PUSH, prior={})
    with pytest.warns(UserWarning, match="seeks one out"):
        check_simulator(simulator)
    assert "ends episodes on purpose" in ABCThompson(simulator=simulator, seed=0).summary()


@pytest.mark.parametrize("env_id", ["MountainCar-v0", "abc_envs/PuddleWorld-v0"])
def test_a_race_to_a_goal_is_no_trip(env_id):
    with warnings.catch_warnings(record=True) as caught:
        check_simulator(MODELS[env_id])
    assert not any("seeks" in str(each.message) for each in caught)
    assert "on purpose" not in ABCThompson(simulator=env_id, seed=0).summary()


@pytest.mark.parametrize(
    "planner", [GridPlanner(2000), LSPI(trajectories=50, box=((-1.2, -0.07), (0.6, 0.07)))]
)
def test_a_saved_plan_is_kept_for_its_own_planner_only(planner, monkeypatch):
    agent = ABCThompson(simulator="MountainCar-v0", planner=planner, seed=0)
    summary = agent.summary()
    agent.save(file := io.BytesIO())
    assert "Plan: search" in ABCThompson.load(file, planner="search").summary()
    monkeypatch.setattr(type(planner), "plan", None)
    assert ABCThompson.load(file).summary() == summary


def test_slips_in_naming_a_planner_or_calling_predict_are_explained():
    with pytest.raises(TypeError, match=r"Write GridPlanner\(\)"):
        ABCThompson(planner=GridPlanner)
    with pytest.raises(TypeError, match="`check` and `plan`, not None"):
        ABCThompson(planner=None)
    with pytest.raises(ValueError, match="`nodes` must be at least 1"):
        GridPlanner(nodes=0)
    agent, env = ABCThompson(simulator="Pendulum-v1"), gym.make("Pendulum-v1")
    with pytest.raises(ValueError, match="only its first part"):
        agent.predict(env.reset())
    with pytest.raises(TypeError, match="`deterministic` by name"):
        agent.predict(env.reset()[0], True)
