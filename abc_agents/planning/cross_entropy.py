"""A linear feedback law found by the cross-entropy method, for keeping a system balanced."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gymnasium import spaces

from abc_agents.codec import saveable
from abc_agents.core import Reads
from abc_agents.planning.planner import need_settable_state
from abc_agents.planning.toolkit.cases import start_states
from abc_agents.planning.toolkit.scales import state_scales
from abc_agents.planning.toolkit.stepping import relevant_steps, safe_step
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import mean_state, wrap_angles
from abc_envs.spaces import ActionSpace, action_bounds, size

_SENSOR_NOISE = 0.1  # in typical scales: a law that copes with this has a margin


@saveable
@dataclass(frozen=True, eq=False)
class FeedbackPolicy:
    """The action `offset + gains @ (state - centre)`, rounded and clipped into the action space."""

    action_space: ActionSpace
    periodic: tuple[int, ...]
    centre: np.ndarray  # (state size, 1)
    gains: np.ndarray  # (action size, state size)
    offset: np.ndarray  # (action size, 1)
    reads: ClassVar[Reads] = "states"

    def act(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        wanted = self.offset + self.gains @ wrap_angles(inputs - self.centre, self.periodic)
        return _limit(self.action_space, wanted, *action_bounds(self.action_space))


@saveable
@dataclass(frozen=True)
class FeedbackPlanner:
    """Tunes a linear law on whole episodes, with noise added to what it sees so that it keeps a margin.

    Among laws with equal returns, it prefers the one that strays least. It treats Discrete actions as
    ordered, as in left, none, right.

    Attributes:
        population: Candidates in a generation.
        generations: The most to run. It stops sooner once the best candidates' returns tie.
    """

    population: int = 128
    generations: int = 16

    def check(self, problem: Problem) -> None:
        need_settable_state(self, problem)

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, quick: bool = False
    ) -> FeedbackPolicy:
        model, scale = problem.model, state_scales(problem, params).typical[:, None]
        starts = start_states(problem, params, 64, rng)
        centre = mean_state(starts, model.periodic)
        # Weights act on scaled states and a constant, and give a share of the action's range.
        shape = size(model.action_space), model.state_size + 1
        mean, root = np.zeros(np.prod(shape)), np.diag(np.tile([*[2.0] * model.state_size, 0.3], shape[0]))
        steps = min(relevant_steps(problem), 150 if quick else 300)
        ties = 0
        for generation in range(max(1, self.generations // (2 if quick else 1))):
            weights = mean[:, None] + root @ rng.standard_normal((root.shape[1], self.population))
            weights[:, 0] = mean
            episodes = 4 if generation < 6 else 24  # once most candidates are good, rare failures decide
            returns, straying = _play(
                problem, params, weights.reshape(*shape, -1), centre, scale, episodes, steps, rng
            )
            order = np.lexsort((straying, -returns))[: max(2, self.population // 12)]
            elite = weights[:, order]
            # Spread measured from the old mean stays wide along the direction of progress.
            root = (elite - mean[:, None]) / np.sqrt(len(order))
            mean = elite.mean(axis=1)
            root = np.hstack([0.9 * root, np.diag(0.3 * np.linalg.norm(root, axis=1))])
            ties += returns[order[0]] == returns[order[len(order) // 2]]
            if ties >= (1 if quick else 3):
                break
        best = elite[:, : max(1, len(order) // 2)].mean(axis=1).reshape(shape)
        low, high = action_bounds(model.action_space)
        gains, offset = (
            (high - low) / 2 * best[:, :-1] / scale.T,
            (low + high + (high - low) * best[:, -1:]) / 2,
        )
        return FeedbackPolicy(model.action_space, model.periodic, centre, gains, offset)


def _play(
    problem: Problem,
    params: np.ndarray,
    weights: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    episodes: int,
    steps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's mean return and squared distance from the centre. All meet the same episodes."""
    model = problem.model
    low, high = action_bounds(model.action_space)
    weights = np.repeat(weights, episodes, axis=2) * ((high - low) / 2)[:, :, None]
    gains, offset = weights[:, :-1], weights[:, -1] + (low + high) / 2
    n = offset.shape[1]
    params = params[:, rng.integers(params.shape[1], size=episodes)]
    states = np.tile(start_states(problem, params, episodes, rng), n // episodes)
    misreadings = _SENSOR_NOISE * rng.standard_normal((steps, model.state_size, 1))
    returns, straying, live = np.zeros(n), np.zeros(n), np.ones(n, dtype=bool)
    for t in range(steps):
        errors = wrap_angles(states - centre, model.periodic) / scale
        wanted = offset + np.einsum("asn,sn->an", gains, errors + misreadings[t])
        actions = _limit(model.action_space, wanted, low, high)
        after, rewards, terminated = safe_step(
            problem, states, actions, params, step_noise(model, episodes, rng)
        )
        returns += problem.gamma**t * rewards * live
        straying += np.einsum("sn,sn->n", errors, errors)
        live &= ~terminated
        if not live.any():
            break
        np.copyto(states, after, where=live)
    return returns.reshape(-1, episodes).mean(axis=1), straying.reshape(-1, episodes).mean(axis=1)


def _limit(space: ActionSpace, wanted: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The nearest actions in the space. NaN gives the lowest."""
    return np.fmin(np.fmax(np.rint(wanted) if isinstance(space, spaces.Discrete) else wanted, low), high)
