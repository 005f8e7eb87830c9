"""Rejection ABC: Algorithm 1 of Dimitrakakis and Tziortziotis, "Usable ABC Reinforcement Learning"."""

from dataclasses import dataclass

import numpy as np

from abc_agents.inference.abc.distances import euclidean, learned
from abc_agents.inference.abc.experiment import MISFIT, Experiment, Settings
from abc_agents.inference.history import History
from abc_agents.inference.particles import Particles
from abc_agents.simulation.problem import Problem

_FIRST_BATCH = 16  # candidates, where the search may stop early


@dataclass(frozen=True)
class Rejection(Settings):
    """Draws models from the prior, and accepts those whose simulated history has ‖f(h) - f(h')‖ ≤ ε.

    If none is accepted, the result is the nearest `quantile` of the candidates, with a warning.

    Attributes:
        statistic: f. See `Settings`, also for the next two.
        tolerance: ε. By default the `quantile` of a learned distance.
        simulations: The sample limit, N_sam.
        quantile: The share of candidates to accept without a `tolerance`.
        stop_after: The stopping condition τ: stop once so many models are within `tolerance`. The paper's
            Thompson sampling has 1.
    """

    quantile: float = 0.02
    stop_after: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0.0 < self.quantile <= 1.0:
            raise ValueError(f"`quantile` must lie in (0, 1], not {self.quantile!r}.")
        if self.stop_after is not None and (self.stop_after < 1 or self.tolerance is None):
            raise ValueError("`stop_after` must be at least 1, and needs a `tolerance` to accept models by.")

    def fit(
        self,
        problem: Problem,
        history: History,
        rng: np.random.Generator,
        earlier: Particles | None = None,
        budget: int | None = None,
    ) -> Particles:
        """The accepted models, equally weighted."""
        experiment = Experiment(self, problem, history, rng, budget)
        scores, summaries = self._candidates(experiment, rng)
        warnings, tolerance = [], self.tolerance
        if tolerance is None:
            distances, _, misfit = learned(scores, summaries, experiment.observed)
            warnings += [MISFIT] * misfit
        else:
            distances = euclidean(summaries, experiment.observed)
        if tolerance is None or distances.min() > tolerance:
            tolerance = np.quantile(distances, self.quantile, method="higher")
        accepted = np.flatnonzero(distances <= tolerance)
        if self.tolerance is not None and tolerance > self.tolerance:
            warnings.append(
                f"None of {experiment.simulations} simulations came within the tolerance {self.tolerance:g}; "
                f"the nearest was {distances.min():.3g} away. Kept the {len(accepted)} within "
                f"{tolerance:.3g} instead. Raise `tolerance` or `simulations`, or check the prior."
            )
        else:
            accepted = accepted[: self.stop_after]
        return experiment.particles(scores[:, accepted], np.ones(len(accepted)), tolerance, warnings)

    def _candidates(self, experiment: Experiment, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Scores and statistics, in batches that double until the stopping condition or the budget."""
        batches, wanted = [], self.stop_after or np.inf
        size = experiment.budget if self.stop_after is None else _FIRST_BATCH
        while wanted > 0 and (size := min(size, experiment.budget - experiment.simulations)):
            batches.append(experiment.run(rng.standard_normal((experiment.dimension, size))))
            distances = euclidean(batches[-1][1], experiment.observed)
            wanted -= int(np.count_nonzero(distances <= (self.tolerance or 0.0)))
            size *= 2
        experiment.check_some_worked()
        scores, summaries = (np.hstack(part) for part in zip(*batches, strict=True))
        return scores, summaries
