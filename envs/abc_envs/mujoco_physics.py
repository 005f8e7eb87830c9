"""Masses, damping, friction and gears of Gymnasium's MuJoCo envs, as parameters with names."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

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


def mujoco_simulator(env_id: str, prior: Mapping[str, Belief] | None = None, **kwargs: Any) -> EnvSimulator:
    """A MuJoCo env as a simulator. `prior` uses the names of `mujoco_physics`; `kwargs` go to `gym.make`."""
    Prior(mujoco_physics(env_id, **kwargs)).check_names(prior or {})
    return Simulator.from_env(partial(make_mujoco, env_id, kwargs), prior=prior)


def mujoco_physics(env_id: str, **kwargs: Any) -> dict[str, float]:
    """Every parameter's name and usual value: mass_<body>, damping_<joint>, friction_<geom>, gear_<motor>."""
    with SILENCE:
        model = gym.make(env_id, **kwargs).unwrapped.model  # type: ignore[attr-defined]
    return {name: float(view[0]) for name, view in _views(model).items()}


def make_mujoco(env_id: str, kwargs: Mapping[str, Any] | None = None, /, **physics: float) -> gym.Env:
    """`gym.make(env_id, **kwargs)` with these parameters. A mass changes no rotational inertia."""
    env = gym.make(env_id, **(kwargs or {}))
    system: Any = env.unwrapped
    views = _views(system.model)
    if not views.keys() >= physics.keys():
        Prior(dict.fromkeys(views, 0.0)).check_names(physics)
    for name, value in physics.items():
        views[name][:] = value
    mujoco.mj_setConst(system.model, system.data)  # subtree masses, and the constraint solver's weights
    return env


def _views(model: Any) -> dict[str, np.ndarray]:
    """For each parameter, the part of the model's arrays that holds it."""

    def motor(i: int) -> str:  # Gymnasium's are mostly unnamed, and go by the joint that they drive
        on_joint = model.actuator_trntype[i] == mujoco.mjtTrn.mjTRN_JOINT
        return model.actuator(i).name or (model.joint(model.actuator_trnid[i, 0]).name if on_joint else "")

    views = {f"mass_{model.body(i).name or i}": model.body(i).mass for i in range(1, model.nbody)}
    views |= {f"damping_{model.joint(i).name or i}": model.joint(i).damping for i in range(model.njnt)}
    views |= {f"friction_{model.geom(i).name or i}": model.geom(i).friction[:1] for i in range(model.ngeom)}
    views |= {f"gear_{motor(i) or i}": model.actuator(i).gear[:1] for i in range(model.nu)}
    return {re.sub(r"\W", "_", name): view for name, view in views.items()}
