"""What the likelihoods have in common: each is Gaussian in some errors, with a heavy tail for outliers."""

from typing import Protocol

import numpy as np

from abc_agents.core import Innovations
from abc_agents.inference.history import Episode, History
from abc_agents.simulation.kalman import OUTLIER

REWARD, ENDING, OBSERVED = 0, 1, slice(2, None)
"""The channels of a step's readings."""

READING_COST = 5e-9
"""The nominal seconds that NumPy takes to score one reading."""


class Likelihood(Protocol):
    """Scores parameters, (parameters, lanes), with the logarithms of noise levels, (levels, lanes).

    Attributes:
        floor: The lowest log levels that the data could support. `ceiling` has the highest.
        readings: How many errors one lane has.
        steps: How many model steps it takes.
        cost: Its nominal seconds.
    """

    floor: np.ndarray
    ceiling: np.ndarray
    readings: int
    steps: int
    cost: float

    def residuals(
        self, params: np.ndarray, levels: np.ndarray, extras: np.ndarray | None = None
    ) -> Innovations:
        """Errors and their standard deviations, (times, channels, lanes). `extras` are `Coordinates`'."""


class OneStepLikelihood(Likelihood, Protocol):
    """Predicts each real step from those before it.

    That is what allows the recorded actions to be replayed, even if they were chosen in reaction to noise.
    Each episode has a time for its first observation, and one for each step.
    """

    history: History

    def states(self, params: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """For one lane, the state's mean and standard deviation at each time: (times, 2, state size)."""


def loss(residuals: Innovations) -> np.ndarray:
    """The negative log-likelihood of each lane: Gaussian, with a logarithmic tail for outliers."""
    squares = np.square(residuals.errors / residuals.deviations)
    if (far := squares > OUTLIER**2).any():
        squares[far] = OUTLIER**2 * (1.0 + np.log(squares[far] / OUTLIER**2))
    terms = (0.5 * squares + np.log(residuals.deviations)).reshape(-1, squares.shape[-1])
    total = np.ones(len(terms)) @ terms
    return np.where(np.isfinite(total), total, np.inf)


def discounts(standardised: np.ndarray) -> np.ndarray:
    """The factors by which that tail discounts errors. They are 1 for all but outliers."""
    return OUTLIER / np.maximum(np.abs(standardised), OUTLIER)


def readings(episode: Episode) -> np.ndarray:
    """Reward, ending and observation at each time, shape (steps + 1, channels), with NaN where unknown."""
    outcomes = np.full((len(episode) + 1, 2), np.nan)
    outcomes[1:, ENDING] = 0.0
    outcomes[-1, ENDING] = episode.terminated
    if episode.rewards is not None:
        outcomes[1:, REWARD] = episode.rewards
    return np.hstack([outcomes, episode.observations])
