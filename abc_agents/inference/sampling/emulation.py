"""Draws from a posterior whose log-likelihood is costly and noisy, by way of a smooth emulator of it.

Each round spends its evaluations where the emulator so far puts a widened posterior, as in Bayesian
optimisation for likelihood-free inference. The noisier the evaluations, the wider they are spread.
A longer log is noisier but also more nearly quadratic, so it needs no more of them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from abc_agents.core import Draws
from abc_agents.inference.particles import effective_size
from abc_agents.inference.sampling.kriging import fit_surface
from abc_agents.inference.sampling.laplace import Proposal
from abc_agents.inference.sampling.tempering import resample

Function = Callable[[np.ndarray], np.ndarray]
"""From points, (dimension, n), to a number for each."""

_APPROACHES = 20
_INERTIA, _NEAR = 0.2, 12.0  # the share of the last spread that is kept, and nats below the top
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 16
_ACCURACY = 0.3  # the emulator's error across the posterior, in nats for each dimension
_EMULATORS = 8  # pairs, drawn for the posterior
_CANDIDATES, _FEWEST_EFFECTIVE = 1024, 0.15  # for each dimension. That share limits how far a round can move
_REACH = 1.3  # how much wider than the last round's points the candidates are
_WIDENING, _TOLERABLE = 0.3, 1.5  # the likelihood's power where points are evaluated, up to this much noise
_HOPE = 2.0  # standard errors added there, or chance curvature would narrow the search to nothing
_LOCAL = 3.5  # standard deviations beyond the typical radius, from which a point is left out
_MOST_POINTS = 1000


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
        moves = np.linalg.cholesky(spread) @ rng.standard_normal((size, n)) * rng.uniform(0.3, 1.0, n)
        fresh = (centres + moves).clip(space.low[:, None], space.high[:, None])
        points, values = np.c_[points, fresh], np.r_[values, found := evaluate(fresh)]
        if values.max() - np.median(found) < _NEAR + 2 * size:
            break
    return points[:, np.argsort(-values)[:n]]


def emulate(space: Space, evaluate: Function, points: np.ndarray, rng: np.random.Generator) -> Emulation:
    """From points near the top, until the rounds have settled and the noise has averaged out."""
    emulation = Emulation(space, points, rng)
    for rounds in range(1, _MOST_ROUNDS + 1):
        emulation.tell(evaluate(emulation.next))
        if rounds >= _FEWEST_ROUNDS and emulation.settled and emulation.error() < _ACCURACY:
            break
    return emulation


class _Candidates(NamedTuple):
    """Points, their log-weights under the prior, and what the emulator gives for them."""

    points: np.ndarray
    prior: np.ndarray
    heights: np.ndarray
    doubts: np.ndarray

    def doubts_about(self, weights: np.ndarray) -> np.ndarray:
        """The standard errors of the heights above their weighted mean."""
        return np.linalg.norm(self.doubts - weights @ self.doubts, axis=1)


class Emulation:
    """The points evaluated so far, and where the next should go.

    Attributes:
        settled: Whether the last round found its points to be about where they should be.
        noise: The standard deviation of an evaluation.
    """

    def __init__(self, space: Space, points: np.ndarray, rng: np.random.Generator) -> None:
        self._space, self._rng, self.settled, self.noise = space, rng, False, _TOLERABLE
        self._proposal = _fitted(points, np.full(points.shape[1], 1 / points.shape[1]))
        self.next, self._points, self._values = points, points[:, :0], np.zeros(0)

    def tell(self, values: np.ndarray) -> None:
        """Take the log-likelihoods at `next`, and choose the next points."""
        sound, size = np.isfinite(values), len(self.next)
        values = np.where(sound, values, np.min(values[sound], initial=0.0) - 10.0)
        self._points = np.c_[self._points, self.next][:, -_MOST_POINTS:]
        self._values = np.r_[self._values, values][-_MOST_POINTS:]
        before = self._frame = self._proposal
        near = np.linalg.norm(self._whitened(self._points), axis=1) < np.sqrt(size) + _LOCAL
        near[-len(values) :] = True
        x = self._whitened(self._space.snap(self._points[:, near]))
        self._surface = fit_surface(x, self._values[near], self.noise)
        self.noise = self._surface.noise

        found, power = self._candidates(before), _WIDENING / max(self.noise / _TOLERABLE, 1.0) ** 2
        hope = _HOPE * found.doubts_about(special.softmax(found.prior + found.heights))
        weights, arrived = _part_way(found.prior + power * (found.heights + hope))
        self._proposal = _fitted(found.points, weights)
        shift = np.linalg.solve(before.root, self._proposal.centre - before.centre)
        stretch = np.linalg.svd(np.linalg.solve(before.root, self._proposal.root), compute_uv=False)
        self.settled = arrived and np.abs(shift).max() < 0.7 and np.abs(np.log(stretch)).max() < 0.4
        # Twice as many as a quadratic has terms, and some.
        self.next = found.points[:, resample(weights, (size + 1) * (size + 2) + 12, self._rng)]

    def error(self) -> float:
        """How unsure the emulator is across the posterior: about the error of a mean, in its deviations."""
        found = self._posterior()
        weights = special.softmax(found.prior + found.heights)
        return float(np.sqrt(weights @ found.doubts_about(weights) ** 2 / len(found.points)))

    def draws(self, n: int) -> tuple[Draws, np.ndarray]:
        """From a mixture of the posteriors that the evaluations allow, and the highest point."""
        (points, prior, heights, doubts), parts = self._posterior(), []
        for error in self._rng.standard_normal((_EMULATORS, doubts.shape[1])) @ doubts.T:
            # Mirrored, so that the mixture's centre stays where it is.
            parts += [special.softmax(prior + heights + sign * error) for sign in (1, -1)]
        chosen = self._rng.permutation(resample(np.mean(parts, axis=0), n, self._rng))
        best = points[:, (heights + self._space.log_prior(points)).argmax()]
        return Draws(points[:, chosen], np.full(n, 1 / n)), best

    def _posterior(self) -> _Candidates:
        """Candidates for the emulated posterior itself, by adaptive importance sampling."""
        proposal = self._proposal
        for _ in range(_APPROACHES):
            found = self._candidates(proposal)
            weights, arrived = _part_way(found.prior + found.heights)
            proposal = _fitted(found.points, weights)
            if arrived:
                break
        return self._candidates(proposal)

    def _candidates(self, proposal: Proposal) -> _Candidates:
        (low, high, log_prior, snap), (centre, root) = self._space, proposal
        wider, n = Proposal(centre, _REACH * root), _CANDIDATES * len(low)
        points, log_share, log_density = wider.draw(low, high, n, self._rng, None)
        points = points.clip(low[:, None], high[:, None])
        prior = np.maximum(log_prior(points), -1e6) + log_share - log_density
        return _Candidates(points, prior, *self._surface(self._whitened(snap(points))))

    def _whitened(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self._frame.root, points - self._frame.centre[:, None]).T


def _part_way(log_weights: np.ndarray) -> tuple[np.ndarray, bool]:
    """The weights, tempered until enough of them count, and whether they needed no tempering."""

    def surplus(share: float) -> float:
        return effective_size(special.softmax(share * log_weights)) - _FEWEST_EFFECTIVE * len(log_weights)

    arrived = surplus(1.0) >= 0
    return special.softmax(log_weights * (1.0 if arrived else optimize.brentq(surplus, 0.0, 1.0))), arrived


def _fitted(points: np.ndarray, weights: np.ndarray) -> Proposal:
    centre = points @ weights
    offsets = points - centre[:, None]
    covariance = (offsets * weights) @ offsets.T
    return Proposal(centre, np.linalg.cholesky(covariance + 1e-9 * np.diag(np.diag(covariance) + 1e-20)))
