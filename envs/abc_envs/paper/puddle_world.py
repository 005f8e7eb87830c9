"""The paper's Puddle World: walk to the far corner and stay dry.

As published, the prior resizes the arena but not the goal line, so 40% of its draws have no goal.

State: x and y.
Actions: 0, 1, 2 and 3 move right, left, up and down.
Reward: -1, less 400 times the depth into each puddle, but 0 on the step that reaches x + y = 1.9, which
    ends the episode.
Start: x and y uniform on [0, height - 0.1].
"""

import math
from typing import Any

from gymnasium import spaces

from abc_envs.paper.common import observations_between, scaled
from abc_envs.scalar import clip, uniform
from abc_envs.simulator import Simulator

State = tuple[float, float]

DEFAULTS = {"width": 1.0, "height": 1.0, "move_noise": 0.01, "radius_1": 0.1, "radius_2": 0.1, "stride": 0.05}
BOX = (0.0, 0.0), (1.0, 1.0)
GOAL = 1.9
PUDDLE_1, PUDDLE_2 = ((0.10, 0.75), (0.45, 0.75)), ((0.45, 0.40), (0.45, 0.80))


def _depth(x: float, y: float, segment: tuple[State, State], radius: float) -> float:
    """How far a point lies inside the puddle around a horizontal or vertical segment."""
    (left, bottom), (right, top) = segment
    depth = radius - math.sqrt((x - clip(x, left, right)) ** 2 + (y - clip(y, bottom, top)) ** 2)
    return 0.0 if depth < 0.0 else depth


def step(state: State, action: int, p: Any, noise: Any) -> tuple[State, float, bool]:
    right = 1.0 if action == 0 else -1.0 if action == 1 else 0.0
    up = 1.0 if action == 2 else -1.0 if action == 3 else 0.0
    x = clip(state[0] + p.stride * (right + p.move_noise * noise[0]), 0.0, p.width)
    y = clip(state[1] + p.stride * (up + p.move_noise * noise[1]), 0.0, p.height)
    cost = 1.0 + 400.0 * (_depth(x, y, PUDDLE_1, p.radius_1) + _depth(x, y, PUDDLE_2, p.radius_2))
    arrived = x + y >= GOAL
    return (x, y), 0.0 if arrived else -cost, arrived


def reset(p: Any, noise: Any) -> State:
    return uniform(noise[0], 0.0, p.height - 0.1), uniform(noise[1], 0.0, p.height - 0.1)


SIMULATOR = Simulator(
    step,
    reset,
    prior=scaled(DEFAULTS),
    observation_space=observations_between((0.0, 0.0), (1.5, 1.5)),
    observation_names=("x", "y"),
    action_names=("move",),
    action_space=spaces.Discrete(4),
    noise=2,
)
