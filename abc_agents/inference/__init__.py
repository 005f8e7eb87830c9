"""From a history and a prior to a posterior."""

from typing import Any

from abc_agents.inference.abc.rejection import Rejection
from abc_agents.inference.abc.responses import Responses
from abc_agents.inference.abc.smc import SMC
from abc_agents.inference.abc.statistics import Phi, Statistic, Utility
from abc_agents.inference.sampling.importance import LaplaceImportance
from abc_agents.inference.sampling.tempering import TemperedSMC
from abc_agents.inference.synthetic import SyntheticLikelihood

SAMPLERS: dict[str, Any] = {"synthetic": SyntheticLikelihood, "rejection": Rejection, "smc": SMC}
"""The samplers that `ABCThompson(sampler=...)` knows by name."""

STATISTICS: dict[str, Any] = {"utility": Utility, "phi": Phi, "responses": Responses}
"""The statistics that `ABCThompson(statistic=...)` knows by name."""

__all__ = [
    "SAMPLERS",
    "SMC",
    "STATISTICS",
    "LaplaceImportance",
    "Phi",
    "Rejection",
    "Responses",
    "Statistic",
    "SyntheticLikelihood",
    "TemperedSMC",
    "Utility",
]
