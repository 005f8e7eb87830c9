"""The policies behind ABCThompson's `predict`: the best for the posterior, and one for a draw from it."""

import warnings
from dataclasses import dataclass, field

import numpy as np

from abc_agents.core import Planner, Policy
from abc_agents.inference.history import Episode
from abc_agents.inference.particles import Particles
from abc_agents.planning import name_of
from abc_agents.planning.appraisal import Appraisal, Arena, PlanWarning, appraise
from abc_agents.planning.auto.planner import Recipe
from abc_agents.planning.pace import at_own_pace
from abc_agents.planning.serving import choose, essence, restored, served
from abc_agents.simulation.comparison import alike
from abc_agents.simulation.controller import Controller
from abc_agents.simulation.cubature import first_guess
from abc_agents.simulation.held_inputs import with_held_inputs
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.progress import showing_progress

_PLANNING_DRAWS = 16

Plan = tuple[np.ndarray, Policy | Recipe | None]
"""The models planned for, and the `essence` of the policy. Without one it is planned again, identically."""


@dataclass
class Deployment:
    """Plans for one posterior, when first asked.

    Attributes:
        seed: For the planner, so that a plan does not depend on when it is made.
        plans: What has been planned, by "best" and "drawn".
        appraisal: Of the best, once it is known.
    """

    problem: Problem
    planner: Planner
    particles: Particles
    seed: list[int]
    plans: dict[str, Plan] = field(default_factory=dict)
    appraisal: Appraisal | None = None
    _controllers: dict[str, Controller] = field(default_factory=dict)
    _policies: dict[str, Policy] = field(default_factory=dict)
    _in_use: bool = False

    def __post_init__(self) -> None:
        self._models = self.particles.representatives(_PLANNING_DRAWS, np.random.default_rng(self.seed))
        self._settled = alike(self.problem, self._models)  # then every draw has the same best policy

    def best(self) -> Controller:
        if not self._in_use:
            self._controller("best")
            self._in_use = True
            # A policy that searches as it acts is costly to try, unless the planner has done so anyway.
            if (self.appraisal or self._policies["best"].frozen) and (futile := self.appraised().futile):
                warnings.warn(futile, PlanWarning, stacklevel=4)
        return self._controllers["best"]

    def drawn(self, rng: np.random.Generator, again: bool) -> Controller:
        """The controller for the current draw, or for a new one."""
        if self._settled:
            return self.best()
        if again or "drawn" not in self.plans:
            self.plans["drawn"] = self.particles.draw(1, rng), None
            self._controllers.pop("drawn", None)
        return self._controller("drawn")

    def appraised(self) -> Appraisal:
        """How the best policy does in the simulator."""
        self._controller("best")
        if self.appraisal is None:
            self.appraisal = self._appraise(with_held_inputs(self.problem), self._policies["best"], None)
        return self.appraisal

    def shortfall(self, episodes: list[Episode]) -> str | None:
        """What to tell the user if these real episodes all earned far less than the best policy should."""
        places, gamma = self.problem.model.channels.inputs, self.problem.gamma
        # Simulated episodes hold their inputs, so those in which they change do not compare.
        episodes = [
            e
            for e in episodes
            if e.rewards is not None
            and np.isfinite(e.rewards).all()
            and not np.ptp(e.observations[:, places], 0).any()
        ]
        real = [(np.asarray(e.rewards), e.terminated) for e in episodes]
        if not ((found := self.appraised().shortfall(real, gamma)) and self.problem.model.rewindable):
            return found
        held = with_held_inputs(self.problem)  # the real starts may just have been harder
        starts = first_guess(held, np.column_stack([e.observations[0] for e in episodes]), True).mean
        return self._appraise(held, self._policies["best"], starts).shortfall(real, gamma)

    def _appraise(self, problem: Problem, policy: Policy, starts: np.ndarray | None) -> Appraisal:
        params = self.plans["best"][0]
        if problem.model.rewindable and policy.frozen:  # a slow system needs time to show what a law gains
            problem = at_own_pace(problem, params)[0]
        arena = Arena(problem, params, np.random.default_rng(self.seed), starts)
        cost = self.planner.cost(problem) if hasattr(self.planner, "cost") else None
        steps = 0 if policy.frozen else getattr(policy, "action_steps", cost.action if cost else np.nan)
        with showing_progress("Trying the plan"):
            return appraise(arena, policy, name_of(self.planner), steps)

    def _controller(self, kind: str) -> Controller:
        if kind not in self._controllers:
            params, kept = self.plans.get(kind, (self._models, None))
            if (policy := kept and restored(self.problem, params, kept)) is None:
                with showing_progress("Planning"):
                    choice = choose(self.planner, self.problem, params, np.random.default_rng(self.seed))
                if kind == "best" and choice.appraisal:
                    self.appraisal = choice.appraisal
                policy, self.plans[kind] = choice.policy, (params, essence(choice))
            self._policies[kind] = policy
            policy = served(self.planner, self.problem, params, policy)
            problem = self.problem.read_by(self.particles.gauges)
            noise = self.particles.sensor_noise, self.particles.state_noise
            self._controllers[kind] = Controller(problem, policy, params, *noise, seed=self.seed)
        return self._controllers[kind]
