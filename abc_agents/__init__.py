"""Bayesian reinforcement learning with Stable-Baselines3's API, for when real trials are expensive."""

from abc_agents.bandit.critic import GaussianCritic
from abc_agents.bandit.sigmoid_pool import SigmoidPolicies
from abc_agents.bcr import BCRActorCritic
from abc_agents.inference.posterior import PosteriorWarning
from abc_agents.planning.appraisal import PlanWarning
from abc_agents.thompson import ABCThompson
from abc_envs import Simulator, check_simulator, register

__all__ = [
    "ABCThompson",
    "BCRActorCritic",
    "GaussianCritic",
    "PlanWarning",
    "PosteriorWarning",
    "SigmoidPolicies",
    "Simulator",
    "check_simulator",
    "register",
]
