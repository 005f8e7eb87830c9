"""The protocol for a planner."""

from abc_agents.core import Planner
from abc_agents.simulation.problem import Problem


def need_settable_state(planner: Planner, problem: Problem) -> None:
    """Raise if the simulator can only play whole episodes."""
    if not problem.model.rewindable:
        raise ValueError(
            f"{type(planner).__name__} needs a simulator whose state can be set. Use planner='auto', or give "
            "`from_env` `get_state` and `set_state`."
        )
