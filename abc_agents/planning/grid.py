"""Value iteration on a grid, for systems of up to three state variables.

Exploring finds the reachable region. A coarse grid over it gives a first policy, and each later grid
crowds its nodes where the policy before it went, which makes set points precise.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numba
import numpy as np
from gymnasium import spaces

from abc_agents.codec import saveable
from abc_agents.planning.cells import Thinner
from abc_agents.planning.lattice import Lattice, place_nodes
from abc_agents.planning.scenarios import (
    RUNAWAY,
    Quadrature,
    action_menu,
    quadrature,
    relevant_steps,
    safe_step,
    start_states,
)
from abc_agents.planning.search import scout
from abc_agents.planning.trials import trial
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.policy import Reads
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles
from abc_envs.spaces import size

_BACKUPS_PER_NODE = 32  # actions times cases; a model that needs more gets fewer nodes


@saveable
@dataclass(frozen=True, eq=False)
class GridPolicy:
    """Takes the action whose interpolated value is highest.

    Attributes:
        lattice: The nodes.
        advantages: Each action's value less the best one's, shape (nodes, actions).
        menu: The actions, shape (action size, actions).
        levels: For a Box, how many levels the menu has of each entry; 0 for a Discrete.
    """

    lattice: Lattice
    advantages: np.ndarray
    menu: np.ndarray
    levels: int
    reads: ClassVar[Reads] = "states"

    def act(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        actions = np.empty((len(self.menu), inputs.shape[1]))
        _choose(self.lattice.interpolate(self.advantages, inputs), self.menu, self.levels, actions)
        return actions


@saveable
@dataclass(frozen=True)
class GridPlanner:
    """Value iteration with interpolation. It averages over noise and over the draws.

    Attributes:
        nodes: About how many the final grid has.
        guided: Whether to search for a few good paths first, and crowd nodes along those too. Without
            them, a small goal in a large region can fall between the nodes.
    """

    nodes: int = 40_000
    guided: bool = True

    def check(self, problem: Problem) -> None:
        model = problem.model
        if not model.rewindable:
            raise ValueError("The grid planner needs a simulator whose state can be set.")
        if model.state_size > 3 or size(model.action_space) > 2:
            raise ValueError(
                "The grid planner handles up to 3 state variables and 2 action entries, "
                f"not {model.state_size} and {size(model.action_space)}."
            )

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, quick: bool = False
    ) -> GridPolicy:
        steps, seed = relevant_steps(problem), int(rng.integers(2**32))
        explored = _explore(problem, params, rng)
        cases = quadrature(problem, params, 32 if problem.model.state_size == 1 else 4 if quick else 8, rng)
        per_node = action_menu(problem.model.action_space, _levels(problem)).shape[1] * cases.params.shape[1]
        nodes = self.nodes * min(1.0, _BACKUPS_PER_NODE / per_node)
        starts = start_states(problem, params, 64, rng)
        paths = scout(problem, params, starts[:, : 2 if quick else 4], rng) if self.guided else []
        guide = [(np.vstack([path.states[: path.trusted + 1] for path in paths]).T, 1.5)] if paths else []
        focus = [(np.hstack(explored[:8]), 0.5), *guide]

        def solve(share: float, sweeps: int) -> list[GridPolicy]:
            return list(_iterate(problem, _lattice(problem, share * nodes, explored, focus), cases, sweeps))

        # A policy has no clock, and the farthest-sighted may dawdle past the step limit. So rough ones
        # look half the steps ahead, and the final one is chosen by trial, with a little time in hand.
        play = partial(trial, problem, params=params, starts=starts, steps=steps - steps // 8, seed=seed)
        half = (steps + 1) // 2
        for share in (0.05,) if quick else (0.05, 0.15):
            focus = [(play(policy=solve(share, half)[-1]).visited, 2.0), *guide]
        if quick:
            return solve(0.1, half)[-1]
        return max(reversed(solve(1.0, steps)), key=lambda policy: play(policy=policy).returns.mean())


def _levels(problem: Problem) -> int:
    """How many levels of each entry of a Box to try, which is fewer in more dimensions; 0 for a Discrete."""
    space = problem.model.action_space
    if isinstance(space, spaces.Discrete):
        return 0
    return {2: 33, 3: 9}.get(problem.model.state_size + size(space), 5)


def _explore(problem: Problem, params: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """States spread over the region that can be reached, for each number of steps from the start."""
    model = problem.model
    menu = action_menu(model.action_space, 3)
    thin = Thinner(96, model.periodic, model.state_size)
    states = start_states(problem, params, 256, rng)
    clouds, extent = [states], 0.0
    for step in range(1, min(problem.horizon, 256) + 1):
        states = np.repeat(states, menu.shape[1], axis=1)
        draw = params[:, rng.integers(params.shape[1]), None]
        states, _, terminated = safe_step(
            problem, states, menu, draw, step_noise(model, states.shape[1], rng)
        )
        clouds.append(states)
        states = states[:, thin(states, np.where(terminated, -np.inf, 0.0))]
        if not states.size:
            break
        if step % 32 == 0:
            before, extent = extent, np.ptp(wrap_angles(np.hstack(clouds), model.periodic), axis=1)
            if (extent <= 1.01 * before).all():
                break
    return clouds


def _lattice(
    problem: Problem, nodes: float, explored: list[np.ndarray], focus: list[tuple[np.ndarray, float]]
) -> Lattice:
    """A lattice over the explored region, finest near the `focus`: sets of states, with their weights."""
    model = problem.model
    count = int(np.clip(nodes ** (1 / model.state_size), 4, 512))
    focus = [(wrap_angles(states, model.periodic), weight) for states, weight in focus]
    axes = []
    for row, values in enumerate(wrap_angles(np.hstack(explored), model.periodic)):
        if row in model.periodic:
            values = np.linspace(-np.pi, np.pi, 4 * count)
        distinct = np.unique(values)
        if 1 < len(distinct) <= count:  # a count or a flag, between whose values the model means nothing
            axes.append(distinct)
        else:
            values = distinct[np.linspace(0, len(distinct) - 1, 1025).astype(int)]
            crowds = [(states[row], weight, 0.6) for states, weight in focus]
            axes.append(place_nodes(count, [(values, 0.6, 1.0), (values, 0.4, 0.0), *crowds]))
    return Lattice.of(axes, model.periodic)


def _iterate(problem: Problem, lattice: Lattice, cases: Quadrature, steps: int) -> Iterator[GridPolicy]:
    """The policies that look an eighth, a quarter, a half and all of `steps` ahead, until they settle."""
    nodes, levels = lattice.nodes(), _levels(problem)
    menu, count = action_menu(problem.model.action_space, levels), cases.params.shape[1]
    after, rewards, terminated = safe_step(
        problem,
        np.repeat(nodes, menu.shape[1] * count, axis=1),
        np.repeat(menu, count, axis=1),
        cases.params,
        cases.noise,
    )
    rewards = rewards.reshape(-1, menu.shape[1], count) @ cases.weights
    corners, fractions = lattice.locate(after)
    # Episodes end in a cell past the last node, whose values stay zero.
    corners[terminated] = len(rewards)
    strides = lattice.strides
    values, previous = np.zeros((2, len(rewards) + strides.sum() + 1))
    # Without any discount, a goal would be worth as much later as now.
    gamma = min(problem.gamma, 1.0 - 0.01 / steps)
    q = np.empty_like(rewards)
    for sweep in range(1, steps + 1):
        values, previous = previous, values
        _sweep(
            previous, corners.view(np.uint32), fractions, strides, rewards, gamma * cases.weights, q, values
        )
        settled = False
        if sweep % 16 == 0:
            change = (values - previous)[: len(q)]
            settled = np.ptp(change) <= 1e-5 * problem.survey.reward_scale
        if settled or sweep in (steps // 8, steps // 4, steps // 2, steps):
            advantages = np.maximum(q - values[: len(q), None], -RUNAWAY)
            yield GridPolicy(lattice, advantages.astype(np.float32), menu, levels)
        if settled:
            return


@numba.njit(cache=True, fastmath={"contract"})
def _sweep(
    previous: np.ndarray,
    corners: np.ndarray,
    fractions: np.ndarray,
    strides: np.ndarray,
    rewards: np.ndarray,
    weights: np.ndarray,
    q: np.ndarray,
    values: np.ndarray,
) -> None:
    """One Bellman backup from `previous` into `q` and `values`. The cases' `weights` include the discount."""
    nodes, actions = rewards.shape
    dimensions = len(strides)
    # Unsigned indices spare Numba its check for negative ones.
    one, row, plane = np.uint64(1), np.uint64(strides[dimensions - 2]), np.uint64(strides[0])
    i = np.uint64(0)
    for node in range(nodes):
        best = -np.inf
        for action in range(actions):
            total = rewards[node, action]
            for case in range(len(weights)):
                c, x = np.uint64(corners[i]), fractions[i, dimensions - 1]
                value = previous[c] + x * (previous[c + one] - previous[c])
                if dimensions > 1:
                    y, d = fractions[i, dimensions - 2], c + row
                    value += y * (previous[d] + x * (previous[d + one] - previous[d]) - value)
                    if dimensions > 2:
                        c, d = c + plane, d + plane
                        far = previous[c] + x * (previous[c + one] - previous[c])
                        far += y * (previous[d] + x * (previous[d + one] - previous[d]) - far)
                        value += fractions[i, 0] * (far - value)
                total += weights[case] * value
                i += one
            q[node, action] = total
            best = total if total > best else best
        values[node] = best


@numba.njit(cache=True, error_model="numpy")
def _choose(q: np.ndarray, menu: np.ndarray, levels: int, actions: np.ndarray) -> None:
    """The best of the menu for each row of `q`. In a Box, each entry then moves to a parabola's peak."""
    for i in range(len(q)):
        best = 0
        for k in range(q.shape[1]):
            best = k if q[i, k] > q[i, best] else best
        stride = q.shape[1]
        for entry in range(len(menu)):
            actions[entry, i] = menu[entry, best]
            if levels:
                stride //= levels
                level = best // stride % levels
                middle = best + stride * ((level == 0) - (level == levels - 1))
                below, above = q[i, middle - stride], q[i, middle + stride]
                bend = 2.0 * q[i, middle] - below - above
                if bend > 0.0:
                    shift = 0.5 * (above - below) / bend
                    if -1.0 < shift < 1.0:
                        spacing = menu[entry, middle + stride] - menu[entry, middle]
                        actions[entry, i] = menu[entry, middle] + shift * spacing
