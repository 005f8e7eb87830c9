"""What a table's index says of its rows: where they are not consecutive steps, and how far apart they are."""

import re
from datetime import date
from typing import Any, NamedTuple

import numpy as np

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_FAR_FROM_DT = 30.0  # a factor, beyond which a numeric index must be in another unit
_JITTER = 0.25  # of the usual interval, by which a logger's stamps may stray
_OUTAGE = 10.0  # usual intervals, over which no action is taken to have been held
_ORDERED = 0.9  # the share of whole-number labels that must rise, for them to count rows
_UNITS = np.array([1e-6, 1e-3, 1.0, 60.0, 3600.0, 86400.0])  # in seconds: those that `dt` may be in
_UNIT_DOUBT = 4.5  # a factor, under the root of the 24 between the two closest units


class Timing(NamedTuple):
    """For each pair of neighbouring rows."""

    breaks: np.ndarray  # whether the second is not one step after the first
    intervals: np.ndarray | None = None  # in the unit of `dt`, if they may differ from it


def as_clock(column: Any) -> Any:
    """A column as an index, if it holds dates and times that mostly differ. Otherwise None."""
    first = next(iter(column), None)
    if not (isinstance(first, date | np.datetime64) or (isinstance(first, str) and _ISO_DATE.match(first))):
        return None
    import pandas as pd  # whoever has dates in a table has pandas

    index = pd.DatetimeIndex(pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce"))
    return index if (index[1:] > index[:-1]).sum() + (index[1:] < index[:-1]).sum() > len(index) / 2 else None


def timing(index: Any, rows: int, dt: float | None) -> Timing:
    """`dt` is that of a simulator made from an ODE, which can take steps of any length."""
    unbroken = np.zeros(rows - 1, dtype=bool)
    if index is None or rows < 2:
        return Timing(unbroken)
    if index.nlevels > 1:  # the outer levels tell episodes apart
        outer = np.diff(index.droplevel(-1).factorize()[0]) != 0
        return _timing(index.get_level_values(-1), outer, dt)
    return _timing(index, unbroken, dt)


def _timing(index: Any, breaks: np.ndarray, dt: float | None) -> Timing:
    gaps, kind = _gaps(index)
    if kind == "count" and (gaps[~breaks] > 0).sum() < _ORDERED * (~breaks).sum() - 1:
        return Timing(breaks)  # labels left from before the rows were sorted
    if kind == "count":
        breaks = breaks | (gaps < 0)  # where logs were joined
    if (wrong := ~(gaps > 0) & ~breaks).any():
        row = wrong.argmax() + 1
        fault = (
            "repeats" if gaps[row - 1] == 0 else "goes back from" if gaps[row - 1] < 0 else "cannot follow"
        )
        raise ValueError(
            f"Row {row} is at {index[row]}, which {fault} the {index[row - 1]} of the row before. Sort the "
            "table by time and drop repeated rows, or observe each episode by itself."
        )
    if breaks.all():
        return Timing(breaks)
    usual = float(np.quantile(gaps[~breaks], 0.5, method="lower"))
    row_numbers = kind == "count" and gaps[~breaks].min() == 1  # rather than times in whole units
    if dt is not None:
        unit = _unit(usual, dt) if kind == "seconds" else dt if row_numbers else 1.0
        if not 1 / _FAR_FROM_DT < usual * unit / dt < _FAR_FROM_DT:
            raise ValueError(
                f"The index rises by about {usual:g} in a row, but `dt` is {dt:g}. Give it in the equations' "
                "unit of time, or as datetimes."
            )
        intervals = np.where(breaks, dt, gaps * unit)
        return Timing(
            breaks | (gaps > _OUTAGE * usual), None if np.allclose(intervals, dt, 1e-6, 0) else intervals
        )
    if getattr(index, "freq", None) is not None and kind == "seconds":  # such as business days
        return Timing(breaks)
    step = 1.0 if row_numbers else usual
    if (early := (gaps < (1 - _JITTER) * step) & ~breaks).any():
        row = early.argmax() + 1
        raise ValueError(
            f"The rows are unevenly spaced: row {row}, at {index[row]}, follows {index[row - 1]} after "
            f"{gaps[row - 1] / step:.2g} of the usual interval. Resample the table to one row for each of "
            "the simulator's steps, with NaN where nothing was read, or write it with Simulator.from_ode."
        )
    return Timing(breaks | (gaps > (1 + _JITTER) * step))


def _gaps(index: Any) -> tuple[np.ndarray, str]:
    """From each label to the next, and whether they are "seconds", a "count" or just a "number"."""
    import pandas as pd  # whoever has an index has pandas

    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if pd.api.types.is_numeric_dtype(index):
        kind = "count" if pd.api.types.is_integer_dtype(index) else "number"
        return np.array(
            pd.Series(index).astype("Int64" if kind == "count" else float).diff()[1:], float
        ), kind
    if index.dtype.kind not in "mM":
        try:
            index = pd.to_datetime(index, format="ISO8601", utc=True)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The index begins with {index[0]!r}, and cannot be read as times. Convert it with "
                "pandas.to_datetime, or use reset_index(drop=True) if the rows are consecutive steps."
            ) from error
    return (index[1:] - index[:-1]).total_seconds().to_numpy(), "seconds"


def _unit(usual: float, dt: float) -> float:
    """How much of the equations' time a second is. Their unit is the one that brings `dt` near the log's."""
    doubts = np.abs(np.log(usual / (dt * _UNITS)))
    if doubts.min() > np.log(_UNIT_DOUBT):
        raise ValueError(
            f"The rows are about {usual:g} s apart and `dt` is {dt:g}, which leaves the equations' unit of "
            "time unclear. Index the table by floats in that unit."
        )
    return float(1 / _UNITS[doubts.argmin()])
