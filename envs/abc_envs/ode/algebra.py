"""Arithmetic on a state, for the integrators.

A small state is a tuple, which vectorises across particles. Numba cannot build a tuple in a loop, so its
operations are written out entry by entry for the size at hand. A large state is an array.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

LARGEST_TUPLE = 8  # the written-out factorisation grows with the cube
_NUDGE = 1e-7  # of a variable's size, for the Jacobian
_OF_SCALE, _OF_SIZE = 0.03, 1e-4  # how much these count in an error's yardstick, beside the substep's change


class Algebra(NamedTuple):
    """Operations on vectors of one size.

    Attributes:
        pack: A vector of what a user's function returns. Where Python gave a complex number, it has NaN.
        unpack: A vector as the user's functions take it.
        add: `add(y, a, x)` is `y + a * x`.
        choose: `choose(condition, x, y)`.
        size_of: `size_of(error, before, after)` is the sum of the errors, each as a share of its yardstick.
        factor_for: Given `rates(x, action, params)`, the function of `(x, rates at x, action, params, d)`
            that prepares to solve with `d I - Jacobian`.
        solve: `solve(factors, b)`.
        marked: Tells the compiler how to treat a function of such vectors.
    """

    pack: Callable[..., Any]
    unpack: Callable[..., Any]
    add: Callable[..., Any]
    choose: Callable[..., Any]
    size_of: Callable[..., Any]
    factor_for: Callable[..., Any]
    solve: Callable[..., Any]
    marked: Callable[..., Any] = lambda function: function


def algebra(example: Any, scale: np.ndarray) -> Algebra:
    """For states like `example`, whose variables move by about `scale`."""
    n, is_array = len(example), isinstance(example, np.ndarray)
    if not is_array and n <= LARGEST_TUPLE:
        return _on_tuples(scale.tolist())
    unpack = (lambda x: x.copy()) if is_array else _function("x", _tuple(f"x[{i}]" for i in range(n)))
    entries = _function("x", _tuple(f"x[{i}] + 0.0" for i in range(n)))

    def pack_any(values: Any) -> np.ndarray:
        x = np.empty(n)
        for i in range(n):
            x[i] = values[i].real if values[i].imag == 0 else math.nan
        return x

    def add(y: Any, a: float, x: Any) -> np.ndarray:
        total = np.empty(n)
        for i in range(n):
            total[i] = y[i] + a * x[i]
        return total

    def size_of(error: Any, before: Any, after: Any) -> float:
        total = 0.0
        for i in range(n):
            total += abs(error[i]) / (
                abs(after[i] - before[i]) + _OF_SCALE * scale[i] + _OF_SIZE * abs(before[i])
            )
        return total

    def factor_for(rates: Any) -> Callable[..., Any]:
        def factor(x: Any, at_x: Any, action: Any, p: Any, d: float) -> np.ndarray:
            matrix = np.empty((n, n))
            for j in range(n):
                nudged, nudge = add(x, 0.0, x), _NUDGE * (abs(x[j]) + _OF_SCALE * scale[j])
                nudged[j] += nudge
                moved = rates(nudged, action, p)
                for i in range(n):
                    matrix[i, j] = (at_x[i] - moved[i]) / nudge + d * (i == j)
            return _eliminated(matrix)

        return called(factor)

    pack = pack_any if is_array else lambda values: pack_any(entries(values))
    parts = pack, unpack, add, lambda condition, x, y: x if condition else y, size_of
    return Algebra(*map(called, parts), factor_for, called(_substituted), called)  # type: ignore[call-arg]


def called(function: Any) -> Any:
    """Keeps a function on arrays from being inlined, which gains nothing and takes minutes to compile."""
    function.inlined = False
    return function


def _eliminated(matrix: np.ndarray) -> np.ndarray:
    """LU factors in place. A large system is mostly sparse, so zeros are skipped."""
    for k in range(len(matrix)):
        for i in range(k + 1, len(matrix)):
            if matrix[i, k] != 0.0:
                matrix[i, k] /= matrix[k, k]
                for j in range(k + 1, len(matrix)):
                    matrix[i, j] -= matrix[i, k] * matrix[k, j]
    return matrix


def _substituted(factors: np.ndarray, b: np.ndarray) -> np.ndarray:
    y = np.empty(len(b))
    for i in range(len(y)):
        y[i] = b[i]
        for j in range(i):
            y[i] -= factors[i, j] * y[j]
    for i in range(len(y) - 1, -1, -1):
        for j in range(i + 1, len(y)):
            y[i] -= factors[i, j] * y[j]
        y[i] /= factors[i, i]
    return y


def _on_tuples(scale: list[float]) -> Algebra:
    rows = range(len(scale))

    def each(entry: str) -> str:
        return _tuple(entry.format(i=i) for i in rows)

    shares = [
        f"s{i} = abs(e[{i}]) / (abs(y[{i}] - x[{i}]) + {_OF_SCALE * scale[i]!r} + {_OF_SIZE} * abs(x[{i}]))"
        for i in rows
    ]
    # Elimination needs no pivoting here: a poor pivot gives a large error, and so a shorter substep.
    elimination = []
    for j in rows:
        nudged = _tuple(f"x[{i}]" + " + nudge" * (i == j) for i in rows)
        elimination += [f"nudge = {_NUDGE} * (abs(x[{j}]) + {_OF_SCALE * scale[j]!r})"]
        elimination += [f"g, inverse = rates({nudged}, action, p), 1.0 / nudge"]
        elimination += [f"m{i}_{j} = (f[{i}] - g[{i}]) * inverse" + " + d" * (i == j) for i in rows]
    for k in rows:
        elimination += [f"m{k}_{k} = 1.0 / m{k}_{k}"]
        for i in rows[k + 1 :]:
            elimination += [
                f"m{i}_{k} *= m{k}_{k}",
                *(f"m{i}_{j} -= m{i}_{k} * m{k}_{j}" for j in rows[k + 1 :]),
            ]
    factors = _tuple(_tuple(f"m{i}_{j}" for j in rows) for i in rows)
    forwards = [f"y{i} = b[{i}]" + "".join(f" - m[{i}][{j}] * y{j}" for j in rows[:i]) for i in rows]
    backwards = [
        f"y{i} = (y{i}" + "".join(f" - m[{i}][{j}] * y{j}" for j in rows[i + 1 :]) + f") * m[{i}][{i}]"
        for i in reversed(rows)
    ]
    return Algebra(
        _function("x", each("x[{i}].real * 1.0 if x[{i}].imag == 0 else math.nan")),
        lambda x: x,
        _function("y, a, x", each("y[{i}] + a * x[{i}]")),
        _function("condition, x, y", each("x[{i}] if condition else y[{i}]")),
        _function("e, x, y", " + ".join(f"s{i}" for i in rows), shares),
        lambda rates: _function("x, f, action, p, d", factors, elimination, rates=rates),
        _function("m, b", each("y{i}"), forwards + backwards),
    )


def _tuple(entries: Iterable[str]) -> str:
    return f"({', '.join(entries)},)"


def _function(arguments: str, result: str, lines: Iterable[str] = (), **known: Any) -> Any:
    scope: dict[str, Any] = {"__name__": __name__, "math": math, **known}
    exec("\n    ".join([f"def written_out({arguments}):", *lines, f"return {result}"]), scope)
    return scope["written_out"]
