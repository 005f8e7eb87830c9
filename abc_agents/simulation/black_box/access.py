"""Ways to get at a black box's state, and at the observation that goes with a state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from abc_envs.black_box import EnvSimulator

IS_STATE, CARRIED = "is the state", "is carried in the state"


@dataclass(frozen=True)
class Access:
    """How to read and write an env's state.

    Attributes:
        observation: `IS_STATE`; the name of the env's method that gives it; or `CARRIED`, when only
            `step` and `reset` give it, so that it is kept as extra rows at the end of the state.
        carried: The channels that are kept so. The others are copies of the env's own rows.
        shown: Then the row of the whole state that each channel is.
    """

    get: Callable[[Any], Any]
    set: Callable[[Any, np.ndarray], Any]
    observation: str
    carried: tuple[int, ...] = ()
    shown: tuple[int, ...] = ()

    def read(self, env: Any, observation: Any) -> np.ndarray:
        state = np.array(self.get(env), dtype=float).ravel()
        return np.concatenate([state, np.ravel(observation).take(self.carried)]) if self.carried else state

    def write(self, env: Any, state: np.ndarray) -> None:
        self.set(env, state[: len(state) - len(self.carried)].copy())

    def carrying(self, states: np.ndarray, observations: np.ndarray) -> Access:
        """With the channels carried that are no copy of a row, in these columns of the env's own states.

        A carried copy would hide the row itself from the agent, which would then need a filter to find it.
        """
        copies = (observations[:, None] == states).all(axis=2) & (np.ptp(states, axis=1) > 0)
        shown, carried = copies.argmax(axis=1), np.flatnonzero(~copies.any(axis=1))
        shown[carried] = len(states) + np.arange(len(carried))
        return replace(self, carried=tuple(carried.tolist()), shown=tuple(shown.tolist()))


def possible_accesses(simulator: EnvSimulator, env: Any) -> Iterator[Access]:
    """Ways that might work on an env that has been reset, the cheapest first."""
    system = env.unwrapped
    if simulator.get_state and simulator.set_state:
        pair: tuple[Any, Any] = simulator.get_state, simulator.set_state
    elif is_mujoco(env):
        pair = _get_mujoco, _set_mujoco
    elif getattr(system, "state", None) is not None:
        pair = _get_attribute, _set_attribute
    else:
        return
    methods = [name for name in ("_get_obs", "_get_ob") if hasattr(system, name)]
    yield from (Access(*pair, observation) for observation in (IS_STATE, *methods, CARRIED))


def is_mujoco(env: Any) -> bool:
    return any(kind.__name__ == "MujocoEnv" for kind in type(env.unwrapped).__mro__)


def _get_attribute(env: Any) -> Any:
    return env.unwrapped.state


def _set_attribute(env: Any, state: np.ndarray) -> None:
    env.unwrapped.state = state.reshape(np.shape(env.unwrapped.state))


def _get_mujoco(env: Any) -> np.ndarray:
    data = env.unwrapped.data
    return np.concatenate([data.qpos, data.qvel, data.act])


def _set_mujoco(env: Any, state: np.ndarray) -> None:
    import mujoco

    model, data = env.unwrapped.model, env.unwrapped.data
    forget_warm_starts(model)
    velocities, rest = model.nq, model.nq + model.nv
    data.qpos[:], data.qvel[:], data.act[:] = state[:velocities], state[velocities:rest], state[rest:]
    data.ctrl[:] = 0.0
    mujoco.mj_forward(model, data)


def forget_warm_starts(model: Any) -> None:
    """The solver's warm start is state too. Without it, a step depends on nothing that came before."""
    import mujoco

    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)


def refresh_mujoco(env: Any) -> None:
    """Work out positions from the state. After a step they lag it by part of a physics step."""
    import mujoco

    mujoco.mj_forward(env.unwrapped.model, env.unwrapped.data)
