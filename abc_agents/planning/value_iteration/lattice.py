"""A grid over one to three state variables, with uneven spacing: where its nodes go, and interpolation."""

from dataclasses import dataclass

import numpy as np

from abc_agents.simulation.rows import wrap_angles
from abc_envs.compiled import cached_njit


@dataclass(frozen=True, eq=False)
class Lattice:
    """Nodes at every combination of some positions on each axis, numbered with the last axis fastest.

    Attributes:
        positions: Each axis's ascending positions, one axis after another.
        shape: How many each axis has, at least two.
        periodic: The axes that are angles. They run from -pi to pi.
    """

    positions: np.ndarray
    shape: np.ndarray
    periodic: tuple[int, ...]

    @classmethod
    def of(cls, axes: list[np.ndarray], periodic: tuple[int, ...]) -> Lattice:
        """The lattice with these positions on each axis."""
        return cls(np.concatenate(axes), np.array([len(axis) for axis in axes]), periodic)

    @property
    def axes(self) -> list[np.ndarray]:
        return np.split(self.positions, np.cumsum(self.shape)[:-1])

    @property
    def strides(self) -> np.ndarray:
        """How much a node's number grows with one step along each axis."""
        return np.prod(self.shape) // np.cumprod(self.shape)

    def nodes(self) -> np.ndarray:
        """Every node's state, shape (state size, nodes)."""
        return np.array(np.meshgrid(*self.axes, indexing="ij")).reshape(len(self.shape), -1)

    def locate(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first node of each state's cell, (n,), and how far across it the state lies, (n, state size).

        A state outside the lattice counts as the nearest one inside.
        """
        return _locate(self.positions, self.shape, self._wrapped(states))

    def interpolate(self, table: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Blend the rows of a float32 `table`, (nodes, k), at each state. The result has shape (n, k)."""
        return _interpolate(table, self.positions, self.shape, self._wrapped(states))

    def _wrapped(self, states: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(wrap_angles(states, self.periodic) if self.periodic else states, float)


def place_nodes(count: int, groups: list[tuple[np.ndarray, float, float]]) -> np.ndarray:
    """About `count` ascending positions that span some samples, and crowd where they do.

    Args:
        count: How many positions.
        groups: For each group of samples: the samples, its share of the positions, and its evenness.
            An evenness of 1 spreads the share uniformly, and 0 follows the samples' density.
    """
    knots = [np.unique(np.quantile(samples, np.linspace(0.0, 1.0, 33))) for samples, _, _ in groups]
    every = np.unique(np.concatenate(knots))
    if len(every) == 1:
        return every + np.array([0.0, 1.0 + abs(every[0])])
    cumulative = np.zeros(len(every))
    for own, (_, share, evenness) in zip(knots, groups, strict=True):
        if len(own) > 1:
            weights = np.concatenate([[0.0], np.cumsum(np.diff(own) ** evenness)])
            cumulative += share * np.interp(every, own, weights / weights[-1])
    cumulative += np.linspace(0.0, 1e-9, len(every))  # so that it rises strictly, and can be inverted
    return np.unique(np.interp(np.linspace(0.0, cumulative[-1], count), cumulative, every))


@cached_njit(error_model="numpy")
def _locate(positions: np.ndarray, shape: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    corners, fractions = np.empty(states.shape[1], np.int32), np.empty(states.shape[::-1], np.float32)
    for i in range(len(corners)):
        first = corner = 0
        for d in range(len(shape)):
            x, below, span = states[d, i], first, shape[d] - 1
            while span > 1:
                half = span >> 1
                below += half * (positions[below + half] <= x)
                span -= half
            fraction = (x - positions[below]) / (positions[below + 1] - positions[below])
            fractions[i, d] = 1.0 if fraction > 1.0 else fraction if fraction > 0.0 else 0.0  # NaN gives 0
            corner = corner * shape[d] + below - first
            first += shape[d]
        corners[i] = corner
    return corners, fractions


@cached_njit()
def _interpolate(
    table: np.ndarray, positions: np.ndarray, shape: np.ndarray, states: np.ndarray
) -> np.ndarray:
    corners, fractions = _locate(positions, shape, states)
    blend = np.zeros((len(corners), table.shape[1]))
    for i in range(len(corners)):
        for vertex in range(1 << len(shape)):
            offset, weight = 0, 1.0
            for d in range(len(shape)):
                far = (vertex >> d) & 1
                offset = offset * shape[d] + far
                weight *= fractions[i, d] if far else 1.0 - fractions[i, d]
            for k in range(table.shape[1]):
                blend[i, k] += weight * table[corners[i] + offset, k]
    return blend
