"""Turns a simulator's scalar functions into batched, vectorised kernels that are cached on disk."""

from abc_envs.compiled.batch import PYTHON_STEP_COST, Batch, Outcome, SlowSimulatorWarning

__all__ = ["PYTHON_STEP_COST", "Batch", "Outcome", "SlowSimulatorWarning"]
