"""Tries a black box out, so that nothing is assumed of it that has not been seen to hold."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from abc_agents.simulation.black_box.access import (
    CARRIED,
    IS_STATE,
    Access,
    is_mujoco,
    possible_accesses,
    refresh_mujoco,
)
from abc_agents.simulation.black_box.draws import DictatedDraws
from abc_agents.simulation.black_box.runner import Runner
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.rows import spread, wrap_angles
from abc_envs.black_box import EnvSimulator
from abc_envs.mujoco_faults import checked_step
from abc_envs.prior import Prior
from abc_envs.spaces import random_actions, to_env_actions
from abc_envs.trial import DRAWS_TRIED

_EPISODES, _STEPS = 3, 40  # recorded: several starts, and long enough to reach contacts and endings
_HELD = 8  # steps for which each random action is held, to get somewhere
_LONG_EPISODE = 1001  # just past the usual step limit

# Errors that are allowed, as shares of a channel's spread.
_SAME = 1e-5  # float32's rounding
_REPEATED = 1e-2  # MuJoCo's solver without its warm start
_LAG_AT_WORST, _LAG_AS_A_RULE = 0.5, 0.05  # what MuJoCo reports lags its state by up to one physics step
_ROUNDING = 1e-6  # float32's again, as a share of the value itself

_FAR = 0.1, 100.0  # spreads by which states are moved, to meet the limits that random play does not
_PART_OF_A_TURN = 2.0  # radians; no simple fraction of a turn, at which a symmetric part would look unmoved
_ANGLE_TRIALS = 3  # states at which a row is turned
_CHANGED_LEVEL = 0.9  # the quantile to which a parameter is moved: far from the median, yet plausible
_IDLE_EPISODES, _IDLE_STEPS = 2, 50  # played to see its effect; each parameter costs that many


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


def sound_params(runner: Runner, prior: Prior, action_space: Any) -> np.ndarray:
    """A draw from the prior under which a step does not break down, at which to try the env out.

    The median would not do: it is often zero or one, where a parameter switches its part of the env off.
    """
    for params in prior.sample(DRAWS_TRIED, np.random.default_rng(0)).T:
        (played,) = runner.episodes(params[:, None], np.arange(1), RandomPolicy(action_space), 1)
        if np.isfinite(played.observations.sum() + played.rewards.sum()):
            return params
    raise ValueError(f"The simulator gave NaN or infinity under all of {DRAWS_TRIED} draws from the prior.")


def find_access(runner: Runner, params: np.ndarray, threads: int) -> Findings:
    """The first access under which recorded steps repeat in another env, in another order, and twice."""
    env, trouble = runner.simulator.build(dict(zip(runner.names, params.tolist(), strict=True))), None
    env.reset(seed=1)
    for access in possible_accesses(runner.simulator, env):
        try:
            recording = _record(env, access)
            if access.observation == CARRIED:
                access = access.carrying(*np.split(recording.results[:-2], [len(recording.states)]))
                recording = _record(env, access)
            candidate = replace(runner, access=access)
            trouble = _observation_trouble(candidate, params, recording) or _step_trouble(
                candidate, params, recording, env
            )
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            trouble = f"trying it raised {error!r}"
        if trouble is None:
            if is_mujoco(env) and not runner.simulator.set_state:
                candidate = _batched_if_same(candidate, params, recording, threads)
            return Findings(candidate, recording)
    return Findings(runner, None, trouble)


def _record(env: Any, access: Access, refreshed: bool = False) -> Recording:
    rng, draws, columns, most = np.random.default_rng(0), DictatedDraws(), [], 0
    untouched = draws.bit_generator.state
    for episode in range(_EPISODES):
        state = access.read(env, env.reset(seed=1 + episode)[0])
        env.unwrapped.np_random = draws
        for t in range(_STEPS):
            if t % _HELD == 0:
                action = random_actions(env.action_space, 1, rng)
            draws.dictate(np.zeros(0))
            if refreshed:
                refresh_mujoco(env)
            try:
                seen, reward, terminated, _, _ = checked_step(
                    env, to_env_actions(env.action_space, action)[0]
                )
            except ArithmeticError:
                break
            after, most = access.read(env, seen), max(most, draws.used)
            columns.append((state, action[:, 0], np.r_[after, np.ravel(seen), reward, terminated]))
            state = after
            if terminated or not np.isfinite(state).all():
                break
    if not columns:
        raise ValueError("every first step broke down")
    if draws.bit_generator.state != untouched:
        raise ValueError("its steps draw from np_random other than by normal, uniform or random")
    states, actions, results = (np.column_stack(part) for part in zip(*columns, strict=True))
    return Recording(states, actions, results, most)


def _replayed(runner: Runner, params: np.ndarray, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    n = states.shape[1]
    return runner.rollout(states, actions[None], params[:, None].repeat(n, axis=1), np.zeros((1, 0, n)), 1.0)


def _close(first: np.ndarray, second: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Which rows agree, given a slack for each."""
    return np.isclose(first, second, _ROUNDING, slack[:, None], equal_nan=True).all(axis=1)


def _observation_trouble(runner: Runner, params: np.ndarray, recording: Recording) -> str | None:
    assert runner.access
    after, seen = np.split(recording.results[:-2], [len(recording.states)])
    if runner.access.observation == IS_STATE:
        if after.shape != seen.shape or not _close(after, seen, _SAME * spread(seen)).all():
            return "its observation is not its state"
    elif runner.access.observation != CARRIED:
        derived = runner.observe(after, params[:, None].repeat(after.shape[1], axis=1))
        if not (
            derived.shape == seen.shape
            and _close(derived, seen, _LAG_AT_WORST * spread(seen)).all()
            and np.median(np.abs(derived - seen).T / spread(seen), axis=0).max() < _LAG_AS_A_RULE
        ):
            return "its observation does not follow from its state"
    return None


def _step_trouble(runner: Runner, params: np.ndarray, recording: Recording, env: Any) -> str | None:
    assert runner.access
    repeated = _repeated_rows(runner, params, recording)
    if not repeated[-2] and is_mujoco(env):
        # A reward may read positions that lag the state. It has to repeat once they do not.
        repeated[-2] = _repeated_rows(runner, params, _record(env, runner.access, refreshed=True))[-2]
    if not repeated.all():
        return "steps from a restored state did not repeat, so it keeps state or randomness elsewhere"
    return None


def _repeated_rows(runner: Runner, params: np.ndarray, recording: Recording) -> np.ndarray:
    states, actions, results, _ = recording
    endings = np.flatnonzero(results[-1])
    over_and_over = np.full(_LONG_EPISODE, results[-1].argmin())  # finds a clock that runs on by itself
    shuffled = np.random.default_rng(0).permutation(states.shape[1])[:_STEPS]
    order = np.r_[shuffled, endings, endings, over_and_over]
    replayed = _replayed(runner, params, states[:, order], actions[:, order])
    return _close(replayed, results[:, order], _REPEATED * spread(results))


def _batched_if_same(runner: Runner, params: np.ndarray, recording: Recording, threads: int) -> Runner:
    """With MuJoCo's batches, if they give what the env's `step` does, in states far out of the ordinary too.

    Gymnasium may have changed its rules, and a user's reward may not work on a batch.
    """
    from abc_agents.simulation.black_box.mujoco_batch import batch_for

    if batch_for(runner.env(params), runner.token) is None:
        return runner
    batched, rng = replace(runner, batched=True, threads=threads), np.random.default_rng(0)
    usual = recording.states
    far = usual + spread(usual)[:, None] * rng.normal(size=usual.shape) * np.geomspace(*_FAR, usual.shape[1])
    states, actions = np.hstack([usual, far]), np.tile(recording.actions, 2)

    def results(each: Runner, columns: slice) -> np.ndarray:
        stepped = _replayed(each, params, states[:, columns], actions[:, columns])
        if each.access and each.access.observation in (IS_STATE, CARRIED):
            return stepped
        return np.vstack(
            [stepped, each.observe(states[:, columns], np.tile(params[:, None], stepped.shape[1]))]
        )

    try:
        with np.errstate(all="ignore"):
            expected = results(runner, slice(None))
            same = all(
                _close(results(batched, part), expected[:, part], _ROUNDING * spread(expected)).all()
                for part in (slice(None), slice(1))
            )
    except Exception:  # whatever the user's functions make of a batch, or of such states
        same = False
    return batched if same else runner


def find_angles(runner: Runner, params: np.ndarray, recording: Recording) -> tuple[int, ...]:
    """The state's rows for which a full turn changes nothing, though a part of one does."""
    size, columns = (
        len(recording.states),
        np.linspace(0, recording.states.shape[1] - 1, _ANGLE_TRIALS).astype(int),
    )
    states, actions = recording.states[:, columns], recording.actions[:, columns]
    usual = _replayed(runner, params, states, actions)

    def unmoved(row: int, shift: float) -> bool:
        offset = shift * np.eye(size)[:, [row]]
        results = _replayed(runner, params, states + offset, actions)
        change = wrap_angles(results[:size] - offset - usual[:size], (row,))
        return bool(np.abs(np.vstack([change, results[-2:] - usual[-2:]])).max() < _SAME)

    assert runner.access
    own = size - len(runner.access.carried)
    return tuple(row for row in range(own) if unmoved(row, 2 * np.pi) and not unmoved(row, _PART_OF_A_TURN))


def idle_parameters(runner: Runner, prior: Prior, action_space: Any) -> list[str]:
    """The unknown parameters that change nothing in some episodes of random play."""
    size = len(prior.unknown)
    params = prior.quantiles(np.where(np.eye(size, size + 1), _CHANGED_LEVEL, 0.5))

    def played(column: int) -> np.ndarray:
        seeds = np.arange(_IDLE_EPISODES)
        episodes = runner.episodes(
            params[:, [column] * len(seeds)], seeds, RandomPolicy(action_space), _IDLE_STEPS
        )
        return np.concatenate([np.r_[e.observations.ravel(), e.rewards] for e in episodes])

    usual = played(size)
    return [name for column, name in enumerate(prior.unknown) if np.array_equal(played(column), usual)]
