"""Steps black-box envs. A `Runner` is what travels to joblib's workers.

Every method takes arrays whose last axis has a column for each particle, and treats each on its own, so
results never depend on how columns are shared out.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from abc_agents.core import Context, Memory, Policy
from abc_agents.simulation.black_box.access import Access
from abc_agents.simulation.black_box.draws import DictatedDraws
from abc_agents.simulation.workers import in_worker
from abc_envs.black_box import EnvSimulator
from abc_envs.mujoco_faults import checked_step
from abc_envs.spaces import size, to_env_actions

_KEPT_ENVS = 400  # one for each particle of a usual batch; more would take much memory with MuJoCo
_KEPT_FACTORIES = 16

# Python's ways of giving NaN. A state that was set may be one that the env never meets, as a negative level.
_BREAKDOWNS = ArithmeticError, ValueError, IndexError


class Played(NamedTuple):
    """One whole episode, with time running down."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


@dataclass(frozen=True, eq=False)
class Runner:
    """An env factory, and what has been found out about it.

    Attributes:
        token: Identifies the factory in each process's store of envs.
        access: None if the state cannot be set.
        batched: Whether MuJoCo envs whose rules are known are stepped together, on so many `threads`.
    """

    token: str
    simulator: EnvSimulator
    names: tuple[str, ...]
    access: Access | None = None
    batched: bool = False
    threads: int = 1

    def __hash__(self) -> int:
        return hash(self.token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Runner) and self.token == other.token

    def env(self, params: np.ndarray) -> Any:
        """An env with these parameters that has been reset at some time. Building one can be slow."""
        return _env(self, np.asarray(params, dtype=float).tobytes(), threading.get_ident())

    def reset(self, params: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        assert self.access
        envs = zip(map(self.env, params.T), seeds.tolist(), strict=True)
        return np.column_stack([self.access.read(env, env.reset(seed=seed)[0]) for env, seed in envs])

    def observe(self, states: np.ndarray, params: np.ndarray) -> np.ndarray:
        def together(batch: Any, models: list[Any], chosen: Any) -> np.ndarray:
            if batch is None:
                return self._observe_each(states[:, chosen], params[:, chosen])
            return batch.observe(models, states[:, chosen])

        return self._in_batches(together, params)

    def rollout(
        self, states: np.ndarray, actions: np.ndarray, params: np.ndarray, noise: np.ndarray, gamma: float
    ) -> np.ndarray:
        """Rows for the final state, the final observation, the return and whether it terminated."""
        steps, entries, n = actions.shape
        space = self.env(params[:, 0]).action_space
        moves = to_env_actions(space, actions.transpose(1, 2, 0).reshape(entries, -1))
        moves, threads = moves.reshape(n, steps, *moves.shape[1:]), 1 if in_worker() else self.threads

        def together(batch: Any, models: list[Any], chosen: Any) -> np.ndarray:
            if batch is None:
                return self._step_each(
                    states[:, chosen], moves[chosen], params[:, chosen], noise[..., chosen], gamma
                )
            return batch.rollout(models, self.access, states[:, chosen], moves[chosen], gamma, threads)

        return self._in_batches(together, params)

    def _in_batches(
        self, work: Callable[[Any, list[Any], Any], np.ndarray], params: np.ndarray
    ) -> np.ndarray:
        """`work(batch, models, columns)` for the columns of each `MujocoBatch`, and for those of none."""
        if not self.batched:
            return work(None, [], slice(None))
        keys, thread = [column.tobytes() for column in params.T.astype(float)], threading.get_ident()
        found = {key: _batch_and_model(self, key, thread) for key in dict.fromkeys(keys)}
        batches = {batch for batch, _ in found.values()}
        if len(batches) == 1:
            return work(batches.pop(), [found[key][1] for key in keys], slice(None))
        groups = {batch: [i for i, key in enumerate(keys) if found[key][0] is batch] for batch in batches}
        parts = [work(batch, [found[keys[i]][1] for i in group], group) for batch, group in groups.items()]
        return np.hstack(parts)[:, np.argsort(np.concatenate(list(groups.values())))]

    def _observe_each(self, states: np.ndarray, params: np.ndarray) -> np.ndarray:
        assert self.access
        seen = np.full((size(self.env(params[:, 0]).observation_space), states.shape[1]), np.nan)
        calm = DictatedDraws()
        for i, (state, env) in enumerate(zip(states.T, map(self.env, params.T), strict=True)):
            self.access.write(env, state)
            env.unwrapped.np_random = calm
            with suppress(*_BREAKDOWNS):
                seen[:, i] = np.ravel(getattr(env.unwrapped, self.access.observation)())
        return seen

    def _step_each(
        self, states: np.ndarray, moves: np.ndarray, params: np.ndarray, noise: np.ndarray, gamma: float
    ) -> np.ndarray:
        assert self.access
        n, steps = moves.shape[:2]
        out = np.full((n, len(states) + size(self.env(params[:, 0]).observation_space) + 2), np.nan)
        draws = DictatedDraws()
        for i in np.flatnonzero(np.isfinite(states).all(axis=0)).tolist():
            env, total, terminated = self.env(params[:, i]), 0.0, True
            self.access.write(env, states[:, i])
            env.unwrapped.np_random = draws
            try:
                for t in range(steps):
                    draws.dictate(noise[t, :, i])
                    seen, reward, terminated, _, _ = checked_step(env, moves[i, t])
                    total += gamma**t * float(reward)
                    if terminated:
                        break
                out[i] = np.concatenate([self.access.read(env, seen), np.ravel(seen), (total, terminated)])
            except _BREAKDOWNS:
                terminated = True
            if terminated:  # an env may remember that it has ended, as CartPole does
                env.reset(seed=0)
        return out.T

    def episodes(self, params: np.ndarray, seeds: np.ndarray, policy: Policy, steps: int) -> list[Played]:
        return [
            self._episode(self.env(p), seed, policy, steps)
            for p, seed in zip(params.T, seeds.tolist(), strict=True)
        ]

    def _episode(self, env: Any, seed: int, policy: Policy, steps: int) -> Played:
        rng, terminated = np.random.default_rng([seed, 1]), False
        seen, actions = [np.array(env.reset(seed=seed)[0], dtype=float).ravel()], []
        rewards: list[float] = []
        memory: Memory = ()
        while len(rewards) < steps and not terminated:
            action, memory = policy.act(seen[-1][:, None], memory, Context(len(rewards)), rng)
            actions.append(action)
            try:
                observation, reward, terminated, _, _ = checked_step(
                    env, to_env_actions(env.action_space, action)[0]
                )
            except ArithmeticError:
                observation, reward = seen[-1], np.nan
            seen.append(np.array(observation, dtype=float).ravel())
            rewards.append(float(reward))
            terminated = terminated or not np.isfinite(seen[-1].sum() + rewards[-1])
        if terminated:  # `rollout` may use this env next, and does not reset it first
            env.reset(seed=0)
        return Played(np.array(seen), np.hstack(actions).T, np.array(rewards), bool(terminated))


@lru_cache(_KEPT_ENVS)
def _env(runner: Runner, params: bytes, thread: int) -> Any:
    """Kept for each thread, since a Dask worker may run several."""
    named = dict(zip(runner.names, np.frombuffer(params).tolist(), strict=True))
    if runner.simulator.vary:
        return runner.simulator.vary(_usual_env(runner, thread), named)
    return _begun(runner.simulator.build(named))


@lru_cache(_KEPT_FACTORIES)
def _usual_env(runner: Runner, thread: int) -> Any:
    return _begun(runner.simulator.build({}))


def _begun(env: Any) -> Any:
    env.reset(seed=0)
    return env


@lru_cache(_KEPT_ENVS)
def _batch_and_model(runner: Runner, params: bytes, thread: int) -> tuple[Any, Any]:
    from abc_agents.simulation.black_box.mujoco_batch import batch_for

    env = _env(runner, params, thread)
    return batch_for(env, runner.token), getattr(env.unwrapped, "model", None)
