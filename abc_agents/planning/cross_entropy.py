"""A linear feedback law found by the cross-entropy method, for keeping a system balanced."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from abc_agents.core import Context, Cost, Memory, Reads
from abc_agents.planning.evaluation import relevant_steps, ruin
from abc_agents.planning.payoffs import payoffs
from abc_agents.planning.requirements import NeedsState
from abc_agents.planning.scales import state_scales
from abc_agents.planning.scenarios import TRIALS, nearest_actions, start_states
from abc_agents.simulation.budgets import PERIOD, within
from abc_agents.simulation.policy import Law
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import play
from abc_agents.simulation.rows import mean_state, wrap_angles
from abc_envs.spaces import ActionSpace, action_bounds, size

_SENSOR_NOISE = 0.1  # in typical scales: a law that copes with this has a margin
_STEPS = 300  # of an episode; a law that lasts so long has settled
_GAIN_SPREAD, _OFFSET_SPREAD = 2.0, 0.3  # of the first generation, in halves of the action's range
_EPISODES, _EARLY_GENERATIONS, _LATE_EPISODES = 4, 6, 24  # once most laws are good, rare failures decide
_BROOD = 12  # candidates for each of the elite
_KEPT_SPREAD, _FRESH_SPREAD = 0.9, 0.3  # a small elite spans few directions, so each axis gets some too
_FEW_GAINS = 24  # more are seldom found, unless any that keep the system from failing will do
_TIES = 3  # generations in which the best laws earn the same, after which more would not help


@dataclass(frozen=True, eq=False)
class FeedbackPolicy(Law):
    """The action `offset + gains @ (state - centre)`, rounded and clipped into the action space."""

    action_space: ActionSpace
    periodic: tuple[int, ...]
    centre: np.ndarray  # (state size, 1)
    gains: np.ndarray  # (action size, state size)
    offset: np.ndarray  # (action size, 1)

    def choose(self, inputs: np.ndarray) -> np.ndarray:
        wanted = self.offset + self.gains @ wrap_angles(inputs - self.centre, self.periodic)
        return nearest_actions(self.action_space, wanted, *self._bounds)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return action_bounds(self.action_space)


@dataclass(frozen=True)
class FeedbackPlanner(NeedsState):
    """Tunes a linear law on whole episodes, with noise added to what it sees so that it keeps a margin.

    Among laws with equal returns, it prefers the one that strays least. It treats Discrete actions as
    ordered, as in left, none, right.

    Attributes:
        population: Candidates in a generation.
        generations: The most to run. It stops sooner once the best candidates' returns tie.
    """

    population: int = 128
    generations: int = 16

    def cost(self, problem: Problem) -> Cost | None:
        model, pay = problem.model, payoffs(problem, problem.prior.median[:, None])
        if not pay.survival and (pay.flat or model.state_size * size(model.action_space) > _FEW_GAINS):
            return None
        return Cost(_EPISODES * self.population * self.generations * min(relevant_steps(problem), _STEPS))

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> FeedbackPolicy:
        model, scale = problem.model, state_scales(problem, params).typical[:, None]
        starts = start_states(problem, params, TRIALS, rng)
        centre = mean_state(starts, model.periodic)
        # Weights act on scaled states and a constant, and give a share of the action's range.
        shape = size(model.action_space), model.state_size + 1
        spreads = np.tile([*[_GAIN_SPREAD] * model.state_size, _OFFSET_SPREAD], shape[0])
        mean, root, ties = np.zeros(len(spreads)), np.diag(spreads), 0
        settings = self.population, self.generations, min(relevant_steps(problem), _STEPS)
        # A law that is judged on a few steps may do anything after them, so those are cut only so far.
        steps = max(within(budget, _EPISODES * math.prod(settings), *settings)[2], min(settings[2], PERIOD))
        population, generations = within(budget, _EPISODES * steps * math.prod(settings[:2]), *settings[:2])
        (late,) = within(budget, _LATE_EPISODES * steps * population * generations, _LATE_EPISODES)
        for generation in range(generations):
            weights = mean[:, None] + root @ rng.standard_normal((root.shape[1], population))
            weights[:, 0] = mean
            episodes = _EPISODES if generation < _EARLY_GENERATIONS else max(late, _EPISODES)
            returns, straying = _play(
                problem, params, weights.reshape(*shape, -1), centre, scale, episodes, steps, rng
            )
            order = np.lexsort((straying, -returns))[: max(2, population // _BROOD)]
            elite = weights[:, order]
            # Spread measured from the old mean stays wide along the direction of progress.
            root = (elite - mean[:, None]) / np.sqrt(len(order))
            mean = elite.mean(axis=1)
            root = np.hstack([_KEPT_SPREAD * root, np.diag(_FRESH_SPREAD * np.linalg.norm(root, axis=1))])
            ties += returns[order[0]] == returns[order[len(order) // 2]]
            if ties >= max(1, _TIES * generations // self.generations):
                break
        best = elite[:, : max(1, len(order) // 2)].mean(axis=1).reshape(shape)
        low, high = action_bounds(model.action_space)
        gains, offset = (
            (high - low) / 2 * best[:, :-1] / scale.T,
            (low + high + (high - low) * best[:, -1:]) / 2,
        )
        return FeedbackPolicy(model.action_space, model.periodic, centre, gains, offset)


class _Population:
    """A law for each column, with misread states. It adds up how far each column strays."""

    reads: ClassVar[Reads] = "states"
    frozen: ClassVar[bool] = False

    def __init__(self, problem: Problem, weights: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> None:
        self._model, self._centre, self._scale = problem.model, centre, scale
        self._low, self._high = action_bounds(problem.model.action_space)
        self._weights = weights * ((self._high - self._low) / 2)[:, :, None]
        self._weights[:, -1] += (self._low + self._high) / 2
        self.straying = np.zeros(weights.shape[2])

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        columns, weights = memory = memory or (np.arange(len(self.straying)), self._weights)
        errors = wrap_angles(inputs - self._centre, self._model.periodic) / self._scale
        np.add.at(self.straying, columns, np.einsum("sn,sn->n", errors, errors))
        errors += _SENSOR_NOISE * rng.standard_normal(self._centre.shape)
        wanted = weights[:, -1] + np.einsum("asn,sn->an", weights[:, :-1], errors)
        return nearest_actions(self._model.action_space, wanted, self._low, self._high), memory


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
    laws = _Population(problem, np.repeat(weights, episodes, axis=2), centre, scale)
    params = params[:, rng.integers(params.shape[1], size=episodes)] if params.shape[1] > 1 else params
    starts = np.tile(start_states(problem, params, episodes, rng), weights.shape[2])
    returns, worst = np.zeros(starts.shape[1]), ruin(problem)
    for step in play(problem.model, laws, params, steps, rng, starts, record="states", streams=episodes):
        rewards = np.where(np.isnan(step.rewards), worst, step.rewards)
        np.add.at(returns, step.labels, problem.gamma**step.times * rewards)
    return returns.reshape(-1, episodes).mean(axis=1), laws.straying.reshape(-1, episodes).mean(axis=1)
