"""Compiles copies of a user's functions, and fingerprints everything that the copies depend on.

Numba's disk cache watches one source file, and misses an edited helper or a changed global. So kernels
are cached under a fingerprint of all the bytecode, constants and captured values that they can reach.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import njit
from numba.extending import is_jitted

from abc_envs.compiled.vectormath import STAND_INS

# `nnan` and `ninf` are left out, since they would delete checks for NaN.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "arcp", "nsz", "reassoc"}}

# Numba implements these libraries' functions itself, or not at all.
_LIBRARIES = {"numpy", "scipy", "numba", *sys.stdlib_module_names}


def fingerprint(*values: Any) -> str:
    """A digest that changes whenever the code or data reachable from `values` does."""
    digest = hashlib.sha256()
    for part in _describe(values, (), []):
        digest.update(len(part).to_bytes(8) + part)
    return digest.hexdigest()[:24]


def compiled_copy(function: Callable[..., Any], tag: str) -> Any:
    """A Numba function that inlines `function` and its helpers, with vectorisable `math`.

    Args:
        function: Left as it is.
        tag: A fingerprint for the copies' symbols, which must differ between kernels loaded from disk.
    """
    return _rebind(function, (), tag, {})


def namespace(name: str, /, **members: Any) -> ModuleType:
    """A module made on the spot. Numba treats a module's members as constants."""
    module = ModuleType(name)
    vars(module).update(members)
    return module


def _users_function(value: Any) -> FunctionType | None:
    value = value.py_func if is_jitted(value) else value
    if not isinstance(value, FunctionType):
        return None
    return None if (value.__module__ or "").partition(".")[0] in _LIBRARIES else value


def _names(code: CodeType) -> tuple[str, ...]:
    """Every global and attribute name in `code` and the functions nested in it."""
    nested = (name for const in code.co_consts if isinstance(const, CodeType) for name in _names(const))
    return tuple(dict.fromkeys((*code.co_names, *nested)))


def _members(scope: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: scope[name] for name in names if name in scope}


def _describe(value: Any, names: tuple[str, ...], seen: list[Any]) -> Iterator[bytes]:
    """Byte strings that identify `value`. `names` are the attributes that its user might read."""
    if function := _users_function(value):
        if function in seen:
            yield b"function %d" % seen.index(function)
            return
        seen.append(function)
        names = _names(function.__code__)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        reached = _members(function.__globals__, names)
        yield from _describe((function.__code__, function.__defaults__, cells, reached), names, seen)
    elif isinstance(value, CodeType):
        yield value.co_code
        arguments = value.co_varnames[: value.co_argcount]
        yield from _describe((value.co_consts, value.co_names, arguments), names, seen)
    elif isinstance(value, ModuleType):
        yield value.__name__.encode()
        if (value, names) not in seen and value.__name__.partition(".")[0] not in _LIBRARIES:
            seen.append((value, names))
            yield from _describe(_members(vars(value), names), names, seen)
    elif isinstance(value, dict):
        yield from _describe(list(value.items()), names, seen)
    elif isinstance(value, tuple | list):
        yield repr((len(value), getattr(value, "_fields", None))).encode()
        for entry in value:
            yield from _describe(entry, names, seen)
    elif isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape)).encode() + value.tobytes()
    elif callable(value) and hasattr(value, "__qualname__") and not isinstance(value, type):
        yield f"{value.__module__}.{value.__qualname__}".encode()
    elif isinstance(value, type):  # an Enum's members are constants too
        yield repr((value, getattr(value, "__members__", None), getattr(value, "_fields", None))).encode()
    else:
        yield repr(value).encode()


def _rebind(value: Any, names: tuple[str, ...], tag: str, done: dict[Any, Any]) -> Any:
    """What compiled code should see in place of `value`."""
    if function := _users_function(value):
        return done.get(function) or _copy_function(function, tag, done)
    if isinstance(value, ModuleType):
        if (value, names) not in done:
            copy = done[value, names] = namespace(value.__name__)
            for name, member in _members(vars(value), names).items():
                setattr(copy, name, _rebind(member, names, tag, done))
        return done[value, names]
    if isinstance(value, list):  # Numba takes a global tuple, but no global list
        return tuple(_rebind(entry, names, tag, done) for entry in value)
    return next((stand_in for known, stand_in in STAND_INS.items() if known is value), value)


def _copy_function(function: FunctionType, tag: str, done: dict[Any, Any]) -> Any:
    scope: dict[str, Any] = {"__name__": __name__}
    cells = tuple(CellType() for _ in function.__closure__ or ())
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    copy.__qualname__ = f"{function.__name__}_{len(done)}_{tag}"
    done[function] = njit(forceinline=True, **OPTIONS)(copy)  # before its helpers, which may call it back

    names = _names(function.__code__)
    for name, member in _members(function.__globals__, names).items():
        scope[name] = _rebind(member, names, tag, done)
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = _rebind(original.cell_contents, names, tag, done)
    return done[function]
