"""Turns a method that plans from one state into a policy, which follows each plan while it holds."""

import zlib
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from abc_agents.core import Reads
from abc_agents.planning.toolkit.scales import noise_spread, state_scales
from abc_agents.planning.toolkit.stepping import safe_step
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles
from abc_envs.spaces import action_bounds

_SPARE = 64  # plans and answers kept for callers that take turns between envs
_RELATED = 0.2  # a state this close to the expected one, in typical scales, may build on the plan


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
    """

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    trusted: int
    tolerance: float = 1e-3
    gains: np.ndarray | None = None
    aimless: bool = False

    def after(self, steps: int) -> "Plan":
        """What is left after some steps."""
        gains = None if self.gains is None else self.gains[steps:]
        rest = self.states[steps:], self.actions[steps:], self.rewards[steps:]
        return Plan(*rest, self.trusted - steps, self.tolerance, gains, self.aimless)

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
    """A policy that finds its plans by the states they expect, so that columns may come in any order."""

    reads: ClassVar[Reads] = "states"

    def __init__(self, problem: Problem, params: np.ndarray, solve: Solver, rng: np.random.Generator) -> None:
        self._solve = solve
        self._seed = int(rng.integers(2**32))
        self._periodic = problem.model.periodic
        scale, moved = state_scales(problem, params)
        self._reach = _RELATED * scale + 5.0 * noise_spread(problem, params, 1)
        self._leeway = scale * np.where(moved, 1.0, 0.01)  # no gain corrects for another goal or time
        self._fallback = problem.survey.starts[:, 0]
        self._low, self._high = action_bounds(problem.model.action_space)
        self._plans: list[Plan] = []  # what is left of each
        self._answers: dict[bytes, tuple[np.ndarray, Plan]] = {}  # to recent states, the oldest first

    def act(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        states = np.where(np.isfinite(inputs.T), inputs.T, self._fallback)
        actions = np.empty((len(self._low), len(states)))
        expected = np.array([plan.states[0] for plan in self._plans]).reshape(-1, states.shape[1]).T
        unused, followed = dict(enumerate(self._plans)), []
        for column, state in enumerate(states):
            earlier, error = None, np.ones_like(state)
            if self._plans:
                errors = wrap_angles(state[:, None] - expected, self._periodic).T
                distances = (np.abs(errors) / self._reach).max(axis=1)
                nearest = int(distances.argmin())
                if distances[nearest] < 1.0 or self._plans[nearest].aimless:
                    earlier, error = self._plans[nearest], errors[nearest]
                    unused.pop(nearest, None)
            # The same question gets the same answer, unless a plan foresaw it and has to move on.
            answer = self._answers.pop(key := state.tobytes(), None)
            if answer is None or not error.any():
                answer = self._answer(state, earlier, error)
            actions[:, column], plan = self._answers[key] = answer
            if len(plan.actions) > 1:
                followed.append(plan.after(1))
        self._plans = followed + list(unused.values())[:_SPARE]
        while len(self._answers) > len(states) + _SPARE:
            del self._answers[next(iter(self._answers))]
        return np.minimum(np.maximum(actions, self._low), self._high)

    def _answer(self, state: np.ndarray, earlier: Plan | None, error: np.ndarray) -> tuple[np.ndarray, Plan]:
        """An action and the plan that it starts, for a state that is `error` away from an earlier plan."""
        if (
            earlier is None
            or earlier.trusted <= 0
            or (np.abs(error) > earlier.tolerance * self._leeway).any()
        ):
            # Seeded by the state, so that the answer does not depend on how many plans came before.
            plan = self._solve(
                state, earlier, np.random.default_rng([self._seed, zlib.crc32(state.tobytes())])
            )
            return plan.actions[0], plan
        correction = 0.0 if earlier.gains is None else earlier.gains[0] @ error
        return earlier.actions[0] + correction, earlier
