"""What the agent believes about the simulator's parameters, as users see it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from abc_agents.inference.history import History
from abc_agents.inference.particles import Particles
from abc_agents.inference.summary import summarise
from abc_agents.simulation.problem import Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PosteriorWarning(UserWarning):
    """There is a reason not to trust the posterior, such as a simulator that does not fit the data."""


class Posterior:
    """The posterior over a simulator's parameters, given the real steps so far.

    Attributes:
        particles: The weighted draws behind it, with the sampler's diagnostics and warnings.
    """

    def __init__(self, problem: Problem, history: History, particles: Particles, seed: int) -> None:
        self.problem, self.history, self.particles = problem, history, particles
        self._rng = np.random.default_rng(seed)

    def sample(self, n: int, seed: int | None = None) -> dict[str, np.ndarray]:
        """`n` joint draws, by parameter name. Known parameters are included, as constants."""
        rng = self._rng if seed is None else np.random.default_rng(seed)
        draws = self.particles.draw(n, rng) if self.history else self.problem.prior.sample(n, rng)
        return self.problem.prior.by_name(draws)

    def mean(self) -> dict[str, float]:
        """Each parameter's mean. On a ridge the means need not fit the data together, as draws do."""
        means = self.particles.values @ self.particles.weights
        return self.problem.prior.by_name(means.tolist())

    def best(self) -> dict[str, float]:
        """The one parameter set that predicts best. Unlike the means, it fits the data even on a ridge."""
        if (best := self.particles.best) is None:  # then the most typical draw
            best = self.particles.representatives(1, np.random.default_rng(0))[:, 0]
        return self.problem.prior.by_name(best.tolist())

    def interval(self, mass: float = 0.9) -> dict[str, tuple[float, float]]:
        """Each parameter's central credible interval."""
        if not 0 < mass <= 1:
            raise ValueError(f"`mass` is a probability, such as 0.9, not {mass}.")
        low, high = self.particles.quantiles([(1 - mass) / 2, (1 + mass) / 2]).tolist()
        return self.problem.prior.by_name(zip(low, high, strict=True))

    @property
    def misfit(self) -> bool:
        """Whether the simulator was found not to fit the data."""
        return bool(self.particles.diagnostics.get("misfit"))

    def summary(self, truth: dict[str, float] | None = None) -> str:
        """A table of prior against posterior, then what the data could not tell and any reason for doubt.

        Args:
            truth: Values to show alongside, if you know them.
        """
        self.problem.prior.check_names(truth or ())
        return summarise(self.problem, self.particles, sum(map(len, self.history)), truth)

    def plot(self, truth: dict[str, float] | None = None) -> Figure:
        """Prior against posterior, the strongest trade-off, and forecasts against real steps."""
        from abc_agents.inference.plots import plot_posterior  # Matplotlib is slow to import

        self.problem.prior.check_names(truth or ())
        return plot_posterior(self.problem, self.history, self.particles, truth or {})

    def __repr__(self) -> str:
        return self.summary()
