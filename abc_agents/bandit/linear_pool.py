"""The default pool: affine functions of the observation, which `growth` adds and replaces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from abc_agents.bandit.belief import put_row
from abc_agents.bandit.pool import Stretch, check_pool_size, check_spaces
from abc_agents.simulation.policy import State
from abc_envs.compiled import cached_njit
from abc_envs.spaces import size

CAPACITY = 32
"""The most levers with weights that a pool grows to."""

_NEAR_ZERO = 2.0  # deviations; zero usually means something, such as upright or at rest, so it is the centre
_VARIED = 1e-6  # relative to its mean, what an input must vary by to be more than float32's rounding


@dataclass(eq=False)
class LinearPool:
    """Policies without memory. A Discrete observation is one-hot, which makes them tables.

    With Discrete actions, the first levers are the constant actions, which need no weights, and each later
    lever takes the action with the highest output. With a Box, an output of -1 or 1 is the action's bound.

    Attributes:
        weights: Gains on the raw observation, then a bias, shape (levers, outputs, inputs + 1). Being raw,
            a lever stays the same policy while the `moments` move.
        moments: The count, mean and summed squared deviations of the inputs in training, shape (3, inputs).
    """

    observation_space: Any
    action_space: Any
    weights: np.ndarray
    moments: np.ndarray

    @classmethod
    def build(cls, observation_space: Any, action_space: Any) -> LinearPool:
        """A pool of the constant actions, or for a Box, of the action in the middle."""
        check_spaces("The default pool", observation_space, action_space, spaces.Box, spaces.Discrete)
        inputs, outputs = (
            int(space.n) if isinstance(space, spaces.Discrete) else size(space)
            for space in (observation_space, action_space)
        )
        check_pool_size(outputs, CAPACITY * outputs * (inputs + 1))
        weights = np.zeros((int(isinstance(action_space, spaces.Box)), outputs, inputs + 1))
        return cls(observation_space, action_space, weights, np.zeros((3, inputs)))

    @cached_property
    def constants(self) -> int:
        """How many levers come before those that have weights."""
        return int(self.action_space.n) if isinstance(self.action_space, spaces.Discrete) else 0

    def __len__(self) -> int:
        return self.constants + len(self.weights)

    def act(
        self, lever: int, observations: np.ndarray, state: State, starts: np.ndarray
    ) -> tuple[np.ndarray, State]:
        return self._actions([lever] * len(observations), self._inputs(observations)), None

    def step(
        self, levers: list[int], observations: np.ndarray, memory: Any, starts: np.ndarray, switching: bool
    ) -> tuple[np.ndarray, Any]:
        inputs = self._inputs(observations)
        _accumulate(self.moments, inputs)
        return self._actions(levers, inputs), None

    def watch(self, observations: np.ndarray) -> None:
        """Add observations to the `moments` without acting on them."""
        _accumulate(self.moments, self._inputs(observations))

    def standardisation(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs' centre and scale, each (inputs,). An input that has not varied has scale zero."""
        if isinstance(self.observation_space, spaces.Discrete):
            shares = self.moments[1]
            return np.zeros_like(shares), np.full_like(shares, np.count_nonzero(shares) > 1)
        count, mean, squares = self.moments
        deviation = np.sqrt(squares / np.maximum(count, 1.0))
        centre = np.where(np.abs(mean) < _NEAR_ZERO * deviation, 0.0, mean)
        return centre, np.hypot(deviation, mean - centre) * (deviation > _VARIED * np.abs(mean))

    def standard_weights(self, levers: list[int]) -> np.ndarray:
        """The average of these levers' weights, for standardised inputs."""
        centre, scale = self.standardisation()
        total = np.zeros(self.weights.shape[1:])
        for lever in levers:
            if lever < self.constants:
                total[lever, -1] += 1.0
            else:
                total += self.weights[lever - self.constants]
        total[:, -1] += total[:, :-1] @ centre
        total[:, :-1] *= scale
        return total / len(levers)

    def install(self, lever: int, weights: np.ndarray) -> None:
        """Replace a lever, or add one past the last, given its weights for standardised inputs."""
        centre, scale = self.standardisation()
        gains = weights[:, :-1] / np.where(scale, scale, np.inf)
        raw = np.column_stack([gains, weights[:, -1] - gains @ centre])
        self.weights = put_row(self.weights, lever - self.constants, raw)

    def _inputs(self, observations: np.ndarray) -> np.ndarray:
        space = self.observation_space
        if not isinstance(space, spaces.Discrete):
            return observations.reshape(len(observations), -1).astype(np.float64)
        one_hot = observations[:, None] == np.arange(space.start, space.start + space.n)
        if not one_hot.any(axis=1).all():
            raise ValueError(f"The observation {observations} is not in {space}.")
        return one_hot.astype(np.float64)

    def _actions(self, levers: list[int], inputs: np.ndarray) -> np.ndarray:
        space = self.action_space
        outputs = _outputs(self.weights, np.array(levers), self.constants, inputs)
        if self.constants:
            return (outputs.argmax(axis=1) + space.start).astype(space.dtype)
        return self._stretch(outputs)

    @cached_property
    def _stretch(self) -> Stretch:
        return Stretch(self.action_space)


@cached_njit()
def _outputs(weights: np.ndarray, levers: np.ndarray, constants: int, inputs: np.ndarray) -> np.ndarray:
    outputs = np.zeros((len(levers), weights.shape[1]))
    for env, lever in enumerate(levers):
        if lever < constants:
            outputs[env, lever] = 1.0
            continue
        for j, row in enumerate(weights[lever - constants]):
            outputs[env, j] = row[-1]
            for k in range(inputs.shape[1]):
                outputs[env, j] += row[k] * inputs[env, k]
    return outputs


@cached_njit()
def _accumulate(moments: np.ndarray, inputs: np.ndarray) -> None:
    for env in range(len(inputs)):
        for k in range(inputs.shape[1]):
            surprise = inputs[env, k] - moments[1, k]
            moments[0, k] += 1.0
            moments[1, k] += surprise / moments[0, k]
            moments[2, k] += surprise * (inputs[env, k] - moments[1, k])
