"""UCT(λ) on a discretised state space: Hester and Stone's planner, as the ABC paper uses it.

There is no tree. One table of values over grid cells serves every depth, and is kept from one decision to
the next, so the policy improves as it plays. Rollouts use the continuous state; cells only index the table.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from abc_agents.codec import saveable
from abc_agents.planning.discretising import Corners, check_counts, check_grid, checked_box, state_box
from abc_agents.simulation.policy import Reads
from abc_agents.simulation.problem import Problem
from abc_envs.compiled import Batch
from abc_envs.compiled.block import ROW, cells_of, read, write

_LARGEST_TABLE = 20_000_000


@saveable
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
        if not isinstance(model, Batch):
            raise ValueError(
                "UCT takes up to 100,000 model steps for a decision, one after another, so it needs a "
                "Simulator written as functions, not one made from an env. Use planner='auto'."
            )
        check_grid("UCT", model.action_space, model.state_size, self.intervals, _LARGEST_TABLE)
        if self.box is not None:
            checked_box(self.box, model.state_size)

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, quick: bool = False
    ) -> "UCTPolicy":
        """A policy with empty tables. Each of its rollouts draws one of the parameter sets."""
        self.check(problem)
        return UCTPolicy(replace(self, depth=min(self.depth, 200)) if quick else self, problem, params)


class UCTPolicy:
    """Searches from each state that it is shown.

    Attributes:
        values: Q, shape (cells, actions).
        visits: n, of the same shape.
        model_steps: How many steps it has simulated.
    """

    reads: ClassVar[Reads] = "states"

    def __init__(self, settings: UCT, problem: Problem, params: np.ndarray) -> None:
        model: Any = problem.model
        low, high = state_box(problem, settings.box)
        turns = np.isin(np.arange(model.state_size), model.periodic) * math.tau
        self._grid = np.array([low, settings.intervals / (high - low), turns])
        self._table = np.zeros((settings.intervals**model.state_size, 2, model.action_space.n))
        self.values, self.visits, self.model_steps = self._table[:, 0], self._table[:, 1], 0
        self._search = model.kernel(_search, _SIGNATURE)
        self._params = np.array(params.T, dtype=float, order="C")
        self._first_action = int(model.action_space.start)
        draws = model.noise_size if model.noisy_steps else 0
        self._counts = settings.rollouts, settings.depth, settings.intervals, self._first_action, draws
        self._rates = float(settings.exploration), float(settings.mixing), float(problem.gamma)

    def act(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        actions = np.empty((1, inputs.shape[1]))
        for column, state in enumerate(np.array(inputs.T, dtype=float, order="C")):
            cell, steps = self._search(
                state, self._params, self._grid, self._table, self._counts, self._rates, rng
            )
            actions[0, column] = self._first_action + self.values[cell].argmax()
            self.model_steps += steps
        return actions


system: Any = None  # in each copy that `Batch.kernel` makes of `_search`, the simulator
_SIGNATURE = "UniTuple(intp, 2)(f8[::1], f8[:, ::1], f8[:, ::1], f8[:, :, ::1], UniTuple(intp, 5), UniTuple(f8, 3), npy_rng)"


def _search(
    root: np.ndarray,
    params: np.ndarray,
    grid: np.ndarray,
    table: np.ndarray,
    counts: tuple[int, int, int, int, int],
    rates: tuple[float, float, float],
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Update `table` with one decision's rollouts. Returns the root's cell and the number of steps."""
    rollouts, depth, intervals, first_action, draws = counts
    exploration, mixing, gamma = rates
    work = np.zeros(system.block_size)
    cells = cells_of(work)
    path, rewards = np.empty((depth, 2), np.intp), np.empty(depth)
    steps = 0
    for _ in range(rollouts):
        write(cells, system.params_at, params[int(rng.random() * len(params))], params.shape[1], True)
        write(cells, system.state_at, root, len(system.state), True)
        model = read(cells, system.params_at, system.params)

        length, terminated = 0, False
        while length < depth and not terminated:
            cell = 0
            for row in range(len(system.state)):
                x = cells[system.state_at + row * ROW]
                if grid[2, row]:
                    x -= math.tau * np.floor(x / math.tau + 0.5)
                x = (x - grid[0, row]) * grid[1, row]
                cell = cell * intervals + (int(min(x, intervals - 1.0)) if x > 0.0 else 0)

            total = 0.0
            for action in range(table.shape[2]):
                total += table[cell, 1, action]
            bonus = 4.0 * exploration**2 * math.log(max(total, 1.0))
            best, chosen = -math.inf, 0
            for action in range(table.shape[2]):
                bound = table[cell, 0, action] + math.sqrt(bonus / (table[cell, 1, action] + 1.0))
                if bound > best:
                    best, chosen = bound, action

            for row in range(draws):
                cells[system.noise_at + row * ROW] = rng.standard_normal()
            state, reward, ended = system.step(
                read(cells, system.state_at, system.state),
                first_action + chosen,
                model,
                read(cells, system.noise_at, system.noise),
            )
            write(cells, system.state_at, state, len(system.state), True)
            failed = not math.isfinite(reward)  # one NaN would spread through the whole table
            path[length, 0], path[length, 1], rewards[length] = cell, chosen, 0.0 if failed else reward
            length, terminated = length + 1, failed or bool(ended)

        target = 0.0
        for time in range(length - 1, -1, -1):
            cell, action = path[time, 0], path[time, 1]
            target = rewards[time] + gamma * target
            table[cell, 1, action] += 1.0
            table[cell, 0, action] += (target - table[cell, 0, action]) / table[cell, 1, action]
            if mixing < 1.0:
                target = mixing * target + (1.0 - mixing) * table[cell, 0, action]
        steps += length
    return path[0, 0], steps
