"""Runs the physics of many MuJoCo particles ahead, on MuJoCo's own threads.

Rewards and observations are the env's Python, so its `step` still runs, but jumps over all but the last
physics step of each action. That last one leaves positions and forces exactly as the env expects them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np
from mujoco import rollout

from abc_agents.simulation.black_box.access import Access

_PHYSICS = mujoco.mjtState.mjSTATE_FULLPHYSICS
_TIME = 0  # its place in such a state


def can_run_ahead(env: Any) -> bool:
    """Whether `env.step` is known to hand its action straight to the physics, and to do nothing else to it.

    Only Gymnasium's own are. Another might apply a force or scale its action under just some parameters,
    states or draws, so that no trial can clear it.
    """
    kind = type(env)
    patched = any(callable(value) and hasattr(kind, name) for name, value in vars(env).items())
    return kind.__module__.startswith("gymnasium.envs.mujoco.") and not patched and env.frame_skip > 1


def run_ahead(
    envs: list[Any], access: Access, states: np.ndarray, actions: np.ndarray, threads: int
) -> list[np.ndarray | None]:
    """Each particle's state one physics step before the end of each action, (steps, physics size).

    It is None where MuJoCo gave up on the way.

    Args:
        actions: As the envs take them, shape (n, steps, action size).
    """
    models, skip = [env.model for env in envs], envs[0].frame_skip
    starts = np.empty((len(envs), mujoco.mj_stateSize(models[0], _PHYSICS)))
    for env, state, start in zip(envs, states.T, starts, strict=True):
        access.write(env, state)
        mujoco.mj_getState(env.model, env.data, start, _PHYSICS)
    starts[:, _TIME] = 1.0  # not zero, so that a reset shows
    controls = np.repeat(actions.astype(float), skip, axis=1)[:, :-1]
    workspaces = [mujoco.MjData(models[0]) for _ in range(threads)]
    paths = rollout.rollout(models, workspaces, starts, controls)[0]
    # At any warning, the clock stops or goes back.
    finished = (np.diff(paths[:, :, _TIME], prepend=starts[:, [_TIME]]) > 0).all(axis=1)
    waypoints = np.ascontiguousarray(paths[:, skip - 2 :: skip])
    return [path if sound else None for path, sound in zip(waypoints, finished, strict=True)]


@contextmanager
def jumping(env: Any, waypoints: np.ndarray) -> Iterator[None]:
    """Make `env.step` use one particle's result from `run_ahead`."""
    ahead, simulate = iter(waypoints), env.do_simulation

    def jump(control: np.ndarray, frames: int) -> None:
        mujoco.mj_setState(env.model, env.data, next(ahead), _PHYSICS)
        simulate(control, 1)

    env.do_simulation = jump
    try:
        yield
    finally:
        del env.do_simulation
