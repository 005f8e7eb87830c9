"""Turns a diagnosis into draws: from the one-step likelihood, or a wrong simulator's forecasts."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from abc_agents.core import Draws
from abc_agents.inference.diagnosis import Diagnosis
from abc_agents.inference.effort import OutOfBudgetError
from abc_agents.inference.forecast_fit import ForecastFit
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.optimisation.scoring import Search
from abc_agents.inference.sampling.tempering import resample
from abc_agents.inference.sandwich import variance_ratio

Draw = Callable[[Search, list[Fit], float], Draws]
"""`draw(search, peaks, power)` samples the prior times that likelihood to that power."""

_POWERS = 1.0, 4.0, 16.0  # each halves the width
_CHECKED_DRAWS = 64
_MOST_BIAS = 0.1  # of the squared error, which is 5% of the error


def posterior_draws(diagnosis: Diagnosis, draw: Draw, rng: np.random.Generator) -> tuple[Draws, np.ndarray]:
    """Draws, and the best point. What no forecast depends on keeps its one-step posterior."""
    (_, search, peaks), forecasts, misfits = diagnosis

    def one_step() -> Draws:
        power = 1 / variance_ratio(
            search.profiled(peaks[0])[0], bool(misfits) or diagnosis.account.step_errors
        )
        contenders = search.contenders(peaks)
        with suppress(OutOfBudgetError):
            contenders = search.comparable(contenders)
        return draw(search, contenders, power)

    if not (forecasts and (draws := _centred(forecasts, draw, rng))):
        return one_step(), peaks[0].point
    if (silent := forecasts.silent).any():
        points, weights = one_step()
        draws.points[silent] = points[silent][:, resample(weights, len(draws.weights), rng)]
    return draws, np.where(silent, peaks[0].point, forecasts.shot.point)


def _centred(forecasts: ForecastFit, draw: Draw, rng: np.random.Generator) -> Draws | None:
    """The sandwich is linear. If it reaches so far that the draws' mean forecast is off, it is drawn in."""
    kept, bias = None, np.inf
    with suppress(OutOfBudgetError):
        search = forecasts.search
        peaks = search.linearise([(forecasts.shot.point, np.zeros(0))])
        for power in _POWERS if peaks else ():
            draws = draw(search, peaks, power)
            some = draws.points[:, resample(draws.weights, _CHECKED_DRAWS, rng)]
            before, bias = bias, forecasts.likelihood.bias(search.coordinates.params(some))
            if bias < before / 2:  # or else the width was not the cause
                kept = draws
            if bias < _MOST_BIAS or kept is not draws:
                break
    return kept
