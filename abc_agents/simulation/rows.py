"""Arithmetic on the rows of a batch."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

_EXTREMES = 0.02, 0.98


@register_jitable
def wrapped(angles: Any) -> Any:
    """Angles in [-pi, pi). Compiled code may call it too."""
    return angles - 2 * np.pi * np.floor(angles / (2 * np.pi) + 0.5)


def wrap_angles(states: np.ndarray, periodic: tuple[int, ...]) -> np.ndarray:
    """A copy of `states`, or of differences between states, with the `periodic` rows in [-pi, pi)."""
    states = states.copy()
    for row in periodic:
        states[row] = wrapped(states[row])
    return states


def spread(rows: np.ndarray) -> np.ndarray:
    """Each row's standard deviation, less its extremes. A constant row gets its size, or else 1."""
    low, high = np.nanquantile(rows, _EXTREMES, axis=1, keepdims=True)
    size = np.maximum(np.abs(low), np.abs(high))[:, 0]
    scale = np.where(size > 0, size, 1.0)
    # A model that blows up under part of the prior must not set the scale, unless only extremes vary.
    for deviation in np.nanstd(rows, axis=1), np.nanstd(np.clip(rows, low, high), axis=1):
        scale = np.where(deviation > 1e-9 * size, deviation, scale)
    return scale


def mean_state(states: np.ndarray, periodic: tuple[int, ...]) -> np.ndarray:
    """The mean column of a cluster of states, even if its angles lie on both sides of pi."""
    return states[:, :1] + wrap_angles(states - states[:, :1], periodic).mean(axis=1, keepdims=True)


def in_turn(array: np.ndarray, n: int) -> np.ndarray:
    """`n` columns, which are those of `array` in turn."""
    return array.take(np.arange(n) % array.shape[1], axis=1)


def scheduled(params: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Parameters, (parameters, n), with each time's known inputs, (times, inputs, n), as their last rows."""
    n = max(params.shape[1], inputs.shape[2])
    timed, first = np.empty((len(inputs), len(params), n)), len(params) - inputs.shape[1]
    timed[:, :first] = params[:first] if params.shape[1] in (1, n) else in_turn(params[:first], n)
    timed[:, first:] = inputs if inputs.shape[2] in (1, n) else inputs[..., np.arange(n) % inputs.shape[2]]
    return timed


def under(params: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
    """`scheduled` for one time, whose inputs, if there are any, have shape (inputs, n)."""
    return params if inputs is None or not len(inputs) else scheduled(params, inputs[None])[0]
