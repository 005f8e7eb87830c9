"""Weighted draws of a simulator's parameters."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from abc_agents.simulation.gauges import Gauges


@dataclass(frozen=True, eq=False)
class Particles:
    """A sampler's result.

    Attributes:
        values: Parameter sets, shape (parameters, n).
        weights: Shape (n,), summing to 1.
        sensor_noise: The estimated standard deviation on each observed channel, if the sampler has one.
        state_noise: The same for the error that each step adds to each state variable.
        diagnostics: Figures for the summary and the log, such as "simulations" or "tolerance".
        warnings: Reasons not to trust the result. The agent issues them, and the summary repeats them.
        best: The parameter set that predicts best, shape (parameters,), if the sampler found one.
        gauges: How the sensors read, if the data showed that some are not ideal.
    """

    values: np.ndarray
    weights: np.ndarray
    sensor_noise: np.ndarray | None = None
    state_noise: np.ndarray | None = None
    diagnostics: dict[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    best: np.ndarray | None = None
    gauges: Gauges | None = None

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Parameter sets drawn by weight, shape (parameters, n)."""
        return self.values[:, rng.choice(len(self.weights), n, p=self.weights / self.weights.sum())]

    def representatives(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Like `draw`, but the first is the most typical: of many draws, the one nearest their median."""
        draws = self.draw(max(n, 128), rng)
        offsets = (draws - np.median(draws, axis=1, keepdims=True)) / (
            draws.std(axis=1, keepdims=True) + 1e-300
        )
        offsets[np.ptp(draws, axis=1) == 0] = 0.0
        return np.roll(draws, -(offsets**2).sum(axis=0).argmin(), axis=1)[:, :n]

    def quantiles(self, levels: ArrayLike) -> np.ndarray:
        """Weighted quantiles, shape (levels, parameters)."""
        weights = np.broadcast_to(self.weights, self.values.shape)
        return np.quantile(self.values, np.asarray(levels), axis=1, weights=weights, method="inverted_cdf")


def effective_size(weights: np.ndarray) -> float:
    """How many equally weighted draws these weights, which sum to 1, are worth."""
    return float(1.0 / (weights @ weights))
