"""Turns a simulator's scalar functions into batched, vectorised kernels that are cached on disk."""

from abc_envs.compiled.batch import PYTHON_STEP_COST, Batch, Outcome
from abc_envs.compiled.caching import cached_njit
from abc_envs.compiled.system import SlowSimulatorWarning

__all__ = ["PYTHON_STEP_COST", "Batch", "Outcome", "SlowSimulatorWarning", "cached_njit"]
