"""The default sampler: adaptive importance sampling from a Laplace approximation at each peak."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial import distance

from abc_agents.core import Draws, Target, UnsettledDraws
from abc_agents.inference.effort import OutOfBudgetError
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.particles import effective_size
from abc_agents.inference.sampling.implicit import bend, is_curved, ridge_anchors, worst_expected
from abc_agents.inference.sampling.laplace import PRIOR_PRECISION, Proposal, laplace
from abc_agents.inference.sampling.target import GaussianTarget
from abc_agents.inference.sampling.tempering import TemperedSMC, move, redraw, resample

_FEWEST = 128  # draws that describe a posterior. Fewer are only for exploring.
_PILOT = 64  # draws that tell whether a ridge is curved
_SPOT_CHECKS, _MOST_ASTRAY = 16, 2  # that tell whether a Laplace approximation can stand as it is
_ROUNDS = 6
_BENDING_STAGES = 40  # budgets that a curved ridge may take
_ENOUGH, _STARVED = 0.25, 0.1  # effective shares of the draws
_SLACK = 0.4  # how far outside its cell a draw may start, since bending may bring it back in
_STRAY = 5.0  # nats by which a draw outside its cell counts less in adapting the proposal
_SWEEPS, _STAGES = 40, 12  # the most Metropolis sweeps to rescue starved draws, and budgets to spend on it
_FEWEST_SWEEPS, _RESCUES, _MOVED = 2, 4, 0.5  # a rescue is repeated until this share of the draws differ


class _Cell(NamedTuple):
    """Draws from the part of the posterior that is nearest to one anchor."""

    points: np.ndarray
    weights: np.ndarray
    log_mass: float  # up to a constant
    starved: bool = False  # a few draws held all the weight, which was then flattened


@dataclass(frozen=True)
class LaplaceImportance:
    """A `Sampler` for a target whose peaks are known. Any other is left to `TemperedSMC`."""

    def sample(self, target: Target, n: int, budget: float, rng: np.random.Generator) -> Draws:
        if not isinstance(target, GaussianTarget):
            return TemperedSMC().sample(target, n, budget, rng)
        lanes = budget / target.cost
        rough = _merged([_laplace_cell(target, peak, n, rng) for peak in target.peaks])
        final = n >= _FEWEST
        if not len(target.low) or lanes < (_SPOT_CHECKS / 4 if final else _PILOT):
            return rough
        with suppress(OutOfBudgetError):
            if (final and lanes > _PILOT) or _astray(target, rough, rng):
                return _corrected(target, min(max(int(1.5 * lanes), _FEWEST), n), lanes, rng)
        return rough


def _laplace_cell(target: GaussianTarget, fit: Fit, n: int, rng: np.random.Generator) -> _Cell:
    """The Laplace approximation of the likelihood alone, which takes no simulations."""
    proposal = laplace(fit, target)
    points, log_share, _ = proposal.draw(target.low, target.high, 2 * n, rng, tails=None)
    points = np.where(target.whole[:, None], fit.point[:, None], _clip(target, points))
    # The Gaussian already holds a stand-in for the prior.
    log_weights = log_share + target.log_prior(points) + PRIOR_PRECISION / 2 * (points**2).sum(axis=0)
    log_peak = -fit.loss - PRIOR_PRECISION / 2 * fit.point @ fit.point
    log_mass = log_peak + np.linalg.slogdet(proposal.root)[1] + special.logsumexp(log_weights)
    return _Cell(points, _truncated(log_weights, _ENOUGH * n), log_mass)


def _astray(target: GaussianTarget, draws: Draws, rng: np.random.Generator) -> bool:
    """Whether more than a few of some draws fit worse than the Laplace approximation says."""
    points = draws.points[:, resample(draws.weights, _SPOT_CHECKS, rng)]
    return bool(
        np.sum(-target.log_likelihood(points) > worst_expected(target.peaks[0], points)) > _MOST_ASTRAY
    )


def _corrected(target: GaussianTarget, n: int, lanes: float, rng: np.random.Generator) -> Draws:
    """Space is shared out between anchors: the peaks, and more along a curved ridge."""
    anchors, proposal = target.peaks, laplace(target.peaks[0], target)
    pilot = _clip(target, _propose(proposal, target, 0.0, _PILOT, rng)[0])
    curved, rounds = is_curved(target, pilot), _ROUNDS
    if curved:  # each draw is simulated several times to bend it, and once for each coordinate to weigh it
        rounds = int(_BENDING_STAGES * lanes / (_FEWEST * (len(pilot) + _ROUNDS)))
    if curved and n >= _FEWEST and rounds > 2 * len(anchors):
        anchors = ridge_anchors(target, rounds // 2, rng)
    each = min(n, _FEWEST if curved else max(n // len(anchors), _FEWEST))
    if curved:
        rounds = int(np.clip(rounds // len(anchors), 1, _ROUNDS // 2 if n >= _FEWEST else 1))
    cells = [_cell(target, anchor, anchors, curved, each, rounds, rng) for anchor in anchors]
    (points, weights), settled = _merged(cells), True
    if n < _FEWEST:
        return Draws(points, weights)
    sweeps, even = min(int(_STAGES * lanes / n), _SWEEPS), np.full(n, 1 / n)
    if max(cells, key=lambda cell: cell.log_mass).starved:
        points, weights = points[:, resample(weights, n, rng)], even
        fit = target.log_likelihood(points)
        for _ in range(_RESCUES):
            points, fit = move(target, points, fit, 1.0, max(sweeps, _FEWEST_SWEEPS), rng)
            if settled := np.unique(points, axis=1).shape[1] > _MOVED * n:
                break
    if sweeps and len(rows := _plateaus(target.peaks)):
        points, weights = points[:, resample(weights, n, rng)], even
        points = redraw(target, points, rows, max(sweeps // len(rows), 1), rng)
    return (Draws if settled else UnsettledDraws)(points, weights)


def _plateaus(peaks: list[Fit]) -> np.ndarray:
    """The coordinates that are free at one of several peaks. Some mixtures of those may have no anchor."""
    free = np.array([np.diag(peak.precision) < PRIOR_PRECISION for peak in peaks])
    return np.flatnonzero(free.any(axis=0) & (len(peaks) > 1))


def _cell(
    target: GaussianTarget,
    anchor: Fit,
    anchors: list[Fit],
    curved: bool,
    n: int,
    rounds: int,
    rng: np.random.Generator,
) -> _Cell:
    """Adaptive importance sampling of the points that are nearer to `anchor` than to the others."""
    proposal, slack = laplace(anchor, target), _SLACK if curved else 0.0
    sites = np.array([anchor.point, *(other.point for other in anchors if other is not anchor)])
    for attempt in range(rounds):
        straight, log_proposal = _propose(proposal, target, slack, n, rng, sites)
        if curved:
            points, loss, log_stretch = bend(target, anchor, straight, measure=n >= _FEWEST)
        else:
            points, log_stretch = _clip(target, straight), np.zeros(n)
            loss = -target.log_likelihood(points)
        log_weights = target.log_prior(points) - loss - log_proposal + log_stretch
        # Draws that do not count still show the proposal the way, if too few others do.
        stray = ~_owned(target, sites, points, -1e-12)
        guide, log_weights = log_weights - _STRAY * stray, np.where(stray, -np.inf, log_weights)
        share = effective_size(special.softmax(log_weights)) / n
        if not np.isfinite(guide).any() or share > 1 / (1 / _ENOUGH + attempt):
            break
        proposal = proposal.refitted(straight, _truncated(guide, 2 * _STARVED * n, np.inf))
    if not np.isfinite(log_weights).any():
        return _Cell(anchor.point[:, None], np.ones(1), -np.inf, True)
    log_mass = special.logsumexp(log_weights) - np.log(n)
    return _Cell(points, _truncated(log_weights, _STARVED * n), log_mass, not share > _STARVED)


def _owned(target: GaussianTarget, sites: np.ndarray, points: np.ndarray, slack: float) -> np.ndarray:
    """Which points are within the prior's limits and nearest to the first site, give or take `slack`."""
    gaps = distance.cdist(target.apart(sites.T).T, target.apart(points).T)
    within = ((target.low - slack <= points.T) & (target.high + slack >= points.T)).all(axis=1)
    return within & (gaps[0] <= gaps.min(axis=0) + max(slack, 0.0))


def _propose(
    proposal: Proposal,
    target: GaussianTarget,
    slack: float,
    n: int,
    rng: np.random.Generator,
    sites: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Draws worth simulating, sifted from more, and their log density up to a constant."""
    shared = sites is not None and len(sites) > 1
    tries = (8 if shared else 2) * n
    points, log_share, log_density = proposal.draw(target.low - slack, target.high + slack, tries, rng)
    good = log_share > log_share.max() - 2 * _STRAY
    if sites is not None and shared:
        good &= _owned(target, sites, points, slack)
    kept = np.argsort(~good, kind="stable")[:n]
    return points[:, kept], (log_density - log_share)[kept] - np.log(max(good.mean(), n / tries))


def _clip(target: Target, points: np.ndarray) -> np.ndarray:
    return points.clip(target.low[:, None], target.high[:, None])


def _merged(cells: list[_Cell]) -> Draws:
    """All the cells' points that have any weight."""
    shares = special.softmax(np.nan_to_num([cell.log_mass for cell in cells], nan=-1e300, neginf=-1e300))
    weights = np.concatenate([share * cell.weights for share, cell in zip(shares, cells, strict=True)])
    kept = weights > 1e-9
    return Draws(np.hstack([cell.points for cell in cells])[:, kept], weights[kept] / weights[kept].sum())


def _truncated(log_weights: np.ndarray, wanted: float, depth: float = 30.0) -> np.ndarray:
    """Weights with the largest cut down until they are worth `wanted` draws, or half the plausible ones.

    The plausible ones are those within `depth` nats of the best. Flatter weights err on the wide side.
    """
    log_weights = np.nan_to_num(log_weights, nan=-np.inf, posinf=1e300, neginf=-np.inf)
    if not len(plausible := np.sort(log_weights[log_weights > log_weights.max() - depth])[::-1]):
        return np.full(len(log_weights), 1 / len(log_weights))
    for cap in plausible[np.unique(np.geomspace(1, len(plausible), 16).astype(int)) - 1]:
        weights = special.softmax(np.minimum(log_weights, cap))
        if effective_size(weights) >= min(wanted, len(plausible) / 2):
            break
    return weights
