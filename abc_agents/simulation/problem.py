"""What inference and planning both work on."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from abc_agents.core import Model
from abc_agents.simulation.gauges import Gauges
from abc_agents.simulation.sensors import Sensors
from abc_agents.simulation.survey import Survey, survey
from abc_envs.prior import Prior
from abc_envs.spaces import size

DEFAULT_HORIZON, FARTHEST = 1000, 2000


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with its prior, and the return to maximise.

    Attributes:
        horizon: The real env's step limit, or `DEFAULT_HORIZON` if it states none.
        gamma: The discount.
        limited: Whether the real env states that limit.
        farthest: The most steps that planners look ahead.
    """

    model: Model
    prior: Prior
    horizon: int = DEFAULT_HORIZON
    gamma: float = 1.0
    limited: bool = True
    farthest: int = FARTHEST

    def steps_in(self, seconds: float) -> int:
        """The budget of model steps that some nominal seconds buy."""
        return int(seconds / self.model.step_cost)

    @property
    def dt(self) -> float | None:
        """The time that a step takes, if the model can take steps of other lengths too."""
        ode = getattr(self.model.simulator, "integrator", None)
        return float(self.prior.median[self.prior.names.index("dt")]) if ode else None

    def covering(self, inputs: np.ndarray) -> Problem:
        """The problem whose known inputs range over these, (times, inputs), if there are any."""
        if not inputs.size:
            return self
        prior = self.prior.with_inputs(inputs.min(axis=0), inputs.max(axis=0))
        return self if prior.inputs == self.prior.inputs else replace(self, prior=prior)

    def read_by(self, gauges: Gauges | None) -> Problem:
        """The problem with other gauges. What has been found out about its model is kept."""
        if gauges is None:
            return self
        vars(other := copy(self))["gauges"] = gauges
        return other

    @cached_property
    def gauges(self) -> Gauges:
        """How the real sensors read. They are ideal until data shows otherwise."""
        return Gauges.ideal(size(self.model.observation_space))

    @cached_property
    def survey(self) -> Survey:
        """Where random play takes the model under the prior. It is the same every time."""
        return survey(self.model, self.prior, self.horizon)

    @cached_property
    def sensors(self) -> Sensors:
        """What observations tell of the state."""
        return Sensors(self.model, self.prior, self.survey)
