"""The critic's prior from a simulator: play every lever on the same sampled models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from abc_agents.bandit.belief import Forecast
from abc_agents.bandit.breeding import random_weights
from abc_agents.bandit.linear_pool import LinearPool
from abc_agents.bandit.pool import Pool
from abc_agents.core import Model, Reads
from abc_agents.simulation.episodes import play
from abc_agents.simulation.policy import RandomPolicy, State

Draw = Callable[[int, np.random.Generator], np.ndarray]
"""`draw(n, rng)`, giving parameter sets of shape (parameters, n)."""

_FACTORS = 12
_FOUNDERS = 96  # simulated pulls are cheap, so the default pool starts larger than it would grow


class Rehearsal(NamedTuple):
    """What the simulated episodes showed."""

    forecast: Forecast  # of an episode's return
    episode_steps: float  # on average
    terminates: bool


@dataclass
class _Lever:
    """One lever of a pool, as a simulation's policy."""

    pool: Pool
    lever: int
    observation_shape: tuple[int, ...]
    state: State = None
    started: bool = False
    reads: ClassVar[Reads] = "observations"

    def act(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n = inputs.shape[1]
        # A model that blows up is left out later, and must not upset the policy now.
        observations = np.clip(np.nan_to_num(inputs.T), -1e15, 1e15).reshape(n, *self.observation_shape)
        actions, self.state = self.pool.act(
            self.lever, observations, self.state, np.full(n, not self.started)
        )
        self.started = True
        return actions.reshape(n, -1).T.astype(float)


def rehearse(pool: Pool, model: Model, draw: Draw, horizon: int, rng: np.random.Generator) -> Rehearsal:
    """Play the pool on models from `draw`. A `LinearPool` first gains random levers to play."""
    models, repeats = (8, 2) if model.slow else (32, 4)
    params = np.repeat(draw(models, rng), repeats, axis=1)
    if isinstance(pool, LinearPool) and len(pool.weights) < _FOUNDERS:
        _populate(pool, model, params, horizon, rng)

    returns, steps = np.zeros((2, len(pool), models * repeats))
    terminates, seed = False, rng.integers(2**63)
    for lever in range(len(pool)):
        policy = _Lever(pool, lever, model.observation_space.shape)
        # Every lever meets the same starts and noise, so that their differences are their own.
        for moment in play(model, policy, params, horizon, np.random.default_rng(seed)):
            sound = np.isfinite(moment.next_observations).all(axis=0)
            returns[lever] += np.where(moment.live, np.where(sound, moment.rewards, np.nan), 0.0)
            steps[lever] += moment.live
            terminates = terminates or bool(moment.terminated.any())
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
    pool: LinearPool, model: Model, params: np.ndarray, horizon: int, rng: np.random.Generator
) -> None:
    for moment in play(model, RandomPolicy(model.action_space), params, horizon, rng):
        seen = moment.observations[:, moment.live & (np.abs(moment.observations) < 1e15).all(axis=0)]
        if seen.size:
            pool.watch(seen.T)
    while len(pool.weights) < _FOUNDERS:
        pool.install(len(pool), random_weights(pool, rng))
