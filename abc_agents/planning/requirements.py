"""What planners need of a model, and of their settings."""

from dataclasses import fields
from numbers import Real

from abc_agents.simulation.problem import Problem


class NeedsState:
    """A planner that steps the model from states of its own choosing."""

    def __post_init__(self) -> None:
        """Every whole-number setting is a count."""
        for name in (field.name for field in fields(self) if field.type is int):  # type: ignore[arg-type]
            if not isinstance(value := getattr(self, name), Real) or value < 1:
                raise ValueError(f"{type(self).__name__}'s `{name}` must be at least 1, not {value!r}.")

    def check(self, problem: Problem) -> None:
        if not problem.model.rewindable:
            raise ValueError(
                f"{type(self).__name__} needs a simulator whose state can be set. Use planner='auto', or "
                "give `from_env` `get_state` and `set_state`."
            )
