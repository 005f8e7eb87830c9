"""A block of particles in one flat work array, with a row for each variable.

The rows lie a constant `ROW` apart, so LLVM can prove that they do not overlap and vectorises across
particles. `read` and `write` have a plain Python form too, for simulators that do not compile.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload

from abc_envs.compiled.caching import cached_njit

BLOCK = 256  # particles, few enough for a small system's rows to stay in the first-level cache
_LINE = 8  # floats in a cache line
ROW = BLOCK + _LINE  # not a power of two, so that rows do not compete for the same cache sets

_INLINED = {"forceinline": True}


@cached_njit(nogil=True)
def new_block(size: int) -> np.ndarray:
    """A work array that starts on a cache line. Vector loads that straddle two cost a third of the speed."""
    room = np.empty(size + _LINE)
    skip = -(np.intp(room.ctypes.data) // room.itemsize) % _LINE
    return room[skip : skip + size]


@cached_njit(nogil=True)
def fill(work: np.ndarray, at: int, source: np.ndarray, first: int, count: int) -> None:
    """Copy `count` columns of `source` into the rows from `at` on. A narrow source repeats."""
    rows, width = source.shape
    for row in range(rows):
        to = np.uint64(at + row * ROW)
        if width == 1:
            value = source[row, 0]
            for i in range(np.uint64(count)):
                work[to + i] = value
            continue
        column, left = first % width, count
        while left:
            run = min(left, width - column)
            for i in range(np.uint64(run)):
                work[to + i] = source[row, np.uint64(column) + i]
            to, column, left = to + np.uint64(run), 0, left - run


@cached_njit(nogil=True)
def drain(work: np.ndarray, at: int, target: np.ndarray, first: int, count: int) -> None:
    """Copy the rows from `at` on into `count` columns of `target`."""
    for row in range(len(target)):
        for i in range(np.uint64(count)):
            target[row, np.uint64(first) + i] = work[np.uint64(at + row * ROW) + i]


@cached_njit(nogil=True)
def holds(target: np.ndarray, value: float, first: int, last: int) -> bool:
    """Whether `value` is in the last row of `target`, between these columns."""
    found, row = False, target[-1, first:last]
    for i in range(len(row)):
        found |= row[i] == value
    return found


def cells_of(work: np.ndarray) -> Any:
    """What `read` and `write` take: compiled, a bare pointer, as reference counting stops vectorisation.

    Numba frees `work` after its last use, so a kernel must still use it, as in `drain`, after the pointer.
    """
    return work


def read(cells: Any, at: int, like: Any) -> Any:
    """One particle's values from `at` down, as an int, tuple, namedtuple or array of the type of `like`."""
    if isinstance(like, int):
        return int(cells[at])
    values = cells[at : at + len(like) * ROW : ROW]
    if isinstance(like, np.ndarray):
        return values.copy()
    return getattr(like, "_make", tuple)(values.tolist())


def write(cells: Any, at: int, values: Any, size: int, wanted: bool) -> None:
    """If `wanted`, store one particle's `size` values from `at` down."""
    if wanted:
        cells[at : at + size * ROW : ROW] = np.ravel(values)


def _cell(context: Any, builder: Any, args: Any, row: int) -> Any:
    index = builder.add(args[1], context.get_constant(types.intp, row * ROW), flags=["nsw"])
    return builder.gep(args[0], [index], inbounds=True)


@intrinsic
def _read_tuple(context: Any, cells: Any, at: Any, like: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.load(_cell(context, builder, args, row)) for row in range(len(like))]
        return context.make_tuple(builder, like, values)

    return like(cells, types.intp, like), build


@intrinsic
def _write_tuple(context: Any, cells: Any, at: Any, values: Any, wanted: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for row, kind in enumerate(values):
            cell = _cell(context, builder, args, row)
            value = context.cast(builder, builder.extract_value(args[2], row), kind, types.float64)
            builder.store(builder.select(args[3], value, builder.load(cell)), cell)
        return context.get_dummy_value()

    return types.none(cells, types.intp, values, types.boolean), build


@intrinsic
def _pointer(context: Any, array: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), build


@overload(cells_of, jit_options=_INLINED)
def _compiled_cells_of(work: Any) -> Any:
    def pointer(work: Any) -> Any:
        return _pointer(work)

    return pointer


@overload(read, jit_options=_INLINED)
def _compiled_read(cells: Any, at: Any, like: Any) -> Any:
    def as_int(cells: Any, at: Any, like: Any) -> Any:
        return int(cells[at])

    def as_array(cells: Any, at: Any, like: Any) -> Any:
        values = np.empty(len(like))
        for row in range(len(like)):
            values[row] = cells[at + row * ROW]
        return values

    def as_tuple(cells: Any, at: Any, like: Any) -> Any:
        return _read_tuple(cells, at, like)

    if isinstance(like, types.Integer):
        return as_int
    return as_array if isinstance(like, types.Array) else as_tuple


@overload(write, jit_options=_INLINED)
def _compiled_write(cells: Any, at: Any, values: Any, size: Any, wanted: Any) -> Any:
    def from_number(cells: Any, at: Any, values: Any, size: Any, wanted: Any) -> Any:
        _write_tuple(cells, at, (values,), wanted)

    def from_tuple(cells: Any, at: Any, values: Any, size: Any, wanted: Any) -> Any:
        _write_tuple(cells, at, values, wanted)

    def from_sequence(cells: Any, at: Any, values: Any, size: Any, wanted: Any) -> Any:
        if wanted:
            for row in range(min(size, len(values))):
                cells[at + row * ROW] = values[row]

    if isinstance(values, types.Number):
        return from_number
    return from_tuple if isinstance(values, types.BaseTuple) else from_sequence
