"""Draws the sigmoid plant as a bar chart."""

from typing import Any

import numpy as np

_HEIGHT, _COLUMN = 240, 24
_SEEN, _HIDDEN, _TARGET, _AXIS = (31, 119, 180), (190, 190, 190), (214, 39, 40), (60, 60, 60)


def draw(state: np.ndarray, params: Any) -> np.ndarray:
    """An RGB image: a blue bar for each observed variable, with its target in red, then grey hidden ones.

    Args:
        state: Shape (state size,).
        params: The gain, then the target.
    """
    image = np.full((_HEIGHT, _COLUMN * len(state), 3), 255, dtype=np.uint8)
    target = params[1:]
    for i, value in enumerate(state):
        column = image[:, i * _COLUMN : (i + 1) * _COLUMN]
        top, bottom = sorted((_row(0.0), _row(value)))
        column[top:bottom, 4:-4] = _SEEN if i < len(target) else _HIDDEN
        if i < len(target):
            column[_row(target[i]) - 1 : _row(target[i]) + 2, 1:-1] = _TARGET
    image[_row(0.0)] = _AXIS
    return image


def _row(value: float) -> int:
    return round(_HEIGHT * (0.5 - 0.48 * min(max(value, -1.0), 1.0)))
