"""The critic's prior from a simulator: play every lever on the same sampled models."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from abc_agents.bandit.belief import Forecast
from abc_agents.bandit.breeding import random_weights
from abc_agents.bandit.linear_pool import LinearPool
from abc_agents.bandit.pool import Pool
from abc_agents.core import Context, Memory, Model, Reads
from abc_agents.simulation.budgets import affordable
from abc_agents.simulation.policy import RandomPolicy, State
from abc_agents.simulation.rollout import play

Draw = Callable[[int, np.random.Generator], np.ndarray]
"""`draw(n, rng)`, giving parameter sets of shape (parameters, n)."""

_FACTORS = 12  # directions in which levers vary together; the critic's cost grows with their square
# The fewest and most models, and episodes on each, that a lever plays within its nominal seconds.
_MODELS, _REPEATS, _LEVER_SECONDS = (8, 32), (2, 4), 0.1
_WILD = 1e15  # an observation whose square still fits in the float32 that policies compute in
_FOUNDERS = 96  # simulated pulls are cheap, so the default pool starts larger than it would grow

Order = slice | list[int]
"""The model's channels in the order in which the pool takes them."""


class Rehearsal(NamedTuple):
    """What the simulated episodes showed."""

    forecast: Forecast  # of an episode's return
    episode_steps: float  # on average
    terminates: bool


@dataclass
class _Lever:
    """One lever of a pool, as a simulation's policy.

    A pool's state has a layout of its own, from which ended episodes cannot be cut. So the pool is shown
    every episode to the end, and the memory tells which of them are still going.
    """

    pool: Pool
    lever: int
    observation_shape: tuple[int, ...]
    order: Order
    reads: ClassVar[Reads] = "observations"
    frozen: ClassVar[bool] = False
    _state: State = field(default=None, init=False)
    _shown: np.ndarray = field(init=False)

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        if not memory:
            self._state, self._shown = None, np.empty(inputs[self.order].T.shape)
        n = len(self._shown)
        going = memory[0] if memory else np.arange(n)
        # A model that blows up is left out later, and must not upset the policy now.
        self._shown[going] = np.clip(np.nan_to_num(inputs[self.order].T), -_WILD, _WILD)
        observations = self._shown.reshape(n, *self.observation_shape)
        actions, self._state = self.pool.act(self.lever, observations, self._state, np.full(n, not memory))
        return actions.reshape(n, -1)[going].T.astype(float), (going,)


def rehearse(
    pool: Pool, model: Model, order: Order, draw: Draw, horizon: int, rng: np.random.Generator
) -> Rehearsal:
    """Play the pool on models from `draw`. A `LinearPool` first gains random levers to play."""
    models = affordable(model, max(_REPEATS) * horizon, *_MODELS, _LEVER_SECONDS)
    repeats = affordable(model, models * horizon, *_REPEATS, _LEVER_SECONDS)
    params = np.repeat(draw(models, rng), repeats, axis=1)
    if isinstance(pool, LinearPool) and len(pool.weights) < _FOUNDERS:
        _populate(pool, model, order, params, horizon, rng)

    returns, steps = np.zeros((2, len(pool), models * repeats))
    terminates, seed = False, rng.integers(2**63)
    for lever in range(len(pool)):
        policy = _Lever(pool, lever, model.observation_space.shape, order)
        # Every lever meets the same starts and noise, so that their differences are their own.
        for step in play(
            model, policy, params, horizon, np.random.default_rng(seed), streams=models * repeats
        ):
            returns[lever, step.labels] += step.rewards
            steps[lever, step.labels] += 1
            terminates = terminates or bool((step.terminated & ~np.isnan(step.rewards)).any())
    return Rehearsal(summarise(returns.reshape(len(pool), models, repeats)), float(steps.mean()), terminates)


def summarise(returns: np.ndarray) -> Forecast:
    """The mean and the main correlations of simulated returns, which have shape (levers, models, repeats)."""
    sound = np.isfinite(returns)
    if not sound.any():
        raise ValueError("The simulator gave NaN or infinity in every episode, under every model drawn.")
    # A model that fails whatever is played is no evidence. Other failures count as the worst outcome.
    returns = np.where(sound, returns, returns[sound].min())[:, sound.any(axis=(0, 2))]
    by_model = returns.mean(axis=2)
    mean = by_model.mean(axis=1)
    directions, sizes, _ = np.linalg.svd(by_model - mean[:, None], full_matrices=False)
    factors = directions[:, :_FACTORS] * sizes[:_FACTORS] / np.sqrt(by_model.shape[1])
    return Forecast(mean, factors, float(returns.var(axis=2, ddof=1).mean()))


def _populate(
    pool: LinearPool, model: Model, order: Order, params: np.ndarray, horizon: int, rng: np.random.Generator
) -> None:
    for step in play(model, RandomPolicy(model.action_space), params, horizon, rng):
        seen = step.before[:, (np.abs(step.before) < _WILD).all(axis=0)]
        if seen.size:
            pool.watch(seen[order].T)
    while len(pool.weights) < _FOUNDERS:
        pool.install(len(pool), random_weights(pool, rng))
