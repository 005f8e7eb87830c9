"""The arithmetic of a particle filter that needs no density of the readings.

A reading that many particles can match exactly, such as a small count, keeps those that do. One whose
sensor is noisy enough for many to come near is weighed by that noise, as in a bootstrap filter. Any other is
weighed through a Gaussian kernel, which shrinks and scatters the particles so as to keep their mean and
covariance (Liu and West, 2001), and then moves them as an ensemble Kalman filter would.

"Rows" are the channels of a step's readings, followed by the state. There is a column for each particle.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from abc_envs.compiled import cached_njit

UNDECIDED, MATCHED, SENSED, WEIGHED = range(4)
"""How a reading is treated. It is settled on first use, so that all later runs can be compared."""

# The chance that two particles predict the same, from which readings are matched: all of a step's together,
# those where a hypercube counts the matches exactly, and one that has too few values for a kernel.
_TOGETHER, _COUNTED, _ALONE = 0.12, 0.02, 0.25
_NEAR = 0.1  # the same, to within a sensor's noise
_WIDEST, _NARROWEST, _REFRESH = 0.35, 0.1, 0.15  # kernels, in standard deviations of the particles
_SAME = 1e-6  # of a reading's size, since it may have been rounded to float32
_TAIL = 0.5  # in particles: the weight of what no particle came near
_compiled = cached_njit(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz", "arcp"})


class Setting(NamedTuple):
    """What stays the same from step to step.

    Attributes:
        noise: The standard deviation of each channel's sensor.
        scales: Each row's typical size.
        whole: Which rows hold whole numbers. `lowest` has the least that each row can be.
        spare: What to add to a number of matches, for its logarithm to be unbiased.
        draws: The model's noise, for some steps in turn, shape (steps, noise size, particles).
        luck: Uniform numbers, shape (steps, particles). `normals` has standard-normal ones.
    """

    noise: np.ndarray
    scales: np.ndarray
    whole: np.ndarray
    lowest: np.ndarray
    spare: float
    draws: np.ndarray
    luck: np.ndarray
    normals: np.ndarray


def sift(
    advance: Any,
    observe: Any,
    states: np.ndarray,
    actions: np.ndarray,
    params: np.ndarray,
    setting: Setting,
    clock: int,
    readings: np.ndarray,
    ways: np.ndarray,
    found: np.ndarray,
) -> np.ndarray:
    """Take particles through some steps. This is a loop for `Kernels.run`.

    Args:
        clock: Where to begin in the setting's random numbers.
        readings: The reward, the ending and the observation, shape (steps, channels), as has `ways`.
        found: Receives each reading's log-likelihood, and how many particles lie below it and how many
            at it, (steps, 3, channels). For a missing one, the mean and standard deviation predicted.
    """
    (size, n), channels = states.shape, readings.shape[1]
    out, seen, rows = np.empty((size + 2, n)), np.empty((channels - 1, n)), np.empty((channels + size, n))
    for t in range(len(actions)):
        at, turn = t % len(params), (clock + t) % len(setting.draws)
        if advance(
            states, actions[t : t + 1], params[at : at + 1], setting.draws[turn : turn + 1], 1.0, out, 0, n
        ):
            return states[:0]
        if observe is not None and observe(out[:size], params[(t + 1) % len(params)], seen, 0, n):
            return states[:0]
        _stack(out, out if observe is None else seen, rows)
        rows = _condition(rows, readings[t], ways[t], setting, clock + t, found[t])
        states = rows[channels:]
    return states


@_compiled
def _stack(out: np.ndarray, seen: np.ndarray, rows: np.ndarray) -> None:
    size = len(out) - 2
    channels = len(rows) - size
    for r in range(len(rows)):
        source = out[size + r] if r < 2 else seen[r - 2] if r < channels else out[r - channels]
        for i in range(len(source)):
            rows[r, i] = source[i]


@_compiled
def _condition(
    rows: np.ndarray, actual: np.ndarray, ways: np.ndarray, setting: Setting, time: int, found: np.ndarray
) -> np.ndarray:
    """Matches come first, since a kernel blurs the other channels. So does the reward, which tells less."""
    channels, n = len(actual), rows.shape[1]
    weights, blurred, thinned = np.zeros(n), False, False
    for r in range(len(rows)):
        for i in range(n):
            weights[i] += rows[r, i]
    for i in range(n):
        weights[i] = math.isfinite(weights[i])
    if not _total(weights):
        found[0] = -np.inf
        return rows
    if _total(weights) < n:  # those that broke down give way to the others
        rows = _resampled(rows, weights, 0.5)
    if ways[0] == UNDECIDED:
        _decide(rows, actual, ways, setting)
    for way in (MATCHED, SENSED, WEIGHED):
        for c in range(channels - 1, -1, -1):
            turn = (time * channels + c) % len(setting.luck)
            if actual[c] != actual[c]:
                if way == WEIGHED:
                    found[0, c], found[1, c] = _moments(rows[c])
                    found[1, c] = math.sqrt(found[1, c] + setting.noise[c] ** 2)
                continue
            close = _SAME * (abs(actual[c]) + setting.scales[c])
            if ways[c] == way == MATCHED:
                found[0, c], found[1, c], found[2, c] = _match(rows[c], actual[c], close, setting, c, weights)
                if _total(weights) < n:
                    rows, thinned = _resampled(rows, weights, setting.luck[turn, 0]), True
            elif ways[c] == way:
                rows = _weigh(rows, c, actual[c], way == WEIGHED, setting, turn, found)
                thinned, blurred = True, blurred or way == WEIGHED
    if thinned and not blurred:  # or what changes slowly would come down to one particle's value
        _scatter(rows, rows.copy(), channels, _REFRESH, -1, np.zeros(n), setting, time % len(setting.luck))
    return rows


@_compiled
def _decide(rows: np.ndarray, actual: np.ndarray, ways: np.ndarray, setting: Setting) -> None:
    """Match the readings if the particles often coincide on them, and some do on the real values."""
    joint, ways[:] = np.zeros(rows.shape[1]), WEIGHED
    for c in np.flatnonzero(actual == actual):
        gaps = (rows[c] - actual[c]) / (abs(actual[c]) + setting.scales[c])
        joint += gaps * math.sqrt(2.0 + c) / math.sqrt(3.0)  # so that no two patterns cancel
        if _coincidence(gaps) >= _ALONE:
            ways[c] = MATCHED
        elif (
            setting.noise[c]
            and np.exp(-(((rows[c] - rows[c][::-1]) / (2 * setting.noise[c])) ** 2)).mean() >= _NEAR
        ):
            ways[c] = SENSED
    if _coincidence(joint) >= (_TOGETHER if setting.spare else _COUNTED):
        ways[:] = MATCHED


@_compiled
def _coincidence(gaps: np.ndarray) -> float:
    """The chance that two of them are the same, or 0 if none is zero."""
    values, run, pairs = np.sort(gaps), 1, 0
    for i in range(1, len(values)):
        run = run + 1 if values[i] - values[i - 1] <= _SAME**2 else 1
        pairs += 2 * (run - 1)
    return pairs / len(values) ** 2 if np.abs(values).min() <= _SAME else 0.0


@_compiled
def _total(values: np.ndarray) -> float:
    """Numba's own sums do not vectorise."""
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@_compiled
def _moments(values: np.ndarray) -> tuple[float, float]:
    first, second = 0.0, 0.0
    for i in range(len(values)):
        first += values[i] - values[0]
        second += (values[i] - values[0]) ** 2
    return values[0] + first / len(values), max(second / len(values) - (first / len(values)) ** 2, 0.0)


@_compiled
def _match(
    predicted: np.ndarray,
    actual: float,
    close: float,
    setting: Setting,
    c: int,
    weights: np.ndarray,
) -> tuple[float, float, float]:
    """Keep the particles that match. If none does, the nearest stay, and the further the less likely."""
    n, matches, below, nearest = len(predicted), 0.0, 0.0, np.inf
    for i in range(n):
        weights[i] = abs(predicted[i] - actual) <= close
        matches += weights[i]
        below += predicted[i] < actual - close
    if matches:
        return math.log((matches + setting.spare) / (n + setting.spare)), below, matches
    for i in range(n):
        nearest = min(nearest, abs(predicted[i] - actual))
    for i in range(n):
        weights[i] = abs(predicted[i] - actual) <= nearest + close
    gap = nearest / (predicted.std() + 0.1 * setting.scales[c])
    return math.log(_TAIL / n) - 2.0 * math.log1p(gap**2), below, 0.0


@_compiled
def _weigh(
    rows: np.ndarray, c: int, actual: float, kernel: bool, setting: Setting, turn: int, found: np.ndarray
) -> np.ndarray:
    predicted, n, noise = rows[c], rows.shape[1], setting.noise[c] + _SAME * setting.scales[c]
    mean, variance = _moments(predicted)
    # The kernel is narrower where a few particles lie far out, as after a rare switch.
    peakedness = (_total(np.abs(predicted - mean)) / n) ** 2 * (math.pi / 2) / (variance + 1e-300)
    width = max(_WIDEST * min(peakedness, 1.0), _NARROWEST) if kernel else 0.0
    kept, sd = math.sqrt(1.0 - width**2), math.sqrt(width**2 * variance + noise**2)

    weights, below = np.empty(n), 0.0
    whole = (actual - mean) ** 2 / (variance + noise**2)
    tail = _TAIL / n * sd / math.sqrt(variance + noise**2) / (1.0 + whole) ** 2
    for i in range(n):
        z = (actual - mean - kept * (predicted[i] - mean)) / sd
        weights[i] = (math.exp(-0.5 * z * z) if z * z < 50.0 else 0.0) + tail
        below += z > setting.normals[turn, i]
    found[0, c] = math.log(_total(weights) / n / (sd * math.sqrt(math.tau)))
    found[1, c] = below
    chosen = _resampled(rows, weights, setting.luck[turn, 0])
    if kernel:
        sensed = actual + noise * setting.normals[(turn + 1) % len(setting.luck)]
        _scatter(chosen, rows, 0, width, c, sensed, setting, turn)
    return chosen


@_compiled
def _scatter(
    chosen: np.ndarray,
    rows: np.ndarray,
    first: int,
    width: float,
    c: int,
    sensed: np.ndarray,
    setting: Setting,
    turn: int,
) -> None:
    """Draw from the kernel around each chosen particle, given `sensed` values of channel `c` if there is one.

    An offset from the mean of `rows` is borrowed from a random particle, and so has their covariance.
    """
    n, kept = rows.shape[1], math.sqrt(1.0 - width**2)
    donors = (setting.luck[(turn + 1) % len(setting.luck)] * n).astype(np.uint64)
    mean, variance = _moments(rows[c])
    centred, pull = rows[c] - mean, np.zeros(n)
    if c >= 0:
        gain = width**2 / (width**2 * variance + (setting.noise[c] + _SAME * setting.scales[c]) ** 2)
        for i in range(n):
            pull[i] = gain * (sensed[i] - mean - kept * (chosen[c, i] - mean) - width * centred[donors[i]])
    for r in range(first, len(rows)):
        mean, variance = _moments(rows[r])
        if variance == 0.0 or (setting.whole[r] and variance < 1.0):  # a mode is no amount
            continue
        covariance, luck = (
            _total((rows[r] - mean) * centred) / n,
            setting.luck[(turn + 2 + r) % len(setting.luck)],
        )
        for i in range(n):
            value = (
                mean
                + kept * (chosen[r, i] - mean)
                + width * (rows[r, donors[i]] - mean)
                + covariance * pull[i]
            )
            chosen[r, i] = max(np.floor(value + luck[i]) if setting.whole[r] else value, setting.lowest[r])


@_compiled
def _resampled(rows: np.ndarray, weights: np.ndarray, luck: float) -> np.ndarray:
    """By systematic resampling."""
    n = len(weights)
    parents, gap, parent, reach = np.empty(n, np.uint64), _total(weights) / n, 0, weights[0]
    for i in range(n):
        while reach <= (i + luck) * gap and parent < n - 1:
            parent += 1
            reach += weights[parent]
        parents[i] = parent
    chosen = np.empty_like(rows)
    for r in range(len(rows)):
        for i in range(n):
            chosen[r, i] = rows[r, parents[i]]
    return chosen
