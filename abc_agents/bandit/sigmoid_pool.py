"""The paper's pool: random recurrent sigmoid policies, stepped as one batch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from abc_agents.bandit.pool import Stretch, check_pool_size, check_spaces
from abc_agents.simulation.policy import State
from abc_envs.sigmoid.plant import check_count
from abc_envs.sigmoid.policies import PolicyBatch, draw_policies, respond
from abc_envs.spaces import size


@dataclass(frozen=True)
class SigmoidPolicies:
    """Asks for the paper's pool: policies (a, s) <- f(theta (a, o, s)) with N(0, 1) weights.

    Actions are stretched from [-1, 1] to the env's bounds. a and s are zero at the start of an episode.

    Args:
        count: How many policies.
        state_size: The length of s.
    """

    count: int = 300
    state_size: int = 10

    def __post_init__(self) -> None:
        check_count("count", self.count, 1)
        check_count("state_size", self.state_size, 0)

    def build(self, observation_space: Any, action_space: Any, rng: np.random.Generator) -> SigmoidPool:
        """Draw the policies for these spaces."""
        check_spaces("SigmoidPolicies", observation_space, action_space, spaces.Box)
        if not action_space.is_bounded():
            raise ValueError(f"SigmoidPolicies needs bounds on the actions, and {action_space} lacks them.")
        outputs = size(action_space) + self.state_size
        check_pool_size(self.count, self.count * outputs * (outputs + size(observation_space)))
        theta = draw_policies(self.count, size(action_space), size(observation_space), self.state_size, rng)
        return SigmoidPool(theta, action_space)


@dataclass(eq=False)
class SigmoidPool:
    """The policies that `SigmoidPolicies` drew. A policy's state is its last output, (a, s)."""

    theta: np.ndarray  # (levers, action + state, action + observation + state)
    action_space: spaces.Box

    def __len__(self) -> int:
        return len(self.theta)

    def act(
        self, lever: int, observations: np.ndarray, state: State, starts: np.ndarray
    ) -> tuple[np.ndarray, State]:
        n, split = len(observations), size(self.action_space)
        last = np.zeros((n, self.theta.shape[1])) if state is None else np.where(starts[:, None], 0, state[0])
        outputs = respond(self.theta[lever], last[:, :split], observations.reshape(n, -1), last[:, split:])
        return self._stretch(outputs[:, :split]), (outputs,)

    def step(
        self, levers: list[int], observations: np.ndarray, memory: Any, starts: np.ndarray, switching: bool
    ) -> tuple[np.ndarray, Any]:
        n = len(levers)
        issued, states = memory or (
            np.zeros((n, size(self.action_space))),
            np.zeros((n, *self._batch.state_shape), dtype=np.float32),
        )
        if True in starts.tolist():
            issued[starts] = states[starts] = 0.0
        memory = self._batch.step(levers, issued, observations.reshape(n, -1), states)
        return self._stretch(memory[0]), memory

    @cached_property
    def _batch(self) -> PolicyBatch:
        return PolicyBatch(self.theta, size(self.action_space))

    @cached_property
    def _stretch(self) -> Stretch:
        return Stretch(self.action_space)
