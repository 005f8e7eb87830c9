"""A smooth surface through noisy log-likelihoods: a quadratic plus a Gaussian process (universal kriging).

The noise, and the size and length of the process, are those of the highest restricted likelihood.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import distance

_LENGTHS = 1.5, 3.0  # in standard deviations of the points, in two dimensions
_SIZES = np.r_[1e-9, np.geomspace(0.1, 1e6, 22)]  # the process's variance, over the noise's
_DEPTHS = 10.0, 100.0  # standard deviations of the noise below the top, from which a value counts for less
_MOST_SHAPES, _NEGLIGIBLE = 60, 1e-9  # of the kernel's eigenfunctions, and a share of the largest eigenvalue
_CENTRES = 120  # points from which those are found, as in Nyström's method
_LEAST_NOISE = 0.1


class Surface(NamedTuple):
    """A linear regression on a quadratic's terms and the kernel's eigenfunctions.

    Attributes:
        root: Of the covariance of the coefficients.
        noise: The standard deviation of a value near the top.
    """

    centres: np.ndarray
    length: float
    shapes: np.ndarray
    coefficients: np.ndarray
    root: np.ndarray
    noise: float

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The heights at rows of `x`, and a square root of their errors' covariance."""
        terms = np.c_[_quadratic(x), _kernel(x, self.centres, self.length) @ self.shapes]
        return terms @ self.coefficients, terms @ self.root


def fit_surface(x: np.ndarray, values: np.ndarray, noise: float) -> Surface:
    """For rows of `x` that are about standard normal. `noise` is a first guess."""
    y, centres, terms = values - values.max(), x[-_CENTRES:], _quadratic(x)
    depth, spare = -y, max(len(y) - terms.shape[1], 1)
    for _ in range(3):  # depths are taken from a fit, since noise in them would bias the weights
        weights = 1 / np.hypot(1.0, depth / (_DEPTHS[0] * noise))
        fitted = terms @ np.linalg.lstsq(terms * weights[:, None], y * weights)[0]
        depth = np.minimum(fitted.max() - fitted, 10.0 - 2 * y)

    lengths = np.sqrt(x.shape[1] / 2) * np.array(_LENGTHS)
    found = []
    for (length, shapes), reach in product(((each, _shapes(centres, each)) for each in lengths), _DEPTHS):
        weights = 1 / np.hypot(1.0, depth / (reach * noise))
        design = np.c_[terms, _kernel(x, centres, length) @ shapes, y] * weights[:, None]
        basis, triangle = np.linalg.qr(design[:, : terms.shape[1]])
        rest = design[:, terms.shape[1] :] - basis @ (basis.T @ design[:, terms.shape[1] :])
        products = rest.T @ rest
        strengths, axes = np.linalg.eigh(products[:-1, :-1])
        gains = _SIZES[:, None] * np.maximum(strengths, 0.0)
        squares = products[-1, -1] - (_SIZES[:, None] / (1 + gains)) @ (axes.T @ products[:-1, -1]) ** 2
        variances = np.maximum(squares / spare, _LEAST_NOISE**2)
        volume = np.log(weights).sum() - np.log(np.abs(np.diag(triangle)) + _NEGLIGIBLE).sum()
        evidence = (
            volume - (squares / variances + spare * np.log(variances) + np.log1p(gains).sum(axis=1)) / 2
        )
        best = evidence.argmax()
        found.append((evidence[best], length, shapes, design, _SIZES[best], np.sqrt(variances[best])))

    _, length, shapes, design, size, noise = max(found, key=lambda each: each[0])
    shrinkage = np.r_[np.full(terms.shape[1], 1e-4), np.full(shapes.shape[1], size**-0.5)]
    root = np.linalg.inv(np.linalg.qr(np.vstack([design[:, :-1], np.diag(shrinkage)]), mode="r"))
    coefficients = root @ (root.T @ (design[:, :-1].T @ design[:, -1]))
    return Surface(centres, length, shapes, coefficients, noise * root, noise)


def _shapes(centres: np.ndarray, length: float) -> np.ndarray:
    """What turns a point's kernel with the centres into its eigenfunctions, scaled by the prior."""
    values, vectors = np.linalg.eigh(_kernel(centres, centres, length))
    kept = np.flatnonzero(values > _NEGLIGIBLE * values[-1])[-_MOST_SHAPES:]
    return vectors[:, kept] / np.sqrt(values[kept])


def _quadratic(x: np.ndarray) -> np.ndarray:
    first, second = np.triu_indices(x.shape[1])
    return np.c_[np.ones(len(x)), x, x[:, first] * x[:, second]]


def _kernel(x: np.ndarray, others: np.ndarray, length: float) -> np.ndarray:
    return np.exp(distance.cdist(x, others, "sqeuclidean") / (-2 * length**2))
