"""Turns peaks into weighted draws, by adaptive importance sampling from Laplace approximations."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial import distance

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.modes import Fit, Search, bounded_newton
from abc_agents.inference.ridges import bend, is_curved, ridge_anchors

_TAILS = 8  # degrees of freedom of the Student-t proposal
_ROUNDS = 6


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
    points = coordinates.clip(points)
    # The Gaussian already holds a stand-in for the prior.
    log_weights = coordinates.log_prior(points) + 0.35 * (points**2).sum(axis=0)
    log_mass = -power * fit.loss - 0.35 * fit.point @ fit.point + np.linalg.slogdet(root)[1]
    return Draws(points, _flattened(log_weights, n / 4), log_mass)


def weighted_draws(
    search: Search, peaks: list[Fit], power: float, n: int, rng: np.random.Generator, thorough: bool
) -> list[Draws]:
    """Draws from prior × likelihood^power, with each peak's noise levels held where they are.

    Space is shared out between anchors, each of which samples the part nearest to it. The peaks are
    anchors, and a curved ridge gets more along its length if asked to be `thorough`.
    """
    coordinates, best = search.coordinates, peaks[0]
    pilot = _propose(laplace(best, coordinates, power), coordinates.contain, 64, rng)[0]
    pilot = coordinates.clip(pilot)
    curved = is_curved(search, best, power, pilot)
    anchors = peaks
    if curved and thorough:
        centre, root = laplace(best, coordinates, power)
        far_and_wide = centre[:, None] + root @ rng.uniform(-2.0, 2.0, pilot.shape)
        anchors = ridge_anchors(search, peaks, power, np.hstack([pilot, far_and_wide]))
    sites = np.column_stack([anchor.point for anchor in anchors])
    each = max(n // len(anchors), min(n, 96)) if not curved else min(n, 128)
    return [_cell_draws(search, anchor, sites, power, curved, each, rng) for anchor in anchors]


def effective_size(weights: np.ndarray) -> float:
    """How many equally weighted draws these weights, which sum to 1, are worth."""
    return float(1.0 / (weights @ weights))


def _cell_draws(
    search: Search,
    anchor: Fit,
    sites: np.ndarray,
    power: float,
    curved: bool,
    n: int,
    rng: np.random.Generator,
) -> Draws:
    """Adaptive importance sampling of the points that are nearer to `anchor` than to other `sites`."""
    coordinates, slack = search.coordinates, 0.4 * curved  # bending may bring a draw back in

    def owned(points: np.ndarray, slack: float) -> np.ndarray:
        nearest = distance.cdist(sites.T, points.T).min(axis=0)
        own = distance.cdist(anchor.point[None], points.T)[0] <= nearest + slack
        return own & coordinates.contain(points, slack - 1e-12)

    proposal = laplace(anchor, coordinates, power)
    for attempt in range(_ROUNDS // 2 if curved else _ROUNDS):
        straight, log_proposal = _propose(proposal, partial(owned, slack=slack), n, rng)
        if curved:
            points, loss, log_stretch = bend(search, anchor, power, straight)
        else:
            points, log_stretch = coordinates.clip(straight), np.zeros(n)
            loss = search.residuals(points, anchor.levels).loss()
        log_weights = coordinates.log_prior(points) - power * loss - log_proposal + log_stretch
        # Draws that do not count still show the proposal the way, if too few others do.
        stray = ~owned(points, 0.0)
        guide, log_weights = log_weights - 5.0 * stray, np.where(stray, -np.inf, log_weights)
        if not np.isfinite(guide).any() or effective_size(special.softmax(log_weights)) > n / (4 + attempt):
            break
        proposal = _refit(proposal, straight, _flattened(guide, n / 5, np.inf))
    if not np.isfinite(log_weights).any():
        return Draws(anchor.point[:, None], np.ones(1), -np.inf)
    # If a few draws hold all the weight even now, flatter weights err on the wide side.
    return Draws(points, _flattened(log_weights, n / 10), special.logsumexp(log_weights) - np.log(n))


def _propose(
    proposal: Proposal, wanted: Callable[[np.ndarray], np.ndarray], n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Student-t draws, `wanted` ones as far as possible, and their log density up to a constant."""
    size, tries = len(proposal.centre), 16 * n
    units = rng.standard_normal((size, tries)) * np.sqrt(_TAILS / rng.chisquare(_TAILS, tries))
    points = proposal.centre[:, None] + proposal.root @ units
    good = wanted(points)
    kept = np.argsort(~good, kind="stable")[:n]
    log_density = -0.5 * (_TAILS + size) * np.log1p((units[:, kept] ** 2).sum(axis=0) / _TAILS)
    return points[:, kept], log_density - np.linalg.slogdet(proposal.root)[1] - np.log(
        max(good.mean(), n / tries)
    )


def _refit(proposal: Proposal, points: np.ndarray, weights: np.ndarray) -> Proposal:
    units = np.linalg.solve(proposal.root, points - proposal.centre[:, None])
    mean = units @ weights
    units -= mean[:, None]
    keep = len(mean) / (len(mean) + effective_size(weights) / 2)  # few draws say little of many dimensions
    covariance = (1 - keep) * (units * weights) @ units.T + keep * np.eye(len(mean))
    return Proposal(proposal.centre + proposal.root @ mean, proposal.root @ np.linalg.cholesky(covariance))


def _flattened(log_weights: np.ndarray, wanted: float, depth: float = 30.0) -> np.ndarray:
    """Weights with the largest cut down until they are worth `wanted` draws, or half the plausible ones.

    The plausible ones are those within `depth` nats of the best.
    """
    log_weights = np.nan_to_num(log_weights, nan=-np.inf, posinf=1e300, neginf=-np.inf)
    plausible = np.sort(log_weights[log_weights > log_weights.max() - depth])[::-1]
    for cap in plausible[np.unique(np.geomspace(1, len(plausible), 16).astype(int)) - 1]:
        weights = special.softmax(np.minimum(log_weights, cap))
        if effective_size(weights) >= min(wanted, len(plausible) / 2):
            break
    return weights
