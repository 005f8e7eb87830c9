"""UCT(λ) on a discretised state space: Hester and Stone's planner, as the ABC paper uses it.

There is no tree. One table of values over grid cells serves every depth, and is kept from one decision to
the next, so the policy improves as it plays. Rollouts use the continuous state; cells only index the table.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from abc_agents.core import Context, Memory, Reads
from abc_agents.planning.discretisation import Corners, check_counts, check_grid, checked_box, state_box
from abc_agents.simulation.budgets import PERIOD, within
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrapped
from abc_envs.compiled import Batch, cached_njit
from abc_envs.compiled.block import BLOCK, ROW, cells_of, read, write

_LARGEST_TABLE = 20_000_000
_LEAST_DEPTH = 200  # with no value at its leaves, a shallower search finds no goal
_VECTOR = 8  # a full vector of steps costs about as much as one step


@dataclass(frozen=True)
class UCT:
    """Monte Carlo planning at every step. The defaults are the paper's.

    Attributes:
        rollouts: Simulations for each decision.
        depth: The most steps in one.
        intervals: Cells along each state variable.
        exploration: c, in the bonus 2c √(ln N / (n + 1)).
        mixing: λ. At 1, values are plain Monte Carlo returns; at 0, each step bootstraps from the next.
        box: The lowest and highest state on the grid, beyond which the edge cells serve. By default,
            what random play covers.
    """

    rollouts: int = 100
    depth: int = 1000
    intervals: int = 20
    exploration: float = 1000.0
    mixing: float = 1.0
    box: Corners | None = None

    def __post_init__(self) -> None:
        check_counts(self, "rollouts", "depth", "intervals")
        if not (0.0 <= self.mixing <= 1.0 and 0.0 <= self.exploration < math.inf):
            raise ValueError(
                f"UCT needs `mixing` in [0, 1] and a finite `exploration` of at least 0: {self}."
            )

    def check(self, problem: Problem) -> None:
        """Raise unless the simulator is made of functions, with discrete actions and few state variables."""
        model = problem.model
        if not (isinstance(model, Batch) and model.rewindable):
            raise ValueError(
                "UCT takes up to 100,000 model steps for a decision, one after another, so it needs a "
                "Simulator written as functions, not one made from an env. Use planner='auto'."
            )
        check_grid("UCT", model.action_space, model.state_size, self.intervals, _LARGEST_TABLE)
        if self.box is not None:
            checked_box(self.box, model.state_size)

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> UCTPolicy:
        """A policy with empty tables. Each of its rollouts draws one of the parameter sets."""
        self.check(problem)
        (depth,) = within(budget, PERIOD * self.rollouts * self.depth, self.depth)
        return UCTPolicy(replace(self, depth=max(depth, min(self.depth, _LEAST_DEPTH))), problem, params)


class UCTPolicy:
    """Searches from each state that it is shown. The searches of a batch run side by side, on one table.

    Attributes:
        values: Q, shape (cells, actions).
        visits: n, of the same shape.
        model_steps: How many steps it has simulated.
    """

    reads: ClassVar[Reads] = "states"
    frozen: ClassVar[bool] = False

    def __init__(self, settings: UCT, problem: Problem, params: np.ndarray) -> None:
        model: Any = problem.model
        low, high = state_box(problem, settings.box)
        angles = np.isin(np.arange(model.state_size), model.periodic)
        self._grid = np.array([low, settings.intervals / (high - low), angles])
        self._table = np.zeros((settings.intervals**model.state_size, 2, model.action_space.n))
        self._choices = np.zeros(len(self._table), np.int32)
        self.values, self.visits, self.model_steps = self._table[:, 0], self._table[:, 1], 0
        self._search = model.kernel(_search, _SIGNATURE)
        self._params = np.array(params.T, dtype=float, order="C")
        self._first_action = int(model.action_space.start)
        draws = model.noise_size if model.noisy_steps else 0
        self._counts = settings.rollouts, settings.depth, settings.intervals, self._first_action, draws
        self._rates = float(settings.exploration), float(settings.mixing), float(problem.gamma)

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        roots, cells = np.array(inputs.T, dtype=float, order="C"), np.zeros(inputs.shape[1], np.intp)
        tables = self._params, self._grid, self._table, self._choices, self._counts, self._rates
        for block in (slice(first, first + BLOCK) for first in range(0, len(roots), BLOCK)):
            self.model_steps += self._search(roots[block], cells[block], *tables, rng)
        return self.values[cells].argmax(axis=1)[None] + float(self._first_action), ()


system: Any = None  # in each copy that `Batch.kernel` makes of `_search`, the simulator
_SIGNATURE = (
    "intp(f8[:, ::1], intp[::1], f8[:, ::1], f8[:, ::1], f8[:, :, ::1], i4[::1], "
    "UniTuple(intp, 5), UniTuple(f8, 3), npy_rng)"
)


def _search(
    roots: np.ndarray,
    root_cells: np.ndarray,
    params: np.ndarray,
    grid: np.ndarray,
    table: np.ndarray,
    choices: np.ndarray,
    counts: tuple[int, int, int, int, int],
    rates: tuple[float, float, float],
    rng: np.random.Generator,
) -> int:
    """Run one decision's rollouts from each root, and fill in `root_cells`. Returns the number of steps.

    Each root that has rollouts left occupies one of the first `lanes` columns of a block, so that the
    simulator's step vectorises across roots.
    """
    rollouts, depth, intervals, first_action, draws = counts
    lanes, steps = len(roots), 0
    work = np.zeros(system.block_size)
    block = cells_of(work)
    owners, lengths, left = np.arange(lanes), np.zeros(lanes, np.intp), np.full(lanes, rollouts)
    paths, rewards = np.empty((lanes, depth, 2), np.intp), np.empty((lanes, depth))
    for lane in range(lanes + -lanes % _VECTOR):  # idle lanes repeat one harmless step
        write(block, system.params_at + lane, params[0], params.shape[1], True)
        write(block, system.state_at + lane, roots[0], len(system.state), True)
        block[system.action_at + lane] = first_action
    while lanes:
        for lane in range(lanes):
            root = owners[lane]
            if lengths[root] == 0:
                drawn = int(rng.random() * len(params))
                write(block, system.params_at + lane, params[drawn], params.shape[1], True)
                write(block, system.state_at + lane, roots[root], len(system.state), True)
            cell = 0
            for row in range(len(system.state)):
                x = block[system.state_at + row * ROW + lane]
                if grid[2, row]:
                    x = wrapped(x)
                x = (x - grid[0, row]) * grid[1, row]
                cell = cell * intervals + int(min(x if x > 0.0 else 0.0, intervals - 1.0))
            paths[root, lengths[root], 0], paths[root, lengths[root], 1] = cell, choices[cell]
            block[system.action_at + lane] = first_action + choices[cell]
            for row in range(draws):
                block[system.noise_at + row * ROW + lane] = rng.standard_normal()

        for lane in range(lanes if lanes <= 2 else lanes + -lanes % _VECTOR):
            state, reward, terminated = system.step(
                read(block, system.state_at + lane, system.state),
                read(block, system.action_at + lane, system.action),
                read(block, system.params_at + lane, system.params),
                read(block, system.noise_at + lane, system.noise),
            )
            write(block, system.state_at + lane, state, len(system.state), lane < lanes)
            write(block, system.outcome_at + lane, (reward, terminated), 2, True)
        steps += lanes

        for lane in range(lanes - 1, -1, -1):
            root = owners[lane]
            reward, ended = read(block, system.outcome_at + lane, (0.0, 0.0))
            failed = not math.isfinite(reward)  # one NaN would spread through the whole table
            rewards[root, lengths[root]] = 0.0 if failed else reward
            lengths[root] += 1
            if ended or failed or lengths[root] == depth:
                _back_up(table, choices, paths[root, : lengths[root]], rewards[root], rates)
                root_cells[root], lengths[root], left[root] = paths[root, 0, 0], 0, left[root] - 1
                if left[root] == 0:
                    lanes -= 1
                    owners[lane] = owners[lanes]
                    for at in range(0, system.block_size, ROW):
                        block[at + lane] = block[at + lanes]
                    write(block, system.state_at + lanes, roots[0], len(system.state), True)
    work[0] = 0.0  # `block` is a bare pointer, and Numba frees an array after its last use
    return steps


@cached_njit(error_model="numpy", fastmath={"contract"})
def _back_up(
    table: np.ndarray,
    choices: np.ndarray,
    path: np.ndarray,
    rewards: np.ndarray,
    rates: tuple[float, float, float],
) -> None:
    """Average a rollout's λ-returns into the table, then choose what the next rollout does in its cells."""
    exploration, mixing, gamma = rates
    target = 0.0
    for time in range(len(path) - 1, -1, -1):
        cell, action = np.uint64(path[time, 0]), np.uint64(path[time, 1])
        target = rewards[time] + gamma * target
        table[cell, 1, action] += 1.0
        table[cell, 0, action] += (target - table[cell, 0, action]) * (1.0 / table[cell, 1, action])
        if mixing < 1.0:
            target = mixing * target + (1.0 - mixing) * table[cell, 0, action]

    stale = np.empty(len(path) + 1, np.uint64)
    count = 0
    for time in range(len(path)):  # each cell once, as rollouts linger
        cell = stale[count] = np.uint64(path[time, 0])
        count += choices[cell] >= 0
        choices[cell] = -1
    for cell in stale[:count]:
        total = 0.0
        for option in range(table.shape[2]):
            total += table[cell, 1, option]
        bonus, best, chosen = 4.0 * exploration**2 * math.log(total), -math.inf, 0
        for option in range(table.shape[2]):
            bound = table[cell, 0, option] + math.sqrt(bonus / (table[cell, 1, option] + 1.0))
            chosen, best = option if bound > best else chosen, max(bound, best)
        choices[cell] = chosen
