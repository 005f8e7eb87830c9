"""What planners need of a model."""

from abc_agents.simulation.problem import Problem


class NeedsState:
    """A planner that steps the model from states of its own choosing."""

    def check(self, problem: Problem) -> None:
        if not problem.model.rewindable:
            raise ValueError(
                f"{type(self).__name__} needs a simulator whose state can be set. Use planner='auto', or "
                "give `from_env` `get_state` and `set_state`."
            )
