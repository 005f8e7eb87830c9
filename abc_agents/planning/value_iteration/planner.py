"""Value iteration on a grid, for systems of up to three state variables.

Exploring finds the reachable region. A coarse grid over it gives a first policy, and the final grid
crowds its nodes where that policy went, which makes set points precise.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from abc_agents.core import Cost
from abc_agents.planning.evaluation import relevant_steps, safe_step, trial
from abc_agents.planning.requirements import NeedsState
from abc_agents.planning.scenarios import TRIALS, action_menu, quadrature, start_states
from abc_agents.planning.search import scout
from abc_agents.planning.thinning import Thinner
from abc_agents.planning.value_iteration.lattice import Lattice, place_nodes
from abc_agents.planning.value_iteration.values import GridPolicy, iterate_values, menu_levels
from abc_agents.simulation.budgets import affordable, within
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles
from abc_envs.spaces import size

_BACKUPS_PER_NODE = 32  # actions times cases; a model that needs more gets fewer nodes
_CASES, _CASES_ON_A_LINE = 8, 32  # of noise and draws; one variable needs few nodes, which leaves room
_MOST_CASES = 128
_SWEEP_SECONDS = 1e-6  # nominal, of value iteration for each node
_SCOUTS = 4
_ROUGH = 4000  # nodes, below which a final grid is not worth choosing by trial
_COARSE = 0.1  # the first grid's share of the nodes
_IN_HAND = 8  # one part in so many of the steps
# Exploring: the starts, the states kept at each step, the most steps, and when to stop for want of spreading.
_STARTS, _WIDTH, _DEPTH, _STRIDE, _SPREADING = 256, 96, 256, 32, 1.01
# Shares of an axis's nodes: even over the region, where states are dense, and along three kinds of path.
_EVEN, _DENSE, _EARLY, _SCOUTED, _PLAYED = 0.6, 0.4, 0.5, 1.5, 2.0
_EARLY_STEPS, _PATH_EVENNESS = 8, 0.6
_FEWEST_ON_AXIS, _MOST_ON_AXIS = 4, 512


@dataclass(frozen=True)
class GridPlanner(NeedsState):
    """Value iteration with interpolation. It averages over noise and over the draws.

    Attributes:
        nodes: About how many the final grid has.
        guided: Whether to search for a few good paths first, and crowd nodes along those too. Without
            them, a small goal in a large region can fall between the nodes.
    """

    nodes: int = 40_000
    guided: bool = True

    def cost(self, problem: Problem) -> Cost | None:
        if problem.model.state_size > 3 or size(problem.model.action_space) > 2:
            return None
        return Cost(self.nodes * _BACKUPS_PER_NODE + problem.steps_in(self.nodes * _SWEEP_SECONDS))

    def check(self, problem: Problem) -> None:
        model = problem.model
        super().check(problem)
        if not self.cost(problem):
            raise ValueError(
                "The grid planner handles up to 3 state variables and 2 action entries, "
                f"not {model.state_size} and {size(model.action_space)}."
            )

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> GridPolicy:
        steps, seed = relevant_steps(problem), int(rng.integers(2**32))
        explored = _explore(problem, params, rng, budget)
        model = problem.model
        cases = quadrature(problem, params, _CASES_ON_A_LINE if model.state_size == 1 else _CASES, rng)
        per_node = action_menu(model.action_space, menu_levels(problem)).shape[1] * cases.params.shape[1]
        most = int(self.nodes * min(1.0, _BACKUPS_PER_NODE / per_node))
        cost = most * per_node + problem.steps_in(self.nodes * _SWEEP_SECONDS)
        (nodes,), (scouts,) = within(budget, cost, most), within(budget, cost, _SCOUTS)
        starts = start_states(problem, params, affordable(model, steps, _SCOUTS, TRIALS), rng)
        paths = scout(problem, params, starts[:, :scouts], rng, budget) if self.guided else []
        guide = (
            [(np.vstack([path.states[: path.trusted + 1] for path in paths]).T, _SCOUTED)] if paths else []
        )
        focus = [(np.hstack(explored[:_EARLY_STEPS]), _EARLY), *guide]

        def solve(count: float, sweeps: int) -> list[GridPolicy]:
            lattice, own = _lattice(problem, count, explored, focus), cases
            # Counts, or a single variable, need fewer nodes than were allowed. More cases take their place.
            if cases.noise is not None and (spare := int(count / lattice.shape.prod())) > 1:
                own = quadrature(problem, params, min(spare * len(cases.weights), _MOST_CASES), rng)
            return list(iterate_values(problem, lattice, own, sweeps))

        # A policy has no clock, and the farthest-sighted may dawdle past the step limit. So rough ones
        # look half the steps ahead, and the final one is chosen by trial, with a little time in hand.
        play = partial(
            trial, problem, params=params, starts=starts, steps=steps - steps // _IN_HAND, seed=seed
        )
        half = (steps + 1) // 2
        coarse = solve(min(max(_COARSE * nodes, _ROUGH / 2), nodes / 2), half)[-1]
        focus = [(play(policy=coarse).visited, _PLAYED), *guide]
        if nodes < min(most / 2, _ROUGH):
            return solve(nodes, half)[-1]
        return max(reversed(solve(nodes, steps)), key=lambda policy: play(policy=policy).returns.mean())


def _explore(
    problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None
) -> list[np.ndarray]:
    """States spread over the region that can be reached, for each number of steps from the start."""
    model = problem.model
    menu = action_menu(model.action_space, 3)
    (width,) = within(budget, _WIDTH * _DEPTH * menu.shape[1], _WIDTH)
    thin = Thinner(width, model.periodic, model.state_size)
    states = start_states(problem, params, _STARTS, rng)
    clouds, extent = [states], np.zeros(len(states))
    for step in range(1, min(problem.horizon, _DEPTH) + 1):
        states = np.repeat(states, menu.shape[1], axis=1)
        draw = params[:, rng.integers(params.shape[1]), None]
        states, _, terminated = safe_step(
            problem, states, menu, draw, step_noise(model, states.shape[1], rng)
        )
        clouds.append(states)
        states = states[:, thin(states, np.where(terminated, -np.inf, 0.0))]
        if not states.size:
            break
        if step % _STRIDE == 0:
            before, extent = extent, np.ptp(wrap_angles(np.hstack(clouds), model.periodic), axis=1)
            if (extent <= _SPREADING * before).all():
                break
    return clouds


def _lattice(
    problem: Problem, nodes: float, explored: list[np.ndarray], focus: list[tuple[np.ndarray, float]]
) -> Lattice:
    """A lattice over the explored region, finest near the `focus`: sets of states, with their weights."""
    model = problem.model
    count = int(np.clip(nodes ** (1 / model.state_size), _FEWEST_ON_AXIS, _MOST_ON_AXIS))
    focus = [(wrap_angles(states, model.periodic), weight) for states, weight in focus]
    axes = []
    for row, values in enumerate(wrap_angles(np.hstack(explored), model.periodic)):
        if row in model.periodic:
            values = np.linspace(-np.pi, np.pi, 4 * count)
        distinct = np.unique(values)
        if 1 < len(distinct) <= count:  # a count or a flag, between whose values the model means nothing
            axes.append(distinct)
        else:
            crowds = [(states[row], weight, _PATH_EVENNESS) for states, weight in focus]
            places = place_nodes(count, [(distinct, _EVEN, 1.0), (distinct, _DENSE, 0.0), *crowds])
            axes.append(np.unique(places.round()) if (distinct % 1 == 0).all() else places)
    return Lattice.of(axes, model.periodic)
