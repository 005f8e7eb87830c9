"""Steps many MuJoCo particles at once through `mujoco.rollout`, without the env's own `step`."""

import threading
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import mujoco
import numpy as np
from mujoco import rollout

from abc_agents.simulation.black_box.access import Access, forget_warm_starts
from abc_agents.simulation.black_box.mujoco_rules import Data, Rules, rules_for
from abc_envs.mujoco_physics import is_plain
from abc_envs.spaces import size

_PHYSICS, _CONTROLS = mujoco.mjtState.mjSTATE_FULLPHYSICS, int(mujoco.mjtState.mjSTATE_CTRL)
_START = 1.0  # the time at which each step begins; not zero, so that a reset shows
_WORTH_THREADS = 2e-3  # nominal seconds of physics in one call
_DYNAMICS_SECONDS, _FREEDOM_SECONDS = 1.2e-6, 4.5e-7  # nominal: a pass of the dynamics, and each of its dofs
_BATCHED_SECONDS, _DERIVED_SECONDS, _ENV_SECONDS = 3e-6, 1e-5, 5e-5  # beside the physics, by the way taken
_RUNGE_KUTTA_PASSES = 4
_SETTING_TYPES = bool, int, float, str, tuple, list, np.generic
_KEPT_BATCHES = 64


def step_seconds(env: Any, batched: bool) -> float:
    """The nominal time for a particle's step. It is never timed, since budgets and results depend on it."""
    runge_kutta = env.model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
    passes = env.frame_skip * (_RUNGE_KUTTA_PASSES if runge_kutta else 1)
    physics = passes * (_DYNAMICS_SECONDS + _FREEDOM_SECONDS * env.model.nv)
    if not (batched and (rules := rules_for(env))):
        return physics + _ENV_SECONDS
    return physics + (_DERIVED_SECONDS if rules.derived else _BATCHED_SECONDS)


def batch_for(env: Any, token: str) -> MujocoBatch | None:
    """One that serves every env from that factory which differs from this only in physical constants."""
    if not is_plain(env) or rules_for(env) is None:
        return None
    model = env.model
    if mujoco.mj_stateSize(model, _PHYSICS) != 1 + model.nq + model.nv + model.na:  # plugins, or delays
        return None
    forget_warm_starts(model)
    batches = _batches(token, threading.get_ident(), _settings(env))
    if not batches:
        batches.append(MujocoBatch(env))
    return batches[0]


@lru_cache(_KEPT_BATCHES)
def _batches(token: str, thread: int, settings: Hashable) -> list[MujocoBatch]:
    return []


def _settings(env: Any) -> Hashable:
    """All that the rules may read. A factory may choose any of it by the parameters."""
    settings = [
        id(value) if callable(value) else repr(value.tolist() if isinstance(value, np.ndarray) else value)
        for name, value in vars(env).items()
        if name != "_np_random_seed" and not name.startswith("_ezpickle")
        if callable(value) or isinstance(value, _SETTING_TYPES) or (name[0] == "_" and np.ndim(value))
    ]
    model, limits = env.model, env.action_space.high.tobytes()
    return repr(type(env)), model.opt.timestep, model.nbuffer, limits, *settings


class MujocoBatch:
    """The methods are `Runner`'s, with an `MjModel` for each particle in place of its parameters."""

    def __init__(self, env: Any) -> None:
        rules = rules_for(env)
        assert rules
        self._env, self._seconds = env, step_seconds(env, True)
        self._rules: Rules = rules
        model = env.model
        self._ends = model.nq, model.nq + model.nv, model.nq + model.nv + model.na
        self._scratch = mujoco.MjData(model)
        self._pools: dict[int, tuple[Any, list[Any]]] = {1: (rollout.Rollout(nthread=0), [self._scratch])}

    def observe(self, models: list[Any], states: np.ndarray) -> np.ndarray:
        data = self._parts(physics := np.ascontiguousarray(states[: self._ends[-1]].T))
        if self._rules.derived:
            self._scratch.ctrl[:] = 0.0
            self._derive(data, self._rules.derived, models, physics, None, (mujoco.mj_forward,))
        return self._rules.observe(self._env, data).T

    def rollout(
        self,
        models: list[Any],
        access: Access,
        states: np.ndarray,
        moves: np.ndarray,
        gamma: float,
        threads: int,
    ) -> np.ndarray:
        """`moves` are actions as the env takes them, shape (n, steps, action size)."""
        width, seen_size = self._ends[-1], size(self._env.observation_space)
        out = np.zeros((len(models), width + seen_size + 2))
        physics, going = np.ascontiguousarray(states[:width].T), np.arange(len(models))
        moves, last = moves.astype(float), moves.shape[1] - 1
        for t in range(last + 1):
            actions = moves[going, t]
            before = self._parts(physics)
            if self._rules.placed:
                placing = mujoco.mj_kinematics, mujoco.mj_comPos
                self._derive(before, self._rules.placed, models, physics, None, placing)
            physics, after, sound = self._advance(models, physics, actions, threads)
            rewards, ended = self._rules.judge(self._env, before, after, actions)
            out[going, -2] += gamma**t * np.asarray(rewards, dtype=float)
            over = np.logical_or(ended, ~sound)
            if t == last or over.any():
                out[going, :width], out[going, -1] = physics, over
                out[going, width:-2] = self._rules.observe(self._env, after)
                out[going[~sound]] = np.nan
                if t == last or over.all():
                    break
                models = [model for model, stop in zip(models, over.tolist(), strict=True) if not stop]
                physics, going = physics[~over], going[~over]
        if access.carried:
            out = np.hstack([out[:, :width], out[:, width:].take(access.carried, axis=1), out[:, width:]])
        return out.T

    def _advance(
        self, models: list[Any], physics: np.ndarray, actions: np.ndarray, threads: int
    ) -> tuple[np.ndarray, Data, np.ndarray]:
        """The states after an action, their data, and which have not broken down.

        A rollout gives only states and sensors. Where the rules read more, the last physics step is taken
        by itself, which leaves positions and forces exactly as the env's `step` finds them.
        """
        n, derived, timestep = len(models), self._rules.derived, self._env.model.opt.timestep
        timed, together = np.empty((n, 1 + physics.shape[1])), self._env.frame_skip - bool(derived)
        timed[:, 0], timed[:, 1:] = _START, physics
        if together:
            pool, workspaces = self._pool(threads if n * self._seconds > _WORTH_THREADS else 1)
            paths, controls = (
                np.empty((n, together, timed.shape[1])),
                actions[:, None].repeat(together, axis=1),
            )
            pool.rollout(
                models,
                workspaces,
                timed,
                controls,
                control_spec=_CONTROLS,
                skip_checks=True,
                nstep=together,
                state=paths,
            )
            timed = paths[:, -1].copy()
        after = self._parts(physics := timed[:, 1:])
        if derived:
            stages = (mujoco.mj_step, mujoco.mj_rnePostConstraint)[: 1 + ("cfrc_ext" in derived)]
            self._derive(after, derived, models, physics, (timed[:, 0], actions), stages)
        # When MuJoCo gives up, its clock stops or goes back.
        finished = timed[:, 0] > _START + (self._env.frame_skip - 0.5) * timestep
        return physics, after, finished & np.isfinite(actions).all(axis=1)

    def _derive(
        self,
        data: Data,
        names: tuple[str, ...],
        models: list[Any],
        physics: np.ndarray,
        stepping: tuple[np.ndarray, np.ndarray] | None,
        stages: tuple[Any, ...],
    ) -> None:
        """Add these fields to `data`, by running MuJoCo's `stages` on each particle.

        Args:
            stepping: The clocks and the actions, if the stages step. That moves the clocks and `physics`.
        """
        scratch, parts = self._scratch, self._parts(physics)
        state = [(getattr(scratch, name), rows) for name, rows in vars(parts).items() if rows.size]
        fields = [(view := getattr(scratch, name), np.empty((len(models), *view.shape))) for name in names]
        vars(data).update(zip(names, (rows for _, rows in fields), strict=True))
        given, taken = (
            ([*state, (scratch.ctrl, stepping[1])], state + fields) if stepping else (state, fields)
        )
        for i, model in enumerate(models):
            for view, rows in given:
                view[...] = rows[i]
            scratch.time = stepping[0][i] if stepping else _START
            for stage in stages:
                stage(model, scratch)
            for view, rows in taken:
                rows[i] = view
            if stepping:
                stepping[0][i] = scratch.time

    def _parts(self, physics: np.ndarray) -> Data:
        positions, velocities, _ = self._ends
        return Data(
            qpos=physics[:, :positions], qvel=physics[:, positions:velocities], act=physics[:, velocities:]
        )

    def _pool(self, threads: int) -> tuple[Any, list[Any]]:
        if threads not in self._pools:
            workspaces = [mujoco.MjData(self._env.model) for _ in range(threads)]
            self._pools[threads] = rollout.Rollout(nthread=threads), workspaces
        return self._pools[threads]
