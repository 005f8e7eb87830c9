"""Tries a black box out, so that nothing is assumed of it that has not been seen to hold."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from abc_agents.simulation.black_box.access import CARRIED, IS_STATE, Access, is_mujoco, possible_accesses
from abc_agents.simulation.black_box.draws import DictatedDraws
from abc_agents.simulation.black_box.runner import Runner
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.rows import spread, wrap_angles
from abc_envs.black_box import EnvSimulator
from abc_envs.prior import Prior
from abc_envs.spaces import random_actions, to_env_actions

_EPISODES, _STEPS, _DRAWS = 3, 40, 32
_LONG_EPISODE = 1001


class Recording(NamedTuple):
    """Steps that an env took by itself, with all draws at zero. One column for each."""

    states: np.ndarray
    actions: np.ndarray
    results: np.ndarray  # as from `Runner.rollout`
    draws: int  # the most that one step asked for


class Findings(NamedTuple):
    runner: Runner  # with its access, if one works
    recording: Recording | None
    trouble: str | None = None  # why a state that seemed settable is not


def first_env(simulator: EnvSimulator, prior: Prior) -> Any:
    """An env at the prior's median, from a factory that is seen to take those names and to build anew."""
    usual = dict(zip(prior.names, prior.median.tolist(), strict=True))
    try:
        env, other = simulator.build(usual), simulator.build(usual)
    except TypeError as error:
        raise TypeError(f"`make_env` was called with the prior's names, {prior.names}: {error}") from error
    if env.unwrapped is other.unwrapped:
        raise ValueError("`make_env` gave the same env twice. It must build a new env at each call.")
    return env


def check_finite(runner: Runner, prior: Prior, action_space: Any) -> None:
    """Raise if a step breaks down under every draw from the prior."""
    for params in prior.sample(_DRAWS, np.random.default_rng(0)).T:
        (played,) = runner.episodes(params[:, None], np.arange(1), RandomPolicy(action_space), 1)
        if np.isfinite(played.observations.sum() + played.rewards.sum()):
            return
    raise ValueError(f"The simulator gave NaN or infinity under all of {_DRAWS} draws from the prior.")


def find_access(runner: Runner, params: np.ndarray, threads: int) -> Findings:
    """The first access under which recorded steps repeat in another env, in another order, and twice."""
    env, trouble = runner.simulator.build(dict(zip(runner.names, params.tolist(), strict=True))), None
    env.reset(seed=1)
    for access in possible_accesses(runner.simulator, env):
        candidate = replace(runner, access=access)
        try:
            recording = _record(env, access)
            trouble = _trouble(candidate, params, recording)
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            trouble = f"trying it raised {error!r}"
        if trouble is None:
            if (
                threads > 1
                and is_mujoco(env)
                and env is env.unwrapped
                and env.get_wrapper_attr("frame_skip") > 1
            ):
                candidate = _threaded_if_same(candidate, params, recording, threads)
            return Findings(candidate, recording)
    return Findings(runner, None, trouble)


def _record(env: Any, access: Access) -> Recording:
    rng, draws, columns, most = np.random.default_rng(0), DictatedDraws(), [], 0
    untouched = draws.bit_generator.state
    for episode in range(_EPISODES):
        state = access.read(env, env.reset(seed=1 + episode)[0])
        env.unwrapped.np_random = draws
        for t in range(_STEPS):
            if t % 8 == 0:  # held, to get somewhere
                action = random_actions(env.action_space, 1, rng)
            draws.dictate(np.zeros(0))
            seen, reward, terminated, _, _ = env.step(to_env_actions(env.action_space, action)[0])
            after, most = access.read(env, seen), max(most, draws.used)
            columns.append((state, action[:, 0], np.r_[after, np.ravel(seen), reward, terminated]))
            state = after
            if terminated or not np.isfinite(state).all():
                break
    if draws.bit_generator.state != untouched:
        raise ValueError("its steps draw from np_random other than by normal, uniform or random")
    states, actions, results = (np.column_stack(part) for part in zip(*columns, strict=True))
    return Recording(states, actions, results, most)


def _replayed(runner: Runner, params: np.ndarray, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    n = states.shape[1]
    return runner.rollout(states, actions[None], params[:, None].repeat(n, axis=1), np.zeros((1, 0, n)), 1.0)


def _close(first: np.ndarray, second: np.ndarray, share: float) -> bool:
    slack = share * spread(second)[:, None]
    return first.shape == second.shape and np.allclose(first, second, 1e-6, slack, equal_nan=True)


def _trouble(runner: Runner, params: np.ndarray, recording: Recording) -> str | None:
    assert runner.access
    states, actions, results, _ = recording
    after, seen = results[: len(states)], results[len(states) : -2]
    if runner.access.observation == IS_STATE:
        if not _close(after, seen, 1e-5):
            return "its observation is not its state"
    elif runner.access.observation != CARRIED:
        derived = runner.observe(after, params[:, None].repeat(after.shape[1], axis=1))
        # Loosely, as the positions that MuJoCo reports lag its state by up to one physics step.
        if not (
            _close(derived, seen, 0.5) and np.median(np.abs(derived - seen).T / spread(seen), 0).max() < 0.05
        ):
            return "its observation does not follow from its state"
    endings = np.flatnonzero(results[-1])
    over_and_over = np.full(_LONG_EPISODE, results[-1].argmin())  # finds a clock that runs on by itself
    order = np.r_[np.random.default_rng(0).permutation(states.shape[1])[:40], endings, endings, over_and_over]
    replayed = _replayed(runner, params, states[:, order], actions[:, order])
    if not np.allclose(replayed, results[:, order], 1e-6, 1e-2 * spread(results)[:, None], equal_nan=True):
        return "steps from a restored state did not repeat, so it keeps state or randomness elsewhere"
    return None


def _threaded_if_same(runner: Runner, params: np.ndarray, recording: Recording, threads: int) -> Runner:
    """An env that changes its actions, or its state between physics steps, cannot be run ahead."""
    threaded, columns = replace(runner, threads=threads), np.arange(256) % recording.states.shape[1]
    arguments = params, recording.states[:, columns], recording.actions[:, columns]
    return (
        threaded if np.array_equal(_replayed(threaded, *arguments), _replayed(runner, *arguments)) else runner
    )


def find_angles(runner: Runner, params: np.ndarray, recording: Recording) -> tuple[int, ...]:
    """The state's rows for which a full turn changes nothing, though a part of one does."""
    size, columns = len(recording.states), np.linspace(0, recording.states.shape[1] - 1, 3).astype(int)
    states, actions = recording.states[:, columns], recording.actions[:, columns]
    usual = _replayed(runner, params, states, actions)

    def unmoved(row: int, shift: float) -> bool:
        offset = shift * np.eye(size)[:, [row]]
        results = _replayed(runner, params, states + offset, actions)
        change = wrap_angles(results[:size] - offset - usual[:size], (row,))
        return bool(np.abs(np.vstack([change, results[-2:] - usual[-2:]])).max() < 1e-5)

    assert runner.access
    own = size - (len(usual) - size - 2) * (runner.access.observation == CARRIED)
    return tuple(row for row in range(own) if unmoved(row, 2 * np.pi) and not unmoved(row, 2.0))


def idle_parameters(runner: Runner, prior: Prior, action_space: Any) -> list[str]:
    """The unknown parameters that change nothing in two episodes of random play."""
    size = len(prior.unknown)
    params = prior.quantiles(0.5 + 0.4 * np.eye(size, size + 1))

    def played(column: int) -> np.ndarray:
        episodes = runner.episodes(params[:, [column, column]], np.arange(2), RandomPolicy(action_space), 50)
        return np.concatenate([np.r_[e.observations.ravel(), e.rewards] for e in episodes])

    usual = played(size)
    return [name for column, name in enumerate(prior.unknown) if np.array_equal(played(column), usual)]
