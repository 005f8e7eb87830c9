"""The rival: SciPy's least squares on free-run error, with the start of each window fitted too."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import linalg, optimize

from benchmarks.yardstick.forecasting import DIFFERENCE, STAGES, Problem, estimate_starts, run_errors

CANDIDATES = 32  # draws from the prior, of which the best few are where the searches start
RESTARTS = 6
EVALUATIONS = 60  # for each search
COARSE = 0.03  # a difference that sees the trend through the jaggedness that friction and impacts leave
EDGE = 1e-4  # the prior's limits are taken to be this quantile from each end
STATE_LIMIT = 5.0  # spreads from its guess, so that a start cannot absorb an error by being absurd


def least_squares(problem: Problem, seed: int = 0) -> dict[str, float]:
    """The parameters, within the prior's limits, whose free runs lie closest to the training windows."""
    prior, rng = problem.simulator.prior, np.random.default_rng(seed)
    levels = rng.uniform(0.05, 0.95, (len(prior.unknown), CANDIDATES))
    levels[:, 0] = 0.5
    params = prior.quantiles(levels)
    offsets = estimate_starts(problem, problem.training.first(problem.known), params)
    costs = np.sum(run_errors(problem, problem.training, params, offsets) ** 2, axis=(0, 1, 3))
    points = [np.r_[levels[:, i], offsets[:, i].T.ravel()] for i in np.argsort(costs)[:RESTARTS]]
    for share in STAGES[:-1]:  # half of the searches work their way up from short runs
        readings = math.ceil(share * len(problem.training.observations))
        shorter = replace(problem, training=problem.training.first(readings))
        points[::2] = [_search(shorter, point, COARSE).x for point in points[::2]]
    rough = sorted((_search(problem, point, COARSE) for point in points), key=lambda found: found.cost)
    best = min((_search(problem, each.x, DIFFERENCE) for each in rough[:2]), key=lambda found: found.cost)
    return dict(zip(prior.names, prior.quantiles(best.x[: len(levels), None])[:, 0].tolist(), strict=True))


def _search(problem: Problem, point: np.ndarray, difference: float) -> optimize.OptimizeResult:
    """Descend from a point, which holds quantiles of the prior and then each window's offsets."""
    prior, (size, windows) = problem.simulator.prior, problem.training.guesses.shape
    unknown = len(prior.unknown)
    width = unknown + size
    nudges = difference * np.hstack([np.eye(width), -np.eye(width), np.zeros((width, 1))])

    @lru_cache(maxsize=1)
    def linearised(*values: float) -> tuple[np.ndarray, np.ndarray]:
        x = np.array(values)
        levels = np.clip(x[:unknown, None] + nudges[:unknown], EDGE, 1 - EDGE)
        starts = x[unknown:].reshape(windows, size).T[:, None] + nudges[unknown:, :, None]
        errors = run_errors(problem, problem.training, prior.quantiles(levels), starts)
        errors = errors.reshape(-1, 2 * width + 1, windows)
        spans = np.r_[np.ptp(levels, axis=1), np.full(size, 2 * difference)]
        slopes = (errors[:, :width] - errors[:, width:-1]) / spans[:, None]
        # Rotating a window's errors changes no sum of squares, and leaves SciPy a few rows for thousands.
        rows = np.asarray(np.linalg.qr(np.hstack([slopes, errors[:, -1:]]).transpose(2, 0, 1), mode="r"))
        shared, own = np.vstack(list(rows[..., :unknown])), linalg.block_diag(*rows[..., unknown:-1])
        return rows[..., -1].ravel(), np.hstack([shared, own])

    low = np.r_[np.full(unknown, EDGE), np.full(size * windows, -STATE_LIMIT)]
    high = np.r_[np.full(unknown, 1 - EDGE), np.full(size * windows, STATE_LIMIT)]
    return optimize.least_squares(
        lambda x: linearised(*x)[0],
        np.clip(point, low, high),
        lambda x: linearised(*x)[1],
        bounds=(low, high),
        ftol=difference / 100,
        max_nfev=EVALUATIONS,
    )
