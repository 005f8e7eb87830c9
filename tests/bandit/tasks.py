"""Small tasks with known answers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Levers(gym.Env):
    """Pays `pay(action, step of the episode, rng)`, which gives a reward or (reward, terminated)."""

    observation_space = spaces.Box(0.0, 1.0, (1,))

    def __init__(self, count, pay, limit=None):
        self.action_space, self.pay, self.limit = spaces.Discrete(count), pay, limit
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.actions.append(int(action))
        self.clock += 1
        paid = self.pay(int(action), self.clock, self.np_random)
        reward, terminated = paid if isinstance(paid, tuple) else (paid, False)
        return np.zeros(1, np.float32), float(reward), terminated, self.clock == self.limit, {}


def arms(means, noise=1.0):
    """A Gaussian bandit whose episodes last one step."""
    noise = np.broadcast_to(noise, len(means))
    return Levers(len(means), lambda arm, _, rng: (rng.normal(means[arm], noise[arm]), True))


def constants(count):
    return [lambda _, action=action: action for action in range(count)]
