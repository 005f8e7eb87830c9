"""A simulator that is a Gymnasium env, and such a simulator with new parameters at each reset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from abc_envs.mujoco_faults import SILENCE, checked_step
from abc_envs.prior import Prior, Resampler

SEEDS = 2**31  # what any library accepts as a seed lies below this

_BOOKKEEPERS = gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker


@dataclass(frozen=True, eq=False)
class EnvSimulator:
    """What `Simulator.from_env` returns; see there.

    Attributes:
        vary: A shortcut, `vary(build({}), params)`. Its envs share a state, so they are used in turn.
    """

    make_env: Callable[..., gym.Env]
    prior: Prior
    get_state: Callable[[Any], Any] | None = None
    set_state: Callable[[Any, Any], Any] | None = None
    observation_names: Sequence[str] | None = None
    action_names: Sequence[str] | None = None
    vary: Callable[[Any, Mapping[str, float]], gym.Env] | None = None

    def build(self, params: Mapping[str, float]) -> gym.Env:
        """A new env, without the wrappers that `gym.make` adds: the step limit is the real env's."""
        with SILENCE:
            env = self.make_env(**params)
        if not isinstance(env, gym.Env):
            raise TypeError(f"`make_env` must return a gymnasium.Env, not {env!r}.")
        while isinstance(env, _BOOKKEEPERS):
            env = env.env
        return env


class ResampledEnv(gym.Env):
    """Builds its env anew at each reset, from `resample(1, rng)` with a row for each of `names`."""

    def __init__(self, simulator: EnvSimulator, names: tuple[str, ...], resample: Resampler) -> None:
        self._simulator, self._names, self._resample = simulator, names, resample
        self._env = self._draw()
        self.observation_space, self.action_space = self._env.observation_space, self._env.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._env.close()
        self._env = self._draw()
        return self._env.reset(seed=int(self.np_random.integers(SEEDS)), options=options)

    def step(self, action: Any) -> Any:
        try:
            return checked_step(self._env, action)
        except ArithmeticError:  # Python's way of giving NaN
            return np.full(self.observation_space.shape or (), np.nan), np.nan, True, False, {}

    def close(self) -> None:
        self._env.close()

    def _draw(self) -> gym.Env:
        self.params = dict(zip(self._names, self._resample(1, self.np_random)[:, 0].tolist(), strict=True))
        return self._simulator.build(self.params)
