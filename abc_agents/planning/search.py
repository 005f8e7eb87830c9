"""Forward search that keeps the best path into each cell of the reached region.

Because the paths spread out, it finds distant goals with no hint from the rewards.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from gymnasium import spaces

from abc_agents.core import Cost
from abc_agents.planning.evaluation import relevant_steps, safe_step
from abc_agents.planning.mpc import Plan, PlanFollower, Solver, trace
from abc_agents.planning.payoffs import Payoffs, payoffs
from abc_agents.planning.requirements import NeedsState
from abc_agents.planning.scenarios import Scenarios, action_menu
from abc_agents.planning.shooting import evolve
from abc_agents.planning.thinning import Thinner
from abc_agents.simulation.budgets import PERIOD, within
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles
from abc_envs.spaces import action_bounds, size

_SHORT = 48  # steps to look ahead once a system has left its plan, unless a distant goal is all that pays
_SHORT_SHARE = 8  # such a search gets one in so many of the branches, as it may come at every step
_PATIENCE = 24  # steps between searches for a goal that the last search did not find
_OVERHEAD = 3e-8  # nominal seconds of thinning for each model step
_SCOUT_BRANCHES = 900
_NARROWEST = 12  # states kept at each depth, however many actions there are
_LEADER_SHARE = 3  # one more state is kept among the leaders for so many others
_FULL_MENU = 3  # action entries, up to which every corner is tried
# A plan to a goal is repaired by brief rounds of shooting, which cost far less than a search.
_REPAIR_GENERATIONS, _REPAIR_POPULATION = (0, 2, 4), 64
_REPAIR_LOSS, _REPAIR_DELAY = (
    0.02,
    4,
)  # the share of its rewards that it may lose, and the steps that it may gain


@dataclass(frozen=True)
class SearchPlanner(NeedsState):
    """Searches the most typical draw without noise, and repairs the plan when the system leaves it.

    Attributes:
        branches: About how many model steps to try at each depth.
        lookahead: The greatest depth. Where rewards vary from step to step, half of it is enough.
    """

    branches: int = 5000
    lookahead: int = 500

    def cost(self, problem: Problem) -> Cost | None:
        pay = payoffs(problem, problem.prior.median[:, None])
        smooth = isinstance(problem.model.action_space, spaces.Box) and not pay.plateau
        if smooth and not pay.winnable:  # iterative LQR starts from a search's path, and improves it
            return None
        return Cost(0, self._action_steps(problem, pay))

    def _action_steps(self, problem: Problem, pay: Payoffs) -> float:
        covers = 1 if pay.winnable else 2  # short of a goal, only half of each plan is followed
        return covers * self.branches * (1 + _OVERHEAD / problem.model.step_cost)

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> PlanFollower:
        return PlanFollower(problem, params, self.solver(problem, params, budget), rng)

    def solver(self, problem: Problem, params: np.ndarray, budget: int | None = None) -> Solver:
        """The function that plans from one state."""
        search = _Search(problem, params)
        cost = PERIOD * self._action_steps(problem, search.payoffs)
        return partial(self._solve, search, within(budget, cost, self.branches)[0])

    def _solve(
        self,
        search: _Search,
        branches: int,
        state: np.ndarray,
        earlier: Plan | None,
        rng: np.random.Generator,
    ) -> Plan:
        problem, params = search.problem, search.params
        steps = min(self.lookahead // (1 if search.payoffs.flat else 2), relevant_steps(problem))
        if earlier is not None and earlier.trusted > 0:
            # Under noise this happens at every step, so it has to be cheap.
            if earlier.trusted == len(earlier.actions):
                repaired = _repair(problem, params, state, earlier, rng)
                if repaired is not None:
                    return repaired
                branches //= 2
            elif not search.payoffs.flat or search.payoffs.survival:
                steps, branches = min(steps, _SHORT), branches // _SHORT_SHARE
            elif earlier.aimless:  # it found no goal, and one step on it would find none either
                left = min(earlier.trusted, _PATIENCE)
                return trace(problem, params, state, earlier.actions[: left + 1], left)._replace(aimless=True)
        actions = search.best_actions(state, max(1, steps), branches, rng)
        plan = trace(problem, params, state, actions, max(2, steps // 2))
        seeking = search.payoffs.flat and not search.payoffs.perilous
        return plan._replace(aimless=seeking and plan.trusted < len(plan.actions))


def scout(
    problem: Problem,
    params: np.ndarray,
    starts: np.ndarray,
    rng: np.random.Generator,
    budget: int | None = None,
) -> list[Plan]:
    """A fair path from each start, found with little effort."""
    solve = SearchPlanner(branches=_SCOUT_BRANCHES).solver(problem, params, budget)
    return [solve(start, None, rng) for start in starts.T]


class _Search:
    """Searches one model from any state."""

    def __init__(self, problem: Problem, params: np.ndarray) -> None:
        self.problem, self.params = problem, params[:, :1].copy()
        self.payoffs = payoffs(problem, params)

    def best_actions(
        self, state: np.ndarray, steps: int, branches: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The best sequence found, shape (at most `steps`, action size)."""
        problem, model = self.problem, self.problem.model
        menu = _menu(problem, rng)
        choices = menu.shape[1]
        width = max(_NARROWEST, branches // choices)
        thin_all, thin_leaders = (
            Thinner(w, model.periodic, model.state_size) for w in (width, width // _LEADER_SHARE)
        )
        states, returns = state[:, None], np.zeros(1)
        survivors: list[np.ndarray] = []  # at each depth, parent * choices + action for each state kept
        best, best_depth, best_child = -np.inf, 0, 0
        rate, prize = self.payoffs.rate, self.payoffs.prize
        for depth in range(steps):
            discount = problem.gamma**depth
            states, rewards, terminated = safe_step(
                problem, np.repeat(states, choices, axis=1), menu, self.params
            )
            returns = np.repeat(returns, choices) + discount * rewards
            ending = terminated | (depth == steps - 1)
            if ending.any():
                child = np.where(ending, returns, -np.inf).argmax()
                if returns[child] > best:
                    best, best_depth, best_child = returns[child], depth, int(child)
                prize = max(prize, rewards[ending].max())
            # Drop the paths that could not catch up even at the best rates seen.
            rate = rewards.max(where=~ending, initial=rate)
            hopes = returns + discount * (prize + max(rate, 0.0) * (steps - depth))
            live = ~ending & (hopes > best if prize > 0 else hopes >= best)
            if not live.any():
                break
            scores = np.where(live, returns, -np.inf)
            kept = thin_all(states, scores)
            merits = self._merits(states, scores) if len(scores) > width else None
            if merits is not None:
                # The leaders get cells of their own, which are finer because they cover a smaller region.
                bar = np.partition(merits, -width)[-width]
                chosen = np.zeros(len(scores), dtype=bool)
                chosen[kept] = chosen[thin_leaders(states, np.where(merits >= bar, merits, -np.inf))] = True
                kept = np.flatnonzero(chosen)
            survivors.append(kept)
            states, returns = states.take(kept, axis=1), returns[kept]

        path = [best_child]
        for kept in reversed(survivors[:best_depth]):
            path.append(kept[path[-1] // choices])
        return menu.T[np.array(path[::-1]) % choices]

    def _merits(self, states: np.ndarray, scores: np.ndarray) -> np.ndarray | None:
        """What makes a leader: its return, or where rewards give no hint, being near a small goal."""
        if not self.payoffs.flat:
            return scores
        if self.payoffs.goal is None:
            return None
        centre, widths = self.payoffs.goal
        distances = np.abs(wrap_angles(states - centre, self.problem.model.periodic) / widths).sum(axis=0)
        return np.where(scores > -np.inf, -distances, -np.inf)


def _menu(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """The actions to branch on. A large Box has too many corners, so it gets its centre and some of them."""
    space = problem.model.action_space
    if size(space) <= _FULL_MENU:
        return action_menu(space, 3)
    low, high = action_bounds(space)
    signs = rng.integers(-1, 2, (len(low), 3**_FULL_MENU // 2))
    return (low + high) / 2 + (high - low) / 2 * np.hstack([signs, 0 * low, -signs])


def _repair(
    problem: Problem, params: np.ndarray, state: np.ndarray, earlier: Plan, rng: np.random.Generator
) -> Plan | None:
    """A plan that ends the episode, changed a little if need be, if it earns nearly what it promised."""
    enough = earlier.value(problem.gamma) - _REPAIR_LOSS * np.abs(earlier.rewards).sum()
    actions = np.vstack([earlier.actions, earlier.actions[[-1] * _REPAIR_DELAY]])
    for generations in _REPAIR_GENERATIONS:
        actions, value = evolve(
            problem,
            Scenarios(params, None),
            state,
            actions,
            len(actions),
            _REPAIR_POPULATION,
            generations,
            rng,
        )
        if value >= enough:
            return trace(problem, params, state, actions, len(earlier.actions))
    return None
