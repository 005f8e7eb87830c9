"""The VecEnv that holds a user's single env. It is a module of its own because importing SB3 is slow."""

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv


class LoneEnv(DummyVecEnv):
    """One env with array observations, under a Monitor, as SB3's algorithms wrap it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__([lambda: env if is_wrapped(env, Monitor) else Monitor(env)])

    def _obs_from_buf(self) -> np.ndarray:
        # SB3 deep-copies a dict to get the same array, which costs a tenth of a cheap step.
        return self.buf_obs[None].copy()  # type: ignore[index]
