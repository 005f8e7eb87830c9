"""The `Model` for a black box. Its work fans out through joblib."""

import time
import uuid
import warnings
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import joblib
import numba
import numpy as np
from gymnasium import spaces

from abc_agents.core import Policy
from abc_agents.simulation.black_box.access import CARRIED, IS_STATE
from abc_agents.simulation.black_box.probing import (
    find_access,
    find_angles,
    first_env,
    idle_parameters,
    sound_params,
)
from abc_agents.simulation.black_box.runner import Played, Runner
from abc_agents.simulation.progress import count_steps
from abc_envs.black_box import SEEDS, EnvSimulator
from abc_envs.channels import Channels
from abc_envs.compiled import PYTHON_STEP_COST, Outcome
from abc_envs.compiled.batch import check_schedule
from abc_envs.mujoco_faults import SILENCE
from abc_envs.prior import Prior
from abc_envs.spaces import check_action_space, size

_WORTH_SENDING = 0.04  # seconds of work; joblib takes about 0.01 to hand any out
_CHUNK = 1.0  # seconds of work for each job, at most, between updates of the progress bar
_FIRST_GUESS = 1e-4  # seconds for one step, until some have been timed


class SimulatorWarning(UserWarning):
    """An env used as a simulator is not quite what it seemed."""


class BlackBox:
    """An env factory as a `Model`. Building one plays the env for about 1,500 steps, to check it.

    Args:
        n_jobs: As in joblib, where None defers to `joblib.parallel_config`.
    """

    precision = float(np.finfo(np.float32).eps)  # an env may keep its state so
    step_cost, compiled = PYTHON_STEP_COST, False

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
        self._observation = self._runner.access and self._runner.access.observation
        self.observes_state = self._observation == IS_STATE
        self._last: tuple[Any, ...] = None, None, None  # the latest states reached, params and observations
        self._seconds = _FIRST_GUESS  # for one step, as last measured; it decides only where work is done

    def reset(self, params: np.ndarray, noise: np.ndarray) -> np.ndarray:
        seeds = np.array([zlib.crc32(draws.tobytes()) for draws in noise.T])
        return np.hstack(self._share(Runner.reset, (params, seeds)))

    def observe(self, states: np.ndarray, params: np.ndarray) -> np.ndarray:
        if self.observes_state:
            return states
        if self._observation == CARRIED:
            return states[-size(self.observation_space) :]
        reached, under, seen = self._last
        if states is reached and np.array_equal(_columns(params, np.arange(states.shape[1])), under):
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
            self._last = states, _columns(params, np.arange(states.shape[1])), out[self.state_size : -2]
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
        states, total, ended = _columns(states, np.arange(n)).astype(float), np.zeros(n), np.zeros(n, bool)
        for t in range(len(actions)):
            if not len(going := np.flatnonzero(~ended)):
                break
            draws = None if noise is None else _columns(noise[t], going)
            outcome = self.step(
                states[:, going], _columns(actions[t], going), _columns(params[t], going), draws
            )
            states[:, going], ended[going] = outcome.states, outcome.terminated
            total[going] += gamma**t * outcome.rewards
        return Outcome(states, total, ended)

    def _share(
        self, method: Callable[..., Any], arrays: tuple[np.ndarray, ...], *rest: Any, steps: int = 1
    ) -> list[Any]:
        """Call a `Runner` method on runs of columns, here or on workers. Narrow arrays repeat."""
        n = max(array.shape[-1] for array in arrays)
        seconds = n * steps * self._seconds
        jobs = joblib.effective_n_jobs(self.n_jobs) if seconds > _WORTH_SENDING else 1
        runs = np.array_split(np.arange(n), min(n, jobs * (1 + int(seconds / jobs / _CHUNK))))
        # In a partial, or joblib would leave the arrays on one Dask worker, and they would be lost with it.
        calls = [partial(method, self._runner, *(_columns(a, run) for a in arrays), *rest) for run in runs]
        answers = map(_timed, calls) if jobs == 1 else _on_workers(calls, self.n_jobs)
        results, spent = [], 0.0
        for (result, took), run in zip(answers, runs, strict=True):
            results.append(result)
            spent += took
            count_steps(len(run) * steps)
        if method in (Runner.rollout, Runner.episodes):
            self._seconds = spent / (n * steps)
        return results


def _columns(array: np.ndarray, particles: np.ndarray) -> np.ndarray:
    return array.take(particles, axis=-1, mode="wrap")


def _on_workers(calls: list[Any], n_jobs: int | None) -> Iterable[tuple[Any, float]]:
    """Timed answers, in order. The multiprocessing backend neither streams them nor pickles a lambda."""
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    workers = joblib.Parallel(
        n_jobs, return_as="generator" if streams else "list", batch_size=1, max_nbytes=None
    )
    return workers(joblib.delayed(_timed)(joblib.wrap_non_picklable_objects(call)) for call in calls)


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    with SILENCE:
        return call(), time.perf_counter() - began


def _warn(message: str) -> None:
    warnings.warn(message, SimulatorWarning, stacklevel=2)
