"""The one Gymnasium vector env, built from any simulator and stepped by its compiled kernels."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from abc_envs.env import Renderer, choose_params, env_metadata, input_schedules, sensed_space, sensor_spread
from abc_envs.prior import Resampler
from abc_envs.simulator import Simulator
from abc_envs.spaces import size


class SimulatorVectorEnv(VectorEnv):
    """Many copies of `SimulatorEnv`, with the same arguments. An env resets on the step after its last.

    Args:
        num_envs: How many.
        max_episode_steps: Where to truncate, or None for never.
    """

    def __init__(
        self,
        simulator: Simulator,
        defaults: Mapping[str, float] | None = None,
        draw: Renderer | None = None,
        /,
        *,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        prior_seed: int | None = None,
        resample: bool | Resampler = False,
        sensor_noise: float | np.ndarray = 0.0,
        render_mode: str | None = None,
        **params: Any,
    ) -> None:
        from abc_envs.compiled import Batch  # only vector envs need Numba

        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = {**env_metadata(draw), "autoreset_mode": AutoresetMode.NEXT_STEP}
        self._sensor_noise = sensor_spread(simulator, sensor_noise)
        noisy = self._sensor_noise is not None
        self.single_observation_space = sensed_space(simulator.observation_space, noisy)
        self.single_action_space = copy(simulator.action_space)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

        self._batch, self._draw = Batch(simulator), draw
        self._limit = max_episode_steps or np.iinfo(np.int32).max
        self._sensor_errors = np.zeros((num_envs, *simulator.channels.box.shape))
        self._schedules = input_schedules(simulator, params)
        self._resample = simulator.prior.sample if resample is True else resample
        self._chosen = choose_params(simulator, defaults or {}, prior_seed, params)
        self._redrawn_rows = np.flatnonzero([name not in params for name in simulator.prior])
        columns = num_envs if resample or self._schedules else 1
        self.params = np.repeat(np.array(self._chosen)[:, None], columns, axis=1)
        self.states = np.zeros((self._batch.state_size, num_envs))
        self._steps = np.zeros(num_envs, dtype=np.int32)
        self._finished = np.arange(0)
        self._normals: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start every env anew, or only those where `options["reset_mask"]` is true."""
        from abc_envs.compiled.normals import Normals

        envs = self._masked((options or {}).get("reset_mask"))  # left there, for wrappers to read
        super().reset(seed=seed)
        self._normals = Normals(self.np_random)
        self._restart(envs)
        self._finished = np.setdiff1d(self._finished, envs, assume_unique=True)
        return self._observe(envs), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._normals is None:
            raise ResetNeeded("Call `reset` before `step`.")
        columns = self._columns(np.asarray(actions))
        noise = self._noise(self.num_envs) if self._batch.noisy_steps else None
        self.states, rewards, terminated = self._batch.step(self.states, columns, self.params, noise)
        self._steps += 1
        self._follow_schedules()
        if len(finished := self._finished):
            self._restart(finished)
            rewards[finished], terminated[finished] = 0.0, False
        truncated = self._steps >= self._limit
        self._finished = (terminated | truncated).nonzero()[0]
        return self._observe(), rewards, terminated, truncated, {}

    def render(self) -> Any:
        if not (self._draw and self.render_mode):
            return None
        params = np.broadcast_to(self.params, (len(self.params), self.num_envs))
        return tuple(
            self._draw(s, self._chosen._make(p)) for s, p in zip(self.states.T, params.T, strict=True)
        )

    def _masked(self, mask: Any) -> np.ndarray:
        if mask is None:
            return np.arange(self.num_envs)
        if not isinstance(mask, np.ndarray) or mask.dtype != bool:
            raise TypeError(f"`options['reset_mask']` must be a NumPy array of bools, not {mask!r}.")
        if mask.shape != (self.num_envs,) or not mask.any():
            raise ValueError(
                f"`options['reset_mask']` needs shape ({self.num_envs},) and at least one True, not {mask!r}."
            )
        if self._normals is None and not mask.all():
            raise ResetNeeded("Reset every env before resetting some.")
        return np.flatnonzero(mask)

    def _columns(self, actions: np.ndarray) -> np.ndarray:
        space = self.single_action_space
        if actions.size != self.num_envs * size(space):
            raise ValueError(f"Actions need shape {self.action_space.shape}, not {actions.shape}.")
        if isinstance(space, spaces.Discrete) and not (
            space.start <= actions.flat[actions.argmin()]
            and actions.flat[actions.argmax()] < space.start + space.n
        ):
            raise ValueError(f"Actions from {actions.min()} to {actions.max()} are not all in {space}.")
        return actions.reshape(self.num_envs, -1).T

    def _noise(self, n: int) -> np.ndarray:
        return self._normals.take(self._batch.noise_size, n)

    def _follow_schedules(self) -> None:
        for name, values in self._schedules.items():
            self.params[self._chosen._fields.index(name)] = values.take(self._steps, mode="clip")

    def _restart(self, envs: np.ndarray) -> None:
        self._steps[envs] = 0
        self._follow_schedules()
        if self._resample:
            rows = self._redrawn_rows
            self.params[np.ix_(rows, envs)] = self._resample(len(envs), self.np_random)[rows]
        params = self.params if self.params.shape[1] == 1 else self.params[:, envs]
        self.states[:, envs] = self._batch.reset(params, self._noise(len(envs)))

    def _observe(self, fresh: np.ndarray | slice = slice(None)) -> Any:
        """Envs that are not `fresh` keep their last sensor error."""
        channels, errors = self._batch.channels, self._sensor_errors
        seen: Any = self._batch.observe(self.states, self.params)
        if channels.inputs:
            seen = channels.join(seen, self.params[-len(channels.inputs) :])
        seen = seen.T.astype(channels.box.dtype).reshape(errors.shape)
        if self._sensor_noise is not None:
            errors[fresh] = self._sensor_noise * self.np_random.standard_normal(errors[fresh].shape)
            seen += errors
        return channels.layout.nest(seen) if channels.layout else seen
