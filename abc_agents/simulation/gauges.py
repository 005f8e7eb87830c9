"""How real sensors fall short of reading a value plus noise of a fixed size."""

from typing import NamedTuple

import numpy as np


class Gauges(NamedTuple):
    """For each measured channel, shape (channels,).

    Attributes:
        step: What readings are rounded to, or 0.
        low: A reading at this limit only says that the value is no higher. `high` is the other limit.
        growth: The noise at a value x is its level times `hypot(1, growth * x)`.
        held: 1 where a reading that repeats the last is no new reading.
    """

    step: np.ndarray
    low: np.ndarray
    high: np.ndarray
    growth: np.ndarray
    held: np.ndarray

    @classmethod
    def ideal(cls, channels: int) -> Gauges:
        return cls(*(np.full(channels, value) for value in (0.0, -np.inf, np.inf, 0.0, 0.0)))

    @property
    def censoring(self) -> np.ndarray:
        """Which channels may give a range of values, rather than one."""
        return (self.step > 0) | np.isfinite(self.low) | np.isfinite(self.high)

    @property
    def crude(self) -> bool:
        return bool(self.censoring.any() or self.growth.any() or self.held.any())

    def fresh(self, readings: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Readings, (..., channels), with NaN for those that are only held over from `before`."""
        return np.where((readings == before) & (self.held > 0), np.nan, readings)
