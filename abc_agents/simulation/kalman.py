"""The arithmetic of a sigma-point Kalman filter, for many independent filters ("lanes") at once.

The joint covariance of the readings and the state is factorised with the readings first. The factor's first
columns are then the Kalman gains for one reading after another, and what is left is a square root of the
state's new covariance.

Point j of lane l is column j * lanes + l. "Rows" are the channels that are read, followed by the state.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from abc_envs.compiled import cached_njit

OUTLIER = 4.0
"""Past this many standard deviations, a reading is taken for a glitch or an event that the model missed."""

LIKELIHOOD, TESTS, PREDICTIONS = range(3)
"""What errors are reported for. A rounded or clipped reading gets one that gives the right likelihood, or
for tests one that averages to zero. For predictions, a missing one gets the mean and deviation expected."""

_TURN = 2 * np.pi
_ROOT_HALF, _ROOT_TURN = math.sqrt(0.5), math.sqrt(_TURN)
_FINE, _FAR = 1e-3, 30.0  # standard deviations: a rounding that does not matter, and where chances underflow
_compiled = cached_njit(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz", "arcp"})


class Update(NamedTuple):
    """What stays the same from one measurement update to the next.

    Attributes:
        angles: Which rows are angles.
        noise: A standard deviation to add to each row, (rows, lanes).
        scales: Each row's typical size. An outlier loosens the state by as much as it missed in these
            units, so that the next reading locks on again. Infinity exempts a channel.
        pattern: The standardised points to draw afterwards, (state size, points).
        gauges: Each channel's step, limits and growth of noise, as in `Gauges`: shape (channels, 4).
        report: What the errors are for.
    """

    angles: np.ndarray
    noise: np.ndarray
    scales: np.ndarray
    pattern: np.ndarray
    gauges: np.ndarray
    report: int = LIKELIHOOD


def follow(
    advance: Any,
    observe: Any,
    cloud: np.ndarray,
    actions: np.ndarray,
    params: np.ndarray,
    draws: np.ndarray,
    outcomes: tuple[int, int, bool],
    after_step: Update,
    after_reading: Update,
    readings: np.ndarray,
    errors: np.ndarray,
    deviations: np.ndarray,
    moments: np.ndarray,
) -> np.ndarray:
    """Take the sigma points `cloud` through some steps. This is a loop for `Kernels.run`.

    Args:
        params: Shape (1 or steps + 1, parameters, lanes).
        outcomes: Which of the reward and the ending count, as the limits of a slice, and whether there is
            anything to do after a step at all.
        readings: The reward, the ending and the observation of each step, (steps, 2 + channels, lanes).
            `errors` and `deviations` receive its innovations.
        moments: Receives each state's mean and standard deviation, (steps, 2, state size or 0, lanes).
    """
    size, lanes, (first, last, needed) = len(cloud), readings.shape[2], outcomes
    for t in range(len(actions)):
        out, at = np.empty((size + 2, cloud.shape[1])), t % len(params)
        if advance(cloud, actions[t : t + 1], params[at : at + 1], draws, 1.0, out, 0, out.shape[1]):
            return cloud[:0]
        cloud = out[:size]
        if needed:
            paid = readings[t, first:last], errors[t, first:last], deviations[t, first:last]
            cloud = condition(out[size + first : size + last], cloud, after_step, *paid)
        seen = cloud
        if observe is not None:
            seen = np.empty((readings.shape[1] - 1, cloud.shape[1]))
            if observe(cloud, params[(t + 1) % len(params)], seen, 0, seen.shape[1]):
                return cloud[:0]
            seen = seen[:-1]
        cloud = condition(seen, cloud, after_reading, readings[t, 2:], errors[t, 2:], deviations[t, 2:])
        for row in range(moments.shape[2]):
            for i in range(lanes):
                moments[t, 0, row, i], moments[t, 1, row, i] = (
                    cloud[row, i::lanes].mean(),
                    cloud[row, i::lanes].std(),
                )
    return cloud


@_compiled
def condition(
    predicted: np.ndarray,
    states: np.ndarray,
    update: Update,
    actual: np.ndarray,
    errors: np.ndarray,
    deviations: np.ndarray,
) -> np.ndarray:
    """The measurement update: fit a Gaussian to the points, condition it on readings, and draw new points.

    Args:
        predicted: What each point predicts, (channels, points * lanes).
        states: Each point's state, (state size, points * lanes).
        actual: The real readings, (channels, lanes). NaN is a missing one.
        errors: Receives each reading's error given the channels before it, or 0 if it is missing.
        deviations: Receives the standard deviation expected of that error, or 1.
    """
    mean, centred = _centre(predicted, states, update.angles, update.noise.shape[1])
    root = _factorise(mean, centred, update, actual, errors, deviations)
    return _redraw(mean, root, update.pattern)


@_compiled
def _centre(
    predicted: np.ndarray, states: np.ndarray, angles: np.ndarray, lanes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's mean, (rows, lanes), and the points' offsets from it, (rows, points, lanes)."""
    channels, rows, points = len(predicted), len(angles), states.shape[1] // lanes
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
    return mean, centred


@_compiled
def _factorise(
    mean: np.ndarray,
    centred: np.ndarray,
    update: Update,
    actual: np.ndarray,
    errors: np.ndarray,
    deviations: np.ndarray,
) -> np.ndarray:
    """The covariance's Cholesky factor, a column at a time. Each reading moves `mean` along its column."""
    (rows, points, lanes), channels = centred.shape, len(actual)
    angles, noise, scales, _, gauges, report = update
    root, column = np.empty((rows, rows, lanes)), np.empty(lanes)
    shift, inverse, surprise, shock = np.empty(lanes), np.empty(lanes), np.empty(lanes), np.zeros(lanes)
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
                growth = gauges[c, 3] if c < channels else 0.0
                for i in range(lanes):  # the sliver keeps rounding from making the pivot negative
                    column[i] = column[i] * (1.0 + 1e-13) + noise[c, i] ** 2 * (
                        1.0 + (growth * mean[c, i]) ** 2
                    )
            for k in range(c):
                for i in range(lanes):
                    column[i] -= root[r, k, i] * root[c, k, i]
            if r == c and c < channels:
                turn = _TURN if angles[c] else 0.0
                for i in range(lanes):
                    read = actual[c, i] == actual[c, i]
                    error = actual[c, i] - mean[c, i] if read else 0.0
                    error -= turn * np.floor(error / _TURN + 0.5)
                    deviation = np.sqrt(max(column[i], noise[c, i] ** 2)) if read else 1.0
                    errors[c, i], deviations[c, i] = error, deviation
                    excess = max(error**2 - (OUTLIER * deviation) ** 2, 0.0)
                    surprise[i] = excess / scales[c] ** 2
                    inverse[i] = 1.0 / np.sqrt(deviation**2 + excess) if read else 0.0
                    shift[i] = error * inverse[i]
                if gauges[c, 0] > 0.0 or gauges[c, 1] > -np.inf or gauges[c, 2] < np.inf:
                    found = errors[c], deviations[c], inverse, shift, surprise
                    _censor(gauges[c], scales[c], actual[c], report == TESTS, *found)
                for i in range(lanes):
                    shock[i] += surprise[i]
                    if report == PREDICTIONS and actual[c, i] != actual[c, i]:
                        errors[c, i], deviations[c, i] = mean[c, i], np.sqrt(max(column[i], noise[c, i] ** 2))
            elif r == c:
                for i in range(lanes):
                    column[i] = max(column[i], 0.0) + min(shock[i], 1.0) * scales[c] ** 2
                    inverse[i], shift[i] = 1.0 / np.sqrt(column[i] + (1e-12 * scales[c]) ** 2), 0.0
            for i in range(lanes):
                root[r, c, i] = column[i] * inverse[i]
                mean[r, i] += root[r, c, i] * shift[i]
    return root


@_compiled
def _censor(
    gauge: np.ndarray,
    scale: float,
    actual: np.ndarray,
    for_tests: bool,
    errors: np.ndarray,
    deviations: np.ndarray,
    inverse: np.ndarray,
    shift: np.ndarray,
    surprise: np.ndarray,
) -> None:
    """Redo one channel's update for readings that only give a range, by matching the truncated moments.

    The error becomes a deviance residual, which with its deviation gives the chance of that range.
    """
    half, low, high = gauge[0] / 2, gauge[1], gauge[2]
    for i in range(len(actual)):
        clipped, sd = actual[i] <= low or actual[i] >= high, deviations[i]
        if not (clipped or (half > _FINE * sd and actual[i] == actual[i])):
            continue
        # Mirrored, so that the range is mostly above the prediction. Both ends are in standard deviations.
        side = -1.0 if actual[i] <= low or (errors[i] < 0.0 and not clipped) else 1.0
        near = (side * errors[i] - half) / sd
        far = _FAR + abs(near) if clipped else near + 2 * half / sd
        likeliest = 1.0 if clipped else math.erf(half / sd * _ROOT_HALF)
        chance = 0.5 * (math.erfc(near * _ROOT_HALF) - math.erfc(far * _ROOT_HALF))
        deviance = near if near > _FAR else math.sqrt(max(-2.0 * math.log(chance / likeliest), 0.0))

        if near > OUTLIER:  # as for any outlier, at the near end
            mean, surprise[i] = near, (near**2 - OUTLIER**2) * (sd / scale) ** 2
            inverse[i] = 1.0 / (sd * math.sqrt(1.0 + near**2 - OUTLIER**2))
            shift[i] = side * near * sd * inverse[i]
        else:
            at_near, at_far = math.exp(-0.5 * near**2) / _ROOT_TURN, math.exp(-0.5 * far**2) / _ROOT_TURN
            mean = (at_near - at_far) / chance
            told = math.sqrt(min(max(mean**2 - (near * at_near - far * at_far) / chance, 1e-30), 1.0))
            inverse[i], shift[i], surprise[i] = told / sd, side * mean / told, 0.0
        if not for_tests:
            deviations[i] = scale if clipped else 2 * half / (_ROOT_TURN * likeliest)
        errors[i] = side * (mean if for_tests else deviance) * deviations[i]


@_compiled
def _redraw(mean: np.ndarray, root: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """Sigma points for the state, which has the last rows, shape (state size, points * lanes)."""
    (size, points), (rows, lanes) = pattern.shape, mean.shape
    first, cloud = rows - size, np.empty((size, points * lanes))
    for d in range(size):
        for j in range(points):
            for i in range(lanes):
                cloud[d, np.uint64(j * lanes + i)] = mean[first + d, i]
            for k in range(d + 1):
                weight = pattern[k, j]
                if weight != 0.0:
                    for i in range(lanes):
                        cloud[d, np.uint64(j * lanes + i)] += weight * root[first + d, first + k, i]
    return cloud
