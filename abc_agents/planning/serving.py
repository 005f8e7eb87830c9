"""Between a planner and the real system: known inputs, and states that its plan was not made for."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from abc_agents.core import Context, Memory, Model, Planner, Policy, Reads
from abc_agents.planning.auto.planner import AutoPlanner, Choice, Recipe
from abc_agents.planning.pace import at_own_pace
from abc_agents.planning.policy_search.lookahead import Lookahead, resumed
from abc_agents.planning.region import Covering
from abc_agents.planning.scales import state_scales
from abc_agents.simulation.held_inputs import with_held_inputs
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import in_turn

_REPLAN_SECONDS = 1.0  # nominal, for each method, since the system is waiting


def choose(
    planner: Planner,
    problem: Problem,
    params: np.ndarray,
    rng: np.random.Generator,
    budget: int | None = None,
) -> Choice:
    """The planner's own policy, for which any inputs are further state variables that never move."""
    if isinstance(planner, AutoPlanner) and budget is None:
        return planner.choose(with_held_inputs(problem), params, rng)
    return Choice(planner.plan(with_held_inputs(problem), params, rng, budget))


def essence(choice: Choice) -> Policy | Recipe | None:
    """The data from which its policy can be `restored`, or None if it has to be planned again."""
    policy = choice.policy.law if isinstance(choice.policy, Lookahead) else choice.policy
    return policy if policy.frozen else choice.recipe


def restored(problem: Problem, params: np.ndarray, kept: Policy | Recipe) -> Policy | None:
    held = with_held_inputs(problem)
    return kept.policy(held, params) if isinstance(kept, Recipe) else resumed(held, params, kept)


def served(
    planner: Planner, problem: Problem, params: np.ndarray, policy: Policy, budget: int | None = None
) -> Policy:
    """What `choose` gave, ready for the real system. A rough plan watches only set points and inputs."""
    held = with_held_inputs(problem)

    def plan(other: Problem) -> Policy:
        rng = np.random.default_rng(0)
        if isinstance(planner, AutoPlanner):
            return planner.choose(other, params, rng, _REPLAN_SECONDS if budget is None else 0.0).policy
        if budget is None and hasattr(planner, "refine"):  # such a method takes minutes if it may
            return planner.plan(other, params, rng, other.steps_in(_REPLAN_SECONDS))
        return planner.plan(other, params, rng, budget)

    if policy.frozen and policy.reads == "states":
        if budget is None:
            policy = Covering(at_own_pace(held, params)[0], params, policy, plan)
        elif (constant := state_scales(held, params).constant).any():
            policy = Covering(held, params, policy, plan, constant)
    return _Holding(held.model, params[:, :1], policy) if problem.prior.inputs else policy


@dataclass(frozen=True, eq=False)
class _Holding:
    """Plans as if the inputs will stay at their current values."""

    model: Model
    params: np.ndarray
    policy: Policy
    reads: ClassVar[Reads] = "states"
    frozen: ClassVar[bool] = False

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        assert context.preview is not None
        states = np.vstack([inputs, in_turn(context.preview[0], inputs.shape[1])])
        shown = states if self.policy.reads == "states" else self.model.observe(states, self.params)
        return self.policy.act(shown, memory, Context(context.time), rng)
