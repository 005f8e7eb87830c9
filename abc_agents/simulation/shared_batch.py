"""A simulator's functions as a `Model`. If its step runs as plain Python, large batches go to workers."""

import uuid
import warnings
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any

import joblib
import numpy as np

from abc_agents.simulation.workers import Workers, columns
from abc_envs import Simulator
from abc_envs.compiled import PYTHON_STEP_COST, Batch, SlowSimulatorWarning, kernels

_KEPT_COPIES = 8  # in each worker


class SharedBatch(Batch):
    """`n_jobs` counts threads if the step is compiled, and is otherwise as in joblib."""

    def __init__(self, simulator: Simulator, n_jobs: int | None = None) -> None:
        self.n_jobs, self._token, self._built = n_jobs, uuid.uuid4().hex, False
        self._workers = Workers(n_jobs, PYTHON_STEP_COST)
        super().__init__(simulator, n_jobs and joblib.effective_n_jobs(n_jobs))
        self._built = True  # its checks stay here, or each worker's copy would send out its own

    def kernel(self, template: Any, signature: str) -> Callable[..., Any]:
        own = super().kernel(template, signature)
        if template is not kernels.advance or not isinstance(own, FunctionType):
            return own
        self._advance = own

        def shared(*arguments: Any) -> bool:
            if not self._built:
                return bool(own(*arguments))
            *arrays, gamma, out, first, last = arguments
            chosen = tuple(columns(array, range(first, last)) for array in arrays)
            parts = self._workers.share(self._advanced, chosen, gamma, steps=len(arrays[1]))
            out[:, first:last] = np.hstack(parts)
            return bool((out[-1, first:last] == kernels.RAISED).any())

        return shared

    def __reduce__(self) -> tuple[Any, ...]:
        if self.compiled:
            return SharedBatch, (self.simulator, self.n_jobs)
        return _copy, (self._token, self.simulator, self.n_jobs)

    def _advanced(self, states: np.ndarray, *arguments: Any) -> np.ndarray:
        out = np.empty((len(states) + 2, states.shape[1]))
        self._advance(states, *arguments, out, 0, out.shape[1])
        return out


def _copy(token: str, simulator: Simulator, n_jobs: int | None) -> SharedBatch:
    """Built once in each process, since that takes many slow steps."""
    if not (kept := _copies(token)):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SlowSimulatorWarning)  # the user has been told
            kept.append(SharedBatch(simulator, n_jobs))
    return kept[0]


@lru_cache(_KEPT_COPIES)
def _copies(token: str) -> list[SharedBatch]:
    return []
