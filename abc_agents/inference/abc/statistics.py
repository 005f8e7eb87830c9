"""Statistics: the few numbers by which a simulated history is compared with the real one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from abc_agents.inference.history import History
from abc_agents.simulation.rollout import Steps
from abc_envs.compiled import cached_njit
from abc_envs.spaces import ActionSpace

Summariser = Callable[[Iterable[Steps], int], np.ndarray]
"""`summarise(steps, n)`: the statistic of each of n histories, shape (statistic size, n)."""


@runtime_checkable
class Statistic(Protocol):
    """A statistic that is computed for many histories at once. Samplers also take a plain function."""

    def summariser(self, history: History, action_space: ActionSpace) -> Summariser:
        """The statistic of histories with as many episodes as the real `history`."""


@dataclass(frozen=True)
class Utility:
    """The U-statistic, f(h) = Σ γᵗ r_t, averaged over the episodes that have rewards.

    Attributes:
        gamma: The discount.
    """

    gamma: float = 1.0

    def __post_init__(self) -> None:
        _check_discount(self.gamma)

    def summariser(self, history: History, action_space: ActionSpace) -> Summariser:
        episodes = sum(episode.rewards is not None for episode in history)
        if not episodes:
            raise ValueError(
                "The utility statistic needs rewards, and no episode has any. "
                "Pass `rewards` to `observe`, or use statistic='phi'."
            )

        def summarise(stream: Iterable[Steps], n: int) -> np.ndarray:
            totals = np.zeros((1, n))
            for steps in stream:
                _add(totals, steps.labels[0], (self.gamma**steps.times * steps.rewards)[None])
            return totals / episodes

        return summarise


@dataclass(frozen=True)
class Phi:
    """The Φ-statistic, f(h) = Σ γᵗ Φ φ(x_t) with a Gaussian matrix Φ, averaged over episodes.

    The sum takes the observation before each action, and a terminal one. Where a system is symmetric,
    observations sum to zero under every model; features such as squares avoid that blindness.

    Attributes:
        rows: The size k of the statistic.
        gamma: The discount.
        features: φ, from observations (observation size, m) to features (any size, m). By default the
            observations themselves.
        seed: Fixes Φ.
    """

    rows: int = 8
    gamma: float = 0.99
    features: Callable[[np.ndarray], np.ndarray] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        _check_discount(self.gamma)
        if self.rows < 1:
            raise ValueError(f"Phi needs at least one row, not {self.rows}.")

    def summariser(self, history: History, action_space: ActionSpace) -> Summariser:
        size = len(self._features(history[0].observations.T))
        projection = np.random.default_rng(self.seed).standard_normal((self.rows, size))

        def summarise(stream: Iterable[Steps], n: int) -> np.ndarray:
            totals = np.zeros((size, n))
            for steps in stream:
                discount = self.gamma**steps.times
                _add(totals, steps.labels[0], discount * self._features(steps.before))
                if len(last := np.flatnonzero(steps.terminated)):
                    discount = self.gamma * (discount[last] if np.ndim(discount) else discount)  # type: ignore[index]
                    _add(
                        totals,
                        steps.labels[0, last],
                        discount * self._features(steps.after[:, last]),
                    )
            return projection @ totals / len(history)

        return summarise

    def _features(self, observations: np.ndarray) -> np.ndarray:
        if self.features is None:
            return observations
        features = np.asarray(self.features(observations), dtype=float)
        if features.ndim != 2 or features.shape[1] != observations.shape[1]:
            raise ValueError(
                f"Phi's `features` must give a column for each column of observations, "
                f"but turned shape {observations.shape} into {features.shape}."
            )
        return features


@dataclass(frozen=True)
class FunctionOfHistory:
    """A user's statistic: a function from a list of `Episode`s to a number or an array of fixed size."""

    function: Callable[[History], Any]

    def summariser(self, history: History, action_space: ActionSpace) -> Summariser:
        size = len(self._values(history))

        def summarise(stream: Iterable[Steps], n: int) -> np.ndarray:
            values = np.full((size, n), np.nan)
            for index, simulated in enumerate(_histories(stream, n, history)):
                if not all(np.isfinite(episode.observations[-1]).all() for episode in simulated):
                    continue
                if len(value := self._values(simulated)) != size:
                    raise ValueError(
                        f"The statistic gave {size} numbers for the real history and {len(value)} for a "
                        "simulated one. Its size must not depend on how long episodes last."
                    )
                values[:, index] = value
            return values

        return summarise

    def _values(self, history: History) -> np.ndarray:
        result = self.function(history)
        values = np.ravel(result)
        if values.dtype.kind not in "biuf" or not len(values):
            raise TypeError(f"A statistic must return a number or an array of numbers, not {result!r}.")
        return values


def _histories(stream: Iterable[Steps], n: int, real: History) -> Iterator[History]:
    """Sort a stream back into n histories, whose episodes have the policies of the real ones."""
    parts = [(s.labels[0] * len(real) + s.labels[1], *s[2:]) for s in stream]
    keys, *fields = (np.concatenate(field, axis=-1) for field in zip(*parts, strict=True))
    order = np.argsort(keys, kind="stable")
    before, actions, rewards, after, terminated = (field.T[order] for field in fields)
    edges = np.searchsorted(keys[order], np.arange(n * len(real) + 1))
    observations = np.insert(after, edges[:-1], before[edges[:-1]], axis=0)
    spans = enumerate(zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True))
    for _ in range(n):
        yield [
            replace(
                episode,
                observations=observations[start + key : end + key + 1],
                actions=actions[start:end],
                rewards=None if episode.rewards is None else rewards[start:end],
                terminated=bool(terminated[end - 1]),
            )
            for episode, (key, (start, end)) in zip(real, spans, strict=False)
        ]


def _check_discount(gamma: float) -> None:
    if not 0.0 < gamma <= 1.0:
        raise ValueError(f"A statistic's gamma must lie in (0, 1], not {gamma!r}.")


@cached_njit()
def _add(totals: np.ndarray, histories: np.ndarray, terms: np.ndarray) -> None:
    for row in range(len(totals)):
        for i in range(len(histories)):
            totals[row, np.uint64(histories[i])] += terms[row, i]
