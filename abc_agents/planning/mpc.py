"""Turns a method that plans from one state into a policy, which follows each plan while it holds."""

import zlib
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from abc_agents.core import Context, Memory, Reads
from abc_agents.planning.evaluation import safe_step
from abc_agents.planning.scales import noise_spread, state_scales
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles
from abc_envs.spaces import action_bounds

_RELATED = 0.2  # a state this close to the expected one, in typical scales, may build on the plan
_NOISE_REACH = 5.0  # and so may one within this many standard deviations of a step's noise
_UNMOVED = 0.01  # of the tolerance, for a stored goal or a clock, for which no gain corrects
_MARKS = "place", "length", "trusted", "tolerance", "aimless"


class Plan(NamedTuple):
    """A course of action.

    Attributes:
        states: Those expected before each action and after the last, shape (steps + 1, state size).
        actions: Shape (steps, action size).
        rewards: Those expected, shape (steps,).
        trusted: How many steps to follow before planning again; the last ones are short-sighted.
        tolerance: How far a state may stray before then, in typical scales.
        gains: Corrections to the action per unit of straying, shape (steps, action size, state size).
        aimless: Whether it only passes the time, so that it suits any state as well as its own.
        risk: How much less it earns across the draws and the noise than along its own states.
    """

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    trusted: int
    tolerance: float = 1e-3
    gains: np.ndarray | None = None
    aimless: bool = False
    risk: float = 0.0

    def value(self, gamma: float) -> float:
        """The expected return."""
        return float(self.rewards @ gamma ** np.arange(len(self.rewards)))


Solver = Callable[[np.ndarray, Plan | None, np.random.Generator], Plan]
"""Plans from a state, shape (state size,), given what is left of an earlier plan, if there is one."""


def trace(problem: Problem, params: np.ndarray, state: np.ndarray, actions: np.ndarray, trusted: int) -> Plan:
    """The plan that plays `actions` under the first draw. If it ends the episode, all of it is trusted."""
    states, rewards, params = [state[:, None]], [], params[:, :1].copy()
    for action in actions:
        after, reward, terminated = safe_step(problem, states[-1], action[:, None], params)
        states.append(after)
        rewards.append(reward[0])
        if terminated[0]:
            trusted = len(rewards)
            break
    return Plan(np.hstack(states).T, actions[: len(rewards)], np.array(rewards), min(trusted, len(rewards)))


class PlanFollower:
    """Receding-horizon control. Its memory is each column's plan, and the place reached in it.

    A plan is kept as a table with a row for each step: the state, action, reward and any gains. The memory
    has the tables, padded to one length, and the `_MARKS` of each.
    """

    reads: ClassVar[Reads] = "states"
    frozen: ClassVar[bool] = False

    def __init__(self, problem: Problem, params: np.ndarray, solve: Solver, rng: np.random.Generator) -> None:
        self._solve = solve
        self._seed = int(rng.integers(2**32))
        self._periodic = problem.model.periodic
        scale, moved, _ = state_scales(problem, params)
        self._reach = (_RELATED * scale + _NOISE_REACH * noise_spread(problem, params))[:, None]
        self._leeway = (scale * np.where(moved, 1.0, _UNMOVED))[:, None]
        if problem.sensors.complete:  # then what is hidden does not matter, and its estimate jumps about
            self._reach[problem.sensors.hidden] = self._leeway[problem.sensors.hidden] = np.inf
        self._fallback = problem.survey.starts[:, :1]
        self._low, self._high = action_bounds(problem.model.action_space)
        self._size, self._reward = len(scale), len(scale) + len(self._low)  # where a row's parts begin

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        states, n = np.where(np.isfinite(inputs), inputs, self._fallback), inputs.shape[1]
        tables, marks = memory or (np.zeros((1, self._reward + 1, n)), np.zeros((len(_MARKS), n)))
        place, length, trusted, tolerance, aimless = marks
        rows = tables[place.astype(int), :, np.arange(n)].T
        errors = wrap_angles(states - rows[: self._size], self._periodic)
        actions, gains = rows[self._size : self._reward], rows[self._reward + 1 :]
        if len(gains):
            actions = actions + (gains.reshape(-1, self._size, n) * errors).sum(axis=1)
        misses = np.abs(errors)
        related = (
            (place < length) & (context.time != 0) & ((misses < self._reach).all(axis=0) | (aimless > 0))
        )
        holding = related & (place < trusted) & (misses / self._leeway <= tolerance).all(axis=0)

        marks, plans = marks.copy(), {}
        solved: dict[bytes, Plan] = {}  # trials often play the same episode in several columns
        for i in (~holding).nonzero()[0]:
            state = states[:, i].copy()
            if (key := state.tobytes()) not in solved:
                earlier = self._unpack(tables[:, :, i], marks[:, i]) if related[i] else None
                # Seeded by the state, so that the answer does not depend on how many plans came before.
                solved[key] = self._solve(
                    state, earlier, np.random.default_rng([self._seed, zlib.crc32(key)])
                )
            plan = plans[i] = solved[key]
            actions[:, i] = plan.actions[0]
            marks[:, i] = 0, len(plan.actions), plan.trusted, plan.tolerance, plan.aimless
        marks[0] += 1
        memory = self._pack(tables, plans) if plans else tables, marks
        return np.minimum(np.maximum(actions, self._low), self._high), memory

    def _pack(self, tables: np.ndarray, plans: dict[int, Plan]) -> np.ndarray:
        """A copy of the tables, with new plans in some columns."""
        length, width, n = tables.shape
        for plan in plans.values():
            length = max(length, len(plan.states))
            width = max(width, self._reward + 1 + (0 if plan.gains is None else plan.gains[0].size))
        packed = np.zeros((n, length, width)).transpose(1, 2, 0)  # each table is one block of memory
        packed[: len(tables), : tables.shape[1]] = tables
        for column, plan in plans.items():
            table, steps = packed[:, :, column], len(plan.actions)
            table[: steps + 1, : self._size] = plan.states
            table[:steps, self._size : self._reward], table[:steps, self._reward] = plan.actions, plan.rewards
            table[:steps, self._reward + 1 :] = 0.0 if plan.gains is None else plan.gains.reshape(steps, -1)
        return packed

    def _unpack(self, table: np.ndarray, marks: np.ndarray) -> Plan:
        """What is left of a plan."""
        place, length, trusted, tolerance, aimless = marks.tolist()
        rest = table[int(place) : int(length) + 1].copy()
        actions, gains = rest[:-1, self._size : self._reward], rest[:-1, self._reward + 1 :]
        path = rest[:, : self._size], actions, rest[:-1, self._reward]
        law = gains.reshape(*actions.shape, -1) if gains.size else None
        return Plan(*path, int(trusted - place), tolerance, law, bool(aimless))
