"""The protocol for running a simulator on a batch, and the choice of an implementation."""

from collections.abc import Mapping
from typing import Any, Protocol

import gymnasium as gym
import joblib
import numpy as np
from gymnasium import spaces

from abc_agents.simulation.black_box import BlackBox
from abc_envs import Simulator, SimulatorEnv
from abc_envs.black_box import EnvSimulator, ResampledEnv
from abc_envs.compiled import Batch, Outcome
from abc_envs.prior import Prior, Resampler
from abc_envs.spaces import ActionSpace


class Model(Protocol):
    """A simulator run on n particles at once. `Batch` and `BlackBox` are the implementations.

    Every array has one column per particle. One with fewer columns repeats: particle `i` reads column
    `i % columns`. The same arguments always give the same result, and they are never modified.

    Attributes:
        state_size: Rows in a state.
        noise_size: Rows in `noise`, which holds standard-normal draws.
        noisy_steps: Whether steps may depend on `noise`, as resets do.
        periodic: The state's rows that are angles.
        observes_state: Whether the observation is the state itself.
        slow: Whether a step costs microseconds rather than nanoseconds, so that users must be sparing.
        rewindable: Whether a step can start from any state. If not, only whole episodes can be played.
        fingerprint: Differs between models that may behave differently.
    """

    simulator: Any
    observation_space: spaces.Box
    action_space: ActionSpace
    state_size: int
    noise_size: int
    noisy_steps: bool
    periodic: tuple[int, ...]
    observes_state: bool
    slow: bool
    rewindable: bool
    fingerprint: str

    def reset(self, params: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Start states, shape (state size, n)."""

    def observe(self, states: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Observations without sensor noise, shape (observation size, n)."""

    def step(
        self, states: np.ndarray, actions: np.ndarray, params: np.ndarray, noise: np.ndarray | None = None
    ) -> Outcome:
        """One step with actions (action size, n). Without `noise`, every draw is zero."""

    def rollout(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        params: np.ndarray,
        noise: np.ndarray | None = None,
        gamma: float = 1.0,
    ) -> Outcome:
        """Play actions (steps, action size, n) with noise (steps, noise size, n), until terminated."""


def build_model(
    simulator: Simulator | EnvSimulator,
    prior: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    earlier: Model | None = None,
) -> tuple[Model, Prior]:
    """The implementation that suits `simulator`, and its prior with the user's laid over it.

    Args:
        earlier: The result for the same arguments. A black box is not probed again; functions are
            fingerprinted again, in case they were edited.
    """
    if isinstance(simulator, EnvSimulator):
        merged = Prior({**simulator.prior, **Prior(prior or {})})
        return earlier or BlackBox(simulator, merged, n_jobs), merged
    if not isinstance(simulator, Simulator):
        raise TypeError(
            f"`simulator` must be a Simulator or an env id, not {simulator!r}. "
            "For an env, pass a function that builds it to Simulator.from_env."
        )
    merged = simulator.prior.updated(prior)
    if earlier and earlier.slow:  # plain Python is never stale
        return earlier, merged
    return Batch(simulator, n_jobs and joblib.effective_n_jobs(n_jobs)), merged


def sampling_env(model: Model, prior: Prior, resample: Resampler, horizon: int) -> gym.Env:
    """The model's simulator as an env that draws new parameters at each reset."""
    if isinstance(model.simulator, EnvSimulator):
        return gym.wrappers.TimeLimit(ResampledEnv(model.simulator, prior.names, resample), horizon)
    return gym.wrappers.TimeLimit(SimulatorEnv(model.simulator, resample=resample), horizon)


def step_noise(model: Model, n: int, rng: np.random.Generator) -> np.ndarray | None:
    """Fresh draws for one step of n particles, or None if steps do not use any."""
    return rng.standard_normal((model.noise_size, n)) if model.noisy_steps else None
