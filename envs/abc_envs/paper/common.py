"""What the paper's domains share."""

from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium import spaces
from scipy import stats

from abc_envs.prior import Belief


def scaled(defaults: Mapping[str, float], low: float = 0.5, high: float = 1.5) -> dict[str, Belief]:
    """The paper's prior: each default times an independent uniform draw from [low, high]."""
    return {
        name: stats.uniform(min(low * usual, high * usual), (high - low) * abs(usual))
        for name, usual in defaults.items()
    }


def observations_between(low: Sequence[float], high: Sequence[float]) -> spaces.Box:
    """An observation space. It must hold terminal states too, under any draw from the prior."""
    return spaces.Box(np.array(low, dtype=np.float32), np.array(high, dtype=np.float32))
