"""Turns users' logs into episodes, or says what is wrong with them."""

from collections.abc import Iterable
from typing import Any

from abc_agents.core import Policy
from abc_agents.inference.history import History
from abc_agents.inference.recordings.checks import episodes_of
from abc_agents.inference.recordings.datasets import buffer_logs, minari_logs
from abc_agents.inference.recordings.log import Log
from abc_agents.inference.recordings.tables import is_table, table_log
from abc_agents.simulation.policy import RandomPolicy, UsersPolicy
from abc_agents.simulation.problem import Problem


def read_episodes(
    problem: Problem,
    observations: Any,
    actions: Any = None,
    rewards: Any = None,
    terminated: Any = False,
    policy: Any = None,
    from_reset: bool = False,
) -> History:
    """Check and copy the arguments of `ABCThompson.observe`. Each row ends up in one episode, in order."""
    model, given = problem.model, Log(observations, actions, rewards, terminated, from_reset)
    logs: Iterable[Log] = [given]
    if actions is None and is_table(observations):
        logs = [table_log(given, model.channels)]
    elif actions is None and hasattr(observations, "iterate_episodes"):
        logs = minari_logs(observations, model, from_reset)
    elif actions is None:
        logs = buffer_logs(observations, model, from_reset)
    player = _as_policy(policy, problem)
    return [episode for log in logs for episode in episodes_of(log, problem, player)]


def _as_policy(policy: Any, problem: Problem) -> Policy:
    if policy is None:
        return RandomPolicy(problem.model.action_space)
    if hasattr(policy, "predict") or callable(policy):
        return UsersPolicy(policy, problem.model.observation_space)
    if not hasattr(policy, "act"):
        raise TypeError(
            f"`policy` must be an SB3-style model or a function of an observation, not {policy!r}."
        )
    return policy
