"""The protocol for a planner."""

from typing import Protocol

import numpy as np

from abc_agents.simulation.policy import Policy
from abc_agents.simulation.problem import Problem


class Planner(Protocol):
    """Settings, usually as a frozen `@saveable` dataclass, and a way to plan with them.

    A planner keeps nothing between calls: the same arguments give the same policy.
    """

    def check(self, problem: Problem) -> None:
        """Raise a ValueError that names the cause if this planner cannot handle the problem."""

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, quick: bool = False
    ) -> Policy:
        """Find a policy that does well on average over some models.

        Args:
            problem: What to maximise.
            params: Equally likely parameter sets, (parameters, m), the most typical first. A Thompson
                draw has m = 1.
            rng: The planner's own randomness.
            quick: The policy will only explore for a while, so give up a little return for much less work.
        """


def need_settable_state(planner: Planner, problem: Problem) -> None:
    """Raise if the simulator can only play whole episodes."""
    if not problem.model.rewindable:
        raise ValueError(
            f"{type(planner).__name__} needs a simulator whose state can be set. Use planner='auto', or give "
            "`from_env` `get_state` and `set_state`."
        )
