"""Draws from a posterior whose log-likelihood is costly and noisy, by way of a smooth emulator of it.

Each round spends its evaluations where the emulator so far puts a widened posterior, as in Bayesian
optimisation for likelihood-free inference. The emulator is a Gaussian process around a quadratic.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special
from scipy.spatial import distance

from abc_agents.core import Draws
from abc_agents.inference.particles import effective_size
from abc_agents.inference.sampling.laplace import Proposal
from abc_agents.inference.sampling.tempering import resample

Function = Callable[[np.ndarray], np.ndarray]
"""From points, (dimension, n), to a number for each."""

_APPROACHES, _INERTIA, _NEAR = (
    20,
    0.2,
    12.0,
)  # rounds, the share of the last spread kept, and nats below the top
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 16
_ACCURACY = 0.18  # nats: an evaluation's noise over the root of their number
_EMULATORS = 8  # pairs, drawn for the posterior
_CANDIDATES, _FEWEST_EFFECTIVE = 4096, 0.15  # that share of them limits how far one round can move
_REACH = 1.3  # how much wider than the last round's points the candidates are
_WIDENING = 0.3  # the likelihood's power where points are evaluated
_HOPE = (
    2.0  # standard errors added to the emulator there, or chance curvature would narrow the search to nothing
)
_LOCAL = 3.5  # standard deviations beyond the typical radius, from which a point is left out
_ROUGHNESS = 0.1  # of a point's depth below the top: how far the emulator may miss it
_LENGTH, _SIZES, _NOISES = 1.5, (0.0, 1.0, 4.0), np.geomspace(0.3, 20.0, 9)
_MOST_POINTS, _TOLERABLE = 600, 2.0  # the latter in nats of noise


class Space(NamedTuple):
    """Limits and a prior for points. `snap` moves them to the values that the likelihood takes them for."""

    low: np.ndarray
    high: np.ndarray
    log_prior: Function
    snap: Function


def approach(space: Space, evaluate: Function, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Points near the top, by the cross-entropy method. Far from it, no quadratic would fit."""
    size, n = points.shape
    values, spread = evaluate(points), np.diag(points.var(axis=1))
    for _ in range(_APPROACHES):
        order = np.argsort(-(values + space.log_prior(points)))[: n // 3]
        points, values = points[:, order], values[order]
        spread = _INERTIA * spread + (1 - _INERTIA) * np.atleast_2d(np.cov(points))
        # Around each of the best, so that rival peaks are kept, and with the best of all most often.
        centres = points[:, np.array(len(order) * rng.random(n) ** 2, int)]
        fresh = centres + np.linalg.cholesky(spread) @ rng.standard_normal((size, n)) * rng.uniform(
            0.3, 1.0, n
        )
        fresh = fresh.clip(space.low[:, None], space.high[:, None])
        points, values = np.c_[points, fresh], np.r_[values, found := evaluate(fresh)]
        if values.max() - np.median(found) < _NEAR + 2 * size:
            return points[:, np.argsort(-values)[:n]]
    return points[:, np.argsort(-values)[:n]]


def emulate(space: Space, evaluate: Function, points: np.ndarray, rng: np.random.Generator) -> "Emulation":
    """From points near the top, until the rounds have settled and the noise has averaged out."""
    emulation = Emulation(space, points, rng)
    for rounds in range(1, _MOST_ROUNDS + 1):
        emulation.tell(evaluate(emulation.next))
        accurate = emulation.noise < _ACCURACY * np.sqrt(rounds * emulation.round_size)
        if emulation.settled and accurate and rounds >= _FEWEST_ROUNDS:
            break
    return emulation


class Emulation:
    """The points evaluated so far, and where the next should go.

    Attributes:
        settled: Whether the last round found its points to be about where they should be.
        noise: The standard deviation of an evaluation.
    """

    def __init__(self, space: Space, points: np.ndarray, rng: np.random.Generator) -> None:
        self._space, self._rng, self.next, self.settled, self.noise = space, rng, points, False, _TOLERABLE
        self._proposal = _fitted(points, np.full(points.shape[1], 1 / points.shape[1]))
        self._points, self._values = points[:, :0], np.zeros(0)

    @property
    def round_size(self) -> int:
        """Twice as many points as a quadratic has terms, and some."""
        size = len(self._space.low)
        return (size + 1) * (size + 2) + 12

    def tell(self, values: np.ndarray) -> None:
        """Take the log-likelihoods at `next`, and choose the next points."""
        sound = np.isfinite(values)
        values = np.where(sound, values, np.min(values[sound], initial=0.0) - 10.0)
        self._points = np.c_[self._points, self.next][:, -_MOST_POINTS:]
        self._values = np.r_[self._values, values][-_MOST_POINTS:]
        self._emulator = self._emulated()
        points, prior, likelihood, doubts = self._candidates()
        likelihood = likelihood + _HOPE * np.linalg.norm(doubts, axis=1)
        # The noisier the evaluations, the further apart they must lie to show the curvature.
        log_weights = prior + likelihood * _WIDENING / np.clip(self.noise / _TOLERABLE, 1.0, 2.0)

        def surplus(share: float) -> float:
            return effective_size(special.softmax(share * log_weights)) - _FEWEST_EFFECTIVE * len(prior)

        limited = surplus(1.0) < 0  # then it goes only part of the way
        weights = special.softmax(log_weights * (optimize.brentq(surplus, 0.0, 1.0) if limited else 1.0))
        before, self._proposal = self._proposal, _fitted(points, weights)
        shift = np.linalg.solve(before.root, self._proposal.centre - before.centre)
        stretch = np.linalg.svd(np.linalg.solve(before.root, self._proposal.root), compute_uv=False)
        self.settled = not limited and np.abs(shift).max() < 0.7 and np.abs(np.log(stretch)).max() < 0.4
        self.next = points[:, resample(weights, self.round_size, self._rng)]

    def draws(self, n: int) -> tuple[Draws, np.ndarray]:
        """From a mixture of the posteriors that the evaluations allow, and the highest point."""
        parts = []
        for _ in range(_EMULATORS):
            points, prior, likelihood, doubts = self._candidates()
            error = doubts @ self._rng.standard_normal(doubts.shape[1])
            for sign in 1, -1:  # mirrored, so that the mixture's centre stays where it is
                weights = special.softmax(prior + likelihood + sign * error)
                parts.append(points[:, resample(weights, -(-n // (2 * _EMULATORS)), self._rng)])
        best = points[:, (likelihood + self._space.log_prior(points)).argmax()]
        return Draws(self._rng.permutation(np.hstack(parts), axis=1)[:, :n], np.full(n, 1 / n)), best

    def _candidates(self) -> tuple[np.ndarray, ...]:
        """Points, their log-weights under the prior, and what the emulator gives for them."""
        (low, high, log_prior, snap), (centre, root) = self._space, self._proposal
        points, log_share, log_density = Proposal(centre, _REACH * root).draw(
            low, high, _CANDIDATES, self._rng, None
        )
        points = points.clip(low[:, None], high[:, None])
        return (
            points,
            np.maximum(log_prior(points), -1e6) + log_share - log_density,
            *self._emulator(snap(points)),
        )

    def _emulated(self) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """For points, it gives the log-likelihood and a square root of its errors' covariance."""
        centre, root = self._proposal

        def whitened(points: np.ndarray) -> np.ndarray:
            return np.linalg.solve(root, points - centre[:, None]).T

        radii = np.linalg.norm(whitened(self._points), axis=1)
        near = radii < np.sqrt(len(centre)) + _LOCAL
        near[-self.next.shape[1] :] = True
        x, y = (
            whitened(self._space.snap(self._points[:, near])),
            self._values[near] - self._values[near].max(),
        )
        terms, depth = _quadratic(x), -y
        for _ in range(3):  # depths are taken from the fit, since noise in them would bias it
            doubts = np.hypot(self.noise, _ROUGHNESS * depth)
            covariance = np.linalg.inv((terms.T / doubts**2) @ terms + 1e-6 * np.eye(terms.shape[1]))
            coefficients = covariance @ ((terms.T / doubts**2) @ y)
            depth = np.minimum((terms @ coefficients).max() - terms @ coefficients, 10.0 - 2 * y)
        misses, kernel = y - terms @ coefficients, _kernel(x, x)

        def evidence(size: float, noise: float) -> tuple[float, float, np.ndarray]:
            variances = noise**2 + (_ROUGHNESS * depth) ** 2
            if not size:
                return -np.sum(misses**2 / variances + np.log(variances)) / 2, noise, 0 * misses
            factor = linalg.cho_factor(size**2 * kernel + np.diag(variances), check_finite=False)
            solved = linalg.cho_solve(factor, misses, check_finite=False)
            return -misses @ solved / 2 - np.log(np.diag(factor[0])).sum(), noise, size**2 * solved

        tried = (evidence(size, noise) for size in _SIZES for noise in _NOISES)
        _, self.noise, bumps = max(tried, key=lambda found: found[0])

        covariance *= max(np.sum((misses / doubts) ** 2) / max(len(y) - len(coefficients), 1), 1.0)

        values, axes = np.linalg.eigh(covariance[1:, 1:])  # the doubt is of the height above the centre

        def emulator(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            here = _quadratic(at := whitened(points))
            heights = here @ coefficients + (_kernel(at, x) @ bumps if bumps.any() else 0.0)
            return heights, here[:, 1:] @ (axes * np.sqrt(np.abs(values)))

        return emulator


def _fitted(points: np.ndarray, weights: np.ndarray) -> Proposal:
    centre = points @ weights
    offsets = points - centre[:, None]
    covariance = (offsets * weights) @ offsets.T
    return Proposal(centre, np.linalg.cholesky(covariance + 1e-9 * np.diag(np.diag(covariance) + 1e-20)))


def _quadratic(x: np.ndarray) -> np.ndarray:
    first, second = np.triu_indices(x.shape[1])
    return np.c_[np.ones(len(x)), x, x[:, first] * x[:, second]]


def _kernel(x: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.exp(-distance.cdist(x, others, "sqeuclidean") / (2 * _LENGTH**2))
