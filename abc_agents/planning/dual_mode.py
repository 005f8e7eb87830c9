"""Hands control to an LQR law near the state where a policy comes to rest, to hold a set point exactly."""

from dataclasses import dataclass

import numpy as np

from abc_agents.planning.cross_entropy import FeedbackPolicy
from abc_agents.planning.evaluation import relevant_steps, trial
from abc_agents.planning.ilqr.paths import PathOptimiser
from abc_agents.planning.scales import state_scales
from abc_agents.planning.scenarios import TRIALS, start_states
from abc_agents.simulation.policy import Law
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles

_LATE = 8  # one part in so many of the states, the last, tells where the policy rests
_REACHES = 0.02, 0.1, 0.4, 1.5  # to try, in typical scales


@dataclass(frozen=True, eq=False)
class HandoverPolicy(Law):
    """`near` where each state variable is within `reach`, (state size, 1), of its centre; else `far`."""

    far: Law
    near: FeedbackPolicy
    reach: np.ndarray

    def choose(self, inputs: np.ndarray) -> np.ndarray:
        errors = wrap_angles(inputs - self.near.centre, self.near.periodic)
        close = (np.abs(errors) <= self.reach).all(axis=0)
        if close.all():
            return self.near.choose(inputs)
        actions = self.far.choose(inputs)
        return np.where(close, self.near.choose(inputs), actions) if close.any() else actions


def settle(problem: Problem, params: np.ndarray, policy: Law, rng: np.random.Generator) -> Law:
    """The `policy` for a Box, with the handover that does best in trials, which may be none."""
    steps, seed = relevant_steps(problem), int(rng.integers(2**32))
    starts = start_states(problem, params, TRIALS, rng)
    plain = trial(problem, policy, params, starts, steps, seed)
    if plain.terminated.mean() > 0.5:
        return policy
    late = wrap_angles(plain.visited[:, -plain.visited.shape[1] // _LATE :], problem.model.periodic)
    # Measured from one of them, angles on both sides of pi still have the right median.
    rest = late[:, -1] + np.median(wrap_angles(late - late[:, -1:], problem.model.periodic), axis=1)
    law = PathOptimiser(problem, params, steps).law(rest, policy.choose(late).mean(axis=1))
    scale = state_scales(problem, params).typical[:, None]
    rivals = [policy, *(HandoverPolicy(policy, law, share * scale) for share in _REACHES)]
    returns = [
        plain.returns,
        *(trial(problem, rival, params, starts, steps, seed).returns for rival in rivals[1:]),
    ]
    return rivals[int(np.argmax(np.mean(returns, axis=1)))]
