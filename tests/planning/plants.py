"""Small plants whose best return is known, and a way to play a planner on them."""

import math

import numpy as np
from gymnasium import spaces

from abc_agents.planning.evaluation import trial
from abc_agents.planning.scenarios import start_states
from abc_agents.simulation.problem import Problem
from abc_envs import Simulator
from abc_envs.compiled import Batch
from abc_envs.prior import around
from abc_envs.scalar import clip, uniform


def problem_of(step, reset, states, actions, horizon, **options):
    simulator = Simulator(
        step,
        reset,
        prior={"gain": around(1.0)},
        observation_space=spaces.Box(-np.inf, np.inf, (states,)),
        action_space=actions,
        **options,
    )
    return Problem(Batch(simulator), simulator.prior, horizon)


def median(problem):
    return problem.prior.median[:, None].copy()


def play(problem, planner, episodes=3, params=None, budget=None):
    """The planner's trial and its start states, by default on the prior's median."""
    params = median(problem) if params is None else params
    rng = np.random.default_rng(0)
    policy = planner.plan(problem, params, rng, budget)
    starts = start_states(problem, params, episodes, rng)
    return trial(problem, policy, params, starts, problem.horizon, seed=1), starts


def heater():
    """Full power until 42 degrees is optimal, and 45% then holds it."""

    def step(state, action, p, noise):
        degrees = state[0] + 1.5 * p.gain * action[0] - 0.025 * (state[0] - 15.0)
        return (degrees,), -((degrees - 42.0) ** 2), False

    return problem_of(step, lambda p, noise: (18.0,), 1, spaces.Box(0.0, 1.0, (1,)), 100)


def runaway():
    """Grows by 30% a step, and beyond 3.3 nothing can stop it."""

    def step(state, action, p, noise):
        return (1.3 * state[0] + p.gain * action[0],), -(state[0] ** 2) - action[0] ** 2, False

    def reset(p, noise):
        return (uniform(noise[0], -1.0, 1.0),)

    return problem_of(step, reset, 1, spaces.Box(-1.0, 1.0, (1,)), 300, noise=1)


_rng = np.random.default_rng(1)
A, B = np.eye(8) + 0.08 * _rng.standard_normal((8, 8)), 0.2 * _rng.standard_normal((8, 3))


def linear():
    """Unstable, with eight states, three actions and the cost |x|^2 + |u|^2."""

    def step(state, action, p, noise):
        push = np.array(action)
        return A @ state + p.gain * (B @ push), -(state @ state) - push @ push, False

    return problem_of(step, lambda p, noise: np.array(noise), 8, spaces.Box(-50.0, 50.0, (3,)), 150, noise=8)


def parking():
    """Stop at 5. With actions of -1, 0 and 1 the goal is small, and the reachable region is huge."""

    def step(state, action, p, noise):
        speed = state[1] + 0.1 * p.gain * action
        place = state[0] + 0.1 * speed
        return (place, speed), -1.0, abs(place - 5.0) < 0.1 and abs(speed) < 0.15

    return problem_of(step, lambda p, noise: (0.0, 0.0), 2, spaces.Discrete(3, start=-1), 300)


def maze():
    """Only the far corner pays, and the shortest way around the two walls takes 68 steps."""

    def step(state, action, p, noise):
        x = clip(state[0] + (action == 0) - (action == 1), 0.0, 19.0)
        y = clip(state[1] + (action == 2) - (action == 3), 0.0, 19.0)
        if (x == 6 and y < 17) or (x == 13 and y > 2):
            x, y = state
        arrived = x == 19 and y == 19
        return (x, y), 1.0 if arrived else 0.0, arrived

    return problem_of(step, lambda p, noise: (0.0, 0.0), 2, spaces.Discrete(4), 200)


def deadline():
    """The state holds a clock and a goal. Effort costs, and so does missing the goal at step 20."""

    def step(state, action, p, noise):
        place, clock, goal = state[0] + p.gain * action[0], state[1] + 1.0, state[2]
        miss = (place - goal) ** 2 if clock >= 20.0 else 0.0
        return (place, clock, goal), -(action[0] ** 2) - miss, clock >= 20.0

    def reset(p, noise):
        return 0.0, 0.0, uniform(noise[0], 2.0, 8.0)

    return problem_of(step, reset, 3, spaces.Box(-1.0, 1.0, (1,)), 50, noise=1)


def tanks():
    """Three tanks in a row, to be held at two levels. One that runs dry gives NaN."""

    def step(state, action, p, noise):
        first, second, third = state
        a, b, c = 0.1 * p.gain * math.sqrt(first), 0.1 * math.sqrt(second), 0.12 * math.sqrt(third)
        levels = first + 0.3 * action[0] - a, second + a - b, third + b + 0.1 * action[1] - c
        return levels, -((levels[1] - 1.5) ** 2) - (levels[2] - 2.0) ** 2, False

    return problem_of(step, lambda p, noise: (0.3, 0.3, 0.3), 3, spaces.Box(0.0, 1.0, (2,)), 120)


def swing_up():
    """A pole that hangs from a cart, to be swung up and balanced."""

    def step(state, action, p, noise):
        x, speed, angle, spin = state
        push = 9.0 * p.gain * action[0]
        spin += 0.03 * (15.0 * math.sin(angle) - 1.5 * push * math.cos(angle))
        speed += 0.03 * push
        reward = math.cos(angle) - 0.05 * x * x - 0.01 * action[0] ** 2
        return (x + 0.03 * speed, speed, angle + 0.03 * spin, spin), reward, False

    def reset(p, noise):
        return 0.0, 0.0, math.pi, 0.0

    return problem_of(step, reset, 4, spaces.Box(-1.0, 1.0, (1,)), 250, periodic=[2])


def cliff():
    """Each step pays the position, but noise of sd 0.1 may carry it over the edge at 1."""

    def step(state, action, p, noise):
        place = clip(p.gain * action[0], -1.0, 1.0) + 0.1 * noise[0]
        return (place,), -20.0 if place > 1.0 else place, place > 1.0

    return problem_of(step, lambda p, noise: (0.0,), 1, spaces.Box(0.0, 1.0, (1,)), 50, noise=1)
