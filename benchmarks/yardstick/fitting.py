"""The default agent on a problem's logs, as a user would call it."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from abc_agents import ABCThompson, PosteriorWarning
from abc_envs import Simulator
from benchmarks.recording import timed
from benchmarks.yardstick.forecasting import Log, Problem, forecast_error

DRAWS = 64  # behind a mean forecast
_WARM_UP_STEPS = 20
_compiled: set[str] = set()


def observed(simulator: Simulator | str, logs: Iterable[Log], **settings: Any) -> ABCThompson:
    """An agent that has fitted these logs. A misfit is read from its posterior, so it need not warn."""
    agent = ABCThompson(simulator=simulator, **settings)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PosteriorWarning)
        for log in logs:
            agent.observe(*log)
        agent.posterior.mean()  # the fit waits until it is needed
    return agent


def fit(problem: Problem, seed: int = 0, **settings: Any) -> tuple[ABCThompson, float]:
    """The fitted agent and its CPU seconds. A short fit beforehand pays for compiling."""
    if problem.batch.fingerprint not in _compiled:
        observations, actions, _ = problem.logs[0]
        start = Log(observations[: _WARM_UP_STEPS + 1], actions[:_WARM_UP_STEPS])
        observed(problem.simulator, [start], seed=seed)
        _compiled.add(problem.batch.fingerprint)
    return timed(lambda: observed(problem.simulator, problem.logs, seed=seed, **settings))


def posterior_errors(problem: Problem, posterior: Any) -> tuple[float, float | None]:
    """The forecast errors of the posterior's mean forecast and, where it has one, of its best parameters."""
    best = getattr(posterior, "best", None)
    return forecast_error(problem, posterior.sample(DRAWS)), forecast_error(problem, best()) if best else None


def forecast_bands(problem: Problem, agent: ABCThompson, level: float = 0.9) -> dict[str, float]:
    """`agent.forecast` on the test windows: its RMSE, and its bands' coverage and mean width."""
    parts, (readings, actions, _) = [], problem.test
    for real, applied in zip(readings.transpose(2, 0, 1), actions.transpose(2, 0, 1), strict=True):
        shown = np.where(np.arange(len(real))[:, None] < problem.known, real, np.nan)
        forecast = agent.forecast(shown, applied)
        parts.append((np.array([forecast.mean, *forecast.interval(level)]) - real)[:, problem.known :])
    errors, low, high = np.hstack(parts) / problem.error_unit
    return {
        "error": float(np.sqrt(np.mean(errors**2))),
        "covered": float(np.mean((low <= 0) & (high >= 0))),
        "width": float(np.mean(high - low)),
    }
