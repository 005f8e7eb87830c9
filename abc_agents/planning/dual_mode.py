"""Hands control to an LQR law near the state where a policy comes to rest, to hold a set point exactly."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from abc_agents.codec import saveable
from abc_agents.core import Policy, Reads
from abc_agents.planning.cross_entropy import FeedbackPolicy
from abc_agents.planning.ilqr.paths import PathOptimiser
from abc_agents.planning.toolkit.cases import start_states
from abc_agents.planning.toolkit.scales import state_scales
from abc_agents.planning.toolkit.stepping import relevant_steps
from abc_agents.planning.toolkit.trials import trial
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles


@saveable
@dataclass(frozen=True, eq=False)
class HandoverPolicy:
    """`near` where each state variable is within `reach`, (state size, 1), of its centre; else `far`."""

    far: Policy
    near: FeedbackPolicy
    reach: np.ndarray
    reads: ClassVar[Reads] = "states"

    def act(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        errors = wrap_angles(inputs - self.near.centre, self.near.periodic)
        close = (np.abs(errors) <= self.reach).all(axis=0)
        if close.all():
            return self.near.act(inputs, rng)
        actions = self.far.act(inputs, rng)
        return np.where(close, self.near.act(inputs, rng), actions) if close.any() else actions


def settle(problem: Problem, params: np.ndarray, policy: Policy, rng: np.random.Generator) -> Policy:
    """A frozen `policy` for a Box, with the handover that does best in trials, which may be none."""
    steps, seed = relevant_steps(problem), int(rng.integers(2**32))
    starts = start_states(problem, params, 64, rng)
    plain = trial(problem, policy, params, starts, steps, seed)
    if plain.terminated.mean() > 0.5:
        return policy
    late = wrap_angles(plain.visited[:, -plain.visited.shape[1] // 8 :], problem.model.periodic)
    # Measured from one of them, angles on both sides of pi still have the right median.
    rest = late[:, -1] + np.median(wrap_angles(late - late[:, -1:], problem.model.periodic), axis=1)
    law = PathOptimiser(problem, params, steps).law(rest, policy.act(late, rng).mean(axis=1))
    scale = state_scales(problem, params).typical[:, None]
    rivals = [policy, *(HandoverPolicy(policy, law, share * scale) for share in (0.02, 0.1, 0.4, 1.5))]
    returns = [
        plain.returns,
        *(trial(problem, rival, params, starts, steps, seed).returns for rival in rivals[1:]),
    ]
    return rivals[int(np.argmax(np.mean(returns, axis=1)))]
