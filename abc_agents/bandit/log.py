"""Every pull that was played. The critic can be rebuilt from it, and nothing is ever taken out."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from abc_agents.bandit.belief import Scores
from abc_agents.bandit.pacing import EPISODE, Pull


class Ending(IntEnum):
    """How a pull ended. The first three give fair scores. Saved files hold these numbers."""

    COMPLETE = 0  # it ran its number of steps
    TERMINATED = 1
    TRUNCATED = 2
    CUT = 3  # it was broken off
    JOINED = 4  # it was to be an episode, but missed the start of one


class Entry(NamedTuple):
    """One pull.

    Attributes:
        generation: How many times a new policy had been put at this index of the pool.
        length: The steps that it was to last, or `EPISODE`.
        score: The return of an episode, or the mean reward per step of a shorter pull.
    """

    policy: int
    generation: int
    length: int
    steps: int
    score: float
    ending: int


@dataclass
class PullLog:
    """The pulls, oldest first.

    Attributes:
        rows: The entries' numbers in one flat array, as a million pulls are usual.
        generations: The current one of each lever.
        since: How many entries there were when the length of a pull last changed.
        earlier: The length and the statistics of pulls from before the log began, in an old file.
    """

    rows: array = field(default_factory=partial(array, "d"))
    generations: Counter[int] = field(default_factory=Counter)
    since: int = 0
    earlier: tuple[int, Scores] | None = None

    def __len__(self) -> int:
        return len(self.rows) // len(Entry._fields)

    def add(self, pull: Pull, length: int, ending: Ending) -> None:
        """Log a pull, scored as one of this `length`."""
        if length == EPISODE and not pull.whole:
            ending = Ending.JOINED
        self.rows.extend(
            (pull.lever, self.generations[pull.lever], length, pull.steps, pull.score(length), ending)
        )

    def table(self) -> np.ndarray:
        """A row for each pull, with the columns of an `Entry`."""
        return np.array(self.rows).reshape(-1, len(Entry._fields))

    def current(self, length: int) -> list[Entry]:
        """The entries that bear on the pool as it is, at the `length` now in force."""
        table = self.table()[self.since :]
        columns = (
            column if name == "score" else column.astype(int)
            for name, column in zip(Entry._fields, table.T, strict=True)
        )
        entries = map(Entry, *(column.tolist() for column in columns), strict=True)
        return [e for e in entries if e.length == length and e.generation == self.generations[e.policy]]

    def scores(self, length: int, levers: int) -> Scores:
        """What a critic of these levers has been told."""
        scores = Scores.empty(levers)
        if self.earlier and self.earlier[0] == length and not self.since:
            start = self.earlier[1]
            kept = [lever for lever in range(len(start.counts)) if not self.generations[lever]]
            scores.counts[kept], scores.means[kept] = start.counts[kept], start.means[kept]
            scores.squares[kept] = start.squares[kept]
        for entry in self.current(length):
            if entry.ending < Ending.CUT:
                scores.add(entry.policy, entry.score)
        return scores
