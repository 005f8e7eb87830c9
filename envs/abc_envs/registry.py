"""Registers simulators as Gymnasium envs, and finds the simulator that models an env."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym

from abc_envs.env import Renderer, SimulatorEnv, env_metadata
from abc_envs.simulator import Simulator
from abc_envs.vector_env import SimulatorVectorEnv

MODELS: dict[str, Simulator] = {}
"""The simulator that an agent uses for an env id, unless it is given another."""

_SYSTEMS: dict[str, tuple[Any, ...]] = {}


def register(
    id: str,
    simulator: Simulator,
    *,
    max_episode_steps: int | None = 1000,
    defaults: Mapping[str, float] | None = None,
    draw: Renderer | None = None,
) -> None:
    """Make `simulator` available to `gym.make` and `gym.make_vec`, and the default model of that env.

    Args:
        id: Such as "MyPlant-v0".
        simulator: The system. Its parameters become keyword arguments of `gym.make`.
        max_episode_steps: Where episodes are truncated.
        defaults: Usual parameter values, where they are not the prior's medians.
        draw: `draw(state, params)`, giving an RGB image.
    """
    MODELS[id], _SYSTEMS[id] = simulator, (simulator, defaults, draw)
    make_env: Any = partial(_make, SimulatorEnv, id)
    make_env.metadata = env_metadata(draw)  # from which `gym.make` derives the "human" render mode
    make_vector_env: Any = partial(_make, SimulatorVectorEnv, id)
    gym.register(id, make_env, vector_entry_point=make_vector_env, max_episode_steps=max_episode_steps)


def _make(kind: type, id: str, /, **kwargs: Any) -> Any:
    # The spec holds only the id, because wrappers deep-copy a spec and SubprocVecEnv pickles it.
    return kind(*_SYSTEMS[id], **kwargs)
