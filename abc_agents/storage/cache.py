"""Working state, which lets a loaded agent go on exactly as the saved one would.

It is saved by class and field, so only the very code that wrote it reads it. Nothing that the real env
gave is kept only here.
"""

import dataclasses
import hashlib
from array import array
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from abc_agents.storage import Tree


@cache
def code_version() -> str:
    """Differs between any two versions of this package's source."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def write_state(value: Any) -> Tree:
    """Plain data and dataclasses, of which the fields that `__init__` takes are kept."""
    return {"code": code_version(), "state": _write(value)}


def read_state(entry: Tree, classes: Collection[type]) -> Any:
    """Raises if other code wrote it. Only `classes` are built."""
    if entry["code"] != code_version():
        raise ValueError("the state is from other code")
    return _read(entry["state"], {cls.__name__: cls for cls in classes})


def _write(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return {"class": type(value).__name__} | {name: _write(getattr(value, name)) for name in fields}
    match value:
        case array():
            return {"floats": np.array(value)}
        case dict():
            return {key: _write(entry) for key, entry in value.items()}
        case list():
            return [_write(entry) for entry in value]
    return value


def _read(entry: Any, classes: dict[str, type]) -> Any:
    match entry:
        case {"class": name, **fields}:
            return classes[name](**{str(key): _read(field, classes) for key, field in fields.items()})
        case {"floats": floats}:
            return array("d", floats.astype(float).tobytes())
        case dict():
            return {key: _read(part, classes) for key, part in entry.items()}
        case list():
            return [_read(part, classes) for part in entry]
    return entry
