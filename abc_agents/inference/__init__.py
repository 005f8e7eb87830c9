"""From a history and a prior to a posterior."""

from typing import Any

from abc_agents.inference.episodic.rejection import Rejection
from abc_agents.inference.episodic.responses import Responses
from abc_agents.inference.episodic.smc import SMC
from abc_agents.inference.episodic.statistics import Phi, Statistic, Utility
from abc_agents.inference.sampler import Sampler
from abc_agents.inference.synthetic.sampler import SyntheticLikelihood

SAMPLERS: dict[str, Any] = {"synthetic": SyntheticLikelihood, "rejection": Rejection, "smc": SMC}
"""The samplers that `ABCThompson(sampler=...)` knows by name."""

STATISTICS: dict[str, Any] = {"utility": Utility, "phi": Phi, "responses": Responses}
"""The statistics that `ABCThompson(statistic=...)` knows by name."""

__all__ = [
    "SAMPLERS",
    "SMC",
    "STATISTICS",
    "Phi",
    "Rejection",
    "Responses",
    "Sampler",
    "Statistic",
    "SyntheticLikelihood",
    "Utility",
]
