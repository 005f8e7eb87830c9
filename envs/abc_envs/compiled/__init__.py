"""Turns a simulator's scalar functions into batched, vectorised kernels that are cached on disk."""

from abc_envs.compiled.batch import Batch, Outcome, SlowSimulatorWarning

__all__ = ["Batch", "Outcome", "SlowSimulatorWarning"]
