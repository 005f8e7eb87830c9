"""Binds a simulator's functions into kernel templates, and compiles each pair once."""

import math
import re
import warnings
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import njit

from abc_envs.compiled import kernels
from abc_envs.compiled.attempts import NO_STEP, attempt, compiled_attempt
from abc_envs.compiled.block import ROW
from abc_envs.compiled.caching import cached_njit
from abc_envs.compiled.fingerprints import fingerprint
from abc_envs.compiled.rebinding import OPTIONS, Rebinder, namespace
from abc_envs.compiled.vectormath import EXACT_STAND_INS, STAND_INS
from abc_envs.ode.algebra import LARGEST_TUPLE
from abc_envs.simulator import Simulator
from abc_envs.spaces import size
from abc_envs.trial import Arguments

_OWN_SOURCE = fingerprint([path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))])
_QUOTED_LINES = 6  # of Numba's error, which goes on for pages
_REBOUND: dict[str, ModuleType] = {}
_KERNELS: dict[tuple[str, Callable[..., Any]], Any] = {}  # None where Numba has failed


class SlowSimulatorWarning(UserWarning):
    """A simulator does not compile, and runs as plain Python."""


class System:
    """A simulator's functions and globals as they stand now, and what a template reads from `system`.

    That is an example of each argument of `step`; each `..._at`, where that part starts in a block of
    `block_size`; `attempt`, for `users_reset` and `users_observe`; `integrate` and `finish`, which together
    make a step; and `step`, a whole one whose reward is NaN where the user's would raise.
    """

    def __init__(self, simulator: Simulator, example: Arguments) -> None:
        rows = {
            "state_at": len(example.state),
            "outcome_at": 2,
            "action_at": size(simulator.action_space),
            "params_at": len(example.params),
            "noise_at": simulator.noise,
            "observation_at": len(simulator.channels.measured),
            "unseen_at": 1,
            "clock_at": 2,
        }
        offsets = accumulate((ROW * count for count in rows.values()), initial=0)
        self._constants = dict(zip([*rows, "block_size"], offsets, strict=True)) | example._asdict()
        self._constants["one_by_one"] = isinstance(example.state, np.ndarray)  # allocating never vectorises
        functions = {f"users_{name}": getattr(simulator, name) for name in ("step", "reset", "observe")}
        ode = simulator.integrator
        functions["finish"] = ode.finish if ode else simulator.step
        self._substeps = {"explicit_substeps": ode.explicit, "implicit_substeps": ode.implicit} if ode else {}
        if ode:
            functions["is_explicit"], self._constants["tries"] = ode.is_explicit, ode.tries
            self._constants["one_by_one"] |= len(example.state) > LARGEST_TUPLE
        kinds = [type(value).__name__ for value in example]
        self.fingerprint, self._portable = fingerprint(
            _OWN_SOURCE, functions, kinds, rows, example.params._fields
        )

        self._functions = functions | {"attempt": attempt, "step": _never_raising(simulator.step)}
        # Both now, since the exact one is compiled only on demand, when a global may have changed.
        self._fast, self._exact = self._rebound("fast", STAND_INS), self._rebound("exact", EXACT_STAND_INS)

    def compiled(self, template: Any, signature: str, exact: bool = False) -> Callable[..., Any]:
        """A compiled copy of `template`, or else one in Python. If `exact`, it calls libm, at a price."""
        system = self._exact if exact else self._fast
        if (key := (system.__name__, template)) not in _KERNELS:
            try:
                kernel = (cached_njit if self._portable else njit)(nogil=True, **OPTIONS)(
                    _bind(template, system)
                )
                kernel.compile(signature)
                kernel.disable_compile()
            except Exception as error:  # Numba signals unsupported code with many unrelated types
                if not any(
                    name == system.__name__ and known is None for (name, _), known in _KERNELS.items()
                ):
                    warnings.warn(_why_slow(error), SlowSimulatorWarning, stacklevel=3)
                kernel = None
            _KERNELS[key] = kernel
        return _KERNELS[key] or self.in_python(template)

    def in_python(self, template: Any) -> FunctionType:
        """A copy of `template` that calls the user's own functions."""
        return _bind(template, self._python)

    @cached_property
    def _python(self) -> ModuleType:
        return self._namespace("python", lambda function: function, lambda bound: bound, one_by_one=True)

    def _rebound(self, kind: str, stand_ins: dict[Any, Any]) -> ModuleType:
        if (tag := f"{kind}_{self.fingerprint}") not in _REBOUND:
            rebinder = Rebinder(tag, stand_ins | {attempt: compiled_attempt})
            _REBOUND[tag] = self._namespace(tag, rebinder.rebind, njit(forceinline=True, **OPTIONS))
        return _REBOUND[tag]

    def _namespace(
        self, tag: str, rebind: Callable[..., Any], compile: Callable[..., Any], **changes: Any
    ) -> ModuleType:
        members = {name: rebind(function) for name, function in self._functions.items()}
        members |= self._constants | changes
        for name, substep in self._substeps.items():
            own = namespace(f"{name}_{tag}", substep=rebind(substep), **members)
            members[name] = compile(_bind(kernels.substeps, own))
        system = namespace(tag, **members)
        vars(system)["integrate"] = compile(
            _bind(kernels.integrate if self._substeps else kernels.nothing, system)
        )
        return system


def _never_raising(users_step: Callable[..., Any]) -> Callable[..., Any]:
    def step(state: Any, action: Any, params: Any, noise: Any) -> Any:
        raised, (after, reward, terminated) = attempt(users_step, (state, action, params, noise), NO_STEP)
        return after, math.nan if raised else reward, terminated

    return step


def _bind(template: Any, system: ModuleType) -> FunctionType:
    copy = FunctionType(template.__code__, {**template.__globals__, "system": system})
    copy.__qualname__ = f"{template.__name__}_{system.__name__}"  # Numba names the cache's files after this
    return copy


def _why_slow(error: Exception) -> str:
    innermost = re.split(r"Failed in .* pipeline.*", str(error))[-1]
    lines = [line.strip() for line in innermost.splitlines() if line.strip()]
    return (
        "Numba cannot compile this simulator, so it runs as plain Python, hundreds of times slower. "
        "Keep to numbers, tuples, arrays, `math` and NumPy. Numba says:\n" + "\n".join(lines[:_QUOTED_LINES])
    )
