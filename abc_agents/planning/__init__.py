"""From a sampled model to a policy."""

from functools import partial
from typing import Any

from abc_agents.core import Planner
from abc_agents.planning.auto.planner import AutoPlanner
from abc_agents.planning.cross_entropy import FeedbackPlanner
from abc_agents.planning.ilqr.planner import ILQRPlanner, LQRPlanner
from abc_agents.planning.lspi import LSPI
from abc_agents.planning.policy_search.planner import PolicySearchPlanner
from abc_agents.planning.sb3 import SB3Planner
from abc_agents.planning.search import SearchPlanner
from abc_agents.planning.shooting import ShootingPlanner
from abc_agents.planning.uct import UCT
from abc_agents.planning.value_iteration.planner import GridPlanner

PLANNERS: dict[str, Any] = {
    "auto": AutoPlanner,
    "feedback": FeedbackPlanner,
    "grid": GridPlanner,
    "ilqr": ILQRPlanner,
    "lqr": LQRPlanner,
    "policy": PolicySearchPlanner,
    "search": SearchPlanner,
    "shooting": ShootingPlanner,
    "ppo": SB3Planner,
    "sac": partial(SB3Planner, "SAC", 20_000),
    "lspi": LSPI,
    "uct": UCT,
}
"""The planners that `ABCThompson(planner=...)` knows by name."""


def name_of(planner: Planner) -> str:
    """As the user would ask for it."""
    return next((name for name, kind in PLANNERS.items() if planner == kind()), type(planner).__name__)


__all__ = [
    "LSPI",
    "PLANNERS",
    "UCT",
    "AutoPlanner",
    "FeedbackPlanner",
    "GridPlanner",
    "ILQRPlanner",
    "LQRPlanner",
    "Planner",
    "PolicySearchPlanner",
    "SB3Planner",
    "SearchPlanner",
    "ShootingPlanner",
]
