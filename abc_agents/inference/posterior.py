"""What the agent believes about the simulator's parameters."""

from dataclasses import dataclass, field

import numpy as np

from abc_agents.codec import saveable


@saveable
@dataclass(frozen=True, eq=False)
class Particles:
    """A sampler's result.

    Attributes:
        values: Parameter sets, shape (parameters, n).
        weights: Shape (n,), summing to 1.
        sensor_noise: The estimated standard deviation on each observed channel, if the sampler has one.
        diagnostics: Figures for the summary and the log, such as "simulations" or "tolerance".
        warnings: Reasons not to trust the result. The agent issues them, and the summary repeats them.
    """

    values: np.ndarray
    weights: np.ndarray
    sensor_noise: np.ndarray | None = None
    diagnostics: dict[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
