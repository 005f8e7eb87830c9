"""Gymnasium's MuJoCo envs and the user's own XML files, as envs and simulators with named parameters."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from abc_envs.black_box import EnvSimulator
from abc_envs.mujoco_faults import SILENCE
from abc_envs.prior import Belief, Prior
from abc_envs.simulator import Simulator

try:
    import mujoco
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'This needs MuJoCo. In a clone of abc-agents: pip install ".[mujoco]"'
    ) from error

from abc_envs.mujoco_parameters import parameters, set_physics
from abc_envs.mujoco_robot import RobotEnv

Source = str | os.PathLike
"""The id of a MuJoCo env, or the path of an XML file."""

_ROBOT = EnvSpec("MujocoRobot-v0", f"{RobotEnv.__module__}:{RobotEnv.__name__}", max_episode_steps=1000)
_SETTINGS = "reward", "terminated", "observe", "frame_skip", "reset_noise_scale", "max_episode_steps"


def mujoco_simulator(
    env_id: Source, prior: Mapping[str, Belief] | None = None, **kwargs: Any
) -> EnvSimulator:
    """A MuJoCo env or an XML file as a simulator. `prior` uses the names of `mujoco_physics`.

    Args:
        kwargs: For `gym.make`. With an XML file they are `RobotEnv`'s, and `max_episode_steps`.
    """
    source = (
        Path(env_id).expanduser().resolve() if _is_file(env_id) else env_id
    )  # workers may start elsewhere
    simulator = Simulator.from_env(partial(make_mujoco, source, kwargs), prior=prior)
    env: Any = simulator.build({})
    Prior(_usual_values(env.unwrapped.model)).check_names(prior or {})
    return replace(simulator, vary=_varied) if is_plain(env) else simulator


def mujoco_physics(env_id: Source, **kwargs: Any) -> dict[str, float]:
    """Every parameter's name, such as mass_<body> or damping_<joint>, and its value in the XML file."""
    with SILENCE:
        if _is_file(env_id):
            return _usual_values(mujoco.MjModel.from_xml_path(str(_existing(env_id))))
        return _usual_values(_make(env_id, kwargs).unwrapped.model)


def make_mujoco(env_id: Source, kwargs: Mapping[str, Any] | None = None, /, **physics: Any) -> gym.Env:
    """The env that `mujoco_simulator(env_id, **kwargs)` simulates, with these parameters.

    The settings of an XML file's task, such as `reward`, may be given by keyword too.
    """
    settings = {name: physics.pop(name) for name in _SETTINGS if name in physics}
    env = _make(env_id, {**(kwargs or {}), **settings})
    set_physics(env.unwrapped.model, env.unwrapped.data, parameters(env.unwrapped.model), physics)
    return env


def is_plain(env: Any) -> bool:
    """Whether its code is known: it is a `RobotEnv` or one of Gymnasium's, with no wrapper and no patch.

    Another might apply a force or scale its action under just some parameters, states or draws, so that no
    trial can clear it.
    """
    kind = type(env)
    patched = any(callable(value) and hasattr(kind, name) for name, value in vars(env).items())
    return (kind is RobotEnv or kind.__module__.startswith("gymnasium.envs.mujoco.")) and not patched


def _make(source: Source, kwargs: Mapping[str, Any]) -> Any:
    if not _is_file(source):
        return gym.make(str(source), **kwargs)
    path = _existing(source)
    if "reward" not in kwargs:
        raise TypeError(f"{path.name} states no task. Pass a function `reward(data, action)` as `reward=`.")
    return gym.make(_ROBOT, path=path, **kwargs)


def _is_file(source: Source) -> bool:
    return isinstance(source, os.PathLike) or source.lower().endswith((".xml", ".mjcf"))


def _existing(source: Source) -> Path:
    if not (path := Path(source).expanduser()).is_file():
        raise FileNotFoundError(f"There is no MuJoCo XML file at {path.resolve()}.")
    return path


def _usual_values(model: Any) -> dict[str, float]:
    return {name: parameter.usual for name, parameter in parameters(model).items()}


_known_parameters = lru_cache(8)(parameters)


def _varied(usual: Any, physics: Mapping[str, float]) -> gym.Env:
    env = object.__new__(type(usual))  # `copy.copy` would build one of Gymnasium's anew
    vars(env).update(vars(usual), model=copy.copy(usual.model))
    set_physics(env.model, env.data, _known_parameters(usual.model), physics)
    return env
