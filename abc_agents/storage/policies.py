"""Frozen policies as arrays under fixed tags: those that gathered episodes, and plans."""

from typing import Any

from abc_agents.core import Policy
from abc_agents.deployment import Plan
from abc_agents.planning.auto.planner import Recipe
from abc_agents.planning.cross_entropy import FeedbackPolicy
from abc_agents.planning.distillation import TreePolicy
from abc_agents.planning.dual_mode import HandoverPolicy
from abc_agents.planning.lspi import GaussianGrid, LSPIPolicy
from abc_agents.planning.policy_search.laws import ObservationLaw, StateLaw
from abc_agents.planning.sb3 import NetworkPolicy
from abc_agents.planning.value_iteration.lattice import Lattice
from abc_agents.planning.value_iteration.values import GridPolicy
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.storage import Tree
from abc_envs.spaces import ActionSpace


def write_policy(policy: Any) -> Tree | None:
    """None for a policy that is code: one that searches as it acts, or a user's own, even a subclass."""
    kind = type(policy)
    if kind is RandomPolicy:
        return {"policy": "random"}
    if kind is Recipe:
        return {"policy": "recipe", **policy._asdict()}
    if kind is TreePolicy:
        splits = {"channels": policy.channels, "thresholds": policy.thresholds, "children": policy.children}
        return {"policy": "tree", **splits, "actions": policy.actions}
    if kind is FeedbackPolicy:
        law = {"centre": policy.centre, "gains": policy.gains, "offset": policy.offset}
        return {"policy": "feedback", "periodic": policy.periodic, **law}
    if kind in (StateLaw, ObservationLaw):
        law = {"centre": policy.centre, "gains": policy.gains, "offset": policy.offset}
        settings = {"reads": policy.reads, "periodic": policy.periodic, "samples": policy.samples}
        return {"policy": "searched", **settings, **law}
    if kind is GridPolicy:
        nodes = policy.lattice
        lattice = {"positions": nodes.positions, "shape": nodes.shape, "periodic": nodes.periodic}
        table = {"advantages": policy.advantages, "menu": policy.menu, "levels": policy.levels}
        return {"policy": "grid", "lattice": lattice, **table}
    if kind is HandoverPolicy and (far := write_policy(policy.far)):
        return {"policy": "handover", "far": far, "near": write_policy(policy.near), "reach": policy.reach}
    if kind is LSPIPolicy:
        grid = policy.basis
        basis = {"box": grid.box, "intervals": grid.intervals, "periodic": grid.periodic}
        return {
            "policy": "lspi",
            "basis": basis,
            "weights": policy.weights,
            "first_action": policy.first_action,
        }
    if kind is NetworkPolicy:
        return {"policy": "network", "layers": policy.layers, "squashed": policy.squashed}
    return None


def read_policy(entry: Tree | None, space: ActionSpace) -> Policy | None:
    return None if entry is None else _read(entry, space)


def write_plans(plans: dict[str, Plan]) -> Tree:
    return {
        kind: {"params": params, "policy": write_policy(policy)} for kind, (params, policy) in plans.items()
    }


def read_plans(entry: Tree, space: ActionSpace) -> dict[str, Plan]:
    return {kind: (plan["params"], read_policy(plan["policy"], space)) for kind, plan in entry.items()}


def _read(entry: Tree, space: ActionSpace) -> Any:
    match entry["policy"]:
        case "random":
            return RandomPolicy(space)
        case "recipe":
            return Recipe(entry["method"], entry["budget"], entry["seed"])
        case "tree":
            return TreePolicy(entry["channels"], entry["thresholds"], entry["children"], entry["actions"])
        case "feedback":
            return FeedbackPolicy(space, entry["periodic"], entry["centre"], entry["gains"], entry["offset"])
        case "searched":
            kind = StateLaw if entry["reads"] == "states" else ObservationLaw
            law = entry["centre"], entry["gains"], entry["offset"]
            return kind(space, entry["periodic"], *law, entry["samples"])
        case "grid":
            nodes = entry["lattice"]
            lattice = Lattice(nodes["positions"], nodes["shape"], nodes["periodic"])
            return GridPolicy(lattice, entry["advantages"], entry["menu"], entry["levels"])
        case "handover":
            return HandoverPolicy(_read(entry["far"], space), _read(entry["near"], space), entry["reach"])
        case "lspi":
            grid = entry["basis"]
            basis = GaussianGrid(grid["box"], grid["intervals"], grid["periodic"])
            return LSPIPolicy(basis, entry["weights"], entry["first_action"])
        case "network":
            return NetworkPolicy(entry["layers"], entry["squashed"], space)
    raise ValueError(f"a policy of no known kind, {entry['policy']!r}")
