"""From a history and a prior to a posterior."""

from typing import Any

from abc_agents.inference.sampler import Sampler
from abc_agents.inference.synthetic import SyntheticLikelihood

SAMPLERS: dict[str, Any] = {"synthetic": SyntheticLikelihood}
"""The samplers that `ABCThompson(sampler=...)` knows by name."""

STATISTICS: dict[str, Any] = {}
"""The statistics that `ABCThompson(statistic=...)` knows by name."""

__all__ = ["SAMPLERS", "STATISTICS", "Sampler", "SyntheticLikelihood"]
