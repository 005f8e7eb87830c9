"""Simulates a history under candidate models: each real episode again, with the policy that gathered it.

Real and simulated histories both become a stream of `Steps`, so a statistic cannot treat them differently.
Their `labels` have two rows: the history of each step, and its episode in that history. Rewards are zero in
episodes whose real rewards were not recorded.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from abc_agents.core import Model
from abc_agents.inference.history import History
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.rollout import Steps, play, with_inputs

_SHORTEST_EXCERPT = 64  # steps; rather than cut episodes shorter, leave some out


def recorded_steps(history: History) -> Iterator[Steps]:
    """A history as history number 0."""
    for index, episode in enumerate(history):
        times, seen = np.arange(len(episode)), episode.observations.T.astype(float)
        rewards = np.zeros(len(episode)) if episode.rewards is None else episode.rewards.astype(float)
        ends = (times == len(episode) - 1) & episode.terminated
        zeros, actions = np.zeros_like(times), episode.actions.T.astype(float)
        yield Steps(
            np.array([zeros, zeros + index]), times, seen[:, :-1], actions, rewards, seen[:, 1:], ends
        )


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
        key = policy, model.rewindable or limits[index], id(episode.inputs)
        groups.setdefault(key, []).append(index)

    for group in groups.values():
        first: Any = history[group[0]]
        labels = np.array([np.tile(np.arange(n), len(group)), np.repeat(group, n)])
        columns, starts = np.tile(params, len(group)), None
        inputs = None if first.inputs is None else first.inputs[:, :, None]
        if model.rewindable:
            noise = rng.standard_normal((model.noise_size, columns.shape[1]))
            starts = model.reset(with_inputs(columns, inputs), noise)
            for place, episode in enumerate(history[index] for index in group):
                if model.observes_state and not episode.from_reset:
                    starts[:, place * n : (place + 1) * n] = episode.observations[0][:, None]
        lengths = np.repeat(limits[group], n)
        for steps in play(model, first.policy, columns, lengths, rng, starts, labels=labels, inputs=inputs):
            if np.isnan(steps.rewards.sum()):
                failed[steps.labels[0, np.isnan(steps.rewards)]] = True
            yield (
                steps
                if everywhere_rewarded
                else steps._replace(rewards=steps.rewards * rewarded[steps.labels[1]])
            )
