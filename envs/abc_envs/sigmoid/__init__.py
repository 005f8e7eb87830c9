"""The system of Ortega, Braun and Godsill's "Reinforcement Learning and the Bayesian Control Rule"."""

import gymnasium as gym

from abc_envs.sigmoid.bandit import SigmoidBandit
from abc_envs.sigmoid.plant import sigmoid_simulator
from abc_envs.sigmoid.pomdp import SigmoidPOMDP, SigmoidPOMDPVectorEnv

__all__ = ["SigmoidBandit", "SigmoidPOMDP", "SigmoidPOMDPVectorEnv", "register", "sigmoid_simulator"]


def register() -> None:
    """Add both envs to Gymnasium's registry.

    Neither has a default model, as the plant depends on `instance`: see `sigmoid_simulator`.
    """
    gym.register(
        "abc_envs/SigmoidPOMDP-v0",
        "abc_envs.sigmoid:SigmoidPOMDP",
        vector_entry_point="abc_envs.sigmoid:SigmoidPOMDPVectorEnv",
        max_episode_steps=1000,
    )
    gym.register("abc_envs/SigmoidBandit-v0", "abc_envs.sigmoid:SigmoidBandit", max_episode_steps=1000)
