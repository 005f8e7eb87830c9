"""The observations, rewards and endings of Gymnasium's v5 MuJoCo envs and of XML robots, for a whole batch.

Each function follows an env's own `step`, and reads its keyword arguments from the env. Arrays have a row for
each particle here, as in `mujoco.rollout`, so that no sum's rounding depends on the size of the batch.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from abc_envs.mujoco_robot import RobotEnv

Data = SimpleNamespace
"""Fields of `mujoco.MjData`, with a first axis for the particles. It always has `qpos`, `qvel` and `act`."""

_MOST_SPEED = 10.0  # at which some of the envs clip what they observe


class Rules(NamedTuple):
    """One kind of env.

    Attributes:
        observe: `observe(env, data)`.
        judge: `judge(env, before, after, actions)` gives the rewards and the endings.
        derived: The fields that they read besides the state.
        placed: Those that `judge` reads of `before` too, which must follow from the positions alone.
    """

    observe: Callable[[Any, Data], np.ndarray]
    judge: Callable[[Any, Data, Data, np.ndarray], tuple[Any, Any]]
    derived: tuple[str, ...] = ()
    placed: tuple[str, ...] = ()


def rules_for(env: Any) -> Rules | None:
    """For an env that `is_plain`."""
    if type(env) is RobotEnv:
        return Rules(_observe_robot, _judge_robot)
    return _GYMNASIUM.get(type(env).__module__.rpartition(".")[2])


def _joined(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


def _squares(values: np.ndarray) -> np.ndarray:
    return np.square(values).reshape(len(values), -1).sum(axis=1)


def _between(values: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    return (limits[0] < values) & (values < limits[1])


def _limited(values: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(values, -_MOST_SPEED), _MOST_SPEED)


def _pose(env: Any, data: Data, on_ground: int) -> np.ndarray:
    """The positions, of which the first so many say where on the ground it is."""
    return data.qpos[:, on_ground if env._exclude_current_positions_from_observation else 0 :]


def _body(env: Any, data: Data, name: str | int) -> np.ndarray:
    return data.xpos[:, env.model.body(name).id]


def _running(env: Any, distances: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return env._forward_reward_weight * (distances / env.dt) - env._ctrl_cost_weight * _squares(actions)


def _while_healthy(env: Any, rewards: np.ndarray, healthy: np.ndarray) -> tuple[Any, Any]:
    return rewards + env._healthy_reward * healthy, ~healthy & bool(env._terminate_when_unhealthy)


def _judge_runner(env: Any, before: Data, after: Data, actions: np.ndarray) -> tuple[Any, Any]:
    return _running(env, after.qpos[:, 0] - before.qpos[:, 0], actions), False


def _observe_walker(env: Any, data: Data) -> np.ndarray:
    return _joined(_pose(env, data, 1), _limited(data.qvel))


def _upright(env: Any, data: Data) -> np.ndarray:
    return _between(data.qpos[:, 1], env._healthy_z_range) & _between(
        data.qpos[:, 2], env._healthy_angle_range
    )


def _judge_walker(env: Any, before: Data, after: Data, actions: np.ndarray) -> tuple[Any, Any]:
    return _while_healthy(env, _judge_runner(env, before, after, actions)[0], _upright(env, after))


def _judge_hopper(env: Any, before: Data, after: Data, actions: np.ndarray) -> tuple[Any, Any]:
    calm = _between(_joined(after.qpos[:, 2:], after.qvel), env._healthy_state_range).all(axis=1)
    return _while_healthy(env, _judge_runner(env, before, after, actions)[0], _upright(env, after) & calm)


def _observe_ant(env: Any, data: Data) -> np.ndarray:
    forces = [data.cfrc_ext[:, 1:].clip(*env._contact_force_range)] * bool(
        env._include_cfrc_ext_in_observation
    )
    return _joined(_pose(env, data, 2), data.qvel, *forces)


def _judge_ant(env: Any, before: Data, after: Data, actions: np.ndarray) -> tuple[Any, Any]:
    distances = (_body(env, after, env._main_body) - _body(env, before, env._main_body))[:, 0]
    contacts = env._contact_cost_weight * _squares(after.cfrc_ext.clip(*env._contact_force_range))
    (low, high), height = env._healthy_z_range, after.qpos[:, 2]
    return _while_healthy(
        env, _running(env, distances, actions) - contacts, (low <= height) & (height <= high)
    )


def _observe_humanoid(env: Any, data: Data) -> np.ndarray:
    extras = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}  # less the world's or the root's
    shown = (
        getattr(data, name)[:, first:]
        for name, first in extras.items()
        if getattr(env, f"_include_{name}_in_observation") is True
    )
    return _joined(_pose(env, data, 2), data.qvel, *shown)


def _judge_humanoid(env: Any, before: Data, after: Data, actions: np.ndarray) -> tuple[Any, Any]:
    distances = after.subtree_com[:, 0, 0] - before.subtree_com[:, 0, 0]
    contacts = (env._contact_cost_weight * _squares(after.cfrc_ext)).clip(*env._contact_cost_range)
    healthy = _between(after.qpos[:, 2], env._healthy_z_range)
    return _while_healthy(env, _running(env, distances, actions) - contacts, healthy)


def _judge_standup(env: Any, before: Data, after: Data, actions: np.ndarray) -> tuple[Any, Any]:
    impacts = (env._impact_cost_weight * _squares(after.cfrc_ext)).clip(*env._impact_cost_range)
    effort = env._ctrl_cost_weight * _squares(actions)
    return after.qpos[:, 2] / env.model.opt.timestep - effort - impacts + 1, False


def _judge_pendulum(env: Any, before: Data, after: Data, actions: np.ndarray) -> tuple[Any, Any]:
    fallen = np.abs(after.qpos[:, 1]) > 0.2
    return ~fallen, fallen


def _observe_double_pendulum(env: Any, data: Data) -> np.ndarray:
    cart, angles, force = data.qpos[:, :1], data.qpos[:, 1:], data.qfrc_constraint[:, :1]
    return _joined(cart, np.sin(angles), np.cos(angles), _limited(data.qvel), _limited(force))


def _judge_double_pendulum(env: Any, before: Data, after: Data, actions: np.ndarray) -> tuple[Any, Any]:
    (across, _, up), (lower, upper) = after.site_xpos[:, 0].T, after.qvel[:, 1:3].T
    costs = 0.01 * across**2 + (up - 2) ** 2 + 1e-3 * lower**2 + 5e-3 * upper**2
    return env._healthy_reward * (up > 1) - costs, up <= 1


def _reach(env: Any, data: Data) -> np.ndarray:
    return _body(env, data, "fingertip") - _body(env, data, "target")


def _observe_reacher(env: Any, data: Data) -> np.ndarray:
    angles, target = data.qpos[:, :2], data.qpos[:, 2:]
    return _joined(np.cos(angles), np.sin(angles), target, data.qvel[:, :2], _reach(env, data)[:, :2])


def _judge_reacher(env: Any, before: Data, after: Data, actions: np.ndarray) -> tuple[Any, Any]:
    distances = np.sqrt(_squares(_reach(env, after)))
    return -env._reward_dist_weight * distances - env._reward_control_weight * _squares(actions), False


def _pushers_places(env: Any, data: Data) -> list[np.ndarray]:
    return [_body(env, data, name) for name in ("tips_arm", "object", "goal")]


def _observe_pusher(env: Any, data: Data) -> np.ndarray:
    return _joined(data.qpos[:, :7], data.qvel[:, :7], *_pushers_places(env, data))


def _judge_pusher(env: Any, before: Data, after: Data, actions: np.ndarray) -> tuple[Any, Any]:
    tip, thing, goal = _pushers_places(env, after)
    near, far = np.sqrt(_squares(thing - tip)), np.sqrt(_squares(thing - goal))
    effort = env._reward_control_weight * _squares(actions)
    return -env._reward_near_weight * near - env._reward_dist_weight * far - effort, False


def _by_rows(data: Data) -> Data:
    """With the particles last, so that a user's `data.qpos[0]` means what it does for one."""
    return Data(qpos=data.qpos.T, qvel=data.qvel.T, act=data.act.T)


def _observe_robot(env: Any, data: Data) -> np.ndarray:
    return np.array(env.observe(_by_rows(data)), dtype=float).reshape(-1, len(data.qpos)).T


def _judge_robot(env: Any, before: Data, after: Data, actions: np.ndarray) -> tuple[Any, Any]:
    data = _by_rows(after)
    data.ctrl = actions.T
    return env.reward(data, actions.T), env.terminated is not None and env.terminated(data)


_HUMANOID = "cinert", "cvel", "qfrc_actuator", "cfrc_ext"
_GYMNASIUM = {
    "ant_v5": Rules(_observe_ant, _judge_ant, ("xpos", "cfrc_ext"), ("xpos",)),
    "half_cheetah_v5": Rules(lambda env, data: _joined(_pose(env, data, 1), data.qvel), _judge_runner),
    "hopper_v5": Rules(_observe_walker, _judge_hopper),
    "humanoid_v5": Rules(_observe_humanoid, _judge_humanoid, (*_HUMANOID, "subtree_com"), ("subtree_com",)),
    "humanoidstandup_v5": Rules(_observe_humanoid, _judge_standup, _HUMANOID),
    "inverted_double_pendulum_v5": Rules(
        _observe_double_pendulum, _judge_double_pendulum, ("site_xpos", "qfrc_constraint")
    ),
    "inverted_pendulum_v5": Rules(lambda env, data: _joined(data.qpos, data.qvel), _judge_pendulum),
    "pusher_v5": Rules(_observe_pusher, _judge_pusher, ("xpos",)),
    "reacher_v5": Rules(_observe_reacher, _judge_reacher, ("xpos",)),
    "swimmer_v5": Rules(lambda env, data: _joined(_pose(env, data, 2), data.qvel), _judge_runner),
    "walker2d_v5": Rules(_observe_walker, _judge_walker),
}
