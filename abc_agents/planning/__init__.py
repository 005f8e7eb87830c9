"""From a sampled model to a policy."""

from typing import Any

from abc_agents.planning.auto import AutoPlanner
from abc_agents.planning.feedback import FeedbackPlanner
from abc_agents.planning.grid import GridPlanner
from abc_agents.planning.planner import Planner
from abc_agents.planning.search import SearchPlanner
from abc_agents.planning.shooting import ShootingPlanner

PLANNERS: dict[str, Any] = {
    "auto": AutoPlanner,
    "feedback": FeedbackPlanner,
    "grid": GridPlanner,
    "search": SearchPlanner,
    "shooting": ShootingPlanner,
}
"""The planners that `ABCThompson(planner=...)` knows by name."""

__all__ = [
    "PLANNERS",
    "AutoPlanner",
    "FeedbackPlanner",
    "GridPlanner",
    "Planner",
    "SearchPlanner",
    "ShootingPlanner",
]
