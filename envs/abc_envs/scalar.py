"""Helpers for writing physics. Like a step function, each is plain Python that also compiles."""

import math

TURNS_PER_RADIAN = 1.0 / math.tau
_SQRT_HALF = math.sqrt(0.5)
_SMALL_VARIANCE, _FAR_DRAW = 0.5, 3.0  # the expansion's error is known from the one, and up to the other
_LARGE_VARIANCE = 200.0  # from here on, it gives each count's chance to within 1e-5 even where unsure
_TAIL, _NEGLIGIBLE = 7.0, 1e-16  # standard deviations, and a chance


def clip(x: float, low: float, high: float) -> float:
    """Limit `x` to [low, high]."""
    return low if x < low else high if x > high else x


def wrap(angle: float) -> float:
    """The same angle in [-pi, pi). Unlike `%`, this vectorises."""
    return angle - math.tau * math.floor(angle * TURNS_PER_RADIAN + 0.5)


def uniform(draw: float, low: float, high: float) -> float:
    """Turn a standard-normal draw into a uniform one on [low, high]."""
    return low + (high - low) * 0.5 * (1.0 + math.erf(draw * _SQRT_HALF))


def poisson(draw: float, rate: float) -> float:
    """Turn a standard-normal draw into a Poisson count with this mean. A larger draw never gives fewer."""
    if not rate > 0.0:
        return 0.0 if rate <= 0.0 else math.nan
    count = _nearly_normal(draw, rate, 0.0)
    if count >= 0.0:
        return count
    count = _lowest(rate, rate)
    mass = math.exp(count * math.log(rate) - rate - math.lgamma(count + 1.0)) if count else math.exp(-rate)
    left = uniform(draw, 0.0, 1.0) - mass
    while left > 0.0 and (mass > _NEGLIGIBLE or count < rate):
        count += 1.0
        mass *= rate / count
        left -= mass
    return count


def binomial(draw: float, n: float, p: float) -> float:
    """The same for the successes in `n` trials. `n` is rounded, and `p` is kept within [0, 1]."""
    if not (abs(n) < math.inf and p == p):
        return math.nan
    trials = float(round(n))
    if trials <= 0.0 or p <= 0.0 or p >= 1.0:
        return max(trials, 0.0) if p >= 1.0 else 0.0
    return trials - _successes(-draw, trials, 1.0 - p) if p > 0.5 else _successes(draw, trials, p)


def _successes(draw: float, trials: float, p: float) -> float:
    """For p up to a half, so that there are few to count."""
    mean, odds = trials * p, p / (1.0 - p)
    count = _nearly_normal(draw, mean, p)
    if count >= 0.0:
        return min(count, trials)
    count, log_mass = _lowest(mean, mean * (1.0 - p)), trials * math.log1p(-p)
    if count:
        log_mass += count * math.log(odds) + math.lgamma(trials + 1.0)
        log_mass -= math.lgamma(count + 1.0) + math.lgamma(trials - count + 1.0)
    mass = math.exp(log_mass)
    left = uniform(draw, 0.0, 1.0) - mass
    while left > 0.0 and count < trials and (mass > _NEGLIGIBLE or count < mean):
        mass *= odds * (trials - count) / (count + 1.0)
        count += 1.0
        left -= mass
    return count


def _lowest(mean: float, variance: float) -> float:
    """The count from which to add up chances. Below it there are next to none."""
    return float(max(math.floor(mean - _TAIL * math.sqrt(variance)), 0))


def _nearly_normal(draw: float, mean: float, p: float) -> float:
    """The count by Cornish and Fisher's expansion, or -1 where that lies within its error of another count.

    Few draws are left to be added up. The idea is Giles's. A Poisson count has `p` = 0.
    """
    variance, square, pq = mean * (1.0 - p), draw * draw, p * (1.0 - p)
    if variance < _SMALL_VARIANCE:
        return -1.0
    sd, inverse = math.sqrt(variance), 1.0 / variance
    tails = (14.0 * pq - 2.0 - (1.0 + 2.0 * pq) * square) * inverse * (1.0 / 72.0)
    level = mean + 0.5 + sd * draw * (1.0 + tails) + (1.0 - 2.0 * p) * (square - 1.0) * (1.0 / 6.0)
    count, error = float(math.floor(level)), (4.0 + square * (2.0 + square)) * inverse * (1.0 / 160.0)
    sure = abs(level - count - 0.5) < 0.5 - error and square < _FAR_DRAW**2
    return max(count, 0.0) if sure or variance > _LARGE_VARIANCE else -1.0
