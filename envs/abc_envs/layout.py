"""Dict observations as flat arrays, and names as people type them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from abc_envs.spaces import size


def plain(name: object) -> str:
    """A name without its letter case, its surrounding spaces or a spreadsheet's byte-order mark."""
    return str(name).strip("\ufeff").strip().casefold()


def find(wanted: Sequence[str], found: Sequence[Any], what: str) -> list[int]:
    """The place of each wanted name among those found. `what` is their kind, such as "column"."""
    places = []
    for name in wanted:
        matches = [i for i, other in enumerate(found) if plain(other) == plain(name)]
        if len(matches) > 1:  # as with a temperature `T` and a time `t`
            matches = [i for i in matches if str(found[i]).strip() == name] or matches
        if len(matches) != 1:
            raise ValueError(
                f"There is {'more than one' if matches else 'no'} {what} {name!r}. "
                f"The {what}s found are: {', '.join(repr(str(other)) for other in found)}."
            )
        places += matches
    return places


def floats(values: Any) -> np.ndarray:
    """A float copy, with NaN for None, for pandas' NA and for what is masked."""
    array: Any = np.ma.asarray(values.tolist() if getattr(values, "dtype", None) == "O" else values)
    if array.dtype == object:
        absent = [type(entry).__name__ == "NAType" for entry in array.data.flat]
        array = np.where(np.reshape(absent, array.shape), np.nan, array.data)
    return np.array(np.ma.filled(array.astype(float), np.nan))


class Layout:
    """Which entry of a Dict each channel is. Nested keys are joined by dots, and a vector's are `key[i]`.

    Args:
        names: The entries to take, in order. By default all, in the space's order.

    Attributes:
        flat: The Box of those entries.
    """

    def __init__(self, space: spaces.Dict, names: Sequence[str] = ()) -> None:
        self.space, leaves = space, list(_leaves(space))
        entries = [(path, leaf, i) for path, leaf in leaves for i in range(size(leaf))]
        known = [".".join(path) + (f"[{i}]" if size(leaf) > 1 else "") for path, leaf, i in entries]
        self.names = tuple(names or known)
        self._entries = [entries[place] for place in find(names, known, "key")] if names else entries
        self._leaves = {path: leaf for path, leaf, _ in self._entries}
        bounds = {path: _limits(leaf) for path, leaf in self._leaves.items()}
        limits = np.array([bounds[path][:, i] for path, _, i in self._entries])
        self.flat = spaces.Box(limits[:, 0], limits[:, 1], dtype=np.float64)

    def flatten(self, observation: Any) -> np.ndarray:
        """One observation as shape (channels,), or a batch of them as (n, channels)."""
        if not isinstance(observation, Mapping):
            raise ValueError(f"An observation must be a dict, as in {self.space}, not {observation!r}.")
        parts, single = {}, True
        for path, leaf in self._leaves.items():
            value: Any = observation
            for key in path:
                value = value[key if key in value else list(value)[find([key], list(value), "key")[0]]]
            value = floats(value)
            if not value.size or value.size % size(leaf):
                raise ValueError(f"The key {path[-1]!r} must have shape {leaf.shape}, not {value.shape}.")
            single &= value.size == size(leaf) and value.ndim <= len(leaf.shape)
            parts[path] = value.reshape(-1, size(leaf))
        if len({len(part) for part in parts.values()}) > 1:
            lengths = {".".join(path): len(part) for path, part in parts.items()}
            raise ValueError(f"The keys hold different numbers of observations: {lengths}.")
        rows = np.column_stack([parts[path][:, i] for path, _, i in self._entries])
        return rows[0] if single else rows

    def nest(self, rows: np.ndarray) -> dict[str, Any]:
        """The inverse of `flatten`."""
        nested: dict[str, Any] = {}
        for path, leaf in self._leaves.items():
            own = sorted((i, place) for place, (other, _, i) in enumerate(self._entries) if other == path)
            branch = nested
            for key in path[:-1]:
                branch = branch.setdefault(key, {})
            values = rows[..., [place for _, place in own]].reshape((*rows.shape[:-1], *leaf.shape))
            branch[path[-1]] = values.astype(leaf.dtype)[() if isinstance(leaf, spaces.Discrete) else ...]
        return nested


def _leaves(space: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from _leaves(part, (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    else:
        raise TypeError(f"The key {path[-1]!r} must hold numbers, such as a Box, not {space}.")


def _limits(leaf: Any) -> np.ndarray:
    if isinstance(leaf, spaces.Box):
        return np.array([leaf.low.ravel(), leaf.high.ravel()], dtype=float)
    choices = 2 if isinstance(leaf, spaces.MultiBinary) else getattr(leaf, "nvec", None)
    low = np.zeros(size(leaf)) + np.ravel(getattr(leaf, "start", 0))
    return np.array([low, low + np.ravel(leaf.n if choices is None else choices) - 1])
