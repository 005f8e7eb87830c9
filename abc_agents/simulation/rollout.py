"""The one loop that plays a policy in a model, and the one rule for a model that breaks down."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from abc_agents.core import Context, Memory, Model, Policy, Reads
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.rows import in_turn, scheduled
from abc_envs.compiled import Outcome

RUNAWAY = 1e30
"""A state or a reward this large, like NaN, means that the model has broken down."""

BREAKDOWN_ADVICE = "Look for a division by zero, or a root or logarithm of a negative number."


class Steps(NamedTuple):
    """Some m steps, one to a column. An episode's steps come in order."""

    labels: np.ndarray  # (..., m), which episode each belongs to
    times: np.ndarray | int  # (m,) or one for all, counted from 0 in each episode
    before: np.ndarray  # observations or states, (size, m)
    actions: np.ndarray  # (action size, m)
    rewards: np.ndarray  # (m,), NaN where the model broke down
    after: np.ndarray
    terminated: np.ndarray  # (m,)


def sound(rows: np.ndarray) -> np.ndarray:
    """Which columns are free of NaN and of runaway values."""
    return (np.abs(rows) < RUNAWAY).all(axis=0)


def checked(outcome: Outcome, observations: np.ndarray | None = None) -> Outcome:
    """The outcome, in which a breakdown ends the episode with a reward of NaN. Without one, itself."""
    states, rewards, terminated = outcome
    rows = states if observations is None or observations is states else np.vstack([states, observations])
    if float(np.vdot(rows, rows)) + float(np.vdot(rewards, rewards)) < RUNAWAY**2:
        return outcome
    fine = sound(rows) & sound(rewards[None])
    return Outcome(states, np.where(fine, rewards, np.nan), terminated | ~fine)


def play(
    model: Model,
    policy: Policy,
    params: np.ndarray,
    steps: int | np.ndarray,
    rng: np.random.Generator,
    starts: np.ndarray | None = None,
    *,
    record: Reads = "observations",
    labels: np.ndarray | None = None,
    streams: int | None = None,
    inputs: np.ndarray | None = None,
    restart: bool = False,
) -> Iterator[Steps]:
    """Play an episode for each column of `params`, and yield each time step of those still going.

    Args:
        steps: The most in an episode: one for all, or shape (n,).
        starts: Start states, in place of the model's own. With them, `params` may have fewer columns.
        record: What `before` and `after` hold.
        labels: Shape (..., n). By default, the number of each episode's column.
        streams: For common random numbers: episode `i` meets stream `i % streams` of noise, whatever the
            policy does and whichever others end. 0 turns the noise off.
        inputs: What the last rows of `params` are at each step, (steps, inputs, n or 1). The last is held.
        restart: Begin an episode that ends again from its start, so that every column plays every step.
    """
    n = (params if starts is None else starts).shape[1]
    columns, limits = np.arange(n), np.broadcast_to(steps, n)
    labels = columns if labels is None else labels
    if starts is None and policy.reads == "observations" and inputs is None and hasattr(model, "episodes"):
        yield from _side_by_side(model.episodes(policy, params, int(limits.max()), rng), labels, limits)
        return
    params = with_inputs(params if params.shape[1] == 1 else in_turn(params, n), inputs)
    if starts is None:
        starts = model.reset(params, rng.standard_normal((model.noise_size, n)))
    own = rng if streams is None else np.random.default_rng(rng.integers(2**63))
    observing, cutoffs = "observations" in (record, policy.reads), set(np.unique(limits).tolist())
    states, seen = starts, model.observe(starts, params) if observing else starts
    first_seen = seen
    memory: Memory = ()
    times: Any = 0
    for t in range(1, max(cutoffs) + 1):
        shown = states if policy.reads == "states" else seen
        actions, memory = policy.act(shown, memory, Context(times, inputs), own)
        noise = None if streams == 0 else step_noise(model, streams or len(columns), rng)
        if streams and noise is not None and len(columns) < n:
            noise = noise.take(columns, axis=1, mode="wrap")
        outcome, before = model.step(states, actions, params, noise), states if record == "states" else seen
        if inputs is not None and len(inputs) > 1:
            params = with_inputs(params, inputs := inputs[1:])
        seen = model.observe(outcome.states, params) if observing else outcome.states
        states, rewards, ended = checked(outcome, seen)
        yield Steps(labels, times, before, actions, rewards, states if record == "states" else seen, ended)

        times = times + 1
        ended = ended | (limits == t) if t in cutoffs else ended
        if not np.count_nonzero(ended):
            continue
        if restart:
            states, seen = np.where(ended, starts, states), np.where(ended, first_seen, seen)
            times = np.where(ended, 0, times)
            continue
        if not len(kept := np.flatnonzero(~ended)):
            return
        going = states.take(kept, axis=1)
        states, seen = going, going if seen is states else seen.take(kept, axis=1)
        columns, limits, labels = columns[kept], limits[kept], labels.take(kept, axis=-1)
        memory = tuple(part.take(kept, axis=-1) for part in memory)
        params = params if params.shape[1] == 1 else params.take(kept, axis=1)
        inputs = inputs if inputs is None or inputs.shape[2] == 1 else inputs.take(kept, axis=2)


def returns(stream: Iterable[Steps], n: int, gamma: float) -> np.ndarray:
    """The discounted return of each of n episodes, labelled by number. NaN where the model broke down."""
    totals = np.zeros(n)
    for steps in stream:
        totals[steps.labels] += gamma**steps.times * steps.rewards
    return totals


def with_inputs(params: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
    """`params`, with the first of `inputs`, (steps, inputs, n or 1), as its last rows."""
    return params if inputs is None else scheduled(params, inputs[:1])[0]


def _side_by_side(episodes: list[Any], labels: np.ndarray, limits: np.ndarray) -> Iterator[Steps]:
    """Whole episodes, which a black box plays faster than single steps, as if they were played together."""
    lengths = np.array([len(episode.rewards) for episode in episodes])
    observations, actions, rewards = (np.concatenate([e[part] for e in episodes]).T for part in range(3))
    firsts, endings = np.cumsum(lengths) - lengths, np.array([episode.terminated for episode in episodes])
    stops = np.minimum(lengths, limits)
    for t in range(stops.max()):
        going = np.flatnonzero(t < stops)
        step, ends = firsts[going] + t, endings[going] & (t == lengths[going] - 1)
        seen = step + going  # each episode has one more observation than steps
        after, paid, ended = checked(Outcome(observations[:, seen + 1], rewards[step], ends))
        yield Steps(labels[..., going], t, observations[:, seen], actions[:, step], paid, after, ended)
        stops[going[ended]] = 0
        if not (stops > t + 1).any():
            return
