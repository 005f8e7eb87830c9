"""Envs with chosen physics, to stand in for the real system in demos, tests and benchmarks."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from abc_envs.classic import CLASSIC_MODELS
from abc_envs.registry import MODELS


def make_with_physics(env_id: str, params: Mapping[str, float]) -> gym.Env:
    """`gym.make(env_id)` with these parameters, for any id that has a bundled or registered model."""
    MODELS[env_id].prior.check_names(params)
    if env_id not in CLASSIC_MODELS:
        return gym.make(env_id, **params)  # type: ignore[arg-type]
    env = gym.make(env_id)
    set_classic_physics(env, params)
    return env


def set_classic_physics(env: gym.Env, params: Mapping[str, float]) -> None:
    """Change one of Gymnasium's classic control envs, which take few of their parameters as arguments."""
    system: Any = env.unwrapped
    vars(system).update(params)
    if hasattr(system, "total_mass"):  # CartPole works these out once, in its constructor
        system.total_mass = system.masscart + system.masspole
        system.polemass_length = system.masspole * system.length


def usual_physics(env_id: str) -> dict[str, float]:
    """The values that a plain `gym.make(env_id)` has for its model's unknown parameters."""
    system: Any = gym.make(env_id).unwrapped
    holder = system if env_id in CLASSIC_MODELS else system.params
    return {name: float(getattr(holder, name)) for name in MODELS[env_id].prior.unknown}
