"""Stands in for a policy that searches as it acts, with a decision tree that imitates it.

ABC simulates each real episode thousands of times under the policy that gathered it. The real episode is
played by the stand-in too, so a poor imitation costs some return but leaves the inference exact.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gymnasium import spaces

from abc_agents.core import Policy, Reads
from abc_agents.simulation.budgets import affordable
from abc_agents.simulation.policy import Law, RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import play
from abc_agents.simulation.rows import in_turn
from abc_envs.compiled import cached_njit
from abc_envs.spaces import ActionSpace

_PAIRS, _STEPS = 12, 150  # of episodes to demonstrate, and in each
_SMALLEST_LEAF = 3


@dataclass(frozen=True, eq=False)
class TreePolicy(Law):
    """A decision tree on observations, with a row for each node and the root first.

    Attributes:
        channels: The observed channel that a node tests, or -1 at a leaf.
        thresholds: Above its threshold, a node leads to its second child.
        children: The first child, which the second follows.
        actions: What a leaf does, shape (nodes, action size).
    """

    channels: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    actions: np.ndarray
    reads: ClassVar[Reads] = "observations"

    def __post_init__(self) -> None:
        # The descent is compiled without bounds checks, and these arrays may come from a file.
        nodes = np.arange(len(self.channels))
        whole = len(nodes) > 0 and self.channels.shape == self.thresholds.shape == self.children.shape
        if not (
            whole and ((self.channels < 0) | (nodes < self.children) & (self.children < nodes[-1])).all()
        ):
            raise ValueError("These arrays do not form a decision tree.")

    def choose(self, inputs: np.ndarray) -> np.ndarray:
        if len(inputs) <= self.channels.max():
            raise ValueError(f"This tree reads more than the {len(inputs)} channels that it was given.")
        inputs = np.ascontiguousarray(inputs, dtype=float)
        return self.actions[_leaves(self.channels, self.thresholds, self.children, inputs)].T


def freeze(problem: Problem, policy: Policy, params: np.ndarray, rng: np.random.Generator) -> Policy:
    """`policy` itself if it is frozen, and otherwise a tree that imitates it.

    Args:
        params: The models in which the policy demonstrates, shape (parameters, m).
    """
    if policy.frozen:
        return policy
    model = problem.model
    n = 2 * affordable(model, 2 * _STEPS, 1, _PAIRS)
    params, starts = in_turn(params, n), None
    if model.rewindable:  # half the episodes start off the policy's path, to show how it recovers
        known = problem.survey.starts, problem.survey.states
        starts = np.hstack([rng.choice(states, n // 2, axis=1) for states in known])
    played = list(play(model, policy, params, min(problem.horizon, _STEPS), rng, starts))
    observations, actions = np.hstack([s.before for s in played]), np.hstack([s.actions for s in played])
    sound = np.isfinite(observations).all(axis=0)
    if not sound.any():
        return RandomPolicy(model.action_space)
    return grow_tree(observations[:, sound], actions[:, sound], model.action_space)


def grow_tree(observations: np.ndarray, actions: np.ndarray, space: ActionSpace) -> TreePolicy:
    """Fit actions (action size, n) to observations (observation size, n) by greedy least-squares splits."""
    discrete = isinstance(space, spaces.Discrete)
    choices = np.unique(actions)
    targets = (actions == choices[:, None]).astype(float) if discrete else actions
    members, nodes = [np.arange(actions.shape[1])], []
    for columns in members:  # grows as nodes split
        channel, threshold = _best_split(observations[:, columns], targets[:, columns])
        mean = targets[:, columns].mean(axis=1)
        nodes.append((channel, threshold, len(members), choices[[mean.argmax()]] if discrete else mean))
        if channel >= 0:
            above = observations[channel, columns] > threshold
            members += [columns[~above], columns[above]]
    return TreePolicy(*map(np.array, zip(*nodes, strict=True)))


def _best_split(observations: np.ndarray, targets: np.ndarray) -> tuple[int, float]:
    """The channel and threshold that most reduce the squared error, or channel -1 if none does."""
    n = targets.shape[1]
    if n < 2 * _SMALLEST_LEAF or not np.ptp(targets, axis=1).any():
        return -1, 0.0
    order, below = observations.argsort(axis=1), np.arange(1, n)
    values = np.take_along_axis(observations, order, axis=1)
    sums = (targets - targets.mean(axis=1, keepdims=True))[:, order].cumsum(axis=2)[:, :, :-1]
    allowed = (np.diff(values) > 0) & (np.minimum(below, n - below) >= _SMALLEST_LEAF)
    gains = allowed * (sums**2).sum(axis=0) / (below * (n - below))
    channel, last = np.unravel_index(gains.argmax(), gains.shape)
    low, high = values[channel, last : last + 2]
    middle = (low + high) / 2
    return (int(channel), middle if middle < high else low) if gains.any() else (-1, 0.0)


@cached_njit()
def _leaves(
    channels: np.ndarray, thresholds: np.ndarray, children: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    leaves = np.zeros(inputs.shape[1], np.intp)
    for i in range(len(leaves)):
        node = 0
        while channels[node] >= 0:
            node = children[node] + (inputs[channels[node], i] > thresholds[node])
        leaves[i] = node
    return leaves
