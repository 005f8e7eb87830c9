"""A system's own time scale, and planning in strides of many steps where that is slow."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from abc_agents.core import Contender, Context, Cost, Memory, Model, Policy, Reads
from abc_agents.planning.evaluation import relevant_steps
from abc_agents.planning.scenarios import start_states
from abc_agents.simulation.problem import FARTHEST, Problem
from abc_agents.simulation.rollout import sound
from abc_agents.simulation.rows import wrap_angles
from abc_agents.simulation.wrapping import ModelWrapper
from abc_envs.compiled import Outcome
from abc_envs.spaces import random_actions

_RUNS, _FIRST_LOOK, _LONGEST = 4, 32, 2**15  # of held actions, and in steps
_STILL_GROWING = 1.15  # the factor by which a response grows while the time doubles
_RUNNING_AWAY = 8.0  # the same, for an unstable system, whose time scale that is
_STRIDES = 128  # in the time that a system takes to settle
_LEAST_STRIDE = 4
_BLOCK = 2_000_000  # model steps in one call, to bound memory


def settling_time(problem: Problem, params: np.ndarray) -> int | None:
    """The steps after which held actions have had their effect. None if it grows on, as an integrator's."""
    model, rng, typical = problem.model, np.random.default_rng(0), params[:, :1]
    states = start_states(problem, typical, 1, rng)
    actions = random_actions(model.action_space, _RUNS, rng)[None]
    time, reach = 0, np.zeros(model.state_size)
    while time < min(2 * problem.horizon if problem.limited else _LONGEST, _LONGEST):
        steps = max(time, _FIRST_LOOK)
        states, _, ended = model.rollout(states, actions.repeat(steps, axis=0), typical)
        time += steps
        if ended.any() or not sound(states).all():
            return time
        before, reach = reach, np.abs(wrap_angles(states - states[:, :1], model.periodic)).max(axis=1)
        if (reach <= _STILL_GROWING * before).all() and reach.any():
            return time // 2
        if (reach > _RUNNING_AWAY * before)[before > 0].any() and time > 4 * _FIRST_LOOK:
            return time // 2
        reach = np.maximum(reach, before)
    return None


def at_own_pace(problem: Problem, params: np.ndarray) -> tuple[Problem, int]:
    """The problem with a horizon in which it can settle, and the stride in which to plan for it, or 1."""
    settling = settling_time(problem, params)
    if settling and settling > (FARTHEST if problem.limited else problem.horizon):
        problem = replace(
            problem, horizon=problem.horizon if problem.limited else settling, farthest=settling
        )
    stride = min(settling or _LONGEST, relevant_steps(problem)) // _STRIDES
    return problem, stride if stride >= _LEAST_STRIDE else 1


def in_strides(problem: Problem, stride: int) -> Problem:
    """The problem in which each action is held for so many steps."""
    model: Any = _Strides(problem.model, stride, problem.gamma)
    horizon = -(-min(problem.horizon, problem.farthest) // stride)
    return Problem(model, problem.prior, horizon, problem.gamma**stride)


@dataclass(frozen=True)
class Striding:
    """Another planner, on the problem in strides. A law that it finds is then applied at every step."""

    planner: Contender
    coarse: Problem
    stride: int

    def check(self, problem: Problem) -> None:
        self.planner.check(self.coarse)

    def cost(self, problem: Problem) -> Cost | None:
        cost = self.planner.cost(self.coarse)
        return cost and Cost(cost.plan * self.stride, cost.action)

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> Policy:
        cost = self.planner.cost(self.coarse)
        if budget and cost and not cost.action:  # one that acts has its budget anew after as many strides
            budget //= self.stride
        policy = self.planner.plan(self.coarse, params, rng, budget)
        return policy if policy.frozen else _Held(policy, self.stride)


class _Strides(ModelWrapper):
    """A `Model` whose step is many of another's. They share their noise, scaled to add up as it would."""

    def __init__(self, model: Model, stride: int, gamma: float) -> None:
        super().__init__(model)
        self._stride, self._gamma = stride, gamma
        self.step_cost = stride * model.step_cost

    def rollout(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        params: np.ndarray,
        noise: np.ndarray | None = None,
        gamma: float = 1.0,
    ) -> Outcome:
        """The discount is always the problem's."""
        arrays = [states, actions, params, *([] if noise is None else [noise / np.sqrt(self._stride)])]
        n, width = max(a.shape[-1] for a in arrays), max(_BLOCK // (self._stride * len(actions)), 1)
        parts = []
        for first in range(0, n, width):
            columns = np.arange(first, min(first + width, n))
            starts, moves, draws, *rest = (
                a.take(columns, -1, mode="wrap") if n > width else a for a in arrays
            )
            moves, *rest = (each.repeat(self._stride, axis=0) for each in (moves, *rest))
            parts.append(self._model.rollout(starts, moves, draws, rest[0] if rest else None, self._gamma))
        return Outcome(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))


@dataclass(frozen=True)
class _Held:
    """Asks a policy once in each stride. The memory starts with its answer, and the steps since."""

    policy: Policy
    stride: int
    reads: ClassVar[Reads] = "states"
    frozen: ClassVar[bool] = False

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        if memory and memory[1][0] < self.stride and np.all(context.time):
            return memory[0], (memory[0], memory[1] + 1, *memory[2:])
        actions, own = self.policy.act(inputs, memory[2:], context, rng)
        return actions, (actions, np.ones(inputs.shape[1], dtype=int), *own)
