"""A Gymnasium env for any MuJoCo XML file, whose task is given as functions of MuJoCo's data."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco import MujocoEnv


def whole_state(data: Any) -> np.ndarray:
    """Positions, velocities and the actuators' activations."""
    return np.concatenate([data.qpos, data.qvel, data.act])


class RobotEnv(MujocoEnv):
    """Its functions get the `mujoco.MjData` of the state reached, with positions and sensors up to date.

    Args:
        reward: `reward(data, action)`, a number.
        terminated: `terminated(data)`, whether the episode has ended. By default it never does.
        observe: `observe(data)`, a sequence of numbers.
        frame_skip: Physics steps for each action.
        reset_noise_scale: Episodes start within this much of the first keyframe, or else of the file's
            pose at rest, in each position and velocity.
        rendering: `render_mode` and the other arguments of Gymnasium's `MujocoEnv`.
    """

    metadata = {"render_modes": ["human", "rgb_array", "depth_array"]}  # noqa: RUF012

    def __init__(
        self,
        path: str | os.PathLike,
        reward: Callable[[Any, np.ndarray], Any],
        terminated: Callable[[Any], Any] | None = None,
        observe: Callable[[Any], Any] = whole_state,
        frame_skip: int = 1,
        reset_noise_scale: float = 0.01,
        **rendering: Any,
    ) -> None:
        for name, function in {
            "reward": reward,
            "terminated": terminated or bool,
            "observe": observe,
        }.items():
            if not callable(function):
                raise TypeError(f"`{name}` must be a function of MuJoCo's data, not {function!r}.")
        if not isinstance(frame_skip, int | np.integer) or frame_skip < 1:
            raise ValueError(f"`frame_skip` must be a whole number of at least 1, not {frame_skip!r}.")
        if not 0 <= reset_noise_scale < np.inf:
            raise ValueError(f"`reset_noise_scale` must be zero or more, not {reset_noise_scale!r}.")
        super().__init__(str(Path(path).expanduser().resolve()), int(frame_skip), None, **rendering)
        _check_actuators(self.model)
        self.reward, self.terminated, self.observe = reward, terminated, observe
        self.reset_noise_scale = reset_noise_scale
        self.metadata = self.metadata | {"render_fps": round(1 / self.dt)}
        mujoco.mj_forward(self.model, self.data)
        self.observation_space = spaces.Box(-np.inf, np.inf, self._get_obs().shape, np.float64)

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict]:
        action = np.asarray(action, dtype=float)
        self.do_simulation(action, self.frame_skip)
        mujoco.mj_forward(self.model, self.data)  # a step leaves positions and sensors as they were before it
        reward = _single("reward", self.reward(self.data, action))
        ended = self.terminated is not None and _single("terminated", self.terminated(self.data))
        if self.render_mode == "human":
            self.render()
        return self._get_obs(), reward, bool(ended), False, {}

    def reset_model(self) -> np.ndarray:
        model, data, scale = self.model, self.data, self.reset_noise_scale
        if model.nkey:
            mujoco.mj_resetDataKeyframe(model, data, 0)
        shift, speed = self.np_random.uniform(-scale, scale, (2, model.nv))
        mujoco.mj_integratePos(model, data.qpos, shift, 1.0)  # keeps quaternions of unit length
        data.qvel += speed
        mujoco.mj_forward(model, data)
        return self._get_obs()

    def _get_obs(self) -> np.ndarray:
        return np.array(self.observe(self.data), dtype=float).ravel()


def _single(name: str, value: Any) -> float:
    if value is None or np.size(value) != 1:
        raise TypeError(f"`{name}` must return one value, not {value!r}.")
    return float(np.ravel(value)[0])


def _check_actuators(model: Any) -> None:
    if not model.nu:
        raise ValueError("The XML file has no actuators, so there are no actions. Add an <actuator> section.")
    low, high = model.actuator_ctrlrange.T
    if unlimited := [model.actuator(i).name or str(i) for i in np.flatnonzero(low >= high).tolist()]:
        raise ValueError(f"Give these actuators a `ctrlrange` in the XML file: {', '.join(unlimited)}.")
