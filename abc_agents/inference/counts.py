"""Inference by a particle filter, for counts and modes. The Gaussian filter's fit only shows the way."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from abc_agents.core import Draws, Innovations
from abc_agents.inference.effort import Effort
from abc_agents.inference.history import History, thinned
from abc_agents.inference.likelihoods.particle import ParticleLikelihood
from abc_agents.inference.likelihoods.residuals import ENDING, loss
from abc_agents.inference.misfit import pattern
from abc_agents.inference.noise_models import Account, Inquiry
from abc_agents.inference.optimisation.scoring import JAGGED
from abc_agents.inference.sampling.emulation import Space, approach, emulate
from abc_agents.inference.sampling.laplace import laplace

MAX_UNKNOWNS, MAX_STEPS = 10, 3000
PARTICLES = 384

_ROUGH_STEPS, _ROUGHER = 300, 4  # the way to the top is found on so many steps, with a part of the particles
_REPEATS, _USUAL_STEPS = 4, 100
_USUAL_NOISE, _MOST_MORE = (
    2.5,
    4,
)  # nats in those steps, beyond which there are up to so many times the particles
_GLANCE = 10  # where the Gaussian filter is sure to be poor, it gets one part in so many of its effort
_MOSTLY = 0.5  # the share of a channel's readings that must be matched, for its sensor to be exact
_NOISE_RANGE, _LEAST_NOISE = 3.0, 0.01  # in log levels around the Gaussian fit's; of its predictions' spread
_WIDE = 3.0  # times the Gaussian fit's width, for half of the first points
_BETTER = 3.0  # nats by which it must beat the Gaussian filter
_OVERSPREAD, _FALSE_ALARMS = 1.2, 1e-3  # of the variance of the normal scores


class CountFit(NamedTuple):
    """A posterior by the particle filter.

    Attributes:
        noise: The reward's, and then each sensor's.
        misfits: What is wrong with it, in words.
        settled: Whether the search came to rest.
    """

    draws: Draws
    best: np.ndarray
    noise: np.ndarray
    misfits: list[str]
    settled: bool
    particles: int


def fit_counts(
    inquiry: Inquiry, history: History, n: int, effort: float, rng: np.random.Generator
) -> CountFit | None:
    """None if the Gaussian filter predicts these readings at least as well."""
    problem, coordinates, size = inquiry.problem, inquiry.coordinates, len(inquiry.coordinates.low)
    if not 0 < size <= MAX_UNKNOWNS:
        return None
    glance = replace(inquiry, effort=Effort(inquiry.effort.stage / _GLANCE, 1 / _GLANCE, 0.0, np.inf))
    account = (glance if inquiry.nudge >= JAGGED else inquiry).simplest_account(history)
    peak, particles = account.peaks[0], 2 * max(int(PARTICLES * effort / 2), PARTICLES // 8)
    rough = ParticleLikelihood(problem, thinned(history, _ROUGH_STEPS), particles // _ROUGHER, rng)
    spreads = np.delete(np.median(peak.residuals.deviations, axis=0), ENDING)
    usual = np.maximum(np.exp(peak.levels[: len(spreads)]), np.sqrt(_LEAST_NOISE) * spreads)
    rough.decide(coordinates.params(peak.point[:, None])[:, 0], 0 * usual)
    noisy = np.flatnonzero(rough.shares() < _MOSTLY)  # their noise levels join the point

    def settings(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        noise = np.zeros(len(usual))
        noise[noisy] = usual[noisy] * np.exp(point[size:])
        return coordinates.params(point[:size, None])[:, 0], noise

    def evaluate(likelihood: ParticleLikelihood, points: np.ndarray) -> np.ndarray:
        likelihood.redraw()
        return -np.concatenate([loss(likelihood.residuals(*settings(point))) for point in points.T])

    space = Space(
        np.r_[coordinates.low, np.full(len(noisy), -_NOISE_RANGE)],
        np.r_[coordinates.high, np.full(len(noisy), _NOISE_RANGE)],
        lambda points: coordinates.log_prior(points[:size]),
        lambda points: np.vstack([coordinates.snap(points[:size]), points[size:]]),
    )
    if len(space.low) > MAX_UNKNOWNS:
        return None
    if len(noisy):
        rough.decide(*settings(np.r_[peak.point, np.zeros(len(noisy))]))
    near = approach(space, partial(evaluate, rough), _first_points(inquiry, account, len(noisy), rng), rng)
    likelihood = ParticleLikelihood(problem, history, particles, rng)
    likelihood.decide(*settings(near[:, 0]))
    variance = np.var([evaluate(likelihood, near[:, :1]) for _ in range(_REPEATS)], ddof=1)
    usual_variance = _USUAL_NOISE**2 * max(sum(map(len, history)) / _USUAL_STEPS, 1.0)
    likelihood.particles *= round(np.clip(variance / usual_variance, 1, _MOST_MORE))
    emulation = emulate(space, partial(evaluate, likelihood), near, rng)

    draws, best = emulation.draws(n)
    params, noise = settings(best)
    residuals = likelihood.residuals(params, noise)
    if len(noisy) and (likelihood.shares()[1:] < _MOSTLY).all():
        compared = residuals.deviations != 1  # both are densities, and so compare
        gaussian = Innovations(*(part[..., None][compared][:, None] for part in peak.residuals))
        if loss(residuals)[0] > loss(gaussian)[0] - _BETTER:
            return None
    scores = (residuals.errors / residuals.deviations)[..., 0]
    misfits = [
        *_overspread(inquiry, scores),
        *([found.finding] if (found := pattern(problem, scores, history)) else []),
    ]
    return CountFit(
        Draws(draws.points[:size], draws.weights),
        best[:size],
        noise,
        misfits,
        emulation.settled,
        likelihood.particles,
    )


def _first_points(inquiry: Inquiry, account: Account, levels: int, rng: np.random.Generator) -> np.ndarray:
    """Half from the prior, since the Gaussian fit may be far off, and half from around that fit."""
    coordinates, size = inquiry.coordinates, len(inquiry.coordinates.low) + levels
    n = (size + 1) * (size + 2) // 2 + 12
    centre, root = laplace(account.search.profiled(account.peaks[0])[0], coordinates)
    near = coordinates.clip(centre[:, None] + _WIDE * root @ rng.standard_normal((len(centre), n)))
    return np.vstack([np.c_[coordinates.sample(n, rng), near], rng.uniform(-1, 1, (levels, 2 * n))])


def _overspread(inquiry: Inquiry, scores: np.ndarray) -> list[str]:
    """Whether readings scatter more than the simulator's own noise allows. Nothing else can absorb that."""
    counts, squares = (scores != 0).sum(axis=0), (scores**2).sum(axis=0)
    beyond = squares > np.maximum(special.chdtri(np.maximum(counts, 1), _FALSE_ALARMS), _OVERSPREAD * counts)
    labels = ["the reward", "the ending", *map(inquiry.problem.model.channels.label, range(len(counts) - 2))]
    return [f"{labels[channel]} varies more than its noise allows" for channel in np.flatnonzero(beyond)[-1:]]
