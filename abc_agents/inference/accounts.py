"""Tries three accounts of the data, and keeps the simplest that fits.

1. There is no noise at all.
2. There is the simulator's own noise, and the sensors'.
3. There is that, and an error of unknown size in every step: what a rough simulator needs.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.history import History, thinned
from abc_agents.inference.likelihood import Filtered, Replay
from abc_agents.inference.modes import Fit, Search
from abc_agents.inference.scouting import scan, scout
from abc_agents.simulation.problem import Problem

_SCOUTING_STEPS = 200


class Account(NamedTuple):
    search: Search
    peaks: list[Fit]  # best first
    nan_share: float  # of the draws from the prior


@dataclass(frozen=True, eq=False)
class Inquiry:
    """Data to account for.

    Attributes:
        budget: Nominal seconds for each stage of the search.
    """

    problem: Problem
    history: History
    coordinates: Coordinates
    budget: float

    def simplest_account(
        self, candidates: np.ndarray, chains: int, known_noise: np.ndarray | None
    ) -> Account:
        """Search from some of the candidate points, the first always among them.

        Args:
            known_noise: An earlier fit's sensor and state noise, for the first candidate to start with.
        """
        nan_share = None
        if Replay.applies(self.problem):
            search, peaks, nan_share = exact = self._peaks(Replay, candidates, chains, None)
            if peaks:
                silent = np.all(peaks[0].levels[1:] < search.likelihood.floor[1:] + 0.5)
                if silent and not len(self.problem.survey.noise_rows):
                    return exact
                candidates = np.column_stack([*(peak.point for peak in peaks), candidates[:, :16]])
                chains = min(len(peaks) + 1, 4, chains)

        # Step errors smooth the likelihood, so the loosest account is the easiest to search.
        loose = self._peaks(Filtered, candidates, chains, known_noise)
        if not loose.peaks:
            raise ValueError(
                "The simulator gave NaN or infinity on the recorded data under every draw from the prior. "
                "Check that the data is in the simulator's units."
            )
        loose = loose._replace(nan_share=loose.nan_share if nan_share is None else nan_share)
        size, floor = self.problem.model.state_size, loose.search.likelihood.floor
        strict = replace(loose.search, free=np.arange(len(floor) - size))
        peaks = strict.climb([(p.point, np.r_[p.levels[:-size], floor[-size:]]) for p in loose.peaks[:3]], 15)
        if peaks and peaks[0].objective < loose.peaks[0].objective + special.chdtri(size, 0.05) / 2:
            return Account(strict, scan(strict, peaks, self.budget), loose.nan_share)
        return loose

    def _peaks(
        self, kind: type, candidates: np.ndarray, chains: int, known_noise: np.ndarray | None
    ) -> Account:
        def search_of(history: History) -> Search:
            likelihood = kind(self.problem, history)
            return Search(likelihood, self.coordinates, np.arange(len(likelihood.floor)))

        search = search_of(thinned(self.history, _SCOUTING_STEPS))
        peaks, nan_share = scout(search, candidates, chains, self.budget, known_noise)
        if search.likelihood.history is not self.history:
            search = search_of(self.history)
            peaks = search.climb([(peak.point, peak.levels) for peak in peaks[:3]], 20) if peaks else []
        return Account(search, peaks and scan(search, peaks, self.budget), nan_share)
