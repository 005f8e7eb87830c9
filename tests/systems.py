"""Small systems and envs for the tests, none of them bundled."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy import stats

from abc_envs import Simulator, SimulatorEnv
from abc_envs.spaces import random_actions, to_env_actions

PUSH = spaces.Box(-1.0, 1.0, (1,))


def simulator_of(step, prior, size=1, reset=None, observed=None, **options):
    """A simulator with unbounded observations that starts at standard-normal states."""
    options = {"noise": size, "action_space": PUSH} | options
    space = spaces.Box(-np.inf, np.inf, (observed or size,))
    return Simulator(step, reset or normal_start, prior=prior, observation_space=space, **options)


def normal_start(p, noise):
    return noise


def spring_step(state, action, p, noise):
    x, v = state
    v += 0.1 * (3.0 * action[0] - p.k * x - p.c * v) / p.m
    return (x + 0.1 * v, v), -((x - 0.5) ** 2), False


def position(state, p):
    return (state[0],)


SPRING_PRIOR = {"m": stats.uniform(0.5, 1.5), "k": stats.uniform(0.5, 3.5), "c": stats.uniform(0.05, 0.95)}
SPRING = simulator_of(spring_step, SPRING_PRIOR, 2)
SPRING_POSITION = simulator_of(spring_step, SPRING_PRIOR, 2, observed=1, observe=position)
SPRING_TRUTH = {"m": 1.2, "k": 2.0, "c": 0.3}


def record(env, steps, seed=0):
    """One episode of random actions, as `observe` takes it."""
    rng, space = np.random.default_rng(seed), env.action_space
    observations, actions, rewards, terminated = [env.reset(seed=seed)[0]], [], [], False
    while len(actions) < steps and not terminated:
        actions.append(to_env_actions(space, random_actions(space, 1, rng))[0])
        observation, reward, terminated, _, _ = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    return np.array(observations), np.array(actions), np.array(rewards), terminated


def spring_log(steps=60, seed=0, simulator=SPRING, **options):
    return record(SimulatorEnv(simulator, SPRING_TRUTH, **options), steps, seed)


def count_step(state, action, p, noise):
    return (state[0] + p.stride,), 0.0, False


def count_reset(p, noise):
    return (0.0,)


def counter_simulator(action_space=None):
    prior = {"stride": stats.uniform(0.5, 1.5)}
    return simulator_of(count_step, prior, reset=count_reset, action_space=action_space or spaces.Discrete(2))


class Counter(gym.Env):
    """Counts to 4 and is truncated. It returns the same array every time, and can fail on cue."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, action_space=None, fail_step=None, fail_reset=None, failure=None):
        self.action_space = action_space or spaces.Discrete(2)
        self.fail_step, self.fail_reset, self.failure = fail_step, fail_reset, failure
        self.count, self.steps, self.resets = np.zeros(1, dtype=np.float32), 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        if self.resets == self.fail_reset:
            raise self.failure
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        self.count += 1
        reward = 0.0
        if self.steps == self.fail_step:
            if self.failure == "observation":
                self.count[:] = np.inf
            elif self.failure == "reward":
                reward = np.inf
            else:
                raise self.failure
        return self.count, reward, False, bool(self.count[0] >= 4), {}
