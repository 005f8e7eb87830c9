"""Batched simulation, rewards and endings included, beside Gymnasium's vector env and gymnax."""

import os
import time
from functools import partial
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from abc_envs import MODELS
from abc_envs.compiled import Batch
from abc_envs.spaces import random_actions, to_env_actions
from benchmarks.control.returns import TASKS
from benchmarks.recording import cpu_seconds, report, timed

PARTICLES, STEPS = 16_384, 200
MILLIONS = PARTICLES * STEPS / 1e6


def some_actions(task: str, n: int = PARTICLES) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.stack([random_actions(MODELS[task].action_space, n, rng) for _ in range(STEPS)])


def our_rollout(task: str, threads: int = 1, n: int = PARTICLES) -> Any:
    """Each particle has its own parameters and actions. Those that have ended cost as much as the rest."""
    batch, rng = Batch(MODELS[task], threads), np.random.default_rng(0)
    params = MODELS[task].prior.sample(n, rng)
    starts = batch.reset(params, rng.standard_normal((batch.noise_size, n)))
    return partial(batch.rollout, starts, some_actions(task, n), params)


def gymnasium_rate() -> float:
    """At whichever number of envs suits it best."""

    def play(env: CartPoleVectorEnv, actions: np.ndarray) -> None:
        env.reset(seed=0)
        for action in actions:
            env.step(action)

    sizes = {n: some_actions("CartPole-v1", n)[:, 0].astype(int) for n in (1024, 4096, PARTICLES)}
    return max(
        a.size / 1e6 / cpu_seconds(partial(play, CartPoleVectorEnv(n), a), 3) for n, a in sizes.items()
    )


def gymnax_rate(task: str) -> float:
    """In float32 under jit, scan and vmap, without its automatic resets, which would only slow it."""
    import gymnax
    import jax

    env, params = gymnax.make(task)
    key = jax.random.key(0)
    starts = jax.vmap(env.reset_env, (0, None))(jax.random.split(key, PARTICLES), params)[1]
    actions: Any = np.stack([to_env_actions(MODELS[task].action_space, step) for step in some_actions(task)])
    actions = jax.numpy.asarray(actions)

    def step(carried: Any, action: Any) -> tuple[Any, None]:
        states, total = carried
        _, states, rewards, done, _ = jax.vmap(env.step_env, (None, 0, 0, None))(key, states, action, params)
        return (states, total + rewards.reshape(-1) * (1 - done.reshape(-1))), None

    rollout = jax.jit(lambda actions: jax.lax.scan(step, (starts, jax.numpy.zeros(PARTICLES)), actions)[0])
    return MILLIONS / cpu_seconds(lambda: jax.block_until_ready(rollout(actions)), 5)


def main() -> None:
    one, two = (our_rollout("Acrobot-v1", threads, 4 * PARTICLES) for threads in (1, 2))
    wall = [min(timed(work, time.perf_counter)[1] for _ in range(7)) for work in (one, two)]
    results: dict[str, Any] = {"two threads over one": wall[0] / wall[1]}

    if hasattr(os, "sched_setaffinity"):  # JAX has no other way to keep to one core
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for task in TASKS:
        ours, theirs = MILLIONS / cpu_seconds(our_rollout(task), 9), gymnax_rate(task)
        results[task] = {"million steps/s": ours, "gymnax": theirs, "over gymnax": ours / theirs}
    cartpole, theirs = results["CartPole-v1"], gymnasium_rate()
    cartpole |= {"CartPoleVectorEnv": theirs, "over CartPoleVectorEnv": cartpole["million steps/s"] / theirs}
    report("speed_simulation", results)


if __name__ == "__main__":
    main()
