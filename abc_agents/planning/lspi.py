"""Lagoudakis and Parr's least-squares policy iteration, with the ABC paper's grid of Gaussians."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from abc_agents.planning.discretisation import Corners, check_counts, check_grid, checked_box, state_box
from abc_agents.planning.requirements import NeedsState
from abc_agents.simulation.budgets import within
from abc_agents.simulation.policy import Law, RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import play, returns
from abc_agents.simulation.rows import in_turn, wrap_angles

_MOST_WEIGHTS = 6_000  # each iteration solves a dense system of this size
_RIDGE = 1e-6
_FINALISTS, _TRIALS = 10, 48  # policies compared if iteration does not converge, and episodes for each
_TIME_CONSTANTS = 3  # of the discount, in such an episode
_CHUNK = 1024  # states whose features are held at once
_UNDISCOUNTED = 0.99  # stands in for γ = 1, at which the system is singular for a policy that never ends


class Transitions(NamedTuple):
    """Steps to learn from, a column for each."""

    states: np.ndarray  # (state size, n)
    actions: np.ndarray  # (n,)
    rewards: np.ndarray  # (n,)
    next_states: np.ndarray
    terminated: np.ndarray  # (n,)


@dataclass(frozen=True, eq=False)
class GaussianGrid:
    """A constant, and a Gaussian at the centre of each cell of a box, with σ half the cell's width.

    Attributes:
        box: Its corners, shape (2, state size).
        intervals: Cells along each variable.
        periodic: The variables that are angles.
    """

    box: np.ndarray
    intervals: int
    periodic: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        """The number of features."""
        return self.intervals ** self.box.shape[1] + 1

    def features(self, states: np.ndarray) -> np.ndarray:
        """ψ(s), shape (size, n), for states of shape (state size, n)."""
        low, high = self.box[:, :, None]
        cells = (wrap_angles(states, self.periodic) - low) / (high - low) * self.intervals
        squares = (cells[:, None] - np.arange(0.5, self.intervals)[:, None]) ** 2
        factors = np.exp(-2.0 * np.minimum(squares, 30.0))  # smaller ones would multiply to slow denormals
        n = states.shape[1]
        features, product = np.ones((self.size, n)), np.ones((1, n))
        for factor in factors[:-1]:
            product = (product[:, None] * factor).reshape(-1, n)
        np.multiply(product[:, None], factors[-1], out=features[:-1].reshape(-1, self.intervals, n))
        return features

    def greedy(self, weights: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The index of the best action in each state, for weights of shape (actions, size)."""
        chunks = _chunks(np.arange(states.shape[1]))
        return np.concatenate([(weights @ self.features(states[:, c])).argmax(axis=0) for c in chunks])


@dataclass(frozen=True, eq=False)
class LSPIPolicy(Law):
    """Greedy in Q(s, a) = weights[a] · ψ(s)."""

    basis: GaussianGrid
    weights: np.ndarray
    first_action: int = 0

    def choose(self, inputs: np.ndarray) -> np.ndarray:
        return self.basis.greedy(self.weights, inputs)[None] + float(self.first_action)


@dataclass(frozen=True)
class LSPI(NeedsState):
    """Policy iteration on random play, simulated (`plan`) or real (`fit`). The defaults are the paper's.

    Attributes:
        trajectories: How many to simulate. Each starts anywhere in the box, and stops with probability
            1 - γ at each step.
        intervals: Gaussians along each state variable.
        iterations: The most rounds of policy iteration. If it has not converged by then, `plan` takes
            the best of the last policies by simulated return, and `fit` the last.
        box: The lowest and highest state. By default, what random play covers.
    """

    trajectories: int = 2000
    intervals: int = 5
    iterations: int = 25
    box: Corners | None = None

    def __post_init__(self) -> None:
        check_counts(self, "trajectories", "intervals", "iterations")

    def check(self, problem: Problem) -> None:
        """Raise unless the model's state can be set and has few variables, and its actions are discrete."""
        model = problem.model
        super().check(problem)
        check_grid("LSPI", model.action_space, model.state_size, self.intervals, _MOST_WEIGHTS)
        if self.box is not None:
            checked_box(self.box, model.state_size)

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> LSPIPolicy:
        """Learn from trajectories that are shared out among the parameter sets."""
        self.check(problem)
        basis = GaussianGrid(state_box(problem, self.box), self.intervals, problem.model.periodic)
        gamma = problem.gamma if problem.gamma < 1.0 else _UNDISCOUNTED
        (count,) = within(
            budget, self.trajectories * min(1 / (1 - gamma), problem.horizon), self.trajectories
        )
        starts = rng.uniform(basis.box[0], basis.box[1], (count, problem.model.state_size)).T
        data = _random_play(problem, starts, params, gamma, rng)
        policies = list(self._iterate(data, basis, problem.model.action_space, gamma))
        if len(policies) < self.iterations:
            return policies[-1]
        # The iteration has cycled between good and bad policies, which the model can tell apart.
        seed = int(rng.integers(2**63))
        return max(policies[-_FINALISTS:], key=lambda policy: _value(problem, policy, params, gamma, seed))

    def fit(self, data: Transitions, action_space: spaces.Discrete, gamma: float = 0.99) -> LSPIPolicy:
        """Learn straight from recorded steps, without a model. The default box is the data's."""
        check_grid("LSPI", action_space, len(data.states), self.intervals, _MOST_WEIGHTS)
        if not len(data.rewards) or not all(np.isfinite(part).all() for part in data):
            raise ValueError("LSPI needs at least one transition, and all of them finite.")
        if not np.isin(data.actions, action_space.start + np.arange(action_space.n)).all():
            raise ValueError(f"The data has actions that are not in {action_space}.")
        if not 0.0 <= gamma < 1.0:
            raise ValueError(f"LSPI needs a gamma in [0, 1), not {gamma!r}.")
        seen = np.hstack([data.states, data.next_states]).astype(float)
        box: Any = (seen.min(axis=1) - 1e-6, seen.max(axis=1) + 1e-6) if self.box is None else self.box
        basis = GaussianGrid(checked_box(box, len(seen)), self.intervals)
        return list(self._iterate(data, basis, action_space, gamma))[-1]

    def _iterate(
        self, data: Transitions, basis: GaussianGrid, space: Any, gamma: float
    ) -> Iterator[LSPIPolicy]:
        """Repeat w ← A⁻¹b, with A = Σ φ(s, a) (φ(s, a) - γ φ(s', π(s')))ᵀ and b = Σ r φ(s, a)."""
        count, size = int(space.n), basis.size
        taken, going = data.actions.astype(int) - space.start, np.flatnonzero(data.terminated == 0)
        matrix = _RIDGE * np.eye(count * size)
        blocks, target = matrix.reshape(count, size, count, size), np.zeros((count, size))
        for action in range(count):
            for chunk in _chunks(np.flatnonzero(taken == action)):
                features = basis.features(data.states[:, chunk])
                blocks[action, :, action] += features @ features.T
                target[action] += features @ data.rewards[chunk]

        # Only steps whose next action has changed alter A, and after a few rounds they are few.
        weights: np.ndarray = np.zeros((count, size))
        following = np.full(len(going), count)  # no action yet
        for iteration in range(self.iterations):
            greedy = basis.greedy(weights, data.next_states[:, going]) if len(going) else following
            changed = greedy != following
            if iteration and not changed.any():
                break
            moving, shape = going[changed], (count, count + 1, count)
            moves = np.ravel_multi_index((taken[moving], following[changed], greedy[changed]), shape)
            for move in np.unique(moves):
                action, old, new = map(int, np.unravel_index(move, shape))
                change = np.zeros((size, size))
                for chunk in _chunks(moving[moves == move]):
                    change += (
                        basis.features(data.states[:, chunk]) @ basis.features(data.next_states[:, chunk]).T
                    )
                blocks[action, :, new] -= gamma * change
                if old < count:
                    blocks[action, :, old] += gamma * change
            following, weights = greedy, np.linalg.solve(matrix, target.ravel()).reshape(count, size)
            yield LSPIPolicy(basis, weights, int(space.start))


def _chunks(indices: np.ndarray) -> Iterator[np.ndarray]:
    return (indices[first : first + _CHUNK] for first in range(0, len(indices), _CHUNK))


def _value(problem: Problem, policy: LSPIPolicy, params: np.ndarray, gamma: float, seed: int) -> float:
    params = in_turn(params, _TRIALS)
    steps = min(problem.horizon, round(_TIME_CONSTANTS / (1 - gamma)))
    played = play(problem.model, policy, params, steps, np.random.default_rng(seed), streams=_TRIALS)
    return float(np.nan_to_num(returns(played, _TRIALS, gamma).mean(), nan=-np.inf))


def _random_play(
    problem: Problem, starts: np.ndarray, params: np.ndarray, gamma: float, rng: np.random.Generator
) -> Transitions:
    model = problem.model
    lengths = np.minimum(rng.geometric(1 - gamma, starts.shape[1]), problem.horizon)
    played = play(model, RandomPolicy(model.action_space), params, lengths, rng, starts, record="states")
    parts = [(s.before, s.actions[0], s.rewards, s.after, s.terminated) for s in played]
    data = Transitions(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))
    return Transitions(*(field[..., ~np.isnan(data.rewards)] for field in data))
