"""Standard-normal draws in bulk. Compiled, NumPy's generator gives the same numbers three times as fast."""

import numpy as np

from abc_envs.compiled.caching import cached_njit

_DRAWN_AHEAD = 32_768  # handing a generator to compiled code costs as much as some thousands of draws
_CALLS_AHEAD = 64  # at most, so that a small env that is often reseeded wastes few


class Normals:
    """Hands out draws from `rng`, which are made ahead."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._ahead = rng, np.empty(0)

    def take(self, rows: int, columns: int) -> np.ndarray:
        """Fresh draws of this shape."""
        size = rows * columns
        if size > len(self._ahead):
            self._ahead = _draw(self._rng, min(_CALLS_AHEAD * size, max(size, _DRAWN_AHEAD)))
        taken, self._ahead = self._ahead[:size], self._ahead[size:]
        return taken.reshape(rows, columns)


@cached_njit()
def _draw(rng: np.random.Generator, size: int) -> np.ndarray:
    draws = np.empty(size)
    for i in range(size):
        draws[i] = rng.standard_normal()
    return draws
