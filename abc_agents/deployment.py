"""The policies behind ABCThompson's `predict`: the best for the posterior, and one for a draw from it."""

from dataclasses import dataclass, field

import numpy as np

from abc_agents.core import Planner, Policy
from abc_agents.inference.particles import Particles
from abc_agents.simulation.comparison import alike
from abc_agents.simulation.controller import Controller
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.progress import showing_progress

_PLANNING_DRAWS = 16

Plan = tuple[np.ndarray, Policy | None]
"""The models planned for, and the policy if it is frozen. Otherwise it is planned again, identically."""


@dataclass
class Deployment:
    """Plans for one posterior, when first asked.

    Attributes:
        seed: For the planner, so that a plan does not depend on when it is made.
        plans: What has been planned, by "best" and "drawn".
    """

    problem: Problem
    planner: Planner
    particles: Particles
    seed: list[int]
    plans: dict[str, Plan] = field(default_factory=dict)
    _controllers: dict[str, Controller] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._models = self.particles.representatives(_PLANNING_DRAWS, np.random.default_rng(self.seed))
        self._settled = alike(self.problem, self._models)  # then every draw has the same best policy

    def best(self) -> Controller:
        self.plans.setdefault("best", (self._models, None))
        return self._controller("best")

    def drawn(self, rng: np.random.Generator, again: bool) -> Controller:
        """The controller for the current draw, or for a new one."""
        if self._settled:
            return self.best()
        if again or "drawn" not in self.plans:
            self.plans["drawn"] = self.particles.draw(1, rng), None
            self._controllers.pop("drawn", None)
        return self._controller("drawn")

    def _controller(self, kind: str) -> Controller:
        if kind not in self._controllers:
            params, policy = self.plans[kind]
            if policy is None:
                with showing_progress("Planning"):
                    policy = self.planner.plan(self.problem, params, np.random.default_rng(self.seed))
            self.plans[kind] = params, policy if policy.frozen else None
            problem = self.problem.read_by(self.particles.gauges)
            noise = self.particles.sensor_noise, self.particles.state_noise
            self._controllers[kind] = Controller(problem, policy, params, *noise, seed=self.seed)
        return self._controllers[kind]
