"""Runs a simulator that is a Gymnasium env, as a `Model`."""

from abc_agents.simulation.black_box.model import BlackBox, SimulatorWarning

__all__ = ["BlackBox", "SimulatorWarning"]
