"""The VecEnv that holds a user's single env. It is a module of its own because importing SB3 is slow."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn


class LoneEnv(DummyVecEnv):
    """One env, under a Monitor, as SB3's algorithms wrap it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__([lambda: env if is_wrapped(env, Monitor) else Monitor(env)])

    def step_wait(self) -> VecEnvStepReturn:
        """As DummyVecEnv's, without the buffers whose deep copies cost much of a cheap step."""
        env, space = self.envs[0], self.observation_space
        if space.shape is None:  # a Dict
            return super().step_wait()
        observation, reward, terminated, truncated, info = env.step(self.actions[0])
        info = (deepcopy(info) if info else {}) | {"TimeLimit.truncated": truncated and not terminated}
        if done := bool(terminated or truncated):
            info["terminal_observation"] = deepcopy(observation)
            observation, self.reset_infos[0] = env.reset()
        observations = np.array(observation, space.dtype).reshape(1, *space.shape)
        return observations, np.array(reward, np.float32).reshape(1), np.array([done]), [info]
