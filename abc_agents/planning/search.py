"""Forward search that keeps the best path into each cell of the reached region.

Because the paths spread out, it finds distant goals with no hint from the rewards.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from abc_agents.codec import saveable
from abc_agents.planning.cells import Thinner
from abc_agents.planning.following import Plan, PlanFollower, trace
from abc_agents.planning.scenarios import Scenarios, action_menu, relevant_steps, safe_step
from abc_agents.planning.shooting import evolve
from abc_agents.simulation.problem import Problem
from abc_envs.spaces import action_bounds, size


@saveable
@dataclass(frozen=True)
class SearchPlanner:
    """Searches the most typical draw without noise, and repairs the plan when the system leaves it.

    Attributes:
        branches: About how many model steps to try at each depth.
        lookahead: The greatest depth.
    """

    branches: int = 3000
    lookahead: int = 500

    def check(self, problem: Problem) -> None:
        if not problem.model.rewindable:
            raise ValueError("The search planner needs a simulator whose state can be set.")

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, quick: bool = False
    ) -> PlanFollower:
        return PlanFollower(problem, partial(self.solve, problem, params, quick=quick), rng)

    def solve(
        self,
        problem: Problem,
        params: np.ndarray,
        state: np.ndarray,
        earlier: Plan | None,
        rng: np.random.Generator,
        quick: bool = False,
    ) -> Plan:
        """A plan from `state`: see `following.Solver`."""
        params = params[:, :1].copy()
        if earlier is not None and earlier.trusted > 0:
            repaired = _repair(problem, params, state, earlier, rng)
            if repaired is not None:
                return repaired
        steps = min(self.lookahead, relevant_steps(problem))
        actions = _search(problem, params, state, steps, self.branches // (6 if quick else 1), rng)
        return trace(problem, params, state, actions, max(1, steps // 2))


def _search(
    problem: Problem,
    params: np.ndarray,
    state: np.ndarray,
    steps: int,
    branches: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The best sequence of actions found, shape (at most `steps`, action size)."""
    model = problem.model
    menu = _menu(problem, rng)
    choices = menu.shape[1]
    width = max(8, branches // choices)
    thin_all, thin_leaders = (Thinner(w, model.periodic, model.state_size) for w in (width, width // 3))
    states, returns = state[:, None], np.zeros(1)
    survivors: list[np.ndarray] = []  # at each depth, parent * choices + action for each state kept
    best, best_depth, best_child = -np.inf, 0, 0
    top_reward = top_prize = 0.0  # the most that a step has paid, going on and ending
    for depth in range(steps):
        discount = problem.gamma**depth
        states, rewards, terminated = safe_step(problem, np.repeat(states, choices, axis=1), menu, params)
        returns = np.repeat(returns, choices) + discount * rewards
        ending = terminated | (depth == steps - 1)
        if ending.any():
            child = np.where(ending, returns, -np.inf).argmax()
            if returns[child] > best:
                best, best_depth, best_child = returns[child], depth, int(child)
            top_prize = max(top_prize, rewards[ending].max())
        top_reward = rewards.max(where=~ending, initial=top_reward)
        # Drop the paths that could not catch up even at the best rates seen.
        hope = discount * (top_prize + top_reward * (steps - depth))
        live = ~ending & (returns + hope > best)
        if not live.any():
            break
        scores = np.where(live, returns, -np.inf)
        kept = thin_all(states, scores)
        if len(scores) > width and returns.max() > returns.min():
            # The leaders get cells of their own, which are finer because they cover a smaller region.
            bar = np.partition(scores, -width)[-width]
            kept = np.union1d(kept, thin_leaders(states, np.where(scores >= bar, scores, -np.inf)))
        survivors.append(kept)
        states, returns = states.take(kept, axis=1), returns[kept]

    path = [best_child]
    for kept in reversed(survivors[:best_depth]):
        path.append(kept[path[-1] // choices])
    return menu.T[np.array(path[::-1]) % choices]


def _menu(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """The actions to branch on. A large Box has too many corners, so it gets its centre and some of them."""
    space = problem.model.action_space
    if size(space) <= 3:
        return action_menu(space, 3)
    low, high = action_bounds(space)
    signs = rng.integers(-1, 2, (len(low), 13))
    return (low + high) / 2 + (high - low) / 2 * np.hstack([0 * low, signs, -signs])


def _repair(
    problem: Problem, params: np.ndarray, state: np.ndarray, earlier: Plan, rng: np.random.Generator
) -> Plan | None:
    """The earlier plan, changed a little if need be, provided that it earns nearly what it promised."""
    promised = earlier.value(problem.gamma)
    actions, cases = earlier.actions, Scenarios(params, None)
    if earlier.trusted == len(actions):  # it ends the episode, which may now take a little longer
        actions = np.vstack([actions, actions[[-1] * 4]])
    slack = 0.02 * np.abs(earlier.rewards).sum()
    for generations in 0, 2, 4:
        actions, value = evolve(problem, cases, state, actions, len(actions), 64, generations, rng)
        if value >= promised - slack:
            return trace(problem, params, state, actions, earlier.trusted)
    return None
