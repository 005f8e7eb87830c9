"""Turns peaks into weighted draws, by adaptive importance sampling from Laplace approximations."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial import distance

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.particles import effective_size
from abc_agents.inference.synthetic.fits import Fit
from abc_agents.inference.synthetic.modes import Search
from abc_agents.inference.synthetic.proposals import PRIOR_PRECISION, Proposal, laplace
from abc_agents.inference.synthetic.ridges import (
    bend,
    favouring_ends,
    is_curved,
    ridge_anchors,
    worst_expected,
)

_ROUNDS = 6
_HEAVY_TEMPERING = 0.2


class Draws(NamedTuple):
    points: np.ndarray  # (unknown, n)
    weights: np.ndarray  # (n,), summing to 1
    log_mass: float  # of the posterior around this peak, up to a constant


def gaussian_draws(search: Search, fit: Fit, power: float, n: int, rng: np.random.Generator) -> Draws:
    """The Laplace approximation alone, for when simulations are too dear to correct it."""
    coordinates, proposal = search.coordinates, laplace(fit, search.coordinates, power)
    points, log_share, _ = proposal.draw(coordinates.low, coordinates.high, 2 * n, rng, tails=None)
    points = coordinates.clip(points)
    # The Gaussian already holds a stand-in for the prior.
    log_weights = log_share + coordinates.log_prior(points) + PRIOR_PRECISION / 2 * (points**2).sum(axis=0)
    log_peak = -power * fit.loss - PRIOR_PRECISION / 2 * fit.point @ fit.point
    log_mass = log_peak + np.linalg.slogdet(proposal.root)[1] + special.logsumexp(log_weights)
    return Draws(points, _flattened(log_weights, n / 4), log_mass)


def laplace_suffices(search: Search, fit: Fit, power: float, rng: np.random.Generator) -> bool:
    """Whether a few draws from the Laplace approximation fit as well as it says they should."""
    points, weights, _ = gaussian_draws(search, fit, power, 64, rng)
    points = points[:, rng.choice(len(weights), 16, p=weights)]
    return bool(np.sum(search.loss(points, fit.levels) > worst_expected(fit, power, points)) <= 2)


def weighted_draws(
    search: Search, peaks: list[Fit], power: float, n: int, rng: np.random.Generator, thorough: bool
) -> list[Draws]:
    """Draws from prior × likelihood^power, with each peak's noise levels held where they are.

    Space is shared out between anchors, each of which samples the part nearest to it. The peaks are
    anchors, and a curved ridge gets more along its length if asked to be `thorough`.
    """
    coordinates, best = search.coordinates, peaks[0]
    proposal = laplace(best, coordinates, power)
    pilot = coordinates.clip(_propose(proposal, coordinates, 0.0, None, 64, rng)[0])
    curved = is_curved(search, best, power, pilot)
    anchors = peaks
    if curved and thorough:
        centre, root = proposal
        far_and_wide = centre[:, None] + root @ rng.uniform(-2.0, 2.0, (len(pilot), 128))
        anchors = ridge_anchors(search, peaks, power, np.hstack([pilot, far_and_wide]))
    sites = np.column_stack([anchor.point for anchor in anchors])
    each = min(n, 128) if curved else max(n // len(anchors), min(n, 96))
    parts = [_cell_draws(search, anchor, sites, power, curved, each, rng) for anchor in anchors]
    if power < _HEAVY_TEMPERING:
        # So flat a likelihood may hold most of its mass far from any peak, so try from the prior too.
        blank = replace(best, gradient=0 * best.gradient, information=0 * best.information, confinement=0.0)
        wide = _cell_draws(search, blank, best.point[:, None], power, False, n, rng)
        if wide.log_mass > special.logsumexp([part.log_mass for part in parts]) + 0.3:
            return [wide]
    if curved and thorough:
        points, weights = merged(parts)
        return [Draws(points, favouring_ends(points, weights), 0.0)]
    return parts


def merged(parts: list[Draws]) -> tuple[np.ndarray, np.ndarray]:
    """All the parts' points that have any weight, and those weights."""
    shares = special.softmax(np.nan_to_num([part.log_mass for part in parts], nan=-1e300, neginf=-1e300))
    weights = np.concatenate([share * part.weights for share, part in zip(shares, parts, strict=True)])
    kept = weights > 1e-9
    return np.hstack([part.points for part in parts])[:, kept], weights[kept] / weights[kept].sum()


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
    prefer = partial(owned, slack=slack) if sites.shape[1] > 1 else None
    for attempt in range(_ROUNDS // 2 if curved else _ROUNDS):
        straight, log_proposal = _propose(proposal, coordinates, slack, prefer, n, rng)
        if curved:
            points, loss, log_stretch = bend(search, anchor, power, straight)
        else:
            points, log_stretch = coordinates.clip(straight), np.zeros(n)
            loss = search.loss(points, anchor.levels)
        log_weights = coordinates.log_prior(points) - power * loss - log_proposal + log_stretch
        # Draws that do not count still show the proposal the way, if too few others do.
        stray = ~owned(points, 0.0)
        guide, log_weights = log_weights - 5.0 * stray, np.where(stray, -np.inf, log_weights)
        if not np.isfinite(guide).any() or effective_size(special.softmax(log_weights)) > n / (4 + attempt):
            break
        proposal = proposal.refitted(straight, _flattened(guide, n / 5, np.inf))
    if not np.isfinite(log_weights).any():
        return Draws(anchor.point[:, None], np.ones(1), -np.inf)
    # If a few draws hold all the weight even now, flatter weights err on the wide side.
    return Draws(points, _flattened(log_weights, n / 10), special.logsumexp(log_weights) - np.log(n))


def _propose(
    proposal: Proposal,
    coordinates: Coordinates,
    slack: float,
    prefer: Callable[[np.ndarray], np.ndarray] | None,
    n: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draws worth simulating, sifted from more, and their log density up to a constant."""
    tries = (8 if prefer else 2) * n
    points, log_share, log_density = proposal.draw(
        coordinates.low - slack, coordinates.high + slack, tries, rng
    )
    good = (log_share > log_share.max() - 10.0) & (prefer(points) if prefer else True)
    kept = np.argsort(~good, kind="stable")[:n]
    return points[:, kept], (log_density - log_share)[kept] - np.log(max(good.mean(), n / tries))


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
