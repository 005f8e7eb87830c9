"""Beliefs about a simulator's parameters before any data."""

from __future__ import annotations

import difflib
import keyword
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import stats

from abc_envs.spaces import check_size

Belief = Any
"""A `scipy.stats` distribution, frozen or new-style, or a number for a known value."""

_LOWEST_LEVEL = 1e-12  # the quantile at zero may be infinite, or outside a discrete support

Resampler = Callable[[int, np.random.Generator], np.ndarray]
"""`resample(n, rng)`, giving parameter sets of shape (parameters, n), as `Prior.sample` does."""


def around(usual: float) -> Belief:
    """Log-uniform from half to twice a usual value."""
    return stats.loguniform(usual / 2, usual * 2)


class Prior(Mapping[str, Belief]):
    """Independent beliefs by parameter name. Arrays of parameters have one row per name, in order.

    Attributes:
        names: Every parameter.
        unknown: Those with a distribution.
        unknown_rows: Their rows.
        discrete: Those whose distribution is discrete.
        median: Each parameter's median or known value, shape (parameters,).
    """

    def __init__(self, beliefs: Mapping[str, Belief]) -> None:
        if not isinstance(beliefs, Mapping):
            raise TypeError(f"A prior is a dict from parameter name to distribution, not {beliefs!r}.")
        check_size("parameters", len(beliefs))
        self.median = np.array([_median(name, belief) for name, belief in beliefs.items()], dtype=float)
        self._beliefs = dict(beliefs)
        self.names = tuple(beliefs)
        self.unknown = tuple(name for name in self.names if not isinstance(beliefs[name], Real))
        self.discrete = tuple(name for name in self.unknown if _is_discrete(beliefs[name]))
        self.unknown_rows = np.array([self.names.index(name) for name in self.unknown], dtype=int)

    def __getitem__(self, name: str) -> Belief:
        return self._beliefs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._beliefs)

    def __len__(self) -> int:
        return len(self._beliefs)

    def updated(self, beliefs: Mapping[str, Belief] | None) -> Prior:
        """This prior with some beliefs replaced."""
        if not beliefs:
            return self
        self.check_names(Prior(beliefs))
        return Prior({**self, **beliefs})

    def check_names(self, names: Iterable[str]) -> None:
        """Raise if any of `names` is not a parameter."""
        for name in names:
            if name not in self:
                close = difflib.get_close_matches(name, self.names, n=1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                raise ValueError(
                    f"The simulator has no parameter {name!r}.{hint} Its parameters are: {', '.join(self)}."
                )

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Map points of the unit cube, (unknown, n), to full parameter sets, (parameters, n)."""
        params = np.repeat(self.median[:, None], levels.shape[1], axis=1)
        for row, name, level in zip(self.unknown_rows, self.unknown, levels, strict=True):
            params[row] = _quantile_function(self[name])(level)
        return params

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw parameter sets, shape (parameters, n)."""
        return self.quantiles(rng.uniform(_LOWEST_LEVEL, 1.0, (len(self.unknown), n)))


def _quantile_function(belief: Belief) -> Any:
    return getattr(belief, "ppf", None) or getattr(belief, "icdf", None)


def _is_discrete(belief: Belief) -> bool:
    if hasattr(belief, "ppf"):
        return hasattr(belief, "pmf")
    # Every new-style distribution has a `pmf`, and SciPy does not export their base classes.
    return any(kind.__name__ == "DiscreteDistribution" for kind in type(belief).__mro__)


def _is_unfrozen(belief: Belief) -> bool:
    """Whether it is a family, such as `stats.norm` or `stats.Normal`, without its arguments."""
    in_scipy = getattr(stats, str(getattr(belief, "name", "")), None)
    return isinstance(belief, type) or bool(getattr(belief, "numargs", 0)) or belief is in_scipy


def _median(name: str, belief: Belief) -> float:
    if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name) or name[0] == "_":
        raise ValueError(
            f"The parameter name {name!r} cannot be written as `params.name`: "
            "use a Python identifier that is no keyword and does not start with an underscore."
        )
    if isinstance(belief, Real):
        median: Any = float(belief)
    elif (quantile := _quantile_function(belief)) and not _is_unfrozen(belief):
        median = quantile(0.5)
    else:
        raise TypeError(
            f"The prior of {name!r} must be a number or a frozen scipy.stats distribution, "
            f"such as scipy.stats.loguniform(0.5, 2) or scipy.stats.Normal(mu=1, sigma=0.1), not {belief!r}."
        )
    if np.ndim(median) != 0 or not math.isfinite(median):
        raise ValueError(
            f"The prior of {name!r} has median {median}, not one finite number. Check its arguments."
        )
    return float(median)
