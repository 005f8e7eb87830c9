"""The sigmoid plant, (o, q) <- f(mu (a, o, q)), and a simulator of it. f(x) = 2 / (1 + exp(-x)) - 1."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import stats

from abc_envs.prior import around
from abc_envs.scalar import uniform
from abc_envs.simulator import Simulator

# The paper leaves both open. They are part of what an `instance` means, so they cannot change in v0.
_WEIGHT_SCALE, _TARGET_RANGE = 0.5, 0.5


def sigmoid(x: np.ndarray) -> np.ndarray:
    """The paper's f, in a form that cannot overflow."""
    return np.tanh(0.5 * x)


def unit_box(size: int) -> spaces.Box:
    """The space [-1, 1] ** size."""
    return spaces.Box(-1.0, 1.0, (size,), np.float32)


def check_count(name: str, value: int, least: int) -> None:
    """Raise unless the argument `name` is a whole number of at least `least`."""
    if not isinstance(value, Integral) or value < least:
        raise ValueError(f"`{name}` must be an integer of at least {least}, not {value!r}.")


@dataclass(frozen=True)
class Plant:
    """One instance of the system. Its state is the observation followed by the hidden variables."""

    mu: np.ndarray  # (state size, action size + state size)
    target: np.ndarray  # (observation size,)
    noise: float  # the reward's standard deviation

    @classmethod
    def draw(
        cls,
        instance: int = 0,
        action_size: int = 10,
        observation_size: int = 10,
        hidden_size: int = 10,
        noise: float = 0.1,
    ) -> Plant:
        """The plant numbered `instance`: mu has N(0, 0.5 ** 2) entries and the target U(-0.5, 0.5)."""
        check_count("instance", instance, 0)
        check_count("action_size", action_size, 1)
        check_count("observation_size", observation_size, 1)
        check_count("hidden_size", hidden_size, 0)
        if not 0 <= noise < np.inf:
            raise ValueError(f"`noise` is the reward's standard deviation, so it cannot be {noise!r}.")
        # A stream of its own, so that an agent or a reset seeded with the same number knows nothing of it.
        rng = np.random.default_rng(np.random.SeedSequence(instance, spawn_key=tuple(b"plant")))
        state_size = observation_size + hidden_size
        mu = rng.normal(0.0, _WEIGHT_SCALE, (state_size, action_size + state_size))
        return cls(mu, rng.uniform(-_TARGET_RANGE, _TARGET_RANGE, observation_size), float(noise))

    @property
    def action_size(self) -> int:
        return self.mu.shape[1] - len(self.mu)

    @property
    def true_params(self) -> dict[str, float]:
        """The real values of what `simulator` leaves unknown."""
        return {"gain": 1.0} | {f"target_{i}": value for i, value in enumerate(self.target.tolist())}

    def rewards(self, states: np.ndarray) -> np.ndarray:
        """The noise-free reward, shape (n,), for arriving in states of shape (state size, n)."""
        return -np.square(states[: len(self.target)].T - self.target).mean(axis=1)

    def simulator(self) -> Simulator:
        """A model that is given mu, but neither the target nor the gain on the action."""
        seen, anywhere = len(self.target), stats.uniform(-_TARGET_RANGE, 2 * _TARGET_RANGE)
        return Simulator(
            partial(_step, self.mu, self.noise),
            _reset,
            observe=_observe,
            prior={name: around(1.0) if name == "gain" else anywhere for name in self.true_params},
            observation_space=unit_box(seen),
            observation_names=[f"o{i}" for i in range(seen)],
            action_names=[f"a{i}" for i in range(self.action_size)],
            action_space=unit_box(self.action_size),
            noise=len(self.mu),
        )


def advance(mu: np.ndarray, state: np.ndarray, action: np.ndarray, gain: float = 1.0) -> np.ndarray:
    """The next state. A last axis on `state` and `action` runs many plants at once."""
    return sigmoid(mu.dot(np.concatenate((gain * np.minimum(np.maximum(action, -1.0), 1.0), state))))


def _step(
    mu: np.ndarray, noise_scale: float, state: np.ndarray, action: Any, params: Any, noise: Any
) -> tuple[np.ndarray, float, bool]:
    state = advance(mu, state, np.array(action), params[0])
    error = _observe(state, params) - np.array(params[1:])
    return state, noise_scale * noise[0] - error.dot(error) / len(error), False


def _reset(params: Any, noise: Any) -> np.ndarray:
    return np.array([uniform(draw, -1.0, 1.0) for draw in noise])


def _observe(state: np.ndarray, params: Any) -> np.ndarray:
    return state[: len(params) - 1]  # one variable for each target, which follow the gain


def sigmoid_simulator(instance: int = 0, **settings: Any) -> Simulator:
    """A model of `SigmoidPOMDP-v0` that is given mu and has to learn the rest.

    Its parameters are `gain`, which multiplies the action and is log-uniform on [0.5, 2], and `target_0`,
    `target_1`, ..., each uniform on [-0.5, 0.5].

    Args:
        instance: The env's `instance`.
        **settings: The env's `action_size`, `observation_size`, `hidden_size` and `noise`, if changed.
    """
    return Plant.draw(instance, **settings).simulator()
