"""Beliefs about a simulator's parameters before any data."""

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
_MOST_VALUES = 10_000_000
_USUAL = 0.05, 0.95  # the quantiles that make a range of an input's distribution

Ranges = Mapping[str, tuple[float, float]]

Resampler = Callable[[int, np.random.Generator], np.ndarray]
"""`resample(n, rng)`, giving parameter sets of shape (parameters, n), as `Prior.sample` does."""


def around(usual: float) -> Belief:
    """Log-uniform from half to twice a usual value."""
    return stats.loguniform(usual / 2, usual * 2)


class Prior(Mapping[str, Belief]):
    """Independent beliefs by parameter name. Arrays of parameters have one row per name, in order.

    Args:
        inputs: The range of each known input. Those take the last rows, since the functions read them
            as parameters, and are drawn from their ranges wherever no data says what they are.

    Attributes:
        names: Every row.
        unknown: Those with a distribution.
        unknown_rows: Their rows.
        discrete: Those whose distribution is discrete.
        median: Each parameter's median or known value, shape (parameters,).
    """

    def __init__(self, beliefs: Mapping[str, Belief], inputs: Ranges | None = None) -> None:
        if not isinstance(beliefs, Mapping):
            raise TypeError(f"A prior is a dict from parameter name to distribution, not {beliefs!r}.")
        self.inputs = dict(inputs or {})
        beliefs = {name: belief for name, belief in beliefs.items() if name not in self.inputs}
        beliefs |= {name: (low + high) / 2 for name, (low, high) in self.inputs.items()}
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
        self.check_names(given := Prior(beliefs))
        usual = given.quantiles(np.tile(_USUAL, (len(given.unknown), 1))).tolist()
        ranges = {
            name: (low, high) for name, (low, high) in zip(given, usual, strict=True) if name in self.inputs
        }
        return Prior({**self, **beliefs}, self.inputs | ranges)

    def with_inputs(self, low: np.ndarray, high: np.ndarray) -> Prior:
        """This prior with other ranges for its inputs."""
        return Prior(self, dict(zip(self.inputs, zip(low.tolist(), high.tolist(), strict=True), strict=True)))

    def by_name(self, rows: Iterable[Any]) -> dict[str, Any]:
        """Something for each row, under the parameters' names and without the inputs."""
        return {name: row for name, row in zip(self.names, rows, strict=True) if name not in self.inputs}

    def check_names(self, names: Iterable[str]) -> None:
        """Raise if any of `names` is not a parameter."""
        for name in names:
            if name not in self:
                close = difflib.get_close_matches(name, self.names, n=1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                raise ValueError(
                    f"The simulator has no parameter {name!r}.{hint} Its parameters are: {', '.join(self)}."
                )

    def support(self, name: str) -> np.ndarray:
        """A discrete parameter's values in order, less any that are all but impossible."""
        belief = self[name]
        listed: Any = getattr(belief, "dist", belief)
        if hasattr(listed, "xk"):  # from `stats.rv_discrete(values=...)`
            return listed.xk[listed.pk > 0] + (belief.support()[0] - listed.xk[0]) + 0.0
        low, high = _quantile_function(belief)(np.array([_LOWEST_LEVEL, 1 - _LOWEST_LEVEL]))
        check_size(f"values of the discrete parameter {name!r}", high - low + 1, _MOST_VALUES)
        return np.arange(low, high + 1)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Map points of the unit cube, (unknown, n), to full parameter sets, (parameters, n)."""
        params = np.repeat(self.median[:, None], levels.shape[1], axis=1)
        for row, name, level in zip(self.unknown_rows, self.unknown, levels, strict=True):
            params[row] = _quantile_function(self[name])(level)
        return params

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw parameter sets, shape (parameters, n)."""
        return self.vary_inputs(self.quantiles(rng.uniform(_LOWEST_LEVEL, 1.0, (len(self.unknown), n))), rng)

    def vary_inputs(self, params: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Parameter sets, with their inputs drawn anew."""
        drawn = [rng.uniform(*limits, params.shape[1]) for limits in self.inputs.values()]
        return np.vstack([params[: -len(drawn)], *drawn]) if drawn else params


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
