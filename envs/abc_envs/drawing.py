"""A small canvas for rendering systems, in their own coordinates and on NumPy alone.

Every shape is painted from its signed distance, which gives smooth edges for free.
"""

import numpy as np

Point = tuple[float, float]
Colour = tuple[int, int, int]

PAPER, INK, GREY = (250, 250, 247), (45, 52, 64), (205, 209, 214)
BLUE, ORANGE, GREEN = (58, 124, 196), (235, 140, 52), (74, 160, 104)


class Canvas:
    """An image of the rectangle between two corners, with y upwards.

    Args:
        low: The lower left corner.
        high: The upper right corner.
        width: In pixels. Both sides are multiples of 16, as video encoders prefer.

    Attributes:
        x: Each pixel's horizontal position, shape (1, width).
        y: Its vertical position, shape (height, 1).
    """

    def __init__(self, low: Point, high: Point, width: int = 480) -> None:
        self._pixel = (high[0] - low[0]) / width
        height = 16 * max(1, round((high[1] - low[1]) / self._pixel / 16))
        self.x = low[0] + self._pixel * (np.arange(width, dtype=np.float32)[None] + 0.5)
        self.y = high[1] - self._pixel * (np.arange(height, dtype=np.float32)[:, None] + 0.5)
        self.image = np.full((height, width, 3), PAPER, dtype=np.uint8)

    def paint(self, distance: np.ndarray, colour: Colour) -> None:
        """Fill the region where `distance`, a function of `x` and `y`, is negative."""
        cover = np.broadcast_to(0.5 - distance / self._pixel, self.image.shape[:2])
        inside = cover > 0.0
        opacity = np.minimum(cover[inside], 1.0)[:, None]
        self.image[inside] = np.rint((1.0 - opacity) * self.image[inside] + opacity * colour)

    def line(self, start: Point, end: Point, radius: float, colour: Colour) -> None:
        """Fill all that lies within `radius` of a segment."""
        x, y, dx, dy = self.x - start[0], self.y - start[1], end[0] - start[0], end[1] - start[1]
        along = np.clip((x * dx + y * dy) / (dx * dx + dy * dy or 1.0), 0.0, 1.0)
        self.paint(np.sqrt((x - along * dx) ** 2 + (y - along * dy) ** 2) - radius, colour)

    def disc(self, centre: Point, radius: float, colour: Colour) -> None:
        """Fill a circle."""
        self.line(centre, centre, radius, colour)
