"""SMC-ABC: Algorithm 1, with candidates proposed where earlier generations were accepted.

Each generation lowers the tolerance as far as the simulations so far allow. None is thrown away: together
they are a sample from the mixture of all proposals, which importance weights turn into one from the prior.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from abc_agents.inference.abc.distances import euclidean, learned
from abc_agents.inference.abc.experiment import MISFIT, Experiment, Settings
from abc_agents.inference.history import History
from abc_agents.inference.particles import Particles
from abc_agents.simulation.problem import Problem

_GENERATIONS, _SMALLEST_GENERATION = 8, 150
_FEWEST_PARTICLES = 100
_IMPLAUSIBLE = 1e-4  # the share of the latest proposal that lies beyond the candidates still regressed on
_ADJUSTED, _PLAIN = 5, 4  # one in so many is accepted: of those, or of a generation under a tolerance
_WORST_SHRINKAGE = 0.65


class _Gaussian(NamedTuple):
    """A proposal for scores, by its principal axes."""

    mean: np.ndarray  # (dimension, 1)
    axes: np.ndarray  # (dimension, dimension), in columns
    deviations: np.ndarray  # (dimension, 1)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.mean + self.axes @ (self.deviations * rng.standard_normal((len(self.mean), n)))

    def squared_radii(self, scores: np.ndarray) -> np.ndarray:
        return np.sum((self.axes.T @ (scores - self.mean) / self.deviations) ** 2, axis=0)

    def log_density(self, scores: np.ndarray) -> np.ndarray:
        return -0.5 * self.squared_radii(scores) - np.log(self.deviations).sum()


@dataclass(frozen=True)
class SMC(Settings):
    """Sequential Monte Carlo ABC with an adaptive tolerance. See `Settings` for the arguments.

    With a `tolerance` it approximates the same posterior as `Rejection`, and stops on reaching it. Without
    one it spends its budget, learns the distance and adjusts the particles by regression.
    """

    def fit(
        self,
        problem: Problem,
        history: History,
        rng: np.random.Generator,
        earlier: Particles | None = None,
        budget: int | None = None,
    ) -> Particles:
        """Weighted particles at the lowest tolerance reached."""
        experiment = Experiment(self, problem, history, rng, budget)
        dimension, budget = experiment.dimension, experiment.budget
        generations = int(np.clip(budget // _SMALLEST_GENERATION, 1, _GENERATIONS))
        proposals = [_Gaussian(np.zeros((dimension, 1)), np.eye(dimension), np.ones((dimension, 1)))]
        scores, summaries = np.empty((dimension, 0)), np.empty((len(experiment.observed), 0))
        warnings: list[str] = []

        for left in range(generations, 0, -1):
            size = (budget - experiment.simulations) // left
            new_scores, new_summaries = experiment.run(proposals[-1].sample(size, rng))
            experiment.check_some_worked()
            scores, summaries = np.hstack([scores, new_scores]), np.hstack([summaries, new_summaries])
            if self.tolerance is None:
                # A regression fits best over a small region, so forget what has become implausible.
                near = proposals[-1].squared_radii(scores) <= special.chdtri(max(dimension, 1), _IMPLAUSIBLE)
                distances, adjusted, misfit = learned(
                    scores[:, near], summaries[:, near], experiment.observed
                )
                # Adjustment extrapolates badly, and might move a particle to where the simulator fails.
                candidates = scores[:, near] if misfit or new_scores.shape[1] < size else adjusted
                tolerance = _lowest_tolerance(distances, len(distances) // _ADJUSTED)
                warnings, done = [MISFIT] * misfit, misfit
            else:
                distances, candidates = euclidean(summaries, experiment.observed), scores
                tolerance = max(_lowest_tolerance(distances, size // _PLAIN), self.tolerance)
                done = tolerance == self.tolerance
            accepted = candidates[:, distances <= tolerance]
            weights = _importance(accepted, proposals)
            if done or not dimension:
                break
            proposals.append(_next_proposal(accepted, weights))

        if self.tolerance is not None and tolerance > self.tolerance:
            warnings.append(
                f"{experiment.simulations} simulations reached a tolerance of {tolerance:.3g}, not the "
                f"{self.tolerance:g} asked for. Raise `tolerance` or `simulations`, or check the prior."
            )
        return experiment.particles(accepted, weights, tolerance, warnings)


def _lowest_tolerance(distances: np.ndarray, particles: int) -> float:
    """The one that accepts so many, or enough to describe a distribution."""
    count = max(particles, min(_FEWEST_PARTICLES, (len(distances) + 1) // 2))
    return float(np.sort(distances)[:count][-1])


def _importance(scores: np.ndarray, proposals: list[_Gaussian]) -> np.ndarray:
    """The prior over the mixture of proposals, normalised. The prior is the first, which bounds the ratio."""
    densities = np.array([proposal.log_density(scores) for proposal in proposals])
    weights = special.softmax(densities[0] - special.logsumexp(densities, axis=0))
    # The largest √n are levelled, or one stray particle could pass for the whole posterior.
    weights = np.minimum(weights, np.sort(weights)[-math.isqrt(len(weights))])
    return weights / weights.sum()


def _next_proposal(scores: np.ndarray, weights: np.ndarray) -> _Gaussian:
    """At least twice the particles' variance where the data has narrowed it, and the prior's where not."""
    mean = scores @ weights[:, None]
    variances, axes = np.linalg.eigh((scores - mean) * weights @ (scores - mean).T)
    if len(weights) <= 2 * len(mean):  # too few to say anything of the spread
        variances = np.ones_like(variances)
    # A sample understates its narrowest directions, by the lower edge of the Marchenko-Pastur law.
    factor = max(2.0, (1.0 - min(math.sqrt(len(mean) * (weights @ weights)), _WORST_SHRINKAGE)) ** -2)
    variances = np.maximum(variances, 1e-14)
    widened = np.maximum(variances, factor * variances / (1.0 + (factor - 1.0) * variances))
    return _Gaussian(mean, axes, np.sqrt(widened)[:, None])
