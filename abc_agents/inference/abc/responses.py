"""The general statistic: how observations and rewards respond to the state and the action.

Each history gets its own linear regression of (x' - x, r) on (1, x, a). Coefficients depend on the physics
far more than on where an episode happened to wander, which sums over states do not.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from abc_agents.inference.abc.replay import recorded_steps
from abc_agents.inference.abc.statistics import Summariser
from abc_agents.inference.history import History
from abc_agents.simulation.rollout import Steps
from abc_envs.compiled import cached_njit
from abc_envs.spaces import ActionSpace

_MOST_ROWS = 24  # of inputs and of outputs; more are reduced to their principal components
_RIDGE = 1e-3
_USUAL = 4.0  # spreads from the real data's centre, beyond which a step is a jolt, such as an impact


@dataclass(frozen=True)
class Responses:
    """Regression coefficients, residual sizes, means and spreads, and how long episodes last.

    Its entries have unlike scales and many are noise, so it suits the learned distance.
    """

    def summariser(self, history: History, action_space: ActionSpace) -> Summariser:
        real = [variables(steps, action_space) for steps in recorded_steps(history)]
        scalings = [_Scaling.of(np.hstack(side)) for side in zip(*real, strict=True)]
        inputs, outputs = 1 + scalings[0].size, scalings[1].size

        def summarise(stream: Iterable[Steps], n: int) -> np.ndarray:
            products, sums = np.zeros((n, inputs + outputs, inputs + outputs)), np.zeros((n, 2 + outputs))
            for steps in stream:
                x, y = (scale(v) for scale, v in zip(scalings, variables(steps, action_space), strict=True))
                _accumulate(products, sums, steps.labels[0], x, y, steps.terminated)
            return _summaries(np.nan_to_num(products), sums, inputs)

        return summarise


@dataclass(frozen=True)
class _Scaling:
    """Brings variables to the real data's centre and spread."""

    centre: np.ndarray
    spread: np.ndarray
    components: np.ndarray | None

    @classmethod
    def of(cls, rows: np.ndarray) -> _Scaling:
        low, centre, high = np.quantile(rows, [0.1, 0.5, 0.9], axis=1, keepdims=True)
        spread = np.ones_like(centre)
        for candidate in np.abs(centre), rows.std(axis=1, keepdims=True), (high - low) / 2:
            spread = np.where(candidate > 1e-4 * np.abs(rows).max(axis=1, keepdims=True), candidate, spread)
        if len(rows) <= _MOST_ROWS:
            return cls(centre, spread, None)
        scaled = np.clip((rows - centre) / spread, -_USUAL, _USUAL)
        axes = np.linalg.svd(scaled, full_matrices=False)[0][:, :_MOST_ROWS].T
        return cls(centre, spread, axes / np.sqrt(len(rows) / _MOST_ROWS))

    @property
    def size(self) -> int:
        return len(self.centre if self.components is None else self.components)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scaled = (rows - self.centre) / self.spread
        return np.ascontiguousarray(scaled if self.components is None else self.components @ scaled)


def variables(steps: Steps, space: ActionSpace) -> tuple[np.ndarray, np.ndarray]:
    """The regression's inputs and outputs, a column for each step."""
    actions = steps.actions
    if isinstance(space, spaces.Discrete):
        actions = actions == space.start + np.arange(1, space.n)[:, None]
    changes = steps.after - steps.before
    return np.vstack([steps.before, actions]), np.vstack([changes, steps.rewards])


@cached_njit(error_model="numpy", fastmath={"contract", "arcp"})
def _accumulate(
    products: np.ndarray,
    sums: np.ndarray,
    histories: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    terminated: np.ndarray,
) -> None:
    """Add each step to its history's weighted products of (1, x, y), and its plain sums of (1, end, y)."""
    values = np.ones(1 + len(x) + len(y))
    for i, history in enumerate(histories):
        sums[history, 0] += 1.0
        sums[history, 1] += terminated[i]
        for row in range(len(x)):
            values[1 + row] = x[row, i] / (1.0 + abs(x[row, i]) / _USUAL**3)
        jolt = 0.0
        for row in range(len(y)):
            values[1 + len(x) + row] = y[row, i]
            sums[history, 2 + row] += y[row, i] / (1.0 + abs(y[row, i]) / _USUAL)
            jolt += (y[row, i] / _USUAL) ** 4
        weight = 1.0 / (1.0 + jolt)  # one impact would otherwise outweigh a hundred ordinary steps
        for row in range(len(values)):
            weighted = weight * values[row]
            for column in range(len(values)):
                products[history, row, column] += weighted * values[column]


def _summaries(products: np.ndarray, sums: np.ndarray, inputs: int) -> np.ndarray:
    """The statistic, shape (size, n), from the sums that `_accumulate` made."""
    weights = products[:, :1, 0] + 1e-300
    moments = products / weights[:, :, None]
    squares, cross = np.diagonal(moments, axis1=1, axis2=2), moments[:, :inputs, inputs:]
    coefficients = np.linalg.solve(moments[:, :inputs, :inputs] + _RIDGE * np.eye(inputs), cross)
    residuals = squares[:, inputs:] - (coefficients * cross).sum(axis=1)
    means = moments[:, 0, 1:]
    positive = np.hstack([residuals, squares[:, 1:] - means**2, weights / sums[:, :1], sums[:, :1]])
    parts = (
        coefficients.reshape(len(sums), -1),
        means,
        sums[:, 1:] / sums[:, :1],
        np.log(np.abs(positive) + 1e-6),
    )
    return np.hstack(parts).T
