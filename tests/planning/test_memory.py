"""Policies are told the time and carry their memory: in the model, and behind `predict`."""

import numpy as np
import pytest
from gymnasium import spaces

from abc_agents.core import Context
from abc_agents.planning.mpc import PlanFollower, trace
from abc_agents.simulation.controller import Controller
from abc_agents.simulation.rollout import play, returns
from tests.planning import plants
from tests.planning.plants import median

RNG = np.random.default_rng(0)  # nothing that is asserted here depends on its draws
GOING = np.array([False])


class Ramps:
    """A follower of the heater whose plans play a ramp that tells them apart."""

    def __init__(self):
        self.problem, self.asked = plants.heater(), []
        self.policy = PlanFollower(self.problem, median(self.problem), self.solve, np.random.default_rng(0))

    def solve(self, state, earlier, rng):
        self.asked.append(earlier)
        return trace(self.problem, median(self.problem), state, np.linspace(0, state / 100, 11), 10)

    def after(self, states, actions):
        return self.problem.model.step(states, actions, median(self.problem)).states

    def controller(self, seed=0):
        return Controller(self.problem, self.policy, median(self.problem), None, None, seed=seed)


class Clock:
    """Acts out the time, and remembers the sum of its inputs. It notes what it was told."""

    reads, frozen = "states", False

    def __init__(self):
        self.told = []

    def act(self, inputs, memory, context, rng):
        total = inputs + (np.where(context.time == 0, 0.0, memory[0]) if memory else 0.0)
        self.told.append((inputs, context, total))
        return np.zeros_like(inputs[:1]) + 0.01 * context.time, (total,)


def countdown():
    """Falls by `gain` at each step, ends below zero, and breaks down above 100."""

    def step(state, action, p, noise):
        left = state[0] - p.gain if state[0] < 100 else np.nan
        return (left,), 1.0 + noise[0], left < 0

    return plants.problem_of(step, lambda p, noise: (2.5,), 1, spaces.Box(0.0, 1.0, (1,)), 9, noise=1)


def test_plans_travel_with_their_columns():
    ramps, states, memory = Ramps(), np.array([[20.0, 60.0]]), ()
    for time in range(10):
        actions, memory = ramps.policy.act(states, memory, Context(time), RNG)
        assert sorted(actions[0]) == pytest.approx([0.02 * time, 0.06 * time])
        states, memory = ramps.after(states, actions)[:, ::-1], tuple(part[..., ::-1] for part in memory)
    assert ramps.asked == [None, None]


def test_a_plan_is_renewed_when_the_system_strays_and_the_old_memory_is_left_as_it_was():
    ramps, start = Ramps(), np.array([[20.0]])
    actions, memory = ramps.policy.act(start, (), Context(0), RNG)
    states = ramps.after(start, actions)
    ramps.policy.act(states + 0.5, memory, Context(1), RNG)
    assert ramps.asked[1].states[0] == pytest.approx(states[:, 0])
    assert ramps.policy.act(states, memory, Context(1), RNG)[0] == pytest.approx(0.02)
    assert len(ramps.asked) == 2


def test_without_a_state_a_plan_goes_on_until_the_observation_jumps_and_a_repeated_question_moves_nothing():
    ramps, states = Ramps(), np.array([[20.0]])
    controller = ramps.controller()
    for time in range(5):
        for _ in range(2):
            actions, memory = controller.act(states, None, None, RNG)
            assert actions == pytest.approx(0.02 * time) and memory[0] == time
        states = ramps.after(states, actions)
    assert controller.act(states + 30, None, None, RNG)[1][0] == 0
    assert ramps.asked == [None, None]


def test_a_system_at_rest_moves_on_although_its_observation_repeats():
    controller = Ramps().controller()
    actions = [controller.act(np.array([[15.0]]), None, None, RNG)[0].item() for _ in range(2)]
    assert actions == pytest.approx([0.0, 0.015])


def test_another_controller_takes_over_the_time_but_not_the_plan():
    ramps, start = Ramps(), np.array([[20.0]])
    actions, memory = ramps.controller().act(start, None, ~GOING, RNG)
    _, memory = ramps.controller(seed=1).act(ramps.after(start, actions), memory, GOING, RNG)
    assert memory[0] == 1 and ramps.asked == [None, None]


def test_the_filter_follows_the_action_that_was_applied():
    problem, clock = plants.heater(), Clock()
    controller = Controller(problem, clock, median(problem), np.array([3.0]), None)
    _, memory = controller.act(np.array([[18.0]]), None, ~GOING, RNG)
    for action in 0.0, 1.0:
        controller.act(np.array([[18.0]]), controller.applied(memory, np.array([[action]])), GOING, RNG)
    off, on = (told[0].item() for told in clock.told[1:])
    assert on - off == pytest.approx(1.5 / 2, rel=0.1)  # the prediction and the reading weigh about the same


def test_memory_and_time_follow_the_episodes_that_go_on():
    problem, clock = countdown(), Clock()
    starts, limits = np.array([[0.5, 2.5, 8.5]]), np.array([9, 9, 4])
    played = list(play(problem.model, clock, median(problem), limits, RNG, starts))
    assert [steps.labels.tolist() for steps in played] == [[0, 1, 2], [1, 2], [1, 2], [2]]
    assert [context.time for _, context, _ in clock.told] == [0, 1, 2, 3]
    assert clock.told[-1][2] == 8.5 + 7.5 + 6.5 + 5.5


def test_a_breakdown_ends_only_its_own_episode():
    problem, starts = countdown(), np.array([[200.0, 1.5]])
    played = play(problem.model, Clock(), median(problem), 9, RNG, starts, streams=0)
    np.testing.assert_array_equal(returns(played, 2, 0.5), [np.nan, 1.5])


def test_an_episode_meets_the_same_noise_whichever_others_end():
    problem = countdown()

    def last_return(first):
        starts, rng = np.array([[first, 5.5]]), np.random.default_rng(1)
        return returns(play(problem.model, Clock(), median(problem), 9, rng, starts, streams=2), 2, 1.0)[1]

    assert last_return(0.5) == last_return(4.5) != 6.0


def test_known_inputs_reach_the_model_and_the_policy_and_the_last_is_held():
    problem, clock, inputs = countdown(), Clock(), np.array([0.25, 2.0, 0.5])[:, None, None]
    played = play(problem.model, clock, median(problem), 4, RNG, np.array([[9.0]]), inputs=inputs)
    assert [steps.after.item() for steps in played] == [8.75, 6.75, 6.25, 5.75]
    previews = [context.preview.ravel().tolist() for _, context, _ in clock.told]
    assert previews == [[0.25, 2.0, 0.5], [2.0, 0.5], [0.5], [0.5]]
