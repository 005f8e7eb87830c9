"""A generator whose draws are dictated, so that a black box's randomness becomes a model's `noise`."""

import math
from typing import Any

import numpy as np
from scipy import special


class DictatedDraws(np.random.Generator):
    """Serves normal and uniform draws from `noise`, and zeros past its end.

    Attributes:
        used: How many draws have been asked for since `dictate`.
    """

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(0))
        self.dictate(np.zeros(0))

    def dictate(self, noise: np.ndarray) -> None:
        self._noise, self.used = noise, 0

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        count = 1 if size is None else math.prod(np.atleast_1d(size))
        draws, given = np.zeros(count, dtype), self._noise[self.used : self.used + count]
        draws[: len(given)] = given
        self.used += count
        return float(draws[0]) if size is None else draws.reshape(size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return np.add(loc, np.multiply(scale, self.standard_normal(_shape(size, loc, scale))))

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return special.ndtr(self.standard_normal(size, dtype))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return np.add(low, np.subtract(high, low) * self.random(_shape(size, low, high)))


def _shape(size: Any, *arguments: Any) -> Any:
    return size if size is not None else np.broadcast(*arguments).shape or None
