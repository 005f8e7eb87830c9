"""Fits three models of the noise, and keeps the simplest that a likelihood-ratio test allows.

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

from abc_agents.core import Guess
from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.effort import Effort, OutOfBudgetError
from abc_agents.inference.history import History, thinned
from abc_agents.inference.likelihoods.equation_error import EquationError
from abc_agents.inference.likelihoods.noise import Levels
from abc_agents.inference.likelihoods.prediction_error import MAX_STATE, PredictionError, first_guesses
from abc_agents.inference.likelihoods.residuals import OneStepLikelihood
from abc_agents.inference.optimisation.line_search import GAIN, scan
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.optimisation.multistart import scout, try_choices
from abc_agents.inference.optimisation.scoring import AT_FLOOR, Search, Start
from abc_agents.inference.smoothing import free_starts, smoothed_starts
from abc_agents.simulation.kalman import OUTLIER
from abc_agents.simulation.problem import Problem

_SCOUTING_STEPS = 200
_MANY_LEVELS = 16  # each costs the filter a lane, so beyond this they are first fitted in groups
_LOOKS, _GLANCE, _FAR_BETTER = 10, 6, 10.0  # budgets for a round of a second look, its rounds, and nats
_HARDER, _PERSISTENCE = 8.0, 6  # times the budget, and passes, of a search that looks unfinished
_HARDER_STAGES = 25  # budgets that all those passes may take
_NEARLY_ALL = 0.95  # of the candidates: if they give NaN, the search had too few places to start from
_MOST, _NARROWER = 0.5, 0.25  # if that share does, the guess at the start is tried so much narrower
_SMOOTHINGS = 5
_SETTLED = 3.0  # nats for each hidden start: narrowing a guess that was already right gains less
_SIGNIFICANCE = 0.05  # of the test for step errors
# One step from noisy readings errs by about √2 times their noise. A share of that goes to the steps at first.
_SENSORS_SHARE, _STEPS_SHARE = np.log(0.74), np.log(0.22)


class Account(NamedTuple):
    """A likelihood and its peaks, the best first. There are none if the simulator gave only NaN."""

    likelihood: OneStepLikelihood
    search: Search
    peaks: list[Fit]

    def restarts(self) -> list[Start]:
        return self.search.restarts(self.peaks)

    def at_peak(self) -> OneStepLikelihood:
        """The likelihood, with the best peak's extra coordinates built in."""
        extras, likelihood = self.peaks[0].point[: self.search.coordinates.extras], self.likelihood
        return likelihood.at(extras) if isinstance(likelihood, PredictionError) else likelihood

    @property
    def step_errors(self) -> bool:
        """Whether the simulator needs them."""
        return bool(self.noise()[1 + self.likelihood.history[0].observations.shape[1] :].any())

    def noise(self) -> np.ndarray:
        """The best peak's levels as standard deviations, and zero where the data shows no noise."""
        levels = self.peaks[0].levels
        return np.where(levels > self.likelihood.floor + AT_FLOOR, np.exp(levels), 0.0)


@dataclass(eq=False)
class Inquiry:
    """The search for an account of real steps.

    Attributes:
        nudge: The longest finite difference in a point.
        candidates: Points to search from, the first always among them.
        known_noise: An earlier fit's sensor and state noise, for the first candidate to start with.
        nan_share: Of the candidates, once they have been tried.
        unfinished: Whether the search was still gaining when it had to stop, or could hardly begin.
        narrowing: Of the filter's guess at where each episode starts.
    """

    problem: Problem
    coordinates: Coordinates
    effort: Effort
    nudge: float
    candidates: np.ndarray
    known_noise: np.ndarray | None
    nan_share: float = 0.0
    unfinished: bool = False
    narrowing: float = 1.0

    def simplest_account(self, history: History, earlier: Account | None = None) -> Account:
        """From the peaks of an account of part of this history, or else from the candidates."""
        best = earlier
        with suppress(OutOfBudgetError):
            for account in self._accounts(history, earlier):
                best = account if account.peaks else best
        if best:
            return best
        if self.effort.exhausted:
            raise ValueError("The sampler's `budget` is too small to simulate this data even a few times.")
        raise ValueError(
            "The simulator gave NaN or infinity on the recorded data under every draw from the prior. "
            "Check that the data is in the simulator's units."
        )

    def second_look(
        self, account: Account, points: list[np.ndarray], states: np.ndarray | None
    ) -> Account | None:
        """A better account, if these points lead to one. A stuck search looks like a misfit.

        Args:
            states: Where else the episodes may have started. The filter takes one far off for an outlier.
        """
        likelihood, best = account.likelihood, account.peaks[0]
        if states is not None and isinstance(likelihood, PredictionError):
            mean, root = first_guesses(self.problem, likelihood.history)
            open_rows = self.problem.sensors.hidden[:, None] & [not e.from_reset for e in likelihood.history]
            likelihood = likelihood.started_from(Guess(np.where(open_rows, states, mean), root))
        search = replace(account.search, likelihood=likelihood, free=account.search.free[:, :0])
        with suppress(OutOfBudgetError):
            order = np.argsort(search.loss(np.column_stack(points), best.levels))
            starts = [
                (points[i], best.levels) for i in order[: max(int(_LOOKS * search.lanes / search.width), 1)]
            ]
            peaks = search.climb(starts, _GLANCE)
            if peaks and peaks[0].objective < best.objective - _FAR_BETTER:
                found = self.simplest_account(likelihood.history, Account(likelihood, search, peaks))
                return found if found.peaks is not peaks else None
        return None

    def _persevered(self, account: Account) -> Account:
        """Search harder if the best peak is not yet reached, or has outliers, which can hide a better."""
        search, peaks = account.search, account.peaks
        errors, deviations = peaks[0].residuals
        allowed = min(self.problem.steps_in(_HARDER_STAGES * self.effort.stage), self.effort.steps_left)
        harder = replace(search, keenness=_HARDER, effort=replace(self.effort, steps_left=allowed))
        if search.jagged or not (
            (np.abs(errors) > OUTLIER * deviations).any() or search.promise(peaks[0]) > GAIN
        ):
            return account
        try:
            for _ in range(_PERSISTENCE):
                before, peaks = peaks[0], scan(harder, harder.climb(search.restarts(peaks), _GLANCE) or peaks)
                if peaks[0].objective > before.objective - GAIN:
                    break
            else:
                self.unfinished = True
        except OutOfBudgetError:
            self.unfinished |= search.promise(peaks[0]) > GAIN
        self.effort.steps_left -= allowed - harder.effort.steps_left
        return (
            account._replace(peaks=peaks)
            if peaks[0].objective < account.peaks[0].objective - GAIN
            else account
        )

    def _accounts(self, history: History, earlier: Account | None) -> Iterator[Account]:
        """Ever better accounts, so that there is one to fall back on if the simulations run out."""
        problem, few = self.problem, thinned(history, _SCOUTING_STEPS)
        filtered = earlier and isinstance(earlier.likelihood, PredictionError)
        if not filtered and EquationError.applies(problem, history):
            found = earlier or self._scouted(EquationError(problem, few))
            if found.likelihood.history is not history:
                found = self._climbed(EquationError(problem, history), found.restarts())
            yield (earlier := self._scanned(found))
            if earlier.peaks and not (earlier.noise()[1:].any() or len(problem.survey.noise_rows)):
                return

        # Step errors smooth the likelihood, so the loosest account is the easiest to search.
        known = earlier.likelihood if earlier else None
        guess = known.guess if isinstance(known, PredictionError) and known.history is history else None
        scouting = not (earlier and earlier.peaks)
        if not (earlier and earlier.peaks):
            earlier = self._scouted_by_filter(few, guess if few is history else None)
        likelihood = earlier.likelihood if scouting and few is history else self._loose(history, guess)
        assert isinstance(likelihood, PredictionError)
        if not (scouting or self._can_spare(likelihood, earlier.search.width)):
            return
        loose = (
            earlier
            if earlier.likelihood is likelihood
            else self._climbed(likelihood, self._loosened(earlier))
        )
        yield loose
        if loose.peaks:
            loose = loose._replace(
                peaks=try_choices(loose.search, loose.peaks)
            )  # or step errors make up for them
            yield from self._tightened(loose, likelihood)

    def _tightened(self, loose: Account, likelihood: PredictionError) -> Iterator[Account]:
        """Better starts, then each noise level by itself, and last the test for step errors."""
        problem, history = self.problem, likelihood.history
        for _ in range(_SMOOTHINGS if (free := free_starts(problem, history)) else 0):
            if not self._can_spare(likelihood, _SMOOTHINGS * loose.search.width):
                break
            before = loose.peaks[0]
            likelihood = likelihood.started_from(smoothed_starts(problem, likelihood, loose.search, before))
            kept = np.arange(len(before.point)) >= self.coordinates.extras  # those are now part of the guess
            starts = [(point * kept, levels) for point, levels in loose.restarts()]
            yield (loose := self._climbed(likelihood, starts, loose))
            if before.objective - loose.peaks[0].objective < _SETTLED * free:
                break
        grouped = not self._can_spare(likelihood, len(likelihood.floor))
        if len(likelihood.floor) > _MANY_LEVELS and not grouped:
            yield (loose := self._climbed(likelihood, loose.restarts(), loose, grouped))

        strict = PredictionError(problem, history, False, likelihood.guess)
        starts = [(point, levels[: len(strict.floor)]) for point, levels in loose.restarts()]
        found = self._climbed(strict, starts, None, grouped)
        limit = loose.peaks[0].objective + special.chdtri(problem.model.state_size, _SIGNIFICANCE) / 2
        if not (found.peaks and found.peaks[0].objective < limit):
            found, (_, sensors, state) = loose, Levels.of(loose.noise(), problem)
            if state.any() and not sensors.all():
                finer = PredictionError(problem, history, True, likelihood.guess, fine=True)
                found = self._climbed(finer, loose.restarts(), loose, grouped)
        yield (found := self._scanned(found))
        if self.effort.share == 1 and found.peaks:
            yield self._persevered(found)

    def _can_spare(self, likelihood: OneStepLikelihood, lanes: int) -> bool:
        return lanes * likelihood.cost < self.effort.spare

    def _search(self, likelihood: OneStepLikelihood, grouped: bool = True) -> Search:
        free = np.eye(len(likelihood.floor), dtype=bool)
        # Without the filter a lane is cheap, but so large a system is only asked whether it has noise at all.
        if grouped and len(free) > (
            _MANY_LEVELS if isinstance(likelihood, PredictionError) else 1 + MAX_STATE
        ):
            free = np.array([kind.any(axis=0) for kind in Levels.of(free, self.problem) if len(kind)]).T
        return Search(likelihood, self.coordinates, free, self.effort, self.nudge)

    def _scouted(self, likelihood: OneStepLikelihood) -> Account:
        search = self._search(likelihood)
        peaks, self.nan_share = scout(search, self.candidates, self.known_noise)
        self.unfinished = self.nan_share > _NEARLY_ALL
        return Account(likelihood, search, peaks)

    def _loose(self, history: History, guess: Guess | None) -> PredictionError:
        if guess is None:
            mean, root = first_guesses(self.problem, history)
            guess = Guess(mean, self.narrowing * root)
        return PredictionError(self.problem, history, True, guess)

    def _scouted_by_filter(self, history: History, guess: Guess | None) -> Account:
        """A wide guess at the start may reach states where the simulator fails, such as negative amounts."""
        account, failed, narrowing = (
            self._scouted(self._loose(history, guess)),
            self.nan_share,
            self.narrowing,
        )
        if failed > _MOST and guess is None:
            self.narrowing = _NARROWER * narrowing
            other = self._scouted(self._loose(history, None))
            if self.nan_share < failed:
                return other
            self.narrowing, self.nan_share, self.unfinished = narrowing, failed, failed > _NEARLY_ALL
        return account

    def _climbed(
        self,
        likelihood: OneStepLikelihood,
        starts: list[Start],
        otherwise: Account | None = None,
        grouped: bool = True,
    ) -> Account:
        """The account from these starts, or `otherwise` if the simulator gives NaN at all of them."""
        search = self._search(likelihood, grouped)
        peaks = search.climb(starts) if starts else []
        return otherwise if otherwise and not peaks else Account(likelihood, search, peaks)

    def _scanned(self, account: Account) -> Account:
        with suppress(OutOfBudgetError):
            peaks = account.peaks and try_choices(account.search, account.peaks)
            return account._replace(
                peaks=peaks if account.search.jagged else peaks and scan(account.search, peaks)
            )
        return account

    def _loosened(self, account: Account) -> list[Start]:
        """Its peaks as starts for the account with step errors, which get a share of the sensors' noise."""
        survey, starts = self.problem.survey, []
        for point, levels in account.restarts():
            _, sensors, state = Levels.of(levels, self.problem)
            if not len(state):
                share = np.median(sensors - np.log(survey.observation_scale)) + _STEPS_SHARE
                levels = np.r_[levels + _SENSORS_SHARE, np.log(survey.state_scale) + share]
            starts.append((point, levels))
        if isinstance(account.likelihood, EquationError):  # the sensors may be exact, and the steps at fault
            best, floor = account.peaks[0], account.likelihood.floor
            share = np.median(best.levels[1:] - np.log(survey.observation_scale))
            starts.append((best.point, np.r_[best.levels[0], floor[1:], np.log(survey.state_scale) + share]))
        return starts
