"""The `Model` for a black box. Its work fans out through joblib."""

import uuid
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import joblib
import numba
import numpy as np
from gymnasium import spaces

from abc_agents.core import Policy
from abc_agents.simulation.black_box.access import IS_STATE, is_mujoco
from abc_agents.simulation.black_box.probing import (
    find_access,
    find_angles,
    first_env,
    idle_parameters,
    sound_params,
)
from abc_agents.simulation.black_box.runner import Played, Runner
from abc_agents.simulation.workers import Workers, columns
from abc_envs.black_box import SEEDS, EnvSimulator
from abc_envs.channels import Channels
from abc_envs.compiled import PYTHON_STEP_COST, Outcome
from abc_envs.compiled.batch import check_schedule
from abc_envs.mujoco_faults import SILENCE
from abc_envs.prior import Prior
from abc_envs.spaces import check_action_space


class SimulatorWarning(UserWarning):
    """An env used as a simulator is not quite what it seemed."""


class BlackBox:
    """An env factory as a `Model`. Building one plays the env for about 1,500 steps, to check it.

    Args:
        n_jobs: As in joblib, where None defers to `joblib.parallel_config`.
    """

    precision = float(np.finfo(np.float32).eps)  # an env may keep its state so
    compiled = False

    def __init__(self, simulator: EnvSimulator, prior: Prior, n_jobs: int | None = None) -> None:
        self.simulator, self.n_jobs, self.fingerprint = simulator, n_jobs, uuid.uuid4().hex
        runner = Runner(self.fingerprint, simulator, prior.names)
        env = first_env(simulator, prior)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        check_action_space(self.action_space)
        if not isinstance(self.observation_space, spaces.Box):
            raise TypeError(f"The simulator's observations must be a Box, not {self.observation_space}.")

        names = simulator.observation_names, simulator.action_names
        self.channels = Channels(self.observation_space, self.action_space, *names)

        # With workers, they have the cores.
        threads = 1 if n_jobs or joblib.effective_n_jobs(None) > 1 else numba.config.NUMBA_NUM_THREADS
        with SILENCE:
            params = sound_params(runner, prior, self.action_space)
            self._runner, recording, trouble = find_access(runner, params, threads)
            self.periodic = find_angles(self._runner, params, recording) if recording else ()
            idle = idle_parameters(runner, prior, self.action_space)
        if trouble:
            _warn(
                f"The simulator's state cannot be restored: {trouble}. It will be played in whole episodes, "
                "which is slower and less exact. To mend that, give `from_env` `get_state` and `set_state`."
            )
        if idle:
            _warn(f"Changing {', '.join(idle)} had no effect in random play. Does `make_env` apply it?")

        self.rewindable = recording is not None
        self.state_size = len(recording.states) if recording else 0
        self.noisy_steps = bool(recording and recording.draws)
        self.noise_size = max(recording.draws, 1) if recording else 1
        access = self._runner.access
        self._shown = access.shown if access else ()
        self.observes_state = bool(access and access.observation == IS_STATE)
        self._last: tuple[Any, ...] = None, None, None  # the latest states reached, params and observations
        self.step_cost = _step_cost(env, self._runner.batched)
        self._workers = Workers(n_jobs, self.step_cost)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": (None, None, None)}

    def reset(self, params: np.ndarray, noise: np.ndarray) -> np.ndarray:
        seeds = np.array([zlib.crc32(draws.tobytes()) for draws in noise.T])
        return np.hstack(self._share(Runner.reset, (params, seeds)))

    def observe(self, states: np.ndarray, params: np.ndarray) -> np.ndarray:
        if self.observes_state:
            return states
        if self._shown:
            return states.take(self._shown, axis=0)
        reached, under, seen = self._last
        if states is reached and np.array_equal(columns(params, np.arange(states.shape[1])), under):
            return seen
        return np.hstack(self._share(Runner.observe, (states, params)))

    def step(
        self, states: np.ndarray, actions: np.ndarray, params: np.ndarray, noise: np.ndarray | None = None
    ) -> Outcome:
        return self.rollout(states, actions[None], params, None if noise is None else noise[None])

    def rollout(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        params: np.ndarray,
        noise: np.ndarray | None = None,
        gamma: float = 1.0,
    ) -> Outcome:
        if params.ndim == 3:
            return self._step_by_step(states, actions, check_schedule(params, len(actions)), noise, gamma)
        draws = np.zeros((len(actions), 0, 1)) if noise is None else noise
        out = np.hstack(
            self._share(Runner.rollout, (states, actions, params, draws), gamma, steps=len(actions))
        )
        out = np.ascontiguousarray(out)
        states = out[: self.state_size]
        if noise is None:  # otherwise the observations may hold sensor noise, which is the library's to add
            self._last = states, columns(params, np.arange(states.shape[1])), out[self.state_size : -2]
        return Outcome(states, out[-2], out[-1] == 1.0)

    def episodes(
        self, policy: Policy, params: np.ndarray, steps: int, rng: np.random.Generator
    ) -> list[Played]:
        """An episode for each column of `params`. This works whether or not the state can be set."""
        seeds = np.asarray(rng.integers(SEEDS, size=params.shape[1]))
        parts = self._share(Runner.episodes, (params, seeds), policy, steps, steps=steps)
        return [episode for part in parts for episode in part]

    def _step_by_step(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        params: np.ndarray,
        noise: np.ndarray | None,
        gamma: float,
    ) -> Outcome:
        """An env's parameters are fixed when it is built, so the state moves to another env at each step."""
        n = max(array.shape[-1] for array in (states, actions, params, noise) if array is not None)
        states, total, ended = columns(states, np.arange(n)).astype(float), np.zeros(n), np.zeros(n, bool)
        for t in range(len(actions)):
            if not len(going := np.flatnonzero(~ended)):
                break
            draws = None if noise is None else columns(noise[t], going)
            outcome = self.step(
                states[:, going], columns(actions[t], going), columns(params[t], going), draws
            )
            states[:, going], ended[going] = outcome.states, outcome.terminated
            total[going] += gamma**t * outcome.rewards
        return Outcome(states, total, ended)

    def _share(
        self, method: Callable[..., Any], arrays: tuple[np.ndarray, ...], *rest: Any, steps: int = 0
    ) -> list[Any]:
        return self._workers.share(partial(method, self._runner), arrays, *rest, steps=steps)


def _step_cost(env: Any, batched: bool) -> float:
    if not is_mujoco(env):
        return PYTHON_STEP_COST
    from abc_agents.simulation.black_box.mujoco_batch import step_seconds

    return step_seconds(env.unwrapped, batched)


def _warn(message: str) -> None:
    warnings.warn(message, SimulatorWarning, stacklevel=2)
