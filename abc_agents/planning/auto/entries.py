"""What the stages of a race share: the entries, the terms, and the measure of a difference in returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from abc_agents.core import Contender, Cost
from abc_agents.planning.appraisal import Arena
from abc_agents.planning.payoffs import Payoffs

GROWTH = 4
"""Of a budget, from one round to the next."""

TIE, NEAR = 0.005, 0.25
"""Shares of what is at stake: a method within one is as good as the best, and beyond the other far off."""


class Terms(NamedTuple):
    """Those of one race.

    Attributes:
        least: The first round's budget, in model steps. `most` is the most that a method gets in all.
        stride: Steps in the unit of the system's own time.
    """

    arena: Arena
    params: np.ndarray
    payoffs: Payoffs
    seed: int
    least: int
    most: int
    stride: int

    def steps_in(self, seconds: float) -> int:
        return self.arena.problem.steps_in(seconds)

    @property
    def idle(self) -> float:
        """The return of doing nothing."""
        return float(self.arena.idling.returns.mean())


@dataclass(eq=False)
class Entry:
    """A method, and the best that it has done.

    Attributes:
        patience: The model steps that a slow starter gets before it is judged, once the others have had a go.
        needed: Whether it gets them even if the others seem to leave little to gain.
        latest: Its last policy, which may not be its best.
        budget: What its policy was given. `next` is what the next round gives, and `spent` what all have.
        gain: What its last round added to its return.
    """

    name: str
    method: Contender
    cost: Cost
    patience: int = 0
    needed: bool = False
    policy: Any = None
    latest: Any = None
    played: Any = None
    budget: int = 0
    next: int = 0
    spent: int = 0
    gain: float = np.inf

    @property
    def score(self) -> float:
        return float(self.played.trial.returns.mean())


def stake(best: float, idle: float) -> float:
    """What a difference in returns is measured against: the gain on doing nothing, or the return if less."""
    return min(abs(best), max(best - idle, 0.0))


def is_lost(best: float, idle: float) -> bool:
    """Whether nothing has yet been found that beats doing nothing."""
    return best - idle <= TIE * abs(idle)


def first_of_the_best(entries: Sequence[Entry], scores: Any, idle: float) -> Entry:
    """The entries come in the order of what an action costs."""
    enough = max(scores) - TIE * stake(max(scores), idle)
    return next(entry for entry, score in zip(entries, scores, strict=True) if score >= enough)
