"""What inference and planning both work on."""

from dataclasses import dataclass
from functools import cached_property

from abc_agents.core import Model
from abc_agents.simulation.sensors import Sensors
from abc_agents.simulation.survey import Survey, survey
from abc_envs.prior import Prior

DEFAULT_HORIZON = 1000


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with its prior, and the return to maximise.

    Attributes:
        horizon: The real env's step limit, or `DEFAULT_HORIZON` if it states none.
        gamma: The discount.
    """

    model: Model
    prior: Prior
    horizon: int = DEFAULT_HORIZON
    gamma: float = 1.0

    def steps_in(self, seconds: float) -> int:
        """The budget of model steps that some nominal seconds buy."""
        return int(seconds / self.model.step_cost)

    @cached_property
    def survey(self) -> Survey:
        """Where random play takes the model under the prior. It is the same every time."""
        return survey(self.model, self.prior, self.horizon)

    @cached_property
    def sensors(self) -> Sensors:
        """What observations tell of the state."""
        return Sensors(self.model, self.prior, self.survey)
