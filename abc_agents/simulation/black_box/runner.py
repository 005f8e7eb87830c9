"""Steps black-box envs one column at a time. A `Runner` is what travels to joblib's workers.

Every method takes arrays whose last axis has a column for each particle, and treats each on its own, so
results never depend on how columns are shared out.
"""

import threading
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from abc_agents.core import Context, Memory, Policy
from abc_agents.simulation.black_box.access import Access
from abc_agents.simulation.black_box.draws import DictatedDraws
from abc_envs.black_box import EnvSimulator
from abc_envs.mujoco_faults import checked_step
from abc_envs.spaces import size, to_env_actions

THREADED_STEPS = 256  # below this, starting MuJoCo's threads costs more than it saves
_KEPT_ENVS = 400  # one for each particle of a usual batch; more would take much memory with MuJoCo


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
        threads: Above 1, a MuJoCo env's physics runs ahead on that many threads.
    """

    token: str
    simulator: EnvSimulator
    names: tuple[str, ...]
    access: Access | None = None
    threads: int = 1

    def __hash__(self) -> int:
        return hash(self.token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Runner) and self.token == other.token

    def env(self, params: np.ndarray) -> Any:
        """An env with these parameters that has been reset at some time. Building one can be slow."""
        return _env(self, tuple(params.tolist()), threading.get_ident())

    def reset(self, params: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        assert self.access
        envs = zip(map(self.env, params.T), seeds.tolist(), strict=True)
        return np.column_stack([self.access.read(env, env.reset(seed=seed)[0]) for env, seed in envs])

    def observe(self, states: np.ndarray, params: np.ndarray) -> np.ndarray:
        assert self.access
        seen, calm = [], DictatedDraws()
        for state, env in zip(states.T, map(self.env, params.T), strict=True):
            self.access.write(env, state)
            env.unwrapped.np_random = calm
            seen.append(np.array(getattr(env.unwrapped, self.access.observation)(), dtype=float).ravel())
        return np.column_stack(seen)

    def rollout(
        self, states: np.ndarray, actions: np.ndarray, params: np.ndarray, noise: np.ndarray, gamma: float
    ) -> np.ndarray:
        """Rows for the final state, the final observation, the return and whether it terminated."""
        assert self.access
        envs, (steps, entries, n) = list(map(self.env, params.T)), actions.shape
        moves = to_env_actions(envs[0].action_space, actions.transpose(1, 2, 0).reshape(entries, -1))
        moves = moves.reshape(n, steps, *moves.shape[1:])
        out = np.full((n, len(states) + size(envs[0].observation_space) + 2), np.nan)
        sound, draws = np.isfinite(states).all(axis=0), DictatedDraws()
        waypoints: list[Any] = [None] * n
        if self.threads > 1 and n > 1 and n * steps >= THREADED_STEPS and sound.all():
            from abc_agents.simulation.black_box import mujoco_batch

            if all(map(mujoco_batch.can_run_ahead, set(envs))):  # the factory may choose by the parameters
                waypoints = mujoco_batch.run_ahead(envs, self.access, states, moves, self.threads)

        for i in np.flatnonzero(sound).tolist():
            env, total, terminated = envs[i], 0.0, True
            self.access.write(env, states[:, i])
            env.unwrapped.np_random = draws
            try:
                with nullcontext() if waypoints[i] is None else mujoco_batch.jumping(env, waypoints[i]):
                    for t in range(steps):
                        draws.dictate(noise[t, :, i])
                        seen, reward, terminated, _, _ = checked_step(env, moves[i, t])
                        total += gamma**t * float(reward)
                        if terminated:
                            break
                out[i] = np.concatenate([self.access.read(env, seen), np.ravel(seen), (total, terminated)])
            except ArithmeticError:  # Python's way of giving NaN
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
def _env(runner: Runner, params: tuple[float, ...], thread: int) -> Any:
    """Kept for each thread, since a Dask worker may run several."""
    env = runner.simulator.build(dict(zip(runner.names, params, strict=True)))
    env.reset(seed=0)
    return env
