"""Helpers for writing physics. Like a step function, each is plain Python that also compiles."""

import math

TURNS_PER_RADIAN = 1.0 / math.tau
_SQRT_HALF = math.sqrt(0.5)


def clip(x: float, low: float, high: float) -> float:
    """Limit `x` to [low, high]."""
    return low if x < low else high if x > high else x


def wrap(angle: float) -> float:
    """The same angle in [-pi, pi). Unlike `%`, this vectorises."""
    return angle - math.tau * math.floor(angle * TURNS_PER_RADIAN + 0.5)


def uniform(draw: float, low: float, high: float) -> float:
    """Turn a standard-normal draw into a uniform one on [low, high]."""
    return low + (high - low) * 0.5 * (1.0 + math.erf(draw * _SQRT_HALF))
