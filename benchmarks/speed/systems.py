"""Two systems that are no part of the package, so that the sweep times code that was not fitted to them."""

import math
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import stats

from abc_envs import Simulator


def _crane_step(state: Any, action: Any, p: Any, noise: Any) -> tuple[Any, float, bool]:
    x, speed, angle, spin = state
    sin, cos = math.sin(angle), math.cos(angle)
    force = p.motor * action[0] - p.friction * speed
    push = (force + p.load * sin * (p.rope * spin * spin + 9.81 * cos)) / (1.0 + p.load * sin * sin)
    speed, spin = speed + 0.05 * push, spin - 0.05 * (push * cos + 9.81 * sin) / p.rope
    x, angle = x + 0.05 * speed, angle + 0.05 * spin
    return (
        (x, speed, angle, spin),
        -((x + p.rope * math.sin(angle) - 2.0) ** 2) - 0.01 * action[0] ** 2,
        False,
    )


def _crane_reset(p: Any, noise: Any) -> Any:
    return 0.3 * noise[0], 0.0, 0.1 * noise[1], 0.0


CRANE = Simulator(
    _crane_step,
    _crane_reset,
    prior={
        "motor": stats.loguniform(2.0, 8.0),
        "friction": stats.loguniform(0.2, 2.0),
        "load": stats.loguniform(0.2, 2.0),
        "rope": stats.loguniform(0.5, 2.0),
    },
    observation_space=spaces.Box(-np.inf, np.inf, (4,)),
    action_space=spaces.Box(-1.0, 1.0, (1,)),
    noise=2,
    periodic=[2],
)
"""A gantry crane that has to bring a swinging load to rest two metres along. Its state is a tuple."""


@cache
def rod(nodes: int = 4, unknown: int = 4) -> Simulator:
    """A rod, heated at one end in three steps, whose second node is to be held at 0.5. Its state is an array.

    Args:
        nodes: How many temperatures the state has.
        unknown: How many conductances there are. They repeat along the rod.
    """

    def step(state: np.ndarray, action: int, p: Any, noise: Any) -> tuple[np.ndarray, float, bool]:
        after = state.copy()
        after[0] += 0.1 * action
        for i in range(nodes):
            flow = p[i % unknown] * (state[i] - (state[i + 1] if i + 1 < nodes else 0.0))
            after[i] -= flow + 0.01 * state[i] * abs(state[i])
            if i + 1 < nodes:
                after[i + 1] += flow
        return after, -((after[1] - 0.5) ** 2), False

    def reset(p: Any, noise: Any) -> np.ndarray:
        return 0.3 * np.array(noise)

    return Simulator(
        step,
        reset,
        prior={f"conductance_{i}": stats.loguniform(0.05, 0.3) for i in range(unknown)},
        observation_space=spaces.Box(-np.inf, np.inf, (nodes,)),
        action_space=spaces.Discrete(3),
        noise=nodes,
    )
