"""What inference and planning both work on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from abc_agents.simulation.model import Model
from abc_agents.simulation.sensors import Sensors
from abc_agents.simulation.survey import Survey, survey
from abc_envs.prior import Prior
from abc_envs.spaces import random_actions

DEFAULT_HORIZON = 1000


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with its prior, and the return to maximise.

    Attributes:
        horizon: The real env's step limit, or `DEFAULT_HORIZON` if it states none.
        gamma: The discount.
    """

    model: Model
    prior: Prior
    horizon: int = DEFAULT_HORIZON
    gamma: float = 1.0

    @cached_property
    def survey(self) -> Survey:
        """Where random play takes the model under the prior. It is the same every time."""
        return survey(self.model, self.prior, self.horizon)

    @cached_property
    def signature(self) -> np.ndarray:
        """Numbers that tell whether a saved posterior or plan is for this problem.

        They describe behaviour, because bytecode changes with Python's version and with harmless edits.
        """
        model, rng = self.model, np.random.default_rng(0)
        params = self.prior.quantiles(np.tile([0.1, 0.35, 0.65, 0.9], (len(self.prior.unknown), 1)))
        parts = [np.array([self.horizon, self.gamma]), params]
        if model.rewindable:
            noise = rng.standard_normal((model.noise_size, 4))
            actions = np.stack([random_actions(model.action_space, 4, rng) for _ in range(5)])
            outcome = model.rollout(
                model.reset(params, noise), actions, params, noise[None].repeat(5, axis=0)
            )
            parts += [model.observe(outcome.states, params), outcome.rewards]
        return np.nan_to_num(np.concatenate([part.ravel() for part in parts]))

    def has_signature(self, signature: np.ndarray | None) -> bool:
        ours = self.signature
        return (
            signature is not None
            and signature.shape == ours.shape
            and np.allclose(signature, ours, 1e-6, 1e-12)
        )

    @cached_property
    def sensors(self) -> Sensors:
        """What observations tell of the state."""
        return Sensors(self.model, self.prior, self.survey)
