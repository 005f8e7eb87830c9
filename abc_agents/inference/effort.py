"""How much work one fit may do. It is counted in nominal seconds and never timed, so results repeat."""

from dataclasses import dataclass

from abc_agents.inference.likelihoods.residuals import Likelihood


class OutOfBudgetError(Exception):
    """The next batch of simulations would pass the limit."""


@dataclass
class Effort:
    """A fit's budget, and what is left of its hard limit.

    Attributes:
        stage: Nominal seconds for each stage of the search.
        share: Of a full fit's starts, draws and data. It is below 1 where a rough answer will do.
        spare: Nominal seconds for each refinement that a rough answer can go without.
        steps_left: Before the hard limit.
        exhausted: Whether the fit has had to go without some.
    """

    stage: float
    share: float
    spare: float
    steps_left: float
    exhausted: bool = False

    def lanes(self, likelihood: Likelihood) -> float:
        """At how many points one stage can evaluate a likelihood."""
        return self.stage / likelihood.cost

    def starts(self, full: int) -> int:
        """How many to use where a full fit has `full`. Each further start adds less, hence the root."""
        return max(round(full * self.share**0.5), 1)

    def spend(self, steps: int) -> None:
        if steps > self.steps_left:
            self.exhausted = True
            raise OutOfBudgetError
        self.steps_left -= steps
