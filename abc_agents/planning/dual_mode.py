"""Hands control to an LQR law near the state where a policy comes to rest, to hold a set point exactly."""

from dataclasses import dataclass

import numpy as np

from abc_agents.planning.appraisal import Arena, Played
from abc_agents.planning.cross_entropy import FeedbackPolicy
from abc_agents.planning.ilqr.paths import PathOptimiser
from abc_agents.planning.scales import state_scales
from abc_agents.simulation.policy import Law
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


def settle(arena: Arena, params: np.ndarray, policy: Law, played: Played) -> tuple[Law, Played]:
    """The `policy` for a Box with the handover that does best, which may be none, and its episodes."""
    problem, plain = arena.problem, played.trial
    if plain.terminated.mean() > 0.5:
        return policy, played
    late = wrap_angles(plain.visited[:, -plain.visited.shape[1] // _LATE :], problem.model.periodic)
    # Measured from one of them, angles on both sides of pi still have the right median.
    rest = late[:, -1] + np.median(wrap_angles(late - late[:, -1:], problem.model.periodic), axis=1)
    law = PathOptimiser(problem, params, arena.steps).law(rest, policy.choose(late).mean(axis=1))
    scale = state_scales(problem, params).typical[:, None]
    rivals = (HandoverPolicy(policy, law, share * scale) for share in _REACHES)
    tried = [(policy, played), *((rival, played._replace(trial=arena.play(rival))) for rival in rivals)]
    return max(tried, key=lambda each: each[1].trial.returns.mean())
