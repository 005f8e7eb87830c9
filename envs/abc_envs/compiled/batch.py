"""A simulator run on many particles at once.

Arrays hold one row per variable and one column per particle. An argument may have fewer columns than the
widest one, and then repeats: particle `i` reads column `i % columns`.
"""

import dis
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np

from abc_envs.compiled import kernels
from abc_envs.compiled.block import BLOCK
from abc_envs.compiled.system import System
from abc_envs.simulator import Simulator
from abc_envs.spaces import random_actions, size
from abc_envs.trial import SimulatorError, trial_step

PYTHON_STEP_COST = 3e-5
"""The nominal seconds of a step that is not compiled."""

_STEP_OVERHEAD, _OPERATION_COST = 10, 1e-9  # a compiled step: some operations, and one per pair of variables
_THREADED_STEPS = 400_000  # below this, starting threads costs more than it saves
_CHECKED, _CHECKED_IN_PYTHON = 64, 16  # particles; every new Batch pays for these
_RELATIVE_ERROR, _ABSOLUTE_ERROR = 1e-6, 1e-12  # far above what `vectormath` adds, even in a stiff step
_TIPPED_SHARE = 0.2  # of particles, which that error may tip over a limit in the user's code


class Outcome(NamedTuple):
    """Where particles got to. A particle stays in the state that terminated it."""

    states: np.ndarray  # (state size, n)
    rewards: np.ndarray  # (n,), the discounted sum if there were several steps
    terminated: np.ndarray  # (n,), bool


class Batch:
    """A simulator's compiled kernels, as its functions and their globals stand now.

    Args:
        simulator: The system.
        threads: How many to use on large batches; by default Numba's `NUMBA_NUM_THREADS`. Results do
            not depend on it.

    Attributes:
        fingerprint: Changes when the simulator's code does.
        noisy_steps: Whether `step` may use its noise, which many systems need only for `reset`.
        compiled: Whether every function is, so that none runs as plain Python.
    """

    rewindable = True
    precision = float(np.finfo(float).eps)

    def __init__(self, simulator: Simulator, threads: int | None = None) -> None:
        self.simulator = simulator
        self.threads = threads or numba.config.NUMBA_NUM_THREADS
        self._example = trial_step(simulator)
        self.channels = simulator.channels
        self.observation_space, self.action_space = self.channels.measured_space, simulator.action_space
        self.state_size, self.noise_size = len(self._example.state), simulator.noise
        self.noisy_steps = self.noise_size > 0 and _uses_fourth_argument(simulator.step)
        self.periodic = simulator.periodic
        self.observes_state = simulator.observe is None
        self._action_size, self._observation_size = size(self.action_space), size(self.observation_space)
        self._no_noise = np.zeros((1, self.noise_size, 1))
        self._system = System(simulator, self._example)
        self.fingerprint = self._system.fingerprint
        # Compiled now, so that all three see the globals that the fingerprint saw.
        templates = [kernels.advance, kernels.reset] + [kernels.observe] * (not self.observes_state)
        self._kernels = {t: self.kernel(t, kernels.SIGNATURES[t]) for t in templates}
        self.compiled = not any(isinstance(kernel, FunctionType) for kernel in self._kernels.values())
        work = simulator.integrator.work if simulator.integrator else 1.0
        operations = work * (_STEP_OVERHEAD + self.state_size**2)
        self.step_cost = _OPERATION_COST * operations if self.compiled else PYTHON_STEP_COST
        self._check_behaviour()

    def reset(self, params: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Start states, (state size, n), from params (parameters, n) and noise (noise size, n)."""
        params, noise = self._params(params), _rows(noise, self.noise_size, "noise")
        return self._map(kernels.reset, params, noise, self.state_size)

    def observe(self, states: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Noise-free observations, (observation size, n). Without an `observe` function, `states` itself."""
        if self.observes_state:
            return states
        states, params = _rows(states, self.state_size, "states"), self._params(params)
        return self._map(kernels.observe, states, params, self._observation_size)

    def step(
        self, states: np.ndarray, actions: np.ndarray, params: np.ndarray, noise: np.ndarray | None = None
    ) -> Outcome:
        """One step with actions (action size, n). Without `noise`, every draw is zero."""
        return self.rollout(states, actions[None], params, None if noise is None else noise[None])

    def rollout(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        params: np.ndarray,
        noise: np.ndarray | None = None,
        gamma: float = 1.0,
    ) -> Outcome:
        """Play actions (steps, action size, n) with noise (steps, noise size, n).

        `params` has shape (parameters, n), or (steps, parameters, n) if they change on the way.
        """
        states, params = _rows(states, self.state_size, "states"), self._params(params)
        actions = _rows(actions, self._action_size, "actions")
        params = params[None] if params.ndim == 2 else check_schedule(params, len(actions))
        noise = self._no_noise if noise is None else _rows(noise, self.noise_size, "noise")
        n = max(states.shape[1], actions.shape[2], params.shape[2], noise.shape[2])
        out = np.empty((self.state_size + 2, n))
        advance, arguments = self._kernels[kernels.advance], (states, actions, params, noise, gamma)
        if n * len(actions) < _THREADED_STEPS or self.threads == 1 or isinstance(advance, FunctionType):
            raised = advance(*arguments, out, 0, n)
        else:
            share = -(-n // (self.threads * BLOCK)) * BLOCK
            with ThreadPoolExecutor(self.threads - 1) as pool:
                others = [
                    pool.submit(advance, *arguments, out, first, min(first + share, n))
                    for first in range(share, n, share)
                ]
                raised = any([advance(*arguments, out, 0, min(share, n)), *(job.result() for job in others)])
        if raised:
            self._settle(kernels.advance, arguments, out)
        return Outcome(out[:-2], out[-2], out[-1] != 0.0)

    def kernel(self, template: Any, signature: str) -> Callable[..., Any]:
        """Compile a copy of `template` in which the global `system` is this simulator: see `kernels`.

        If Numba cannot, this warns once and returns a copy that runs as plain Python.
        """
        return self._system.compiled(template, signature)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.simulator, self.threads)

    def compare_with_python(
        self, states: np.ndarray, actions: np.ndarray, params: np.ndarray, noise: np.ndarray
    ) -> None:
        """Raise if steps differ in plain Python, as envs run them. Rounding may tip a few over a limit."""
        compiled = np.vstack(self.step(states, actions, params, noise))
        python = np.empty_like(compiled)
        advance = self._system.in_python(kernels.advance)
        with np.errstate(all="ignore"):
            advance(states, actions[None], params[None], noise[None], 1.0, python, 0, python.shape[1])
            _break_down(python)
            scale = np.fmax.reduce(np.abs(python), axis=1, keepdims=True)
            differ = (np.abs(python - compiled) > _RELATIVE_ERROR * scale + _ABSOLUTE_ERROR).any(axis=0)
        if differ.mean() > _TIPPED_SHARE:
            i = differ.argmax()
            raise SimulatorError(
                f"From {states[:, i]}, the state, reward and ending are {python[:, i]} in Python but "
                f"{compiled[:, i]} compiled. Look for a negative or large power of an integer."
            )

    def _map(self, template: Any, left: np.ndarray, right: np.ndarray, rows: int) -> np.ndarray:
        out = np.empty((rows + 1, max(left.shape[1], right.shape[1])))
        if self._kernels[template](left, right, out, 0, out.shape[1]):
            self._settle(template, (left, right), out)
        return out[:-1]

    def _settle(self, template: Any, arguments: tuple[Any, ...], out: np.ndarray) -> None:
        """Give the particles that raised in a compiled kernel the result that Python would."""

        def again(kernel: Callable[..., Any], columns: np.ndarray) -> None:
            chosen = [a.take(columns, axis=-1, mode="wrap") if np.ndim(a) else a for a in arguments]
            redone = np.empty((len(out), len(columns)))
            kernel(*chosen, redone, 0, len(columns))
            out[:, columns] = redone

        if not isinstance(self._kernels[template], FunctionType):
            exact = self._system.compiled(template, kernels.SIGNATURES[template], exact=True)
            again(exact, np.flatnonzero(out[-1] == kernels.RAISED))
            # Only Python can tell the user's own error from a breakdown, and raise it with its traceback.
            with np.errstate(all="ignore"):
                again(self._system.in_python(template), np.flatnonzero(out[-1] == kernels.RAISED)[:1])
        _break_down(out)

    def _check_behaviour(self) -> None:
        rng = np.random.default_rng(0)
        params, noise = (
            self.simulator.prior.sample(_CHECKED, rng),
            rng.standard_normal((self.noise_size, _CHECKED)),
        )
        actions = random_actions(self.action_space, _CHECKED, rng)

        def run() -> np.ndarray:
            states, rewards, _ = self.step(self.reset(params, noise), actions, params, noise)
            return np.vstack([states, rewards, self.observe(states, params)])

        if not np.array_equal(run(), run(), equal_nan=True):
            raise SimulatorError(
                "The simulator gave two results for the same arguments. Take all randomness from `noise`, "
                "with Simulator(noise=...) draws, keep all memory in `state`, and leave sensor noise out."
            )
        arguments = self.reset(params, noise), actions, params, noise
        self.compare_with_python(*(array[:, :_CHECKED_IN_PYTHON] for array in arguments))

    def _params(self, params: np.ndarray) -> np.ndarray:
        return _rows(params, len(self._example.params), "params")


def check_schedule(params: np.ndarray, steps: int) -> np.ndarray:
    """`params`, if it has shape (steps, parameters, n)."""
    if params.ndim != 3 or len(params) != steps:
        raise ValueError(f"`params` needs one set for each of {steps} steps, but has shape {params.shape}.")
    return params


def _break_down(out: np.ndarray) -> None:
    """Make NaN of the particles that raised. They have not terminated."""
    raised = out[-1] == kernels.RAISED
    out[:-1, raised], out[-1, raised] = np.nan, 0.0


def _uses_fourth_argument(function: Any) -> bool:
    """False only if the bytecode never mentions it."""
    if not isinstance(function, FunctionType) or function.__code__.co_argcount < 4:
        return True
    name = function.__code__.co_varnames[3]
    return any(
        op.argval == name or (isinstance(op.argval, tuple) and name in op.argval)
        for op in dis.get_instructions(function)
    )


def _rows(array: np.ndarray, rows: int, name: str) -> np.ndarray:
    # The kernels check bounds only within the user's functions.
    if array.shape[-2] != rows or not array.shape[-1]:
        raise ValueError(f"`{name}` needs {rows} rows and at least one column, but has shape {array.shape}.")
    return np.ascontiguousarray(array, np.float64)
