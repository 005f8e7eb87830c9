"""Model predictive control around a law: it samples changes to the law's next actions, and plays them out.

The law goes on acting in each sample, so that a sample stays upright where a fixed sequence of actions would
not. Samples are refined as in the improved cross-entropy method (Pinneri and others, 2020).
"""

import zlib
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from abc_agents.core import Context, Memory, Policy, Reads
from abc_agents.planning.evaluation import relevant_steps, ruin, trial
from abc_agents.planning.policy_search.episodes import Episodes, effort
from abc_agents.planning.policy_search.laws import StateLaw
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.progress import count_steps, expecting, uncounted
from abc_agents.simulation.rollout import play
from abc_envs.spaces import action_bounds

ACTION_SECONDS = 0.038
"""The nominal time for an action, which leaves a margin below 50 ms."""

_HORIZON, _ROUNDS = 16, 2  # a shorter look trades balance for speed
_FEWEST_SAMPLES, _MOST_SAMPLES = 6, 64
_SPREAD = 0.15  # of the changes, in halves of the action's range
_SMOOTHNESS = 0.5  # the correlation of a change with the one a step before
_ELITE_SHARE = 0.125  # of the samples, around whose mean the next round is drawn
_FADING = 0.7  # of that spread, from one round to the next
_HEAT_STEPS, _FINAL_EPISODES = 200, 4
_WORTH_IT = 0.03  # the share of the law's return that lookahead must add


class Lookahead:
    """Its memory is each column's changes for the coming steps.

    Attributes:
        law: It is frozen, and is all that has to be saved: `resumed` gives this policy back from it.
    """

    reads: ClassVar[Reads] = "states"
    frozen: ClassVar[bool] = False

    def __init__(self, problem: Problem, params: np.ndarray, law: StateLaw) -> None:
        self.law, self._problem, self._params = law, problem, params[:, :1]
        low, high = action_bounds(problem.model.action_space)
        self._spread = _SPREAD * (high - low)[..., None] / 2
        self.action_steps = action_steps(problem, law, law.samples)

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        states, n = np.where(np.isfinite(inputs), inputs, self._problem.survey.starts[:, :1]), inputs.shape[1]
        best = memory[0] * (context.time != 0) if memory else np.zeros((_HORIZON, len(self._spread), n))
        rng = np.random.default_rng(zlib.crc32(states.tobytes()))  # the same question gets the same answer
        samples, each = self.law.samples, np.arange(n)
        centre, spread = best, self._spread
        for _ in range(_ROUNDS):
            changes = centre[:, :, None] + spread * _smooth_noise((*best.shape[:2], samples, n), rng)
            changes[:, :, 0], changes[:, :, 1], changes[:, :, 2] = best, 0.0, centre
            returns, firsts = self._played(states, changes.reshape(*best.shape[:2], -1), rng)
            order = np.argsort(-returns.reshape(samples, n), axis=0, kind="stable")
            elite = changes[:, :, order[: max(int(_ELITE_SHARE * samples), 2)], each]
            best, centre, spread = elite[:, :, 0], elite.mean(axis=2), _FADING * spread
        count_steps(n * self.action_steps)
        return firsts[:, order[0] * n + each], (np.concatenate([best[1:], 0.0 * best[:1]]),)

    def _played(
        self, states: np.ndarray, changes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The return and the first action of each sample. All meet the same noise."""
        problem, starts = self._problem, np.tile(states, changes.shape[2] // states.shape[1])
        policy, returns = _Changed(self.law, changes), np.zeros(starts.shape[1])
        with uncounted():
            steps = list(
                play(problem.model, policy, self._params, _HORIZON, rng, starts, record="states", streams=1)
            )
        for step in steps:
            returns[step.labels] += problem.gamma**step.times * step.rewards
        return np.where(np.isnan(returns), ruin(problem), returns), steps[0].actions


@dataclass(frozen=True)
class _Changed:
    """A law with changes to its actions, (steps, action size, n)."""

    law: StateLaw
    changes: np.ndarray
    reads: ClassVar[Reads] = "states"
    frozen: ClassVar[bool] = False

    def __post_init__(self) -> None:
        vars(self)["reads"] = self.law.reads

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        (going,) = memory = memory or (np.arange(inputs.shape[1]),)
        # Added within the limits, or a law that saturates would ignore them.
        return self.law.limited(self.law.choose(inputs) + self.changes[context.time][:, going]), memory


def _smooth_noise(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal(shape)
    for t in range(1, len(noise)):
        noise[t] = _SMOOTHNESS * noise[t - 1] + np.sqrt(1 - _SMOOTHNESS**2) * noise[t]
    return noise


def action_steps(problem: Problem, law: StateLaw, samples: int) -> int:
    """What an action with so many samples is worth in model steps."""
    return _ROUNDS * effort(problem.model, law.gains.size, _HORIZON * samples, _HORIZON)


def trial_steps(problem: Problem, episodes: int) -> int:
    """The most model steps that `look_ahead` takes for a heat and so many whole episodes."""
    whole = relevant_steps(problem)
    return (min(_HEAT_STEPS, whole) + episodes * whole) * problem.steps_in(ACTION_SECONDS)


def resumed(problem: Problem, params: np.ndarray, policy: Policy) -> Policy:
    """A saved policy, with lookahead around it if it is a law that had some."""
    return Lookahead(problem, params, policy) if isinstance(policy, StateLaw) and policy.samples else policy


def look_ahead(
    problem: Problem, params: np.ndarray, law: StateLaw, rng: np.random.Generator, budget: int
) -> Policy:
    """The law with lookahead if trials of at most `budget` model steps show that this pays, or else the law.

    A brief heat spares most of those steps where it does not.
    """
    allowed, whole = problem.steps_in(ACTION_SECONDS), relevant_steps(problem)
    counts = range(_MOST_SAMPLES, _FEWEST_SAMPLES - 1, -1)
    if not (samples := next((n for n in counts if action_steps(problem, law, n) <= allowed), 0)):
        return law
    rival = Lookahead(problem, params, replace(law, samples=samples))
    heat = min(_HEAT_STEPS, whole)
    finals = min((budget // rival.action_steps - heat) // whole, _FINAL_EPISODES)
    if finals < 1:
        return law
    with expecting((heat + finals * whole) * rival.action_steps):
        for count, steps in (1, heat), (finals, whole):
            starts, draws, seed = Episodes.drawn(problem, params, count, rng)
            own, usual = (
                trial(problem, each, draws, starts, steps, seed).returns.mean() for each in (rival, law)
            )
            if own <= usual + _WORTH_IT * abs(usual):
                return law
    return rival
