"""Reads columns by name, from a DataFrame, a dict of columns or a list of Dict observations."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from abc_agents.inference.recordings.clock import as_clock
from abc_agents.inference.recordings.log import Log, numbers, pandas_index
from abc_envs.channels import Channels
from abc_envs.layout import find, plain


def is_table(values: Any) -> bool:
    return isinstance(values, Mapping) or hasattr(values, "columns")


def table_log(log: Log, channels: Channels) -> Log:
    """The log whose `observations` are one table, which has the actions and any rewards too."""
    table, rewards = log.observations, log.rewards
    if not (channels.names and channels.action_names):
        raise ValueError(
            "A table is read by column name, so the simulator needs `observation_names` and `action_names`. "
            "Or pass the observations and the actions as two arrays."
        )
    if rewards is None and any(plain(name) == "reward" for name, _ in _columns(table)):
        rewards = _named(table, ["reward"])
    observations, actions = _named(table, channels.names), _named(table, channels.action_names)
    return log._replace(observations=observations, actions=actions, rewards=rewards, labels=clock_of(table))


def by_name(values: Any, names: Sequence[str]) -> Any:
    """The named columns of a dict, or of a table whose columns cannot go by position as others do."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], Mapping):
        values = _stacked(values)
    if isinstance(values, Mapping):
        if not names:
            raise ValueError("A dict is read by key, so the simulator needs `observation_names`.")
        return _named(values, names)
    if names and is_table(values):
        wanted, found = list(map(plain, names)), list(map(plain, values.columns))
        if any(
            name in wanted and wanted[place : place + 1] != [name] for place, name in enumerate(found)
        ) or {*wanted} <= {*found}:
            return _named(values, names)
    return values


def _stacked(steps: Sequence[Any]) -> Any:
    return (
        {key: _stacked([step[key] for step in steps]) for key in steps[0]}
        if isinstance(steps[0], Mapping)
        else steps
    )


def _columns(table: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A dict's nested keys and vectors are named as in a `Layout`."""
    for key, values in table.items():
        if isinstance(values, Mapping):
            yield from _columns(values, f"{prefix}{key}.")
        elif isinstance(table, Mapping) and np.ndim(values) > 1 and np.size(values) > len(values):
            entries = np.reshape(values, (len(values), -1)).T
            yield from ((f"{prefix}{key}[{i}]", column) for i, column in enumerate(entries))
        else:
            yield f"{prefix}{key}", values


def _named(table: Any, names: Sequence[str]) -> np.ndarray:
    found = list(_columns(table))
    chosen = [found[place] for place in find(names, [name for name, _ in found], "column")]
    columns = [numbers(f"values in column {name!r}", values).ravel() for name, values in chosen]
    if len({len(column) for column in columns}) > 1:
        raise ValueError(f"The columns differ in length: {dict(zip(names, map(len, columns), strict=True))}.")
    return np.column_stack(columns)


def clock_of(table: Any) -> Any:
    """Its index. If that only numbers the rows, the first column of dates and times instead."""
    if not is_table(table):
        return pandas_index(table)
    columns = [values for _, values in _columns(table)]
    index = next((found for found in map(pandas_index, columns) if found is not None), None)
    if index is not None and index.dtype.kind != "i":
        return index
    return next((clock for clock in map(as_clock, columns) if clock is not None), index)
