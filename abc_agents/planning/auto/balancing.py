"""Keeps a slow simulator from failing, with a regulator that takes a few thousand steps to design and try."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from scipy import linalg

from abc_agents.codec import saveable
from abc_agents.planning.cross_entropy import FeedbackPlanner, FeedbackPolicy
from abc_agents.planning.toolkit.cases import start_states
from abc_agents.planning.toolkit.scales import state_scales
from abc_agents.planning.toolkit.stepping import relevant_steps
from abc_agents.planning.toolkit.trials import trial
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import mean_state, wrap_angles
from abc_envs.spaces import action_bounds

_EFFORT_COSTS = 10.0, 1.0, 100.0  # of a full action, where straying by a typical scale costs 1


@saveable
@dataclass(frozen=True)
class BalancingPlanner:
    """Regulates the state to where episodes start, if that is seen to last. Otherwise it tunes a law."""

    fallback: FeedbackPlanner

    def check(self, problem: Problem) -> None:
        self.fallback.check(problem)

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, quick: bool = False
    ) -> FeedbackPolicy:
        model, starts = problem.model, start_states(problem, params, 64, rng)
        centre = mean_state(starts, model.periodic)
        low, high = action_bounds(model.action_space)
        scale, reach = state_scales(problem, params).typical[:, None], (high - low) / 2
        drift, push = _linearise(problem, params[:, :1], centre, scale)
        steps, seed = min(relevant_steps(problem), 500), int(rng.integers(2**32))
        for cost in _EFFORT_COSTS:
            effort = cost * np.eye(len(low))
            try:
                value = linalg.solve_discrete_are(drift, push, np.eye(len(drift)), effort)
            except ValueError:  # no linear law can hold it there
                break
            gains = -reach * np.linalg.solve(effort + push.T @ value @ push, push.T @ value @ drift) / scale.T
            law = FeedbackPolicy(model.action_space, model.periodic, centre, gains, low + reach)
            if not trial(problem, law, params, starts[:, :16], steps, seed).terminated.any():
                return law
        return self.fallback.plan(problem, params, rng, quick)


def _linearise(
    problem: Problem, params: np.ndarray, centre: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A step's derivatives by the state, in units of `scale`, and by the action, in halves of its range."""
    model, size = problem.model, len(centre)
    low, high = action_bounds(model.action_space)
    discrete = isinstance(model.action_space, spaces.Discrete)
    nudges = np.r_[np.full(size, 0.01), np.full(len(low), 1.0 if discrete else 0.01)]
    offsets = np.hstack([np.diag(nudges), -np.diag(nudges)])
    actions = (low + high + (high - low) * offsets[size:]) / 2
    after = model.step(centre + scale * offsets[:size], np.rint(actions) if discrete else actions, params)
    up, down = np.split(after.states, 2, axis=1)
    slopes = wrap_angles(up - down, model.periodic) / (2 * nudges * scale)
    return slopes[:, :size], slopes[:, size:]
