"""The base of models that change a part of another."""

from typing import Any

import numpy as np

from abc_agents.core import Model
from abc_envs.compiled import Outcome


class ModelWrapper:
    """A `Model` that is another in all that it does not define. A step goes through its own `rollout`."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_model"), name)

    def step(
        self, states: np.ndarray, actions: np.ndarray, params: np.ndarray, noise: np.ndarray | None = None
    ) -> Outcome:
        return self.rollout(states, actions[None], params, None if noise is None else noise[None])
