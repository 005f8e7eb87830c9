"""The one rule for a posterior's width: it is as wide as its centre would vary between records.

That variance is Godambe's sandwich, H⁻¹ J H⁻¹, where H is the loss's curvature and J the variance of its
slope from one stretch of the record to another. With a right model J = H, which leaves the ordinary
posterior. The functions here give J in units of H, by which a likelihood is then discounted.
"""

import numpy as np

from abc_agents.inference.optimisation.linearisation import Fit

_STRETCHES = 8  # long, as a wrong model's errors are correlated for long, and yet enough for a variance
_OVERLAP = 4  # a stretch starts at every so-manyth of one, which steadies the estimate
CELLS = _STRETCHES * _OVERLAP
FREEDOM = 1.5 * _STRETCHES
"""The degrees of freedom of a variance from such overlapping stretches."""

_MOST_LEVERAGE = 0.9  # a stretch that alone pins a parameter down leaves no error to learn from


def variance_ratio(fit: Fit, correlated: bool) -> float:
    """At most how many times the variance of a one-step fit's point exceeds what its curvature implies.

    Skewed or heavy-tailed errors raise it above 1.

    Args:
        fit: With its noise levels profiled out.
        correlated: Whether errors may depend on earlier ones, as they do if the simulator lacks something.
    """
    size, standardised = len(fit.point), fit.standardised
    if not size:
        return 1.0
    # The prior adds a unit to the curvature, and with it to the slope's variance.
    values, axes = np.linalg.eigh(fit.information + np.eye(len(fit.information)))
    whiten = axes / np.sqrt(np.maximum(values, 1.0))
    shifts, stretches = fit.shifts @ whiten, fit.stretches @ whiten
    leverage = np.minimum((shifts**2 + 2 * stretches**2).sum(axis=1), _MOST_LEVERAGE)
    slopes = standardised[:, None] * shifts + (1 - standardised**2)[:, None] * stretches
    slopes /= np.sqrt(1 - leverage)[:, None]  # a fit draws errors towards zero
    estimates = [slopes]
    if correlated:
        stretches = _by_stretch(np.array([part.sum(axis=0) for part in _cells(slopes)]))
        estimates.append(stretches * np.sqrt(FREEDOM / (FREEDOM - 2) / _OVERLAP))  # a Student-t's variance
    return max(1.0, *(float(np.linalg.norm(np.vstack([each, whiten]), 2) ** 2) for each in estimates))


def variance_ratios(
    directions: np.ndarray, errors: np.ndarray, caused: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same in each direction of a fit to free-run errors. It takes the larger of two estimates.

    The jackknife over stretches sees errors that depend on what the system is doing. It misses those that
    build up over a whole window, since the fit absorbs them. Those show in the one-step misses behind them.

    Args:
        directions: Orthonormal columns that span the changes that the parameters can make to the errors.
        errors: In order of time, and in units of their root mean square.
        caused: The part of them that is due to the one-step misses in each of `CELLS` parts of the record.

    Returns:
        The ratios, and the combinations of the directions that they belong to.
    """
    size = directions.shape[1]
    errors = errors - directions @ (errors @ directions)  # what only the prior's limits left unexplained
    cells = list(zip(_cells(directions), _cells(errors), strict=True))
    slopes = _by_stretch(np.array([error @ part for part, error in cells]))
    leverages, axes = np.linalg.eigh(_by_stretch(np.array([part.T @ part for part, _ in cells])))
    # How far the fit would move without each stretch.
    moves = np.einsum(
        "sij,sj,skj,sk->si", axes, 1 / (1 - np.minimum(leverages, _MOST_LEVERAGE)), axes, slopes
    )
    pushes = _by_stretch(caused.T @ directions)
    first, second = moves.T @ moves / _OVERLAP, pushes.T @ pushes / _OVERLAP
    values, axes = np.linalg.eigh(second - first)
    ratios, combinations = np.linalg.eigh(first + (axes * np.maximum(values, 0.0)) @ axes.T)
    # Few stretches spread the ratios too far apart (Ledoit and Wolf), which makes the low ones too sure.
    shrinkage = size / (size + CELLS)
    ratios += shrinkage * (ratios.sum() / max(size, 1) - ratios)
    return np.maximum(ratios, 1.0), directions @ combinations


def _cells(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, CELLS)


def _by_stretch(cells: np.ndarray) -> np.ndarray:
    return np.sum([np.roll(cells, shift, axis=0) for shift in range(_OVERLAP)], axis=0)
