"""Bayesian reinforcement learning with Stable-Baselines3's API, for when real trials are expensive."""

from abc_agents.bcr import BCRActorCritic
from abc_agents.inference.posterior import PosteriorWarning
from abc_agents.thompson import ABCThompson
from abc_envs import Simulator, check_simulator, register

__all__ = ["ABCThompson", "BCRActorCritic", "PosteriorWarning", "Simulator", "check_simulator", "register"]
