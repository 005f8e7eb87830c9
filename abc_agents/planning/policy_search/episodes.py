"""Plays many laws through the same episodes, here or on workers, with the same result either way."""

from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from abc_agents.core import Context, Memory, Model, Reads
from abc_agents.planning.evaluation import ruin
from abc_agents.planning.policy_search.laws import StateLaw
from abc_agents.planning.scenarios import start_states
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.progress import count_steps
from abc_agents.simulation.rollout import play
from abc_agents.simulation.rows import in_turn
from abc_agents.simulation.workers import spread_out

_LOOP_SECONDS = 3e-5  # nominal, for Python to take a batch through one time step
_SLOW_LOOP_SECONDS = 2e-4  # the same for a model that is not compiled
_GAIN_SECONDS = 4e-9  # for each gain of each law
_WORTH_A_WORKER = 0.03  # nominal seconds


class Episodes(NamedTuple):
    """Each has a start and a draw, one to a column. `seed` fixes their noise."""

    starts: np.ndarray
    params: np.ndarray
    seed: int

    @classmethod
    def drawn(cls, problem: Problem, params: np.ndarray, n: int, rng: np.random.Generator) -> Episodes:
        params = in_turn(rng.permutation(params, axis=1), n)
        return cls(start_states(problem, params, n, rng), params, int(rng.integers(2**32)))


class Results(NamedTuple):
    """Arrays of shape (laws, episodes), with the input size too for the last two."""

    returns: np.ndarray  # discounted
    lengths: np.ndarray
    peaks: np.ndarray  # the highest reward
    sums: np.ndarray  # of the inputs, less the laws' centre
    squares: np.ndarray


def play_laws(
    problem: Problem, laws: StateLaw, episodes: Episodes, steps: int, jobs: int = 1, wage: float = 0.0
) -> tuple[Results, int]:
    """How each law does in each episode, and the model steps that this was worth.

    Args:
        wage: Taken off the reward of each step.
    """
    model, count = problem.model, len(laws.gains)
    seconds = count * episodes.starts.shape[1] * steps * model.step_cost
    shares = np.array_split(np.arange(count), max(min(jobs, count, int(seconds / _WORTH_A_WORKER)), 1))
    parts = [replace(laws, gains=laws.gains[share], offset=laws.offset[share]) for share in shares]
    rules = episodes, steps, problem.gamma, ruin(problem), wage
    answers = spread_out([partial(_play, model, part, *rules) for part in parts], jobs)
    results = Results(*map(np.concatenate, zip(*answers, strict=True)))
    spent = effort(model, laws.gains[0].size, results.lengths.sum(), results.lengths.max())
    count_steps(spent)
    return results, spent


def effort(model: Model, gains: int, steps: float, length: float) -> int:
    """What so many steps under laws are worth in model steps, if the longest episode has this length."""
    loop = _LOOP_SECONDS if model.compiled else _SLOW_LOOP_SECONDS
    return int(steps + (steps * gains * _GAIN_SECONDS + length * loop) / model.step_cost)


class _EachItsOwn:
    """Gives each column its law, and adds up the inputs that it meets."""

    reads: ClassVar[Reads] = "states"
    frozen: ClassVar[bool] = False

    def __init__(self, laws: StateLaw, episodes: int) -> None:
        vars(self)["reads"] = laws.reads
        self._laws, self._episodes = laws, episodes
        self.sums, self.squares = np.zeros((2, len(laws.gains) * episodes, len(laws.centre)))

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        (going,) = memory = memory or (np.arange(len(self.sums)),)
        errors, rows = self._laws.errors(inputs), going if len(going) < len(self.sums) else slice(None)
        self.sums[rows] += errors
        self.squares[rows] += errors * errors
        return self._laws.limited(self._laws.wanted(errors, going // self._episodes)), memory


def _play(
    model: Model, laws: StateLaw, episodes: Episodes, steps: int, gamma: float, worst: float, wage: float
) -> Results:
    count, each = len(laws.gains), episodes.starts.shape[1]
    policy, rng = _EachItsOwn(laws, each), np.random.default_rng(episodes.seed)
    starts, (returns, lengths) = np.tile(episodes.starts, count), np.zeros((2, count * each))
    peaks = np.full(count * each, -np.inf)
    for step in play(model, policy, episodes.params, steps, rng, starts, record="states", streams=each):
        returns[step.labels] += gamma**step.times * np.where(
            np.isnan(step.rewards), worst, step.rewards - wage
        )
        lengths[step.labels], peaks[step.labels] = step.times + 1, np.fmax(peaks[step.labels], step.rewards)
    inputs = (part.reshape(count, each, -1) for part in (policy.sums, policy.squares))
    return Results(*(part.reshape(count, each) for part in (returns, lengths, peaks)), *inputs)
