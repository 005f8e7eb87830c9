"""Observations as users hand them over, to arrays. NaN is a missing reading."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from abc_envs.channels import Channels
from abc_envs.layout import Layout, floats, plain


class Reader:
    """Reads arrays by position, and dicts and pandas rows by name.

    Args:
        channels: The simulator's, if there is one. They set the order of a Dict's entries.

    Attributes:
        space: That of the arrays.
    """

    def __init__(self, space: Any, channels: Channels | None = None) -> None:
        self._names: Sequence[str] = channels.names if channels else ()
        self._inputs = channels.inputs if channels else []
        self.layout = Layout(space, self._names) if isinstance(space, spaces.Dict) else None
        self.space: Any = self.layout.flat if self.layout else space

    def array(self, observations: Any) -> np.ndarray:
        """One observation, or a batch. It is the caller's own array if that needs no change."""
        if type(observations) is np.ndarray and observations.dtype != object:
            return observations
        if isinstance(observations, tuple) and len(observations) == 2 and isinstance(observations[1], dict):
            raise ValueError("This looks like the pair that `env.reset()` returns. Pass only its first part.")
        if hasattr(observations, "iloc") and {*map(plain, self._names)} <= {*map(plain, observations.keys())}:
            observations = dict(observations.items()) if self._names else observations
        if not isinstance(observations, Mapping):
            plainly = np.ma.asarray(observations)
            return (
                plainly.data
                if plainly.dtype.kind in "fiub" and not plainly.mask.any()
                else floats(observations)
            )
        if self.layout:
            return self.layout.flatten(observations)
        if not self._names:
            raise ValueError(
                "A dict is read by key, which takes a Dict space or a simulator's `observation_names`."
            )
        rows = self._by_name.flatten(observations)
        return rows.reshape(*rows.shape[:-1], *self.space.shape)

    @cached_property
    def _by_name(self) -> Layout:
        keys = spaces.Dict({name: spaces.Box(-np.inf, np.inf, (1,)) for name in self._names})
        return Layout(keys, self._names)

    def fault(self, observations: np.ndarray) -> str | None:
        """What is wrong with one observation or a batch, if anything is."""
        if np.isfinite(observations).all():
            return None
        if np.isinf(observations).any():
            return f"the observation {observations}, which is not finite"
        rows = observations.reshape(-1, int(np.prod(self.space.shape)))
        absent = [self._names[place] for place in self._inputs if np.isnan(rows[:, place]).any()]
        return f"no value for the input {absent[0]!r}" if absent else None


class LastReadings:
    """Stands in the latest reading for a missing one, or 0 at first, for policies that need numbers."""

    def __init__(self) -> None:
        self._latest = np.zeros(0)

    def fill(self, observations: np.ndarray) -> np.ndarray:
        if observations.dtype.kind == "f":
            if np.isnan(observations).any():
                latest = self._latest if self._latest.shape == observations.shape else 0.0
                observations = np.where(np.isnan(observations), latest, observations)
            self._latest = observations.copy()
        return observations
