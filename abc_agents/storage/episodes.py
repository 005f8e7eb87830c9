"""ABCThompson's real steps, with the episodes laid end to end so that many short ones cost little."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from abc_agents.inference.history import Episode, History
from abc_agents.storage import Tree
from abc_agents.storage.policies import read_policy, write_policy
from abc_envs.spaces import ActionSpace


def write_history(history: History) -> Tree:
    distinct = {id(episode.policy): episode.policy for episode in history}
    written = {key: write_policy(policy) for key, policy in distinct.items()}
    return end_to_end(
        [
            (
                e.observations,
                e.actions,
                e.rewards,
                e.intervals,
                e.terminated,
                e.from_reset,
                written[id(e.policy)],
            )
            for e in history
        ]
    )


def end_to_end(episodes: Sequence[tuple[Any, ...]]) -> Tree:
    """Lay out (observations, actions, rewards, intervals, terminated, from_reset, written policy) tuples."""
    if not episodes:
        return {}
    observations, actions, rewards, intervals, terminated, from_reset, policies = zip(*episodes, strict=True)
    # Each episode of random play has a policy of its own, which is no more than its tag.
    keys = [id(policy) if policy and len(policy) > 1 else repr(policy) for policy in policies]
    distinct = dict(zip(keys, policies, strict=True))
    numbers = {key: number for number, key in enumerate(distinct)}
    return {
        "lengths": np.array([len(part) for part in actions]),
        "observations": _joined(observations),
        "actions": _joined(actions),
        "rewards": _joined(rewards),
        "intervals": _joined(intervals),
        "has_rewards": np.array([part is not None for part in rewards]),
        "has_intervals": np.array([part is not None for part in intervals]),
        "terminated": np.array(terminated, dtype=bool),
        "from_reset": np.array(from_reset, dtype=bool),
        "policy": np.array([numbers[key] for key in keys]),
        "policies": list(distinct.values()),
    }


def read_history(entry: Tree, space: ActionSpace) -> History:
    if not entry:
        return []
    lengths, policies = entry["lengths"], [read_policy(policy, space) for policy in entry["policies"]]
    columns = (
        _parted(entry["observations"], lengths + 1),
        _parted(entry["actions"], lengths),
        _parted(entry["rewards"], lengths * entry["has_rewards"]),
        _parted(entry.get("intervals", np.zeros(0)), lengths * entry.get("has_intervals", False)),
        *(entry[key].tolist() for key in ("terminated", "from_reset", "policy")),
    )
    return [
        Episode(observations, actions, rewards, terminated, policies[policy], from_reset, intervals=intervals)
        for observations, actions, rewards, intervals, terminated, from_reset, policy in zip(
            *columns, strict=True
        )
    ]


def _joined(parts: Sequence[np.ndarray | None]) -> np.ndarray:
    return np.concatenate([part for part in parts if part is not None] or [np.zeros(0)])


def _parted(rows: np.ndarray, lengths: np.ndarray) -> list[Any]:
    """Consecutive runs of rows, with None for those of no length."""
    if lengths.sum() != len(rows) or lengths.min() < 0:
        raise ValueError("the episodes' lengths do not match their rows")
    runs = zip(np.cumsum(lengths).tolist(), lengths.tolist(), strict=True)
    return [rows[end - length : end] if length else None for end, length in runs]
