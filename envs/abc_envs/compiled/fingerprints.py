"""Fingerprints everything that a user's functions depend on.

Numba's disk cache watches one source file, and misses an edited helper or a changed global. So kernels
are cached under a digest of all the bytecode, constants and captured values that they can reach.
"""

import hashlib
import sys
import uuid
from collections.abc import Iterator
from functools import lru_cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core.typing.templates import builtin_registry
from numba.extending import is_jitted

# Numba implements these libraries' functions itself, or not at all.
_LIBRARIES = {"numpy", "scipy", "numba", *sys.stdlib_module_names}
_DIGITS = 24  # of the digest, which becomes part of file names
_TOKENS: dict[int, tuple[Any, bytes]] = {}  # holds each object, so that its id is never used again


class Fingerprint(NamedTuple):
    """A digest, and whether it means the same in another process."""

    digest: str
    portable: bool


class _Token(bytes):
    """Stands for one object in this process."""


def fingerprint(*values: Any) -> Fingerprint:
    """Changes whenever the code or data reachable from `values` does.

    What Numba builds by itself (a ufunc, cfunc, jitclass, intrinsic or overload) holds the globals of the
    moment when it was first compiled, which nothing records. So it is known by its identity alone.
    """
    digest, parts = hashlib.sha256(), list(_describe(values, (), []))
    for part in parts:
        digest.update(len(part).to_bytes(8) + part)
    return Fingerprint(digest.hexdigest()[:_DIGITS], not any(isinstance(part, _Token) for part in parts))


def users_function(value: Any) -> FunctionType | None:
    """The Python function to compile for `value`, unless Numba has its own way with it."""
    value = value.py_func if is_jitted(value) else value
    if not isinstance(value, FunctionType) or _is_library(value.__module__) or _users_overloads(value):
        return None
    return value


def names_in(code: CodeType) -> tuple[str, ...]:
    """Every global and attribute name in `code` and the functions nested in it."""
    nested = (name for const in code.co_consts if isinstance(const, CodeType) for name in names_in(const))
    return tuple(dict.fromkeys((*code.co_names, *nested)))


def members(scope: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: scope[name] for name in names if name in scope}


def _describe(value: Any, names: tuple[str, ...], seen: list[Any]) -> Iterator[bytes]:
    """Byte strings that identify `value`. `names` are the attributes that its user might read."""
    if function := users_function(value):
        if function in seen:
            yield b"function %d" % seen.index(function)
            return
        seen.append(function)
        names = names_in(function.__code__)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults, reached = (
            (function.__defaults__, function.__kwdefaults__),
            members(function.__globals__, names),
        )
        yield from _describe((function.__code__, defaults, cells, reached), names, seen)
        yield from map(_token, _users_overloads(*names))
    elif isinstance(value, partial):
        yield from _describe(("partial", value.func, value.args, value.keywords), names, seen)
    elif isinstance(value, CodeType):
        yield value.co_code
        arguments = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
        yield from _describe((value.co_consts, value.co_names, arguments), names, seen)
    elif isinstance(value, ModuleType):
        yield value.__name__.encode()
        reached = members(vars(value), names)
        if _is_library(value.__name__):
            yield from map(_token, _users_overloads(*reached.values()))
        elif (value, names) not in seen:
            seen.append((value, names))
            yield from _describe(reached, names, seen)
    elif isinstance(value, dict):
        yield from _describe(list(value.items()), names, seen)
    elif isinstance(value, tuple | list):
        yield repr((len(value), getattr(value, "_fields", None))).encode()
        for entry in value:
            yield from _describe(entry, names, seen)
    elif isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape)).encode() + value.tobytes()
    elif type(value).__module__.startswith("numba.") and not isinstance(value, types.Type):
        yield _token(value)
    elif isinstance(value, type):  # an Enum's members are constants too
        yield repr((value, getattr(value, "__members__", None), getattr(value, "_fields", None))).encode()
    elif callable(value):
        named = hasattr(value, "__qualname__")
        yield (f"{getattr(value, '__module__', '')}.{value.__qualname__}" if named else repr(value)).encode()
        yield from map(_token, _users_overloads(value))
    else:
        yield repr(value).encode()


def _token(value: Any) -> _Token:
    return _Token(_TOKENS.setdefault(id(value), (value, uuid.uuid4().bytes))[1])


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _users_overloads(*targets: Any) -> list[Any]:
    """What `numba.extending` was given, outside the libraries, for these functions or attribute names."""
    known = _overloads_by_target(len(builtin_registry.globals), len(builtin_registry.attributes))
    return [found for target in targets for found in known.get(_key(target), ())]


@lru_cache(1)
def _overloads_by_target(*lengths: int) -> dict[int | str, list[Any]]:
    """Numba's registry only grows, so its `lengths` tell when to read it again."""
    templates = [(f, t) for f, kind in builtin_registry.globals for t in getattr(kind, "templates", ())]
    templates += [(getattr(t, "_attr", None), t) for t in builtin_registry.attributes]
    known: dict[int | str, list[Any]] = {}
    for target, template in templates:
        if (found := getattr(template, "_overload_func", None)) and not _is_library(found.__module__):
            known.setdefault(_key(target), []).append(found)
    return known


def _key(target: Any) -> int | str:
    return target if isinstance(target, str) else id(target)
