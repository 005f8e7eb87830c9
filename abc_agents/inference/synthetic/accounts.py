"""Tries three accounts of the data, and keeps the simplest that fits.

1. There is no noise at all.
2. There is the simulator's own noise, and the sensors'.
3. There is that, and an error of unknown size in every step: what a rough simulator needs.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.history import History, thinned
from abc_agents.inference.synthetic.filtered import Filtered
from abc_agents.inference.synthetic.fits import Fit
from abc_agents.inference.synthetic.modes import Allowance, OutOfBudgetError, Search
from abc_agents.inference.synthetic.replayed import Replay
from abc_agents.inference.synthetic.scanning import scan
from abc_agents.inference.synthetic.scouting import scout
from abc_agents.simulation.problem import Problem

_SCOUTING_STEPS = 200
_MANY_LEVELS = 16  # each costs the filter a lane, so beyond this they are first fitted in groups


class Account(NamedTuple):
    search: Search
    peaks: list[Fit]  # best first
    nan_share: float  # of the draws from the prior
    step_errors: bool = False


@dataclass(frozen=True, eq=False)
class Inquiry:
    """Data to account for.

    Attributes:
        budget: Nominal seconds for each stage of the search.
        quick: Make do with noise levels in groups, and for a slow simulator with the replay.
    """

    problem: Problem
    history: History
    coordinates: Coordinates
    budget: float
    allowance: Allowance
    quick: bool = False

    def simplest_account(
        self, candidates: np.ndarray, chains: int, known_noise: np.ndarray | None
    ) -> Account:
        """Search from some of the candidate points, the first always among them.

        Args:
            known_noise: An earlier fit's sensor and state noise, for the first candidate to start with.
        """
        accounts: list[Account] = []
        with suppress(OutOfBudgetError):
            for account in self._accounts(candidates, chains, known_noise):
                accounts += [account] * bool(account.peaks)
        if accounts:
            return accounts[-1]
        if self.allowance.exhausted:
            raise ValueError("The sampler's `budget` is too small to simulate this data even a few times.")
        raise ValueError(
            "The simulator gave NaN or infinity on the recorded data under every draw from the prior. "
            "Check that the data is in the simulator's units."
        )

    def _accounts(
        self, candidates: np.ndarray, chains: int, known_noise: np.ndarray | None
    ) -> Iterator[Account]:
        """Ever better accounts, so that there is one to fall back on if the simulations run out."""
        rough = None
        if Replay.applies(self.problem, self.history):
            rough = self._scanned(self._scouted(Replay, candidates, chains, None))
            yield rough
            floor = rough.search.likelihood.floor
            silent = rough.peaks and np.all(rough.peaks[0].levels[1:] < floor[1:] + 0.5)
            hasty = self.quick and self.problem.model.slow
            if (silent and not len(self.problem.survey.noise_rows)) or (hasty and rough.peaks):
                return

        # Step errors smooth the likelihood, so the loosest account is the easiest to search.
        if rough and rough.peaks:
            loose = self._refined(rough)
        else:
            loose = self._scanned(self._scouted(Filtered, candidates, chains, known_noise))
        yield (loose := loose._replace(step_errors=True))
        if not loose.peaks:
            return
        size, floor = self.problem.model.state_size, loose.search.likelihood.floor
        if not self.quick and loose.search.free.shape[1] < len(floor):
            search = replace(loose.search, free=np.eye(len(floor), dtype=bool))
            peaks = search.climb(search.restarts(loose.peaks), 8)
            yield (loose := loose._replace(search=search, peaks=peaks or loose.peaks))
        strict = replace(loose.search, free=loose.search.free[:, ~loose.search.free[-size:].any(axis=0)])
        starts = [
            (point, np.r_[levels[:-size], floor[-size:]]) for point, levels in strict.restarts(loose.peaks)
        ]
        peaks = strict.climb(starts, 15)
        if peaks and peaks[0].objective < loose.peaks[0].objective + special.chdtri(size, 0.05) / 2:
            yield self._scanned(Account(strict, peaks, loose.nan_share))
        elif rough:
            yield self._scanned(loose)

    def _search(self, kind: type, history: History) -> Search:
        likelihood = kind(self.problem, history)
        # A black box may round to float32, and that must not pass for a slope.
        nudge = 1e-2 if self.problem.model.slow else 1e-4
        free, size = np.eye(len(likelihood.floor), dtype=bool), self.problem.model.state_size
        if kind is Filtered and len(free) > _MANY_LEVELS:  # the reward's, the sensors' and the state's
            free = np.repeat(np.eye(3, dtype=bool), [1, len(free) - 1 - size, size], axis=0)
        return Search(likelihood, self.coordinates, free, self.allowance, nudge, 3 if self.quick else 12)

    def _scouted(
        self, kind: type, candidates: np.ndarray, chains: int, known_noise: np.ndarray | None
    ) -> Account:
        """Search widely on part of the data, then climb on all of it."""
        search = self._search(kind, thinned(self.history, _SCOUTING_STEPS))
        peaks, nan_share = scout(search, candidates, chains, self.budget, known_noise)
        if peaks and search.likelihood.history is not self.history:
            search = self._search(kind, self.history)
            peaks = search.climb(search.restarts(peaks), 20)
        return Account(search, peaks, nan_share)

    def _refined(self, rough: Account) -> Account:
        """Filter from the replay's peaks, whose errors are shared out between sensors and steps to start."""
        search, survey = self._search(Filtered, self.history), self.problem.survey
        starts = []
        for peak in search.contenders(rough.peaks):
            share = np.median(peak.levels[1:] - np.log(survey.observation_scale))
            starts.append((peak.point, np.r_[peak.levels - 0.3, np.log(survey.state_scale) + share - 1.5]))
        return Account(search, search.climb(starts, 40), rough.nan_share)

    def _scanned(self, account: Account) -> Account:
        with suppress(OutOfBudgetError):
            return account._replace(peaks=account.peaks and scan(account.search, account.peaks, self.budget))
        return account
