"""Keeps MuJoCo's ways of failing out of simulated steps. This never imports MuJoCo, which is an extra.

When a simulation diverges, MuJoCo prints a warning, appends it to MUJOCO_LOG.TXT, puts the system back in
its initial pose and carries on.
"""

import sys
import threading
from functools import cache
from typing import Any


class _Silence:
    """A context without MuJoCo's warnings. Their handler is the whole process's, so threads share one."""

    def __init__(self) -> None:
        self._lock, self._depth = threading.Lock(), 0
        self._handlers: list[Any] = []  # the user's, while it is set aside

    def __enter__(self) -> None:
        with self._lock:
            self._depth += 1
            if not self._handlers and "mujoco" in sys.modules and (mujoco := sys.modules["mujoco"]):
                self._handlers.append(mujoco.get_mju_user_warning())
                mujoco.set_mju_user_warning(lambda message: None)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._handlers and not self._depth:
                sys.modules["mujoco"].set_mju_user_warning(self._handlers.pop())


SILENCE = _Silence()


def checked_step(env: Any, action: Any) -> Any:
    """`env.step(action)`, which raises a FloatingPointError if MuJoCo diverges."""
    data: Any = getattr(env.unwrapped, "data", None)
    if type(data).__name__ != "MjData":
        return env.step(action)
    counts = data.warning.number[_divergences()]
    counts.fill(0)
    with SILENCE:
        result = env.step(action)
    if any(counts.tolist()):
        raise FloatingPointError("MuJoCo diverged.")
    return result


@cache
def _divergences() -> slice:
    """Where MuJoCo counts bad positions, velocities, accelerations and controls."""
    kinds = sys.modules["mujoco"].mjtWarning
    return slice(int(kinds.mjWARN_BADQPOS), int(kinds.mjWARN_BADCTRL) + 1)
