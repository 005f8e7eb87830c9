"""The least-squares test behind the checks for patterns in errors and in actions."""

import numpy as np


def explained_squares(regressors: np.ndarray, target: np.ndarray) -> tuple[float, int]:
    """The sum of squares that regressors, (n, columns), explain of a target, (n,), and their rank."""
    slopes, _, rank, _ = np.linalg.lstsq(regressors, target, rcond=1e-7)
    return float(np.sum((regressors @ slopes) ** 2)), int(rank)
