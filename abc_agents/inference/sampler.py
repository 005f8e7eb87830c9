"""The protocol for a sampler."""

from typing import ClassVar, Protocol

import numpy as np

from abc_agents.inference.history import History
from abc_agents.inference.particles import Particles
from abc_agents.simulation.problem import Problem


class Sampler(Protocol):
    """Settings, usually as a frozen `@saveable` dataclass, and a way to draw from the posterior with them.

    A sampler keeps nothing between calls: the same arguments give the same particles.

    Attributes:
        replays_policy: Whether it simulates whole episodes under the policy that gathered each. If so,
            the agent plays each real episode with one frozen policy, and the sampler has a `statistic`
            field, which `ABCThompson(statistic=...)` replaces.
    """

    replays_policy: ClassVar[bool]

    def check(self, problem: Problem) -> None:
        """Raise a ValueError that names the cause if this sampler cannot handle the problem."""

    def fit(
        self,
        problem: Problem,
        history: History,
        rng: np.random.Generator,
        earlier: Particles | None = None,
        quick: bool = False,
    ) -> Particles:
        """Approximate the posterior given at least one real step.

        Args:
            earlier: The result for part of this history, which may serve as a first guess.
            quick: Only a draw or two will be taken, to explore with, so a rougher answer will do.
        """
