"""Systems: what a simulator is, the envs built from one, and the bundled models. Importing registers them."""

from abc_envs import paper, sigmoid
from abc_envs.checker import check_simulator
from abc_envs.classic import CLASSIC_MODELS
from abc_envs.env import SimulatorEnv
from abc_envs.registry import MODELS, register
from abc_envs.simulator import Simulator

__all__ = ["MODELS", "Simulator", "SimulatorEnv", "check_simulator", "register"]

MODELS.update(CLASSIC_MODELS)
paper.register()
sigmoid.register()
