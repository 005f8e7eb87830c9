"""Searches for a feedback law with several runs of an evolution strategy, of which the better go on."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from abc_agents.core import Cost, Policy
from abc_agents.planning.evaluation import relevant_steps
from abc_agents.planning.policy_search.climb import Climb, Course
from abc_agents.planning.policy_search.episodes import Episodes, play_laws
from abc_agents.planning.policy_search.laws import Family, StateLaw
from abc_agents.planning.policy_search.lookahead import Lookahead, look_ahead, trial_steps
from abc_agents.planning.requirements import NeedsState
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.progress import expecting
from abc_agents.simulation.workers import jobs_for_long_work

_TRIALS = 8  # episodes
_FIRST_SHARES, _FEWEST_STEPS = (1 / 8, 1 / 2), 50  # of a whole episode, with which runs begin
_HEAT_EPISODES, _HEAT_SHARE = 40, 1 / 16  # a run's first heat: times the root of the weights, and at most
_HEAT_GROWTH = 3
_NEAR = 5.0  # margins, within which two runs have found the same optimum
_LOOKAHEAD_EPISODES = 2, 1  # in which lookahead is tried: the first that its share of a plan pays for
_LOOKAHEAD_SHARE = 0.25
_LONG_SECONDS = 10.0  # nominal; less does not repay starting workers


class Search(NamedTuple):
    """Where a search has got to.

    Attributes:
        wage: The mean reward for a step of doing nothing, if that is positive.
        climbs: The runs still in the present round, and none once the search is over. Those with a wage
            compete among themselves, and so do those without, since standing still does well at first.
        heat: The model steps that each may take before half are dropped.
        value: The return of the best law so far. `earlier` is what it was when the round began.
        runner_up: The second best run's return, when half were last dropped.
    """

    trials: Episodes
    idle: float
    wage: float
    climbs: tuple[Climb, ...]
    heat: float
    law: StateLaw
    value: float
    earlier: float
    runner_up: float = -np.inf

    @property
    def is_at_start(self) -> bool:
        return bool(self.climbs) and self.value <= self.idle


@dataclass(frozen=True)
class PolicySearchPlanner(NeedsState):
    """Evolves a linear law on whole episodes across the draws. It treats Discrete actions as ordered.

    Attributes:
        minutes: The most nominal CPU minutes for a plan without a budget.
    """

    minutes: float = 12.0

    def __post_init__(self) -> None:
        if not 0 < self.minutes < np.inf:
            raise ValueError(f"`minutes` must be a positive number, not {self.minutes!r}.")

    def cost(self, problem: Problem) -> Cost | None:
        return Cost(self._most(problem)) if problem.model.rewindable else None

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> Policy:
        """With a budget the result is always a frozen law. Without one, it may look ahead around that law."""
        if budget is not None:
            law = self._searched(problem, params, None, rng, budget)
            return _candidate(problem, params, law.search, rng) if law.search.is_at_start else law
        budget, needs = self._most(problem), (trial_steps(problem, n) for n in _LOOKAHEAD_EPISODES)
        reserve = next((steps for steps in needs if steps <= _LOOKAHEAD_SHARE * budget), 0)
        with expecting(budget):
            law = self._searched(problem, params, None, rng, budget - reserve)
            return look_ahead(problem, params, law, rng, reserve)

    def refine(
        self, problem: Problem, params: np.ndarray, policy: Policy, rng: np.random.Generator, budget: int
    ) -> Policy:
        """Go on with the search that gave `policy`, for the same problem and draws.

        A law that was saved has lost its search, and is then the one for a new search to beat.
        """
        law = policy.law if isinstance(policy, Lookahead) else policy
        if not isinstance(law, StateLaw):
            raise TypeError(f"PolicySearchPlanner can refine only its own policies, not {policy!r}.")
        return self._searched(problem, params, law, rng, budget)

    def _most(self, problem: Problem) -> int:
        return problem.steps_in(60 * self.minutes)

    def _searched(
        self,
        problem: Problem,
        params: np.ndarray,
        earlier: StateLaw | None,
        rng: np.random.Generator,
        budget: int,
    ) -> StateLaw:
        model, family = problem.model, Family(problem, params)
        long = budget >= problem.steps_in(_LONG_SECONDS) and not model.compiled
        jobs = jobs_for_long_work(getattr(model, "n_jobs", None)) if long else 1
        with expecting(budget):
            if (search := earlier.search if earlier else None) is None:
                search, spent = _opened(problem, params, family, earlier, rng)
                search, budget = self._new_round(problem, family, search), max(budget - spent, 1)
            course = Course(problem, params, family, search.trials, search.idle, jobs)
            while budget > 0 and search.climbs:
                search, spent = _after_turn(course, search, budget, rng)
                budget -= spent
                if search.climbs and all(climb.finished for climb in search.climbs):
                    again = _may_be_stuck(search, course.margin(search.value))
                    search = self._new_round(problem, family, search) if again else search._replace(climbs=())
        return replace(search.law, search=search)

    def _new_round(self, problem: Problem, family: Family, search: Search) -> Search:
        whole = relevant_steps(problem)
        lengths = [min(max(int(share * whole), _FEWEST_STEPS), whole) for share in _FIRST_SHARES]
        climbs = tuple(Climb.begun(family, steps, wage) for steps in lengths for wage in (0.0, search.wage))
        heat = _HEAT_EPISODES * whole * np.sqrt(np.prod(family.shape))
        heat = min(heat, _HEAT_SHARE * self._most(problem))
        return search._replace(climbs=climbs, heat=heat, earlier=search.value)


def _opened(
    problem: Problem, params: np.ndarray, family: Family, earlier: StateLaw | None, rng: np.random.Generator
) -> tuple[Search, int]:
    trials, whole = Episodes.drawn(problem, params, _TRIALS, rng), relevant_steps(problem)
    law = family.laws(np.zeros((np.prod(family.shape), 1)), family.surveyed)
    results, spent = play_laws(problem, law, trials, whole)
    idle = float(results.returns.mean())
    wage = max(idle / results.lengths.mean(), 0.0)
    value = idle
    if earlier:
        results, more = play_laws(problem, earlier, trials, whole)
        law, value, spent = earlier, float(results.returns.mean()), spent + more
    return Search(trials, idle, wage, (), 0.0, law, value, value), spent


def _candidate(problem: Problem, params: np.ndarray, search: Search, rng: np.random.Generator) -> StateLaw:
    """One that the search would try next. Real steps under the law with no weights would teach nothing."""
    evolution, moments = search.climbs[0].evolution, search.climbs[0].moments
    weights = evolution.mean + evolution.step * rng.standard_normal(len(evolution.mean))
    return replace(Family(problem, params).laws(weights[:, None], moments), search=search)


def _may_be_stuck(search: Search, margin: float) -> bool:
    """Whether the round found something new that no second run came near, so that luck had a part in it."""
    return search.value > max(search.earlier + margin, search.runner_up + _NEAR * margin)


def _after_turn(course: Course, search: Search, budget: int, rng: np.random.Generator) -> tuple[Search, int]:
    climbs = list(search.climbs)
    place = min(range(len(climbs)), key=lambda i: (climbs[i].finished, climbs[i].spent))
    before, climb = climbs[place], climbs[place].after_turn(course, budget, rng)
    climbs[place] = climb
    if climb.law and climb.value > search.value:
        search = search._replace(law=climb.law, value=climb.value)
    if climb.perfect:
        climbs = []
    if len(climbs) > 1 and all(each.finished or each.spent >= search.heat for each in climbs):
        half = len(climbs) // 2
        kept = [max(climbs[i::half], key=lambda each: (not each.finished, each.value)) for i in range(half)]
        runner_up = sorted(each.value for each in climbs)[-2]
        climbs, search = kept, search._replace(heat=_HEAT_GROWTH * search.heat, runner_up=runner_up)
    return search._replace(climbs=tuple(climbs)), climb.spent - before.spent
