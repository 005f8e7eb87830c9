"""Plays whole episodes of a policy in a model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from abc_agents.core import Context, Model
from abc_agents.simulation.black_box import BlackBox
from abc_agents.simulation.black_box.runner import Played
from abc_agents.simulation.model import step_noise


class Moment(NamedTuple):
    """One time step of n episodes. Columns that are not `live` ended earlier and mean nothing."""

    observations: np.ndarray  # (observation size, n), before the action
    actions: np.ndarray  # (action size, n)
    rewards: np.ndarray  # (n,)
    next_observations: np.ndarray
    terminated: np.ndarray  # (n,)
    live: np.ndarray  # (n,)


def play(
    model: Model,
    policy: Any,
    params: np.ndarray,
    steps: int,
    rng: np.random.Generator,
    starts: np.ndarray | None = None,
) -> Iterator[Moment]:
    """Play an episode for each column of `params`, until all have terminated or `steps` have passed.

    Args:
        starts: Start states, one for each episode, in place of the model's own. With them, `params` may
            have fewer columns, and then repeats.
    """
    policy = policy if hasattr(policy, "frozen") else _Forgetful(policy)
    if isinstance(model, BlackBox) and starts is None and policy.reads == "observations":
        yield from _side_by_side(model.episodes(policy, params, steps, rng))
        return
    if starts is None:
        starts = model.reset(params, rng.standard_normal((model.noise_size, params.shape[1])))
    states, n = starts, starts.shape[1]
    observations = model.observe(states, params)
    live = np.ones(n, dtype=bool)
    for _ in range(steps):
        actions, _ = policy.act(states if policy.reads == "states" else observations, (), Context(), rng)
        after, rewards, terminated = model.step(states, actions, params, step_noise(model, n, rng))
        next_observations = model.observe(after, params)
        yield Moment(observations, actions, rewards, next_observations, terminated, live)
        live = live & ~terminated
        if not live.any():
            return
        # Ended episodes wait at their start, so that policies are never shown a runaway state.
        states, observations = after if live.all() else np.where(live, after, starts), next_observations


def _side_by_side(episodes: list[Played]) -> Iterator[Moment]:
    lengths = np.array([len(episode.rewards) for episode in episodes])
    observations, actions, rewards = (np.concatenate([e[part] for e in episodes]).T for part in range(3))
    firsts, endings = np.cumsum(lengths) - lengths, np.array([episode.terminated for episode in episodes])
    for t in range(lengths.max()):
        step = firsts + np.minimum(t, lengths - 1)
        seen = step + np.arange(len(episodes))  # each episode has one more observation than steps
        ends = endings & (t == lengths - 1)
        yield Moment(
            observations[:, seen],
            actions[:, step],
            rewards[step],
            observations[:, seen + 1],
            ends,
            t < lengths,
        )


class _Forgetful:
    def __init__(self, policy: Any) -> None:
        self.policy, self.reads = policy, policy.reads

    def act(self, inputs: np.ndarray, memory: Any, context: Context, rng: np.random.Generator) -> Any:
        return self.policy.act(inputs, rng), ()
