"""The matrix adaptation evolution strategy (Beyer and Sendhoff, 2017), which maximises any score.

It is CMA-ES with the root of the covariance updated directly, so that nothing has to be decomposed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_MOST_ADAPTED = 500  # dimensions; a larger matrix takes more generations to learn than any search has
_MOST_GROWTH = 2.0  # of the step in a generation
_WIDENING = 1.3  # of the step, when all scores tie and there is nothing to climb


@dataclass(frozen=True, eq=False)
class Evolution:
    """A Gaussian over candidates, which are `mean + step * root @ z` for standard-normal `z`.

    Attributes:
        root: None where there are too many dimensions for it to be adapted.
        path: A fading sum of the mean's moves. It grows long if they agree, and the step then grows too.
    """

    mean: np.ndarray
    step: float
    root: np.ndarray | None
    path: np.ndarray

    @classmethod
    def around(cls, mean: np.ndarray, step: float) -> Evolution:
        n = len(mean)
        return cls(mean, step, np.eye(n) if n <= _MOST_ADAPTED else None, np.zeros(n))

    def advanced(
        self, score: Callable[[np.ndarray], np.ndarray], population: int, rng: np.random.Generator
    ) -> Evolution:
        """The next generation. Only the order of scores matters, and NaN comes last.

        Args:
            score: Of candidates, (dimension, population), with shape (population,).
        """
        n = len(self.mean)
        draws = rng.standard_normal((n, population))
        moves = draws if self.root is None else self.root @ draws
        scores = score(self.mean[:, None] + self.step * moves)
        if (scores == scores[0]).all():
            return Evolution(self.mean, _WIDENING * self.step, self.root, self.path)

        order = np.argsort(-scores, kind="stable")
        elite, ahead = order[: population // 2], scores > scores[order[population // 2]]
        if ahead.any():  # a few finds must not be outvoted by a plateau
            elite = elite[ahead[elite]]
        draws, moves = draws[:, elite], moves[:, elite]
        weights = np.log((population + 1) / 2) - np.log(1 + np.arange(len(elite)))
        weights /= weights.sum()
        # The learning rates are the standard ones of CMA-ES.
        parents = 1 / (weights @ weights)
        fading = (parents + 2) / (n + parents + 5)
        by_path = 2 / ((n + 1.3) ** 2 + parents)
        by_elite = min(1 - by_path, 2 * (parents - 2 + 1 / parents) / ((n + 2) ** 2 + parents))

        path = (1 - fading) * self.path + np.sqrt(parents * fading * (2 - fading)) * (draws @ weights)
        root = self.root
        if root is not None:
            learnt = by_path * np.outer(root @ path, path) + by_elite * (moves * weights) @ draws.T
            root = (1 - (by_path + by_elite) / 2) * root + learnt / 2
        step = self.step * min(np.exp(fading / 2 * (path @ path / n - 1)), _MOST_GROWTH)
        return Evolution(self.mean + self.step * (moves @ weights), float(step), root, path)
