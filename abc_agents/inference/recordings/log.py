"""A log as the user gave it, and its parts as numbers."""

import operator
from typing import Any, NamedTuple

import numpy as np

from abc_envs.layout import floats

MAX_STEPS = 10_000_000
"""The longest episode accepted."""


class Log(NamedTuple):
    """Rows that are not yet checked. `labels` is the index of a table, if there was one."""

    observations: Any
    actions: Any
    rewards: Any
    terminated: Any
    from_reset: bool
    labels: Any = None


def numbers(what: str, values: Any) -> np.ndarray:
    """A float copy, with NaN for whatever is missing."""
    if operator.length_hint(values) > MAX_STEPS + 1:
        raise ValueError(
            f"There are {len(values):,} rows in the {what}; an episode can have {MAX_STEPS:,} steps."
        )
    try:
        return floats(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The {what} must be numbers, in rows of equal length: {error}") from error


def rows(what: str, values: Any, width: int) -> np.ndarray:
    """`numbers`, in shape (rows, width)."""
    table = numbers(what, values)
    if not table.ndim or table.size != len(table) * width:
        hint = " Transpose them." * (table.ndim == 2 and len(table) == width)
        raise ValueError(
            f"The {what} need a row for each step with {width} number(s), but have shape {table.shape}.{hint}"
        )
    return np.ascontiguousarray(table.reshape(len(table), width))


def pandas_index(values: Any) -> Any:
    """The index of a pandas object, and None for anything else."""
    return values.index if hasattr(values, "iloc") else None
