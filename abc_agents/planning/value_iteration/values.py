"""Value iteration on one lattice, and the policy that it gives."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from abc_agents.planning.evaluation import safe_step
from abc_agents.planning.scenarios import Quadrature, action_menu
from abc_agents.planning.value_iteration.lattice import Lattice
from abc_agents.simulation.policy import Law
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import RUNAWAY
from abc_envs.compiled import cached_njit
from abc_envs.spaces import size

_LEVELS, _FEWEST_LEVELS = {2: 33, 3: 9}, 5  # by the number of state variables and action entries
_IMPATIENCE = 0.01  # the least discount over a whole episode
_STRIDE, _SETTLED = 16, 1e-5  # sweeps between checks that values all change alike, to this share of a reward


@dataclass(frozen=True, eq=False)
class GridPolicy(Law):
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

    def choose(self, inputs: np.ndarray) -> np.ndarray:
        actions = np.empty((len(self.menu), inputs.shape[1]))
        _choose(self.lattice.interpolate(self.advantages, inputs), self.menu, self.levels, actions)
        return actions


def menu_levels(problem: Problem) -> int:
    """How many levels of each entry of a Box to try, which is fewer in more dimensions; 0 for a Discrete."""
    space = problem.model.action_space
    if isinstance(space, spaces.Discrete):
        return 0
    return _LEVELS.get(problem.model.state_size + size(space), _FEWEST_LEVELS)


def iterate_values(problem: Problem, lattice: Lattice, cases: Quadrature, steps: int) -> Iterator[GridPolicy]:
    """The policies that look an eighth, a quarter, a half and all of `steps` ahead, until they settle."""
    nodes, levels = lattice.nodes(), menu_levels(problem)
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
    gamma = min(problem.gamma, 1.0 - _IMPATIENCE / steps)
    q = np.empty_like(rewards)
    for sweep in range(1, steps + 1):
        values, previous = previous, values
        _sweep(
            previous, corners.view(np.uint32), fractions, strides, rewards, gamma * cases.weights, q, values
        )
        settled = False
        if sweep % _STRIDE == 0:
            change = (values - previous)[: len(q)]
            settled = np.ptp(change) <= _SETTLED * problem.survey.reward_scale
        if settled or sweep in (steps // 8, steps // 4, steps // 2, steps):
            advantages = np.maximum(q - values[: len(q), None], -RUNAWAY)
            yield GridPolicy(lattice, advantages.astype(np.float32), menu, levels)
        if settled:
            return


@cached_njit(fastmath={"contract"})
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


@cached_njit(error_model="numpy")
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
                # At a limit the parabola must fit the next level too, which it does not near a cliff.
                outer = 3 * middle - 2 * best
                if (
                    middle != best
                    and abs(2.0 * q[i, 2 * middle - best] - q[i, middle] - q[i, outer] - bend) > bend / 2
                ):
                    continue
                if bend > 0.0:
                    shift = 0.5 * (above - below) / bend
                    if -1.0 < shift < 1.0:
                        spacing = menu[entry, middle + stride] - menu[entry, middle]
                        actions[entry, i] = menu[entry, middle] + shift * spacing
