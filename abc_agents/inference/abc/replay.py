"""Simulates a history under candidate models: each real episode again, with the policy that gathered it.

Real and simulated histories both become a stream of `Steps`, so a statistic cannot treat them differently.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from abc_agents.core import Model
from abc_agents.inference.history import History
from abc_agents.simulation.episodes import play
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.policy import RandomPolicy

_SHORTEST_EXCERPT = 64  # steps; rather than cut episodes shorter, leave some out


class Steps(NamedTuple):
    """Some m steps from some of n histories. An episode's steps come in order."""

    histories: np.ndarray  # (m,), the history of each step
    episodes: np.ndarray  # (m,), its episode in that history
    times: np.ndarray | int  # (m,) or one for all, counted from 0 in each episode
    observations: np.ndarray  # (observation size, m), before the action
    actions: np.ndarray  # (action size, m)
    rewards: np.ndarray  # (m,), zero in episodes whose real rewards were not recorded
    next_observations: np.ndarray
    terminated: np.ndarray  # (m,)


def recorded_steps(history: History) -> Iterator[Steps]:
    """A history as history number 0."""
    for index, episode in enumerate(history):
        times, seen = np.arange(len(episode)), episode.observations.T.astype(float)
        rewards = np.zeros(len(episode)) if episode.rewards is None else episode.rewards.astype(float)
        ends = (times == len(episode) - 1) & episode.terminated
        zeros, actions = np.zeros_like(times), episode.actions.T.astype(float)
        yield Steps(zeros, zeros + index, times, seen[:, :-1], actions, rewards, seen[:, 1:], ends)


def cutoffs(history: History, horizon: int, rng: np.random.Generator) -> np.ndarray:
    """After how many steps each episode was cut off, or would have been had it not terminated.

    Stopping a simulation where the real episode terminated would favour models that never terminate. So
    such an episode borrows the cutoff of a random longer one, which is a draw from the Kaplan-Meier
    estimate, and the longest gets the horizon.
    """
    limits = np.array([len(episode) for episode in history])
    order = sorted(range(len(history)), key=lambda i: (-len(history[i]), history[i].terminated))
    for rank, index in enumerate(order):
        if history[index].terminated:
            longer = [i for i in order[:rank] if len(history[i]) > limits[index] or not history[i].terminated]
            limits[index] = limits[rng.choice(longer)] if longer else max(horizon, limits[index])
    return limits


def excerpt(history: History, limits: np.ndarray, steps: int) -> tuple[History, np.ndarray]:
    """The beginnings of as many episodes as can be simulated in `steps` steps, and their new cutoffs."""
    lengths = np.arange(1, 2 * max(map(len, history)) + 1)  # to last twice as long is mismatch enough
    costs = np.cumsum(len(limits) - np.searchsorted(np.sort(limits), lengths))
    longest = max(int(np.count_nonzero(costs <= steps)), min(_SHORTEST_EXCERPT, steps, len(lengths)))
    limits = np.minimum(limits, longest)
    for count in range(min(len(history), steps), 0, -1):  # evenly spread, and always the latest
        chosen = np.linspace(len(history) - 1, 0, count).round().astype(int)[::-1]
        if limits[chosen].sum() <= steps:
            break
    return [history[i].part(0, longest) for i in chosen], limits[chosen]


def simulated_steps(
    model: Model,
    history: History,
    limits: np.ndarray,
    params: np.ndarray,
    failed: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[Steps]:
    """One history like `history` for each column of `params`.

    Args:
        limits: Each episode's cutoff.
        failed: Shape (n,). Set for the histories in which the simulator gives NaN or infinity.
    """
    n = params.shape[1]
    rewarded = np.array([episode.rewards is not None for episode in history])
    everywhere_rewarded = rewarded.all()
    # A black box plays every column of a call equally long, so its episodes are grouped by cutoff too.
    groups: dict[Any, list[int]] = {}
    for index, episode in enumerate(history):
        policy = RandomPolicy if isinstance(episode.policy, RandomPolicy) else id(episode.policy)
        groups.setdefault((policy, model.rewindable or limits[index]), []).append(index)

    for group in groups.values():
        labels = np.array(
            [np.tile(np.arange(n), len(group)), np.repeat(group, n), np.repeat(limits[group], n)]
        )
        run = _stepped if model.rewindable else _played
        for steps in run(model, history, labels, np.tile(params, len(group)), rng):
            if not np.isfinite(steps.next_observations.sum() + steps.rewards.sum()):
                sound = np.isfinite(steps.next_observations).all(axis=0) & np.isfinite(steps.rewards)
                failed[steps.histories[~sound]] = True
            yield (
                steps
                if everywhere_rewarded
                else steps._replace(rewards=steps.rewards * rewarded[steps.episodes])
            )


def _played(
    model: Model, history: History, labels: np.ndarray, params: np.ndarray, rng: np.random.Generator
) -> Iterator[Steps]:
    """Whole episodes. `labels` has each column's history, episode and cutoff."""
    policy: Any = history[labels[1, 0]].policy
    for time, moment in enumerate(play(model, policy, params, int(labels[2, 0]), rng)):
        live = np.flatnonzero(moment.live)
        yield Steps(labels[0, live], labels[1, live], time, *(part[..., live] for part in moment[:5]))


def _stepped(
    model: Model, history: History, labels: np.ndarray, params: np.ndarray, rng: np.random.Generator
) -> Iterator[Steps]:
    """As `_played`, but drops columns as they end, which saves most of the work where lengths vary."""
    policy: Any = history[labels[1, 0]].policy
    states = model.reset(params, rng.standard_normal((model.noise_size, params.shape[1])))
    for index, episode in enumerate(history):
        if model.observes_state and not episode.from_reset:
            states[:, labels[1] == index] = episode.observations[0][:, None]
    seen = model.observe(states, params)
    for time in range(labels[2].max()):
        actions = policy.act(states if policy.reads == "states" else seen, rng)
        states, rewards, terminated = model.step(states, actions, params, step_noise(model, len(seen.T), rng))
        before, seen = seen, model.observe(states, params)
        if not (sound := np.isfinite(states.sum(axis=0))).all():  # perhaps in a variable that is not observed
            rewards = np.where(sound, rewards, np.nan)
        yield Steps(labels[0], labels[1], time, before, actions, rewards, seen, terminated)
        going = sound & ~terminated & (labels[2] > time + 1)
        if not going.all():
            if not len(kept := np.flatnonzero(going)):
                return
            labels, params, states = (part.take(kept, axis=1) for part in (labels, params, states))
            seen = states if model.observes_state else seen.take(kept, axis=1)
