"""Compiles copies of a user's functions, in which each helper is a compiled copy too."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import njit

from abc_envs.compiled.fingerprints import members, names_in, users_function

# No fast-math flag is safe. Each changes the last bit, and `int(49.0 / 49.0)` (arcp), `int(0.3 * 10 - 2)`
# (contract) or `(x + 1e16) - 1e16` (reassoc) turns that bit into another result than Python's.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": False}


class Rebinder:
    """Makes Numba functions that inline a function and its helpers. The originals are left as they are.

    A function whose attribute `inlined` is False is only called, which compiles faster.

    Args:
        tag: A fingerprint for the copies' symbols, which must differ between kernels loaded from disk.
        stand_ins: What replaces what in compiled code.
    """

    def __init__(self, tag: str, stand_ins: Mapping[Any, Any]) -> None:
        self._tag, self._stand_ins = tag, {id(known): stand_in for known, stand_in in stand_ins.items()}
        self._done: dict[Any, Any] = {}

    def rebind(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """What compiled code should see in place of `value`, of which it may read the attributes `names`."""
        if id(value) in self._stand_ins:
            return self._stand_ins[id(value)]
        if function := users_function(value):
            return self._done.get(function) or self._copy(function)
        if isinstance(value, partial) and (function := _spelt_out(value)):
            return self._copy(function)
        if isinstance(value, ModuleType):
            if (value, names) not in self._done:
                copy = self._done[value, names] = namespace(value.__name__)
                vars(copy).update(self._rebind_all(members(vars(value), names), names))
            return self._done[value, names]
        if isinstance(value, list):  # Numba takes a global tuple, but no global list
            return tuple(self.rebind(entry, names) for entry in value)
        return value.copy("K") if isinstance(value, np.ndarray) else value  # as it is now

    def _rebind_all(self, values: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.rebind(value, names) for name, value in values.items()}

    def _copy(self, function: FunctionType) -> Any:
        scope: dict[str, Any] = {"__name__": __name__}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        copy.__qualname__ = f"{function.__name__}_{len(self._done)}_{self._tag}"
        # Noted before its helpers are copied, since they may call it back.
        inlined = getattr(function, "inlined", True)
        compiled = self._done[function] = njit(forceinline=inlined, boundscheck=True, **OPTIONS)(copy)

        names = names_in(function.__code__)
        scope.update(self._rebind_all(members(function.__globals__, names), names))
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self.rebind(original.cell_contents, names)
        return compiled


def namespace(name: str, /, **attributes: Any) -> ModuleType:
    """A module made on the spot. Numba treats a module's members as constants."""
    module = ModuleType(name)
    vars(module).update(attributes)
    return module


def _spelt_out(bound: partial[Callable[..., Any]]) -> FunctionType | None:
    """A plain function that makes the same call, as Numba knows no `partial` and no `**keywords`."""
    if not users_function(bound.func):
        return None
    scope = {"__name__": __name__, "_function": bound.func}
    scope |= {f"_bound_{key}": value for key, value in (*enumerate(bound.args), *bound.keywords.items())}
    free = [p for p in inspect.signature(bound).parameters.values() if p.kind < p.VAR_POSITIONAL]
    scope |= {f"_default_{p.name}": p.default for p in free}
    takes = [p.name if p.default is p.empty else f"{p.name}=_default_{p.name}" for p in free]
    passes = [f"_bound_{i}" for i in range(len(bound.args))] + [p.name for p in free]
    passes += [f"{key}=_bound_{key}" for key in bound.keywords]
    return eval(f"lambda {', '.join(takes)}: _function({', '.join(passes)})", scope)
