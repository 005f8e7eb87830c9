"""Decides whether a simulator is right, and so whether one-step errors or forecasts should judge it."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.effort import OutOfBudgetError
from abc_agents.inference.forecast_fit import ForecastFit, fit_forecasts
from abc_agents.inference.gauging import regauged, without_stale
from abc_agents.inference.history import History, thinned
from abc_agents.inference.misfit import find_misfits
from abc_agents.inference.noise_models import Account, Inquiry
from abc_agents.inference.smoothing import shared_unknowns

# Chances of so large a gap between the two fits of a simulator that needs step errors. Forecasts cost a
# nearly right one only some precision, so they take over before it is called wrong.
_SUSPECT, _WRONG = 0.05, 0.01
_REGAUGINGS = 3  # each may show what the last one hid
_DISAGREEMENT = "the parameters that predict one step best are poor at long forecasts"


class Diagnosis(NamedTuple):
    """The one-step fit, the fit of forecasts if that should stand in for it, and what is wrong in words."""

    account: Account
    forecasts: ForecastFit | None
    misfits: list[str]


def first_account(
    inquiry: Inquiry, history: History, steps: int, gauging: bool
) -> tuple[Inquiry, History, Account]:
    """An account of so many steps, under the gauges that they call for, and the history as those read it."""
    if extras := shared_unknowns(inquiry.problem, history):
        coordinates, candidates = (
            Coordinates(inquiry.problem.prior, extras),
            np.pad(inquiry.candidates, ((extras, 0), (0, 0))),
        )
        inquiry = replace(inquiry, coordinates=coordinates, candidates=candidates)
    read, account = history, inquiry.simplest_account(thinned(history, steps))
    for _ in range(_REGAUGINGS * gauging):
        if inquiry.effort.exhausted or not (gauges := regauged(inquiry.problem.gauges, account, history)):
            break
        only_growth = np.array_equal(
            gauges._replace(growth=inquiry.problem.gauges.growth), inquiry.problem.gauges
        )
        if only_growth and find_misfits(inquiry.problem, account):  # whose errors also grow with the signal
            break
        candidates = np.c_[account.peaks[0].point, inquiry.candidates[:, 1:]]
        other = replace(
            inquiry, problem=inquiry.problem.read_by(gauges), candidates=candidates, known_noise=None
        )
        fresh = without_stale(gauges, history)
        try:
            inquiry, read, account = other, fresh, other.simplest_account(thinned(fresh, steps))
        except ValueError:  # the budget ran out
            break
    return inquiry, read, account


def diagnose(
    inquiry: Inquiry, account: Account, history: History, record: History, rng: np.random.Generator
) -> Diagnosis:
    """Test a one-step fit. If it is of part of the history and shows a misfit, the filter is spared the rest.

    Args:
        record: The steps to forecast, which may be more than the filter can afford.
    """
    found = _tested(inquiry, account, history)
    if inquiry.effort.share < 1 or not (found.misfits or found.account.step_errors):
        return found
    with suppress(OutOfBudgetError):
        forecasts = fit_forecasts(inquiry, record, found.account.peaks[0])
        if _agreement(forecasts, found) > _SUSPECT:
            return found
        forecasts = forecasts.restarted(rng)
        starts = forecasts.starts(found.account.likelihood.history)
        if better := inquiry.second_look(found.account, [forecasts.shot.point, *forecasts.rivals], starts):
            found = _tested(inquiry, better, history)
        if (chance := _agreement(forecasts, found)) <= _SUSPECT:
            return Diagnosis(
                found.account, forecasts, found.misfits or ([_DISAGREEMENT] if chance < _WRONG else [])
            )
    return found


def _agreement(forecasts: ForecastFit, found: Diagnosis) -> float:
    """How far the one-step fit can be believed, from 0 to 1."""
    account, _, misfits = found
    if misfits or not account.step_errors:
        return float(not misfits)
    return forecasts.likelihood.agreement(account.search.coordinates.params(account.peaks[0].point[:, None]))


def _tested(inquiry: Inquiry, account: Account, history: History) -> Diagnosis:
    """The account's misfits. If it is of part of the history and has none, the whole history's."""
    misfits = find_misfits(inquiry.problem, account)
    if (
        misfits
        or sum(map(len, account.likelihood.history)) >= sum(map(len, history))
        or inquiry.effort.exhausted
    ):
        return Diagnosis(account, None, misfits)
    whole = inquiry.simplest_account(history, account)
    return _tested(inquiry, whole, whole.likelihood.history)
