"""Draws the paper's domains. Each function takes a state and parameters, and gives an RGB image."""

import math
from typing import Any

import numpy as np

from abc_envs.drawing import BLUE, GREEN, GREY, INK, ORANGE, PAPER, Canvas, Point
from abc_envs.paper import cartpole as cartpole_domain
from abc_envs.paper import mountain_car as mountain_car_domain
from abc_envs.paper import puddle_world as puddle_domain

_WATER, _DEEP_WATER, _GRASS = (176, 210, 238), (128, 178, 224), (214, 232, 208)


def acrobot(state: Any, p: Any) -> np.ndarray:
    """Two links under the goal line."""
    reach = 1.15 * max(p.length_1 + p.length_2, p.goal_height)
    canvas = Canvas((-reach, -reach), (reach, reach), width=400)
    canvas.line((-reach, p.goal_height), (reach, p.goal_height), 0.008 * reach, GREEN)
    elbow = _towards((0.0, 0.0), math.pi - state[0], p.length_1)
    tip = _towards(elbow, math.pi - state[0] - state[1], p.length_2)
    canvas.line((0.0, 0.0), elbow, 0.045 * reach, BLUE)
    canvas.line(elbow, tip, 0.045 * reach, ORANGE)
    for joint in (0.0, 0.0), elbow:
        canvas.disc(joint, 0.025 * reach, INK)
    return canvas.image


def cartpole(state: Any, p: Any) -> np.ndarray:
    """The cart between the ends of its track."""
    canvas = Canvas((-3.0, -0.7), (3.0, 2.1))
    for side in -1.0, 1.0:
        end = side * (cartpole_domain.MAX_POSITION + 0.4)
        canvas.line((end, -0.3), (end, 0.1), 0.03, INK)
    _pole_on_cart(canvas, state[0], state[2], 2.0 * p.length)
    return canvas.image


def pendulum(state: Any, p: Any) -> np.ndarray:
    """The pole, seen from its cart."""
    canvas = Canvas((-1.8, -0.55), (1.8, 1.7))
    _pole_on_cart(canvas, 0.0, state[0], 2.0 * p.length)
    return canvas.image


def mountain_car(state: Any, p: Any) -> np.ndarray:
    """The car in its valley, and the flag."""
    goal, steepness = mountain_car_domain.GOAL, 0.36
    canvas = Canvas((mountain_car_domain.WALL - 0.1, -0.5), (goal + 0.15, 0.65))

    def height(x: Any) -> Any:
        return steepness * np.sin(3.0 * x)

    canvas.paint(canvas.y - height(canvas.x), _GRASS)
    top = height(goal) + 0.22
    canvas.paint(
        np.maximum(goal - canvas.x, abs(canvas.y - top + 0.04) + 0.4 * (canvas.x - goal) - 0.04), GREEN
    )
    canvas.line((goal, height(goal)), (goal, top), 0.005, INK)

    tilt = -math.atan(3.0 * steepness * math.cos(3.0 * state[0]))

    def on_car(forward: float, up: float) -> Point:
        return _towards(_towards((state[0], height(state[0])), tilt, up), tilt + math.pi / 2, forward)

    canvas.line(on_car(-0.025, 0.08), on_car(0.005, 0.08), 0.03, BLUE)
    canvas.line(on_car(-0.06, 0.052), on_car(0.06, 0.052), 0.026, BLUE)
    for axle in -0.045, 0.045:
        canvas.disc(on_car(axle, 0.022), 0.022, INK)
    return canvas.image


def puddle_world(state: Any, p: Any) -> np.ndarray:
    """The arena from above, with the goal in green."""
    side = max(p.width, p.height, 1.0)
    canvas = Canvas((-0.04 * side, -0.04 * side), (1.04 * side, 1.04 * side), width=400)
    for share, colour in (1.0, _WATER), (0.5, _DEEP_WATER):
        canvas.line(*puddle_domain.PUDDLE_1, share * p.radius_1, colour)
        canvas.line(*puddle_domain.PUDDLE_2, share * p.radius_2, colour)
    canvas.paint(puddle_domain.GOAL - canvas.x - canvas.y, GREEN)
    inside = np.minimum(np.minimum(canvas.x, p.width - canvas.x), np.minimum(canvas.y, p.height - canvas.y))
    canvas.paint(inside, GREY)
    canvas.disc((state[0], state[1]), 0.03, PAPER)
    canvas.disc((state[0], state[1]), 0.024, ORANGE)
    return canvas.image


def _pole_on_cart(canvas: Canvas, x: float, angle: float, length: float) -> None:
    canvas.paint(canvas.y + 0.3, GREY)
    canvas.line((x - 0.24, -0.08), (x + 0.24, -0.08), 0.13, BLUE)
    for axle in x - 0.2, x + 0.2:
        canvas.disc((axle, -0.21), 0.09, INK)
    canvas.line((x, 0.0), _towards((x, 0.0), angle, length), 0.05, ORANGE)
    canvas.disc((x, 0.0), 0.03, INK)


def _towards(start: Point, angle: float, distance: float) -> Point:
    """The point at `distance` from `start`, at an angle measured clockwise from straight up."""
    return start[0] + distance * math.sin(angle), start[1] + distance * math.cos(angle)
