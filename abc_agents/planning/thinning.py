"""Thins a cloud of states to one in each cell, which lets a search cover a region at a fixed cost."""

import math

import numpy as np

from abc_agents.simulation.rows import wrapped
from abc_envs.compiled import cached_njit

_FILLED = 4  # a cloud seldom fills more dimensions, however many the state has
_FINEST = 4.0  # divisions of an axis for each state to keep; enough even if the cloud is a line


class Thinner:
    """Keeps about `width` states of each cloud in turn, adapting the size of the cells as clouds change."""

    def __init__(self, width: int, periodic: tuple[int, ...], state_size: int) -> None:
        self._width = width
        self._angles = np.isin(np.arange(state_size), periodic)
        self._divisions = 2.0 * width ** (1 / state_size)
        self._rate = 1 / min(state_size, _FILLED)

    def __call__(self, states: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The columns of `states` to keep: in each cell, the one with the highest score.

        A tie goes to the state farthest from the cloud's centre, because the quickest way to anywhere
        runs along the edge of the reachable region. A score of minus infinity is never kept.
        """
        states = np.ascontiguousarray(states)  # or Numba would compile again for each layout
        while True:
            kept = _best_in_cells(states, scores, self._angles, self._divisions)
            # A small cloud says little of the right size, unless most of it has fallen into the same cells.
            if len(scores) > min(self._width, 2 * len(kept)):
                change = (self._width / max(len(kept), 1)) ** self._rate
                self._divisions = min(self._divisions * change, _FINEST * self._width)
            if len(kept) <= 2 * self._width:
                return kept


@cached_njit(error_model="numpy")
def _best_in_cells(
    states: np.ndarray, scores: np.ndarray, angles: np.ndarray, divisions: float
) -> np.ndarray:
    size, n = states.shape
    keys, reach, row = np.empty(n, np.intp), np.empty(n), np.empty(n)
    for i in range(n):
        keys[i], reach[i] = 0, 0.0
    for d in range(size):
        low, high, angle = math.inf, -math.inf, angles[d]
        for i in range(n):
            row[i] = x = wrapped(states[d, i]) if angle else states[d, i]
            if scores[i] > -math.inf:
                low, high = x if x < low else low, x if x > high else high
        if high > low:
            per_span = 1.0 / (high - low)
            for i in range(n):
                share = (row[i] - low) * per_span
                keys[i] = keys[i] * 1_000_003 + int(share * divisions)
                reach[i] += (share - 0.5) * (share - 0.5)

    slots = 16  # of a hash table from a cell's key to its place in `kept`
    while slots < 2 * n:
        slots *= 2
    table, kept, count = np.empty(slots, np.intp), np.empty(n, np.intp), 0
    for slot in range(slots):
        table[slot] = -1
    for i in range(n):
        if scores[i] > -math.inf:
            slot = (keys[i] * 0x2545F4914F6CDD1D >> 32) & (slots - 1)
            while table[slot] >= 0 and keys[kept[table[slot]]] != keys[i]:
                slot = (slot + 1) & (slots - 1)
            if table[slot] < 0:
                table[slot], kept[count] = count, i
                count += 1
            rival = kept[table[slot]]
            if scores[i] > scores[rival] or (scores[i] == scores[rival] and reach[i] > reach[rival]):
                kept[table[slot]] = i
    return kept[:count]
