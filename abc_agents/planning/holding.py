"""Planning for a system with known inputs, as if they will stay at their current values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from abc_agents.core import Context, Memory, Planner, Policy, Reads
from abc_agents.simulation.held_inputs import with_held_inputs
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import in_turn

_MARGIN = 0.5  # of a range, added on the side where an input left it, so that new plans are few


@dataclass(frozen=True)
class HoldingInputs:
    """Gives another planner the inputs as state variables that never move."""

    planner: Planner

    def check(self, problem: Problem) -> None:
        self.planner.check(with_held_inputs(problem))

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> Policy:
        if not problem.prior.inputs:
            return self.planner.plan(problem, params, rng, budget)
        seed = int(rng.integers(2**63))
        return _Holding(
            problem, params, lambda held: self.planner.plan(held, params, np.random.default_rng(seed), budget)
        )


class _Holding:
    """One plan serves a range of inputs, until they leave it. The memory starts with the plan's number."""

    reads: ClassVar[Reads] = "states"
    frozen: ClassVar[bool] = False

    def __init__(self, problem: Problem, params: np.ndarray, plan: Callable[[Problem], Policy]) -> None:
        self._problem, self._typical, self._plan = problem, params[:, :1], plan
        self._low, self._high = np.array(list(problem.prior.inputs.values())).T
        self._plans = 0

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        assert context.preview is not None
        now = in_turn(context.preview[0], inputs.shape[1])
        self._cover(now.min(axis=1), now.max(axis=1))
        states = np.vstack([inputs, now])
        shown = states if self._policy.reads == "states" else self._held.model.observe(states, self._typical)
        own = memory[1:] if memory and memory[0][0] == self._plans else ()
        actions, own = self._policy.act(shown, own, Context(context.time), rng)
        return actions, (np.full(inputs.shape[1], self._plans), *own)

    def _cover(self, low: np.ndarray, high: np.ndarray) -> None:
        below, above = low < self._low, high > self._high
        if self._plans and not (below | above).any():
            return
        low, high = np.minimum(low, self._low), np.maximum(high, self._high)
        self._low, self._high = low - below * _MARGIN * (high - low), high + above * _MARGIN * (high - low)
        self._held = with_held_inputs(self._problem.covering(np.array([self._low, self._high])))
        self._policy, self._plans = self._plan(self._held), self._plans + 1
