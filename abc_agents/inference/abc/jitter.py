"""Finds sensor noise in a real history, and puts it into simulated ones.

A regression on noisy readings differs from one on clean states, so without this no simulation would
resemble the data.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from abc_agents.core import Context, Memory, Policy, Reads
from abc_agents.inference.abc.replay import recorded_steps
from abc_agents.inference.abc.responses import variables
from abc_agents.inference.history import History
from abc_agents.simulation.rollout import Steps
from abc_envs.spaces import ActionSpace

_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)  # SplitMix64's
_MEDIAN_SQUARE = 0.455  # of a standard normal
_ROUNDING = 1e-5  # of a channel's size
_CORRELATION, _STANDARD_ERRORS = 0.2, 3.0  # noise shows as a negative autocorrelation beyond both


def estimate_jitter(history: History, action_space: ActionSpace) -> np.ndarray | None:
    """A low and a high estimate of each channel's noise, (2, observation size, 1), or None if none shows.

    An error in one reading enters two successive changes with opposite signs, so the changes that a
    regression cannot explain have an autocovariance of -σ². Curvature hides some of that, so it is the
    low estimate. Their differences have a variance of 6σ², plus that of any disturbance: the high one.
    """
    inputs, outputs = map(
        np.hstack, zip(*(variables(s, action_space) for s in recorded_steps(history)), strict=True)
    )
    follows = np.flatnonzero(np.concatenate([np.arange(len(episode)) for episode in history]))
    if len(follows) < 4 * len(inputs):
        return None
    inputs, changes = np.vstack([inputs, np.ones(inputs.shape[1])]).T, outputs[:-1].T
    residuals = changes - inputs @ np.linalg.lstsq(inputs, changes)[0]
    now, before = residuals[follows], residuals[follows - 1]
    sums, differences = (
        np.median(np.abs(x - np.median(x, axis=0)), axis=0) ** 2 / _MEDIAN_SQUARE
        for x in (now + before, now - before)
    )
    visible = differences > (_ROUNDING * np.abs(inputs[:, : len(sums)]).max(axis=0)) ** 2
    threshold = max(_CORRELATION, _STANDARD_ERRORS / np.sqrt(len(follows)))
    if not np.any(visible & (differences - sums > threshold * (differences + sums))):
        return None
    return np.sqrt(visible * np.array([np.maximum(differences - sums, 0.0) / 4.0, differences / 6.0]))[
        ..., None
    ]


def jittered(stream: Iterable[Steps], sizes: np.ndarray) -> Iterator[Steps]:
    """The steps as noisy sensors would show them. `sizes` has shape (observation size, histories)."""
    for steps in stream:
        size = sizes[:, steps.labels[0]]
        yield steps._replace(
            before=_read(steps.before, size),
            after=_read(steps.after, size),
        )


@dataclass(frozen=True, eq=False)
class JitteredPolicy:
    """A policy that acts on noisy readings, as it did on the real system."""

    policy: Policy
    sizes: np.ndarray
    reads: ClassVar[Reads] = "observations"
    frozen: ClassVar[bool] = False

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        return self.policy.act(_read(inputs, self.sizes), memory, context, rng)


def _read(observations: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Add noise that is a hash of the observation, so that policy and statistic meet the same draws."""
    rows = np.arange(1, len(observations) + 1, dtype=np.uint64)[:, None]
    bits = _mix(_mix(observations.astype(float).view(np.uint64) + rows).sum(axis=0) + rows)
    return observations + sizes * special.ndtri(((bits >> 12) + 0.5) / 2.0**52)


def _mix(bits: np.ndarray) -> np.ndarray:
    for mixer in _MIXERS:
        bits = (bits ^ (bits >> 30)) * mixer
    return bits ^ (bits >> 31)
