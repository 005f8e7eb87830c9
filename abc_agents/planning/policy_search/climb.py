"""One run of the evolution strategy, on episodes that lengthen whenever the return stops growing."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from abc_agents.planning.evaluation import relevant_steps
from abc_agents.planning.policy_search.episodes import Episodes, play_laws
from abc_agents.planning.policy_search.laws import Family, Moments, StateLaw
from abc_agents.simulation.evolution import Evolution
from abc_agents.simulation.problem import Problem

POPULATION = 24
PROGRESS = 0.01
"""The share of what is at stake by which a return must grow, to count as growing."""

_FIRST_SPREAD = 0.4  # of the first candidates' actions, in halves of their range
_LARGEST_STEP = 1.0  # once actions saturate, larger weights change nothing, and the step would grow for ever
_TURN, _TURN_SHARE = (10, 20), 0.2  # generations between trials, and as a share of those so far
_PATIENCE = 2  # turns without progress
_PERFECT = 0.25  # of that share: a return so near its ceiling leaves nothing to search for
_MOST_EPISODES = 2  # for each candidate, where luck decides among them


class Course(NamedTuple):
    """What all runs of a search share.

    Attributes:
        trials: The whole episodes by which laws are judged.
        idle: The mean return in them of the law with no weights.
    """

    problem: Problem
    params: np.ndarray
    family: Family
    trials: Episodes
    idle: float
    jobs: int

    def margin(self, value: float) -> float:
        """The least difference from this return that matters."""
        return PROGRESS * min(abs(value), max(value - self.idle, 0.0))

    def is_perfect(self, value: float, peak: float) -> bool:
        """Whether a return is all that its own best reward, or the survey's, would give at every step."""
        peak, steps = max(peak, self.problem.survey.reward_range[1]), np.arange(relevant_steps(self.problem))
        return peak > 0 and peak * (self.problem.gamma**steps).sum() - value < _PERFECT * self.margin(value)


@dataclass(frozen=True, eq=False)
class Climb:
    """A run, and where it has got to.

    Attributes:
        steps: In each of a candidate's `episodes`.
        wage: Taken off each reward in them, so that merely staying alive earns nothing.
        spent: Model steps so far.
        tried_at: The generation of the last trial.
        value: The best return in a trial, which was that of `law`.
        scatter: The standard deviation of its returns there.
        perfect: Whether that law earns the highest reward ever seen at every step.
        stalls: Turns since that last grew, or the episodes did.
        gap: Between the best and the median candidate of the last generation, scaled to whole episodes.
    """

    evolution: Evolution
    moments: Moments
    steps: int
    wage: float
    episodes: int = 1
    spent: int = 0
    generation: int = 0
    tried_at: int = 0
    law: StateLaw | None = None
    value: float = -np.inf
    scatter: float = 0.0
    perfect: bool = False
    stalls: int = 0
    gap: float = np.inf
    finished: bool = False

    @classmethod
    def begun(cls, family: Family, steps: int, wage: float) -> Climb:
        actions, inputs = family.shape
        evolution = Evolution.around(np.zeros(actions * inputs), _FIRST_SPREAD / np.sqrt(inputs))
        return cls(evolution, family.surveyed, steps, wage)

    def after_turn(self, course: Course, budget: int, rng: np.random.Generator) -> Climb:
        """After some generations and a trial. A turn that the budget cuts short goes on at the next call."""
        climb, due = self, self.tried_at + int(np.clip(_TURN_SHARE * self.tried_at, *_TURN))
        while climb.generation < due and climb.spent - self.spent < budget:
            climb = climb._bred(course, rng)
            if climb.gap < course.margin(climb.value):  # more of the same would gain nothing
                due = climb.generation
        climb = climb._tried(course)
        if climb.value > self.value + course.margin(climb.value):
            climb = replace(climb, stalls=-1)
        if climb.generation < due:
            return climb
        return replace(climb, tried_at=due, stalls=climb.stalls + 1)._paced(course)

    def _bred(self, course: Course, rng: np.random.Generator) -> Climb:
        episodes, played = Episodes.drawn(course.problem, course.params, self.episodes, rng), []

        def score(weights: np.ndarray) -> np.ndarray:
            laws = course.family.laws(weights, self.moments)
            played.append(play_laws(course.problem, laws, episodes, self.steps, course.jobs, self.wage))
            return played[0][0].returns.mean(axis=1)

        evolution = self.evolution.advanced(score, POPULATION, rng)
        results, spent = played[0]
        scores = results.returns.mean(axis=1)
        # The worse half may run away, and must not set the scale for the rest.
        kept = scores >= np.median(scores)
        sums, squares = (part[kept].sum(axis=(0, 1)) for part in (results.sums, results.squares))
        return replace(
            self,
            evolution=replace(evolution, step=min(evolution.step, _LARGEST_STEP)),
            moments=self.moments.including(results.lengths[kept].sum(), sums, squares),
            spent=self.spent + spent,
            generation=self.generation + 1,
            gap=(scores.max() - np.median(scores)) * relevant_steps(course.problem) / self.steps,
        )

    def _tried(self, course: Course) -> Climb:
        law = course.family.laws(self.evolution.mean[:, None], self.moments)
        results, spent = play_laws(course.problem, law, course.trials, relevant_steps(course.problem))
        climb, value = replace(self, spent=self.spent + spent), float(results.returns.mean())
        if value <= self.value:
            return climb
        perfect = course.is_perfect(value, results.peaks.max())
        return replace(climb, law=law, value=value, scatter=float(results.returns.std()), perfect=perfect)

    def _paced(self, course: Course) -> Climb:
        """With episodes more like the trial's if it has stalled, or finished if they cannot be."""
        if self.stalls < _PATIENCE:
            return self
        if self.steps < (whole := relevant_steps(course.problem)):
            return replace(self, steps=min(2 * self.steps, whole), stalls=0)
        if self.episodes < _MOST_EPISODES and min(self.gap, self.scatter) > course.margin(self.value):
            return replace(self, episodes=2 * self.episodes, wage=0.0, stalls=0)
        return replace(self, finished=True)
