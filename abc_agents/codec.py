"""Turns an agent's values into JSON and raw array bytes, and back, without pickle.

Decoding builds only plain data, spaces, generators, SciPy's named distributions and classes marked
`@saveable`. Anything else, such as a user's function, is left out and comes back as `Unsaved`.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces
from scipy import stats

_SAVEABLE: dict[str, type] = {}
_Class = TypeVar("_Class", bound=type)


def saveable(cls: _Class) -> _Class:
    """Let a dataclass be saved as its `__init__` fields. Its name becomes part of the file format."""
    known = _SAVEABLE.setdefault(cls.__name__, cls)
    if known.__module__ != cls.__module__:
        raise TypeError(f"{known.__module__} already has a saveable class named {cls.__name__}.")
    _SAVEABLE[cls.__name__] = cls
    return cls


@saveable
@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands where a value held code, which a file never carries."""

    what: str


def is_saveable(value: Any) -> bool:
    """Whether `value` is an instance of a `@saveable` class."""
    return _SAVEABLE.get(type(value).__name__) is type(value)


def find_unsaved(value: Any) -> Unsaved | None:
    """The first `Unsaved` inside a decoded value."""
    if isinstance(value, Unsaved):
        return value
    if is_saveable(value):
        value = _fields(value)
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return next(filter(None, map(find_unsaved, parts)), None)


def encode(value: Any, blob: bytearray) -> Any:
    """`value` as JSON, in which each object is `{kind: content}`. Array contents are appended to `blob`."""
    match value:
        case np.generic():
            return encode(value.item(), blob)
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else {"float": str(value)}
        case list():
            return [encode(entry, blob) for entry in value]
        case tuple():
            return {"tuple": encode(list(value), blob)}
        case np.ndarray() if value.dtype.kind in "biuf":
            start = len(blob)
            blob += value.tobytes()
            return {"array": [value.dtype.str, list(value.shape), start]}
        case np.random.Generator():
            return {"generator": value.bit_generator.state}
        case spaces.Box():
            return {"box": encode([value.low, value.high], blob)}
        case spaces.Discrete():
            return {"discrete": [int(value.n), int(value.start)]}
        case spaces.MultiDiscrete():
            return {"multi_discrete": encode([value.nvec, value.start], blob)}
        case spaces.MultiBinary():
            return {"multi_binary": encode(value.n, blob)}
        case Mapping():
            return {"dict": [encode([key, entry], blob) for key, entry in value.items()]}
    if is_saveable(value):
        return {"record": [type(value).__name__, encode(_fields(value), blob)]}
    name = getattr(getattr(value, "dist", None), "name", None)
    if isinstance(name, str) and type(value.dist) is type(getattr(stats, name, None)):
        return {"distribution": encode([name, value.args, value.kwds], blob)}
    return encode(Unsaved(getattr(value, "__name__", type(value).__name__)), blob)


def decode(value: Any, blob: bytes) -> Any:
    """Undo `encode`. Malformed input raises."""
    if isinstance(value, list):
        return [decode(entry, blob) for entry in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "generator":
        generator = np.random.default_rng()
        generator.bit_generator.state = content
        return generator
    match kind, decode(content, blob):
        case "float", text:
            return float(text)
        case "tuple", entries:
            return tuple(entries)
        case "dict", pairs:
            return dict(pairs)
        case "array", [dtype, shape, start] if np.dtype(dtype).kind in "biuf" and min(shape, default=0) >= 0:
            return np.frombuffer(blob, dtype, math.prod(shape), start).reshape(shape).copy()
        case "box", [low, high]:
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "discrete", [n, start]:
            return spaces.Discrete(n, start=start)
        case "multi_discrete", [nvec, start]:
            return spaces.MultiDiscrete(nvec, start=start)
        case "multi_binary", n:
            return spaces.MultiBinary(n)
        case "record", [name, fields] if name in _SAVEABLE:
            return _SAVEABLE[name](**fields)
        case "record", [name, _]:  # a user's own class, whose module has not been imported
            return Unsaved(name)
        case "distribution", [name, args, kwds] if isinstance(
            family := getattr(stats, name), stats.rv_continuous | stats.rv_discrete
        ):
            return family(*args, **kwds)
    raise ValueError(f"malformed entry of kind {kind!r}")


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.init}
