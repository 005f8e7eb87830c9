"""Chooses the `Model` that runs a simulator."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from abc_agents.core import Model
from abc_agents.simulation.black_box import BlackBox
from abc_agents.simulation.shared_batch import SharedBatch
from abc_envs import Simulator, SimulatorEnv
from abc_envs.black_box import EnvSimulator, ResampledEnv
from abc_envs.prior import Prior, Resampler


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
    if earlier and not earlier.compiled:  # plain Python is never stale
        return earlier, merged
    return SharedBatch(simulator, n_jobs), merged


def sampling_env(model: Model, prior: Prior, resample: Resampler, horizon: int) -> gym.Env:
    """The model's simulator as an env that draws new parameters at each reset."""
    if isinstance(model.simulator, EnvSimulator):
        return gym.wrappers.TimeLimit(ResampledEnv(model.simulator, prior.names, resample), horizon)
    varied = partial(_with_varied_inputs, prior, resample)
    return gym.wrappers.TimeLimit(SimulatorEnv(model.simulator, resample=varied), horizon)


def _with_varied_inputs(prior: Prior, resample: Resampler, n: int, rng: np.random.Generator) -> np.ndarray:
    return prior.vary_inputs(resample(n, rng), rng)


def step_noise(model: Model, n: int, rng: np.random.Generator) -> np.ndarray | None:
    """Fresh draws for one step of n particles, or None if steps do not use any."""
    return rng.standard_normal((model.noise_size, n)) if model.noisy_steps else None
