"""Turns a peak into weighted draws, by adaptive importance sampling from its Laplace approximation."""

from typing import NamedTuple

import numpy as np
from scipy import special

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.modes import Fit, Search, bounded_newton

_TAILS = 8  # degrees of freedom of the Student-t proposal
_ROUNDS = 5


class Draws(NamedTuple):
    points: np.ndarray  # (unknown, n)
    weights: np.ndarray  # (n,), summing to 1
    log_mass: float  # of the posterior around this peak, up to a constant


class Proposal(NamedTuple):
    centre: np.ndarray  # (unknown,)
    root: np.ndarray  # a square root of the covariance


def laplace(fit: Fit, coordinates: Coordinates, power: float) -> Proposal:
    """The Gaussian that matches prior × likelihood^power around a fit."""
    size = len(fit.point)
    gradient = power * fit.gradient[:size] + 0.7 * fit.point
    precision = power * fit.information[:size, :size] + 0.7 * np.eye(size)
    step = bounded_newton(precision, gradient, coordinates.low - fit.point, coordinates.high - fit.point)
    # Against one of the prior's limits, the density falls off at the rate of the slope that is left.
    slope = gradient + precision @ step
    values, axes = np.linalg.eigh(precision + np.diag(slope**2 / 2))
    return Proposal(fit.point + step, axes / np.sqrt(np.maximum(values, 0.7)))


def gaussian_draws(search: Search, fit: Fit, power: float, n: int, rng: np.random.Generator) -> Draws:
    """The Laplace approximation alone, for when simulations are too dear to correct it."""
    coordinates, (centre, root) = search.coordinates, laplace(fit, search.coordinates, power)
    points = centre[:, None] + root @ rng.standard_normal((len(centre), 32 * n))
    points = points[:, np.argsort(~coordinates.contain(points), kind="stable")[:n]]
    points = points.clip(coordinates.low[:, None], coordinates.high[:, None])
    # The Gaussian already holds a stand-in for the prior.
    log_weights = coordinates.log_prior(points) + 0.35 * (points**2).sum(axis=0)
    log_mass = -power * fit.loss - 0.35 * fit.point @ fit.point + np.linalg.slogdet(root)[1]
    return Draws(points, _flattened(log_weights, n / 4), log_mass)


def weighted_draws(search: Search, fit: Fit, power: float, n: int, rng: np.random.Generator) -> Draws:
    """Draws from prior × likelihood^power around a fit, with the noise levels held where they are."""
    coordinates = search.coordinates
    proposal, curved = laplace(fit, coordinates, power), False
    for attempt in range(_ROUNDS):
        straight, log_proposal = _propose(proposal, coordinates, 1.0 if curved else 0.0, n, rng)
        points, loss = _bend(search, fit, power, straight, 8 if curved else 0)
        inside = coordinates.contain(points)
        points = points.clip(coordinates.low[:, None], coordinates.high[:, None])
        log_weights = np.where(inside, coordinates.log_prior(points) - power * loss - log_proposal, -np.inf)
        if not np.isfinite(log_weights).any():
            return gaussian_draws(search, fit, power, n, rng)
        if effective_size(special.softmax(log_weights)) > n / 3:
            break
        if attempt == 0 and _is_curved(fit, straight, power * (loss - fit.loss), power):
            curved = True
        else:
            proposal = _refit(proposal, straight, _flattened(log_weights, n / 5))
    # If a few draws hold all the weight even now, flatter weights err on the wide side.
    return Draws(points, _flattened(log_weights, n / 10), special.logsumexp(log_weights) - np.log(n))


def effective_size(weights: np.ndarray) -> float:
    """How many equally weighted draws these weights, which sum to 1, are worth."""
    return float(1.0 / (weights @ weights))


def _propose(
    proposal: Proposal, coordinates: Coordinates, margin: float, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Student-t draws within `margin` of the prior's limits, and their log density up to a constant."""
    size, tries = len(proposal.centre), 16 * n
    units = rng.standard_normal((size, tries)) * np.sqrt(_TAILS / rng.chisquare(_TAILS, tries))
    points = proposal.centre[:, None] + proposal.root @ units
    inside = coordinates.contain(points / (1.0 + margin / 2))
    kept = np.argsort(~inside, kind="stable")[:n]
    log_density = -0.5 * (_TAILS + size) * np.log1p((units[:, kept] ** 2).sum(axis=0) / _TAILS)
    return points[:, kept], log_density - np.linalg.slogdet(proposal.root)[1] - np.log(
        max(inside.mean(), 1 / 16)
    )


def _bend(
    search: Search, fit: Fit, power: float, straight: np.ndarray, rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Move draws from the tangent of a curved ridge onto the ridge. Returns them and their losses.

    Each moves until its errors are those that the linearised model promised, as far as the data
    constrains it: Broyden's method, started from the peak's own Jacobian. The slight stretching of
    volume along the ridge is ignored.
    """
    size, n = straight.shape
    limits = search.coordinates.low[:, None] - 0.5, search.coordinates.high[:, None] + 0.5
    gain = np.linalg.solve(fit.information[:size, :size] + np.eye(size) / power, fit.jacobian.T)
    response, gain = gain @ fit.jacobian, gain * fit.weights

    def evaluate(points: np.ndarray, goals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals = search.residuals(points, fit.levels)
        change = gain @ (residuals.errors - fit.residuals.errors[..., None]).reshape(-1, points.shape[1])
        return (points - goals + change - response @ (points - fit.point[:, None])).T, residuals.loss()

    points = straight.copy()
    misses, loss = evaluate(points, straight)
    inverse = np.tile(np.eye(size), (n, 1, 1))
    for _ in range(rounds):
        matters = ((misses @ fit.information[:size, :size]) * misses).sum(axis=1) > 0.3
        if not len(todo := np.flatnonzero(matters)):
            break
        moved = (points[:, todo] - np.einsum("nij,nj->in", inverse[todo], misses[todo])).clip(*limits)
        new_misses, loss[todo] = evaluate(moved, straight[:, todo])
        step = (moved - points[:, todo]).T
        implied = np.einsum("nij,nj->ni", inverse[todo], new_misses - misses[todo])
        direction = np.einsum("ni,nij->nj", step, inverse[todo]) / (step * implied).sum(axis=1, keepdims=True)
        inverse[todo] += np.nan_to_num((step - implied)[:, :, None] * direction[:, None])
        points[:, todo], misses[todo] = moved, new_misses
    return points, loss


def _is_curved(fit: Fit, points: np.ndarray, rise: np.ndarray, power: float) -> bool:
    """Whether draws mostly fit far worse than the linearised model says they should."""
    size, offsets = len(points), points - fit.point[:, None]
    expected = power * (
        fit.gradient[:size] @ offsets + 0.5 * (offsets * (fit.information[:size, :size] @ offsets)).sum(0)
    )
    return bool(np.mean(rise - expected > 2.0) > 0.3)


def _refit(proposal: Proposal, points: np.ndarray, weights: np.ndarray) -> Proposal:
    units = np.linalg.solve(proposal.root, points - proposal.centre[:, None])
    mean = units @ weights
    units -= mean[:, None]
    keep = len(mean) / (len(mean) + effective_size(weights) / 2)  # few draws say little of many dimensions
    covariance = (1 - keep) * (units * weights) @ units.T + keep * np.eye(len(mean))
    return Proposal(proposal.centre + proposal.root @ mean, proposal.root @ np.linalg.cholesky(covariance))


def _flattened(log_weights: np.ndarray, wanted: float) -> np.ndarray:
    """Weights with the largest cut down until they are worth `wanted` draws, or half the plausible ones."""
    log_weights = np.nan_to_num(log_weights, nan=-np.inf, posinf=1e300, neginf=-np.inf)
    plausible = np.sort(log_weights[log_weights > log_weights.max() - 30])[::-1]
    for cap in plausible[np.unique(np.geomspace(1, len(plausible), 16).astype(int)) - 1]:
        weights = special.softmax(np.minimum(log_weights, cap))
        if effective_size(weights) >= min(wanted, len(plausible) / 2):
            break
    return weights
