"""From a sampled model to a policy."""

from typing import Any

from abc_agents.planning.planner import Planner

PLANNERS: dict[str, Any] = {}
"""The planners that `ABCThompson(planner=...)` knows by name."""

__all__ = ["PLANNERS", "Planner"]
