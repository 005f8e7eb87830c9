"""A simulator run on many particles at once.

Arrays hold one row per variable and one column per particle. An argument may have fewer columns than the
widest one, and then repeats: particle `i` reads column `i % columns`.
"""

import dis
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np

from abc_envs.compiled import kernels
from abc_envs.compiled.block import BLOCK, ROW
from abc_envs.compiled.rebinding import OPTIONS, compiled_copy, fingerprint, namespace
from abc_envs.simulator import Simulator
from abc_envs.spaces import random_actions, size
from abc_envs.trial import SimulatorError, trial_step

PYTHON_STEP_COST = 3e-5
"""The nominal seconds of a step that is not compiled."""

_THREADED_STEPS = 400_000  # below this, starting threads costs more than it saves
_OWN_SOURCE = fingerprint([path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))])
_KERNELS: dict[tuple[str, Callable[..., Any]], Any] = {}


class SlowSimulatorWarning(UserWarning):
    """A simulator does not compile, and runs as plain Python."""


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
        slow: Whether any function runs as plain Python.
    """

    rewindable = True

    def __init__(self, simulator: Simulator, threads: int | None = None) -> None:
        self.simulator = simulator
        self.threads = threads or numba.config.NUMBA_NUM_THREADS
        self._example = trial_step(simulator)
        self.observation_space, self.action_space = simulator.observation_space, simulator.action_space
        self.state_size, self.noise_size = len(self._example.state), simulator.noise
        self.noisy_steps = self.noise_size > 0 and _uses_fourth_argument(simulator.step)
        self.periodic = simulator.periodic
        self.observes_state = simulator.observe is None
        self._action_size, self._observation_size = size(self.action_space), size(self.observation_space)
        rows = {
            "state_at": self.state_size,
            "outcome_at": 2,
            "action_at": self._action_size,
            "params_at": len(self._example.params),
            "noise_at": self.noise_size,
            "observation_at": self._observation_size,
        }
        offsets = accumulate((ROW * count for count in rows.values()), initial=0)
        self._offsets = dict(zip([*rows, "block_size"], offsets, strict=True))
        self._no_noise = np.zeros((1, self.noise_size, 1))
        self._functions = {name: getattr(simulator, name) for name in ("step", "reset", "observe")}
        shapes = [(type(value).__name__, np.shape(value)) for value in self._example]
        self.fingerprint = fingerprint(
            _OWN_SOURCE, self._functions, shapes, simulator.prior.names, self._observation_size
        )
        # Compiled now, so that all three see the globals that the fingerprint saw.
        self._advance = self.kernel(kernels.advance, kernels.ADVANCE)
        self._reset = self.kernel(kernels.reset, kernels.MAP)
        self._observe = None if self.observes_state else self.kernel(kernels.observe, kernels.MAP)
        self.slow = any(isinstance(k, FunctionType) for k in (self._advance, self._reset, self._observe))
        self.step_cost = PYTHON_STEP_COST if self.slow else 1e-9 * (10 + self.state_size**2)
        self._check_behaviour()

    def reset(self, params: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Start states, (state size, n), from params (parameters, n) and noise (noise size, n)."""
        params, noise = self._params(params), _rows(noise, self.noise_size, "noise")
        out = np.empty((self.state_size, max(params.shape[1], noise.shape[1])))
        self._reset(params, noise, out, 0, out.shape[1])
        return out

    def observe(self, states: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Noise-free observations, (observation size, n). Without an `observe` function, `states` itself."""
        if self._observe is None:
            return states
        states, params = _rows(states, self.state_size, "states"), self._params(params)
        out = np.empty((self._observation_size, max(states.shape[1], params.shape[1])))
        self._observe(states, params, out, 0, out.shape[1])
        return out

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
        """Play actions (steps, action size, n) with noise (steps, noise size, n)."""
        states, params = _rows(states, self.state_size, "states"), self._params(params)
        actions = _rows(actions, self._action_size, "actions")
        noise = self._no_noise if noise is None else _rows(noise, self.noise_size, "noise")
        n = max(states.shape[1], actions.shape[2], params.shape[1], noise.shape[2])
        out = np.empty((self.state_size + 2, n))
        arguments = states, actions, params, noise, gamma, out
        if n * len(actions) < _THREADED_STEPS or self.threads == 1 or self.slow:
            self._advance(*arguments, 0, n)
        else:
            # Whole blocks for each thread keep the arithmetic the same however many threads there are.
            share = -(-n // (self.threads * BLOCK)) * BLOCK
            with ThreadPoolExecutor(self.threads - 1) as pool:
                others = [
                    pool.submit(self._advance, *arguments, first, min(first + share, n))
                    for first in range(share, n, share)
                ]
                self._advance(*arguments, 0, min(share, n))
                for other in others:
                    other.result()
        return Outcome(out[:-2], out[-2], out[-1] != 0.0)

    def kernel(self, template: Any, signature: str) -> Callable[..., Any]:
        """Compile a copy of `template` in which the global `system` is this simulator: see `kernels`.

        If Numba cannot, this warns once and returns a copy that runs as plain Python.
        """
        key = self.fingerprint, template
        if key not in _KERNELS:
            copy = _bind(template, self._compiled_system, self.fingerprint)
            try:
                _KERNELS[key] = numba.njit(signature, nogil=True, cache=True, **OPTIONS)(copy)
            except Exception as error:  # Numba signals unsupported code with many unrelated types
                if not any(k[0] == key[0] and isinstance(v, FunctionType) for k, v in _KERNELS.items()):
                    warnings.warn(_why_slow(error), SlowSimulatorWarning, stacklevel=2)
                _KERNELS[key] = _bind(template, self._python_system, self.fingerprint)
        if isinstance(_KERNELS[key], FunctionType):  # may lean on objects that no fingerprint sees
            return _bind(template, self._python_system, self.fingerprint)
        return _KERNELS[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.simulator, self.threads)

    def compare_with_python(
        self, states: np.ndarray, actions: np.ndarray, params: np.ndarray, noise: np.ndarray
    ) -> None:
        """Raise if steps differ in plain Python, as envs run them. Rounding may tip a few over a limit."""
        compiled = np.vstack(self.step(states, actions, params, noise))
        python = np.empty_like(compiled)
        advance = _bind(kernels.advance, self._python_system, self.fingerprint)
        with np.errstate(all="ignore"):
            advance(states, actions[None], params, noise[None], 1.0, python, 0, python.shape[1])
        scale = np.fmax.reduce(np.abs(python), axis=1, keepdims=True)
        differ = (np.abs(python - compiled) > 1e-6 * scale + 1e-12).any(axis=0)
        if differ.mean() > 0.2:
            i = differ.argmax()
            raise SimulatorError(
                f"From {states[:, i]}, the state, reward and ending are {python[:, i]} in Python but "
                f"{compiled[:, i]} compiled. Look for a negative or large power of an integer."
            )

    def _check_behaviour(self) -> None:
        rng = np.random.default_rng(0)
        params, noise = self.simulator.prior.sample(64, rng), rng.standard_normal((self.noise_size, 64))
        actions = random_actions(self.action_space, 64, rng)

        def run() -> np.ndarray:
            states, rewards, _ = self.step(self.reset(params, noise), actions, params, noise)
            return np.vstack([states, rewards, self.observe(states, params)])

        if not np.array_equal(run(), run(), equal_nan=True):
            raise SimulatorError(
                "The simulator gave two results for the same arguments. Take all randomness from `noise`, "
                "with Simulator(noise=...) draws, keep all memory in `state`, and leave sensor noise out."
            )
        self.compare_with_python(
            self.reset(params, noise)[:, :16], actions[:, :16], params[:, :16], noise[:, :16]
        )

    def _params(self, params: np.ndarray) -> np.ndarray:
        return _rows(params, len(self._example.params), "params")

    @cached_property
    def _compiled_system(self) -> ModuleType:
        return self._system({k: compiled_copy(f, k + self.fingerprint) for k, f in self._functions.items()})

    @cached_property
    def _python_system(self) -> ModuleType:
        nowhere = np.full(self.state_size, np.nan)
        failed = {"step": (nowhere, np.nan, False), "reset": nowhere, "observe": np.nan}
        return self._system({k: _nan_on_error(f, failed[k]) for k, f in self._functions.items()})

    def _system(self, functions: dict[str, Any]) -> ModuleType:
        return namespace("system", **functions, **self._example._asdict(), **self._offsets)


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
    # The kernels do not check bounds.
    if array.shape[-2] != rows or not array.shape[-1]:
        raise ValueError(f"`{name}` needs {rows} rows and at least one column, but has shape {array.shape}.")
    return np.ascontiguousarray(array, np.float64)


def _bind(template: Any, system: ModuleType, tag: str) -> FunctionType:
    copy = FunctionType(template.__code__, {**template.__globals__, "system": system})
    copy.__qualname__ = f"{template.__name__}_{tag}"  # Numba names the cache's files after this
    return copy


def _nan_on_error(function: Callable[..., Any], failed: Any) -> Callable[..., Any]:
    """Where Python raises on bad arithmetic, give NaN as compiled code does."""

    def guarded(*args: Any) -> Any:
        try:
            return function(*args)
        except (ArithmeticError, ValueError):
            return failed

    return guarded


def _why_slow(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Failed in")]
    return (
        "Numba cannot compile this simulator, so it runs as plain Python, hundreds of times slower. "
        "Keep to numbers, tuples, arrays, `math` and NumPy. Numba says:\n" + "\n".join(lines[:6])
    )
