"""The Gaussian filter's one compiled operation: fit a Gaussian to points, condition it, and redraw them."""

import numpy as np
from numba import njit

OUTLIER = 4.0
"""Past this many standard deviations, a reading is taken for a glitch or an event that the model missed."""

_TURN = 2 * np.pi


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz", "arcp"})
def condition(
    predicted: np.ndarray,
    states: np.ndarray,
    angles: np.ndarray,
    actual: np.ndarray,
    noise: np.ndarray,
    scales: np.ndarray,
    pattern: np.ndarray,
    errors: np.ndarray,
    deviations: np.ndarray,
) -> np.ndarray:
    """Condition the state on some channels, in many independent lanes at once.

    Point j of lane l is column j * lanes + l. Below, "rows" are the channels followed by the state.

    Args:
        predicted: What each point predicts, (channels, points * lanes).
        states: Each point's state, (state size, points * lanes).
        angles: Which rows are angles.
        actual: The real readings, (channels, lanes).
        noise: A standard deviation to add to each row, (rows, lanes).
        scales: Each row's typical size. An outlier loosens the state by as much as it missed in these
            units, so that the next reading locks on again. Infinity exempts a channel.
        pattern: Standardised points to redraw, (state size, new points).
        errors: Receives each reading's error, given the channels before it, (channels, lanes).
        deviations: Receives the standard deviation expected of that error.

    Returns:
        The new points, (state size, new points * lanes).
    """
    channels, size, lanes = len(predicted), len(states), noise.shape[1]
    rows, points = channels + size, states.shape[1] // lanes

    mean, centred = np.zeros((rows, lanes)), np.empty((rows, points, lanes))
    for r in range(rows):
        values = predicted[r] if r < channels else states[r - channels]
        turn = _TURN if angles[r] else 0.0
        for j in range(points):
            for i in range(lanes):
                offset = values[np.uint64(j * lanes + i)] - values[i]
                centred[r, j, i] = offset - turn * np.floor(offset / _TURN + 0.5)
                mean[r, i] += centred[r, j, i] / points
        for j in range(points):
            for i in range(lanes):
                centred[r, j, i] -= mean[r, i]
        for i in range(lanes):
            mean[r, i] += values[i]

    # The covariance's Cholesky factor, a column at a time, so that outliers can be discounted on the way.
    root, column = np.empty((rows, rows, lanes)), np.empty(lanes)
    shift, inverse, shock = np.empty(lanes), np.empty(lanes), np.zeros(lanes)
    for c in range(rows):
        for r in range(c, rows):
            for i in range(lanes):
                column[i] = 0.0
            for j in range(points):
                for i in range(lanes):
                    column[i] += centred[r, j, i] * centred[c, j, i]
            for i in range(lanes):
                column[i] /= points
            if r == c:
                for i in range(lanes):  # the sliver keeps rounding from making the pivot negative
                    column[i] = column[i] * (1.0 + 1e-13) + noise[c, i] ** 2
            for k in range(c):
                for i in range(lanes):
                    column[i] -= root[r, k, i] * root[c, k, i]
            if r == c and c < channels:
                turn = _TURN if angles[c] else 0.0
                for i in range(lanes):
                    error = actual[c, i] - mean[c, i]
                    error -= turn * np.floor(error / _TURN + 0.5)
                    errors[c, i], deviations[c, i] = error, np.sqrt(max(column[i], noise[c, i] ** 2))
                    excess = max(error**2 - (OUTLIER * deviations[c, i]) ** 2, 0.0)
                    shock[i] += excess / scales[c] ** 2
                    inverse[i] = 1.0 / np.sqrt(deviations[c, i] ** 2 + excess)
                    shift[i] = error * inverse[i]
            elif r == c:
                for i in range(lanes):
                    column[i] = max(column[i], 0.0) + min(shock[i], 1.0) * scales[c] ** 2
                    inverse[i], shift[i] = 1.0 / np.sqrt(column[i] + (1e-12 * scales[c]) ** 2), 0.0
            for i in range(lanes):
                root[r, c, i] = column[i] * inverse[i]
                mean[r, i] += root[r, c, i] * shift[i]

    redrawn = np.empty((size, pattern.shape[1], lanes))
    for d in range(size):
        for j in range(pattern.shape[1]):
            for i in range(lanes):
                redrawn[d, j, i] = mean[channels + d, i]
            for k in range(d + 1):
                weight = pattern[k, j]
                if weight != 0.0:
                    for i in range(lanes):
                        redrawn[d, j, i] += weight * root[channels + d, channels + k, i]
    return redrawn.reshape(size, -1)
