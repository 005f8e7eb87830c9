"""Forecasts of a log's missing readings, as users see them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from abc_agents.inference.history import History, split_inputs
from abc_agents.inference.particles import Particles
from abc_agents.inference.prediction import SCORES, predict
from abc_agents.simulation.problem import Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Forecast:
    """A log with its missing readings predicted. What was read stays as it is, with a band of no width.

    Attributes:
        mean: Shape (rows, channels).
        readings: The log's own, in the same shape.
        names: The channels'.
        index: The log's pandas index, or the rows' numbers.
    """

    def __init__(
        self,
        problem: Problem,
        particles: Particles,
        history: History,
        log: History,
        seed: int,
        index: Any = None,
    ) -> None:
        if not problem.model.rewindable:
            raise ValueError("Forecasts need a simulator whose state can be set: see `from_env`.")
        channels = problem.model.channels
        self.readings = np.vstack([episode.observations for episode in log])
        self.names = channels.names or tuple(map(channels.label, channels.measured))
        self.index = np.arange(len(self.readings)) if index is None else index
        self._measured, self._missing = channels.measured, np.isnan(self.readings)
        both = split_inputs(problem, history), split_inputs(problem, log)
        with np.errstate(all="ignore"):  # a few paths may break down
            means, self._quantiles = predict(problem, particles, *both, np.random.default_rng(seed))
        self.mean = self._filled(means)

    def interval(self, mass: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central band that should hold this share of the readings, noise and all."""
        if not 0 < mass < 1:
            raise ValueError(f"`mass` is a probability, such as 0.9, not {mass}.")

        def edge(score: float) -> np.ndarray:
            place = np.interp(score, SCORES, np.arange(len(SCORES)))
            below = min(int(place), len(SCORES) - 2)
            lower, upper = self._quantiles[:, below], self._quantiles[:, below + 1]
            return self._filled(lower + (place - below) * (upper - lower))

        return edge(special.ndtri(0.5 - mass / 2)), edge(special.ndtri(0.5 + mass / 2))

    def plot(self, mass: float = 0.9) -> Figure:
        """A panel for each measured channel: its readings, and the forecast with its band."""
        from abc_agents.inference.plots import plot_forecast  # Matplotlib is slow to import

        return plot_forecast(self, self._measured, mass)

    def _filled(self, values: np.ndarray) -> np.ndarray:
        filled = self.readings.copy()
        filled[self._missing] = values
        return filled
