"""The one Gymnasium env, built from any simulator."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from abc_envs.prior import Resampler
from abc_envs.simulator import Simulator
from abc_envs.trial import trial_step

Renderer = Callable[[Any, Any], np.ndarray]
"""`draw(state, params)`, giving an RGB image of shape (height, width, 3) and dtype uint8."""

RENDER_FPS = 30
_STEPS_AHEAD = 32  # of noise, since one call to NumPy costs as much as a whole step of a small system


def env_metadata(draw: Renderer | None) -> dict[str, Any]:
    """Gymnasium's metadata for a system that can be drawn, or cannot."""
    return {"render_modes": ["rgb_array"] if draw else [], "render_fps": RENDER_FPS}


def input_schedules(simulator: Simulator, given: dict[str, Any]) -> dict[str, np.ndarray]:
    """The inputs that are `given` a value for each step. Each is replaced there by its first."""
    schedules = {
        name: np.array(given[name], float) for name in simulator.inputs if np.ndim(given.get(name, 0))
    }
    for name, values in schedules.items():
        if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
            raise ValueError(f"The input {name!r} must be a number, or a finite one for each step.")
        given[name] = values[0].item()
    return schedules


def choose_params(
    simulator: Simulator, defaults: Mapping[str, float], prior_seed: int | None, given: Mapping[str, float]
) -> Any:
    """The `given` values, over a draw from the prior if there is a seed, and otherwise over `defaults`."""
    simulator.prior.check_names(given)
    for name, value in given.items():
        if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf" or np.isnan(value):
            raise ValueError(f"The parameter {name!r} must be a number, not {value!r}.")
    if prior_seed is not None:
        draw = simulator.prior.sample(1, np.random.default_rng(prior_seed))[:, 0]
        defaults = dict(zip(simulator.prior.names, draw, strict=True))
    return simulator.params(**{**defaults, **given})


def sensor_spread(simulator: Simulator, sensor_noise: float | np.ndarray) -> np.ndarray | None:
    """The standard deviation on each channel, or None if there is no noise. Inputs have none."""
    box, noise = simulator.channels.box, np.asarray(sensor_noise)
    if noise.shape not in ((), box.shape) or not np.all(np.isfinite(noise) & (noise >= 0)):
        raise ValueError(
            f"`sensor_noise` is a standard deviation, or an array of them of shape {box.shape}, "
            f"not {sensor_noise!r}."
        )
    spread = noise + np.zeros(box.shape)
    spread.flat[simulator.channels.inputs] = 0.0
    return spread if spread.any() else None


def sensed_space(space: Any, noisy: bool) -> Any:
    """An observation space, without its bounds if noise can carry a reading past them."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, sensed_space(part, noisy)) for key, part in space.spaces.items()])
    unbounded = noisy and np.issubdtype(space.dtype, np.floating)
    return spaces.Box(-np.inf, np.inf, space.shape, space.dtype.type) if unbounded else copy(space)


class SimulatorEnv(gym.Env[np.ndarray, Any]):
    """A simulator as an env. It runs the plain Python functions, so it starts without compiling.

    Args:
        simulator: The system.
        defaults: Usual parameter values, where they are not the prior's medians.
        draw: How to render it.
        prior_seed: Draw the parameters from the prior, once, with this seed.
        resample: Draw new parameters at every reset: True for the prior, or a function.
        sensor_noise: The standard deviation of Gaussian noise on each observed channel.
        render_mode: None or "rgb_array".
        **params: Values for the simulator's parameters, which are never redrawn. A known input takes a
            number too, or a sequence with one for each step from the reset on, whose last is held.
    """

    def __init__(
        self,
        simulator: Simulator,
        defaults: Mapping[str, float] | None = None,
        draw: Renderer | None = None,
        /,
        *,
        prior_seed: int | None = None,
        resample: bool | Resampler = False,
        sensor_noise: float | np.ndarray = 0.0,
        render_mode: str | None = None,
        **params: Any,
    ) -> None:
        trial_step(simulator)
        self.simulator = simulator
        self._schedules, self._time = input_schedules(simulator, params), 0
        self.params = choose_params(simulator, defaults or {}, prior_seed, params)
        self._sensor_noise = sensor_spread(simulator, sensor_noise)
        self.observation_space = sensed_space(simulator.observation_space, self._sensor_noise is not None)
        self.action_space = copy(simulator.action_space)  # so that its random stream is the env's own
        self.metadata, self.render_mode = env_metadata(draw), render_mode
        self.state: Any = None
        self._draw, self._given = draw, params
        self._resample = simulator.prior.sample if resample is True else resample
        space = simulator.action_space
        self._choices = (
            range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else None
        )
        self._noise: Iterator[list[float]] = iter(())

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._noise = iter(())
        if self._resample:
            drawn = self.params._make(self._resample(1, self.np_random)[:, 0].tolist())
            self.params = drawn._replace(**self._given)
        self._set_time(0)
        self.state = self.simulator.reset(self.params, self._draw_noise())
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._choices is None:
            action = tuple(np.asarray(action, dtype=float).ravel().tolist())
        elif (action := int(action)) not in self._choices:
            raise ValueError(f"The action {action} is not in {self.action_space}.")
        self.state, reward, terminated = self.simulator.step(
            self.state, action, self.params, self._draw_noise()
        )
        if self._schedules:
            self._set_time(self._time + 1)
        return self._observe(), float(reward), bool(terminated), False, {}

    def render(self) -> Any:
        return self._draw(self.state, self.params) if self._draw and self.render_mode else None

    def _draw_noise(self) -> tuple[float, ...]:
        if (noise := next(self._noise, None)) is None:
            self._noise = iter(self.np_random.standard_normal((_STEPS_AHEAD, self.simulator.noise)).tolist())
            noise = next(self._noise)
        return tuple(noise)

    def _set_time(self, time: int) -> None:
        now = {name: values.take(time, mode="clip").item() for name, values in self._schedules.items()}
        self.params, self._time = self.params._replace(**now), time

    def _observe(self) -> Any:
        observe, channels = self.simulator.observe, self.simulator.channels
        seen, box = observe(self.state, self.params) if observe else self.state, channels.box
        if channels.inputs:
            seen = channels.join(np.ravel(seen), self.params[-len(channels.inputs) :])
        seen = np.array(seen, dtype=box.dtype)
        if seen.shape != box.shape:
            seen = seen.reshape(box.shape)
        if self._sensor_noise is not None:
            seen += self._sensor_noise * self.np_random.standard_normal(box.shape)
        return channels.layout.nest(seen) if channels.layout else seen
