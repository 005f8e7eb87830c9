"""A model whose known inputs stay at their current values, for planners that know nothing of inputs."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from abc_agents.core import Model
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import in_turn, under
from abc_agents.simulation.wrapping import ModelWrapper
from abc_envs.compiled import Outcome


def with_held_inputs(problem: Problem) -> Problem:
    """The problem with its inputs as further state variables, if it has any."""
    return _held(problem) if problem.prior.inputs else problem


@lru_cache(4)  # so that what has been found out about it is kept
def _held(problem: Problem) -> Problem:
    model: Any = HeldInputs(problem.model, np.array(list(problem.prior.inputs.values())))
    return replace(problem, model=model)


class HeldInputs(ModelWrapper):
    """A `Model` whose last state variables are another's inputs. It observes every channel.

    Args:
        ranges: Within which `reset` draws each input, shape (inputs, 2).
    """

    observes_state = False

    def __init__(self, model: Model, ranges: np.ndarray) -> None:
        super().__init__(model)
        self._low, self._high = ranges[:, :1], ranges[:, 1:]
        self.state_size, self.noise_size = model.state_size + len(ranges), model.noise_size + len(ranges)
        self.observation_space = model.channels.box

    def reset(self, params: np.ndarray, noise: np.ndarray) -> np.ndarray:
        own, levels = np.split(noise, [self._model.noise_size])
        inputs = self._low + (self._high - self._low) * special.ndtr(levels)
        states = self._model.reset(under(params, inputs), own)
        return np.vstack([states, in_turn(inputs, states.shape[1])])

    def observe(self, states: np.ndarray, params: np.ndarray) -> np.ndarray:
        own, inputs = np.split(states, [self._model.state_size])
        seen = self._model.observe(own, under(params, inputs))
        return self._model.channels.join(seen, in_turn(inputs, seen.shape[1]))

    def rollout(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        params: np.ndarray,
        noise: np.ndarray | None = None,
        gamma: float = 1.0,
    ) -> Outcome:
        size = self._model.state_size
        noise = None if noise is None else noise[:, : self._model.noise_size]
        outcome = self._model.rollout(states[:size], actions, under(params, states[size:]), noise, gamma)
        return outcome._replace(
            states=np.vstack([outcome.states, in_turn(states[size:], len(outcome.rewards))])
        )
