"""Reads formats 1 and 2, which were trees of records named after the classes and fields of their day.

Those names are fixed here for ever. Records become plain data, and then the content of format 3.
"""

import math
from typing import Any

import numpy as np

from abc_agents.storage import Tree
from abc_agents.storage.episodes import end_to_end

_METHODS = {
    "SyntheticLikelihood": "sampler/synthetic",
    "Rejection": "sampler/rejection",
    "SMC": "sampler/smc",
    "Utility": "statistic/utility",
    "Phi": "statistic/phi",
    "Responses": "statistic/responses",
    "AutoPlanner": "planner/auto",
    "FeedbackPlanner": "planner/feedback",
    "GridPlanner": "planner/grid",
    "ILQRPlanner": "planner/ilqr",
    "LQRPlanner": "planner/lqr",
    "SearchPlanner": "planner/search",
    "ShootingPlanner": "planner/shooting",
    "SB3Planner": "planner/ppo",
    "LSPI": "planner/lspi",
    "UCT": "planner/uct",
    "GaussianCritic": "critic/gaussian",
    "SigmoidPolicies": "policies/sigmoid",
}
_POLICIES = {
    f"{name}Policy": name.lower()
    for name in ("Random", "Tree", "Feedback", "Grid", "Handover", "LSPI", "Network")
}
_EPISODE, _CUT, _JOINED = 0, 3, 4  # a length and two endings in the log of pulls


class _Record(dict[str, Any]):
    """A record's fields, and the name of its class."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.name = name


def upgrade(document: Tree, blob: bytes) -> tuple[Tree, Tree]:
    """The content and the cache that format 3 would hold."""
    old = _decode(document["content"], blob)
    content = {
        "settings": {name: _setting(value) for name, value in old["settings"].items()},
        "task": old["task"],
        "counters": dict(zip(("steps", "episodes"), old["counters"], strict=True)),
        "generators": dict(zip(("training", "predicting"), old["generators"], strict=True)),
    }
    if document["agent"] == "ABCThompson":
        return content | _thompson(old["knowledge"]), {"plans": _plans(old["knowledge"]["plans"] or {})}
    return content | (old["knowledge"] and _bandit(old["knowledge"])), {}


def _decode(value: Any, blob: bytes) -> Any:
    if isinstance(value, list):
        return [_decode(entry, blob) for entry in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "generator":
        return content
    match kind, _decode(content, blob):
        case "float", text:
            return float(text)
        case "tuple", entries:
            return tuple(entries)
        case "dict", pairs:
            return dict(pairs)
        case "array", [dtype, shape, start] if np.dtype(dtype).kind in "biuf" and min(shape, default=0) >= 0:
            return np.frombuffer(blob, dtype, math.prod(shape), start).reshape(shape).copy()
        case "box", [low, high]:
            return {"space": kind, "low": low, "high": high}
        case "discrete", [n, start]:
            return {"space": kind, "n": n, "start": start, "dtype": "int64"}
        case "multi_discrete", [nvec, start]:
            return {"space": kind, "nvec": nvec, "start": start}
        case "multi_binary", n:
            return {"space": kind, "n": n}
        case "distribution", [name, args, arguments]:
            return _Record(kind, {"distribution": name, "args": args, "arguments": arguments})
        case "record", [name, fields]:
            return _Record(name, fields)
    raise ValueError(f"malformed entry of kind {kind!r}")


def _setting(value: Any) -> Any:
    match value:
        case _Record(name="distribution"):
            return dict(value)
        case _Record(name=name) if name in _METHODS:
            return {
                "method": _METHODS[name],
                "arguments": {key: _setting(part) for key, part in value.items()},
            }
        case _Record(name=name):
            return {"code": value["what"] if name == "Unsaved" else name}
        case dict():
            return {"entries": {key: _setting(part) for key, part in value.items()}}
        case list() | tuple():
            return type(value)(map(_setting, value))
    return value


def _policy(record: _Record | None) -> Tree | None:
    """Format 3 took its keys from these records' fields."""
    if record is None or record.name not in _POLICIES:
        return None
    parts = {key: _policy(record[key]) for key in ("far", "near") if key in record}
    return None if None in parts.values() else {"policy": _POLICIES[record.name], **record, **parts}


def _plans(plans: dict[str, Any]) -> Tree:
    return {kind: {"params": params, "policy": _policy(policy)} for kind, (params, policy) in plans.items()}


def _thompson(old: Tree) -> Tree:
    episodes = [
        (
            e["observations"],
            e["actions"],
            e["rewards"],
            None,
            e["terminated"],
            e["from_reset"],
            _policy(e["policy"]),
        )
        for e in old["history"]
    ]
    draws = old["posterior"]
    return {
        "entropy": old["entropy"],
        "episodes": end_to_end(episodes),
        "signature": old["signature"],
        "posterior": draws and {"names": None, "draws": draws["values"], "best": None, **draws},
    }


def _bandit(old: Tree) -> Tree:
    """Only the statistics of finished pulls were kept, so the log begins with those that were cut off."""
    player, pool = old["player"], old["pool"]
    length, scores = player["length"], player["critic"]["scores"]
    unfinished = player.get(
        "unfinished", {"broken": [], "waiting": [], "fall": 0.0, "rise": 0.0}
    )  # new in format 2
    cut = [pull for pull in unfinished["broken"] if pull["steps"]]
    rows = [(p["lever"], 0, _EPISODE, p["steps"], p["total"], _CUT if p["whole"] else _JOINED) for p in cut]
    columns = "policy", "generation", "length", "steps", "score", "ending"
    if pool is None:
        pool = {"pool": "user", "size": len(scores["counts"])}
    else:
        pool = (
            {"pool": "linear", **pool} if "weights" in pool else {"pool": "sigmoid", "weights": pool["theta"]}
        )
    pulls = {
        "log": dict(zip(columns, np.reshape(rows, (-1, len(columns))).T, strict=True)),
        "under_way": [pull and {"policy": pull["lever"], **pull} for pull in player["pulls"]],
        "paused": bool(unfinished["waiting"]),
        "since": 0,
        "generations": np.zeros(len(scores["counts"]), dtype=int),
        "earlier": {"length": length, **scores},
        "length": length,
        "steps": player["steps"],
        "largest_fall": unfinished["fall"],
        "largest_rise": unfinished["rise"],
        "forecast": player["critic"]["forecast"],
        "fit": {key: player["critic"][key] for key in ("spread", "overruled")},
        "forecast_steps": player["episode_steps"],
    }
    return {"pull": old["pull"], "rehearsing": old["rehearsing"], "pool": pool, "pulls": pulls}
