"""Decides whether a simulator is right, and so whether one-step errors or forecasts should judge it."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from abc_agents.inference.effort import OutOfBudgetError
from abc_agents.inference.forecast_fit import ForecastFit, fit_forecasts
from abc_agents.inference.history import History, thinned
from abc_agents.inference.misfit import find_misfits
from abc_agents.inference.noise_models import Account, Inquiry

# Chances of so large a gap between the two fits of a simulator that needs step errors. Forecasts cost a
# nearly right one only some precision, so they take over before it is called wrong.
_SUSPECT, _WRONG = 0.05, 0.01
_DISAGREEMENT = "the parameters that predict one step best are poor at long forecasts"


class Diagnosis(NamedTuple):
    """The one-step fit, the fit of forecasts if that should stand in for it, and what is wrong in words."""

    account: Account
    forecasts: ForecastFit | None
    misfits: list[str]


def diagnose(
    inquiry: Inquiry, history: History, record: History, first_look: int, rng: np.random.Generator
) -> Diagnosis:
    """Fit one step ahead, and test that fit.

    Args:
        record: The steps to forecast, which may be more than the filter can afford.
        first_look: If so many steps already show a misfit, the filter is spared the rest.
    """
    account = inquiry.simplest_account(thinned(history, max(first_look, 1)))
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
    if misfits or account.likelihood.history is history or inquiry.effort.exhausted:
        return Diagnosis(account, None, misfits)
    whole = inquiry.simplest_account(history, account)
    return _tested(inquiry, whole, whole.likelihood.history)
