"""From a history and a prior to a posterior."""

from typing import Any

from abc_agents.inference.sampler import Sampler

SAMPLERS: dict[str, Any] = {}
"""The samplers that `ABCThompson(sampler=...)` knows by name."""

STATISTICS: dict[str, Any] = {}
"""The statistics that `ABCThompson(statistic=...)` knows by name."""

__all__ = ["SAMPLERS", "STATISTICS", "Sampler"]
