"""The default inference: a Gaussian likelihood built from simulations, its peaks, and draws around them.

A right simulator is scored on one-step errors, which tell the most. A wrong one is scored on long forecasts,
since its one-step errors pass off as noise much of what decides those.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from abc_agents.core import Draws, Sampler, UnsettledDraws
from abc_agents.inference import counts
from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.diagnosis import Diagnosis, diagnose, first_account
from abc_agents.inference.drawing import posterior_draws
from abc_agents.inference.effort import Effort, OutOfBudgetError
from abc_agents.inference.forecast_fit import most_steps
from abc_agents.inference.history import History, thinned, without_false_start
from abc_agents.inference.likelihoods.noise import Levels
from abc_agents.inference.likelihoods.prediction_error import check_state_size
from abc_agents.inference.misfit import wrong_endings
from abc_agents.inference.noise_models import Inquiry
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.optimisation.scoring import JAGGED, Search
from abc_agents.inference.particles import Particles, effective_size
from abc_agents.inference.sampling.importance import LaplaceImportance
from abc_agents.inference.sampling.target import GaussianTarget
from abc_agents.inference.sampling.tempering import resample
from abc_agents.simulation.kalman import OUTLIER
from abc_agents.simulation.particle_filter import lumpy_rows
from abc_agents.simulation.problem import Problem
from abc_envs.compiled import PYTHON_STEP_COST
from abc_envs.spaces import size

_STAGE_SECONDS, _STAGE_STEPS = 0.04, 8000  # what a stage of the search gets, whichever is more
_STAGES = 25  # that a full fit is worth
_LEAST_SHARE = 0.1  # of the data and the draws, for a rough answer or a costly simulator
_PYTHON_LIMIT = 2_000_000  # steps, which is about a minute
_FIRST_LOOK = 0.2  # the share of `max_steps` on which a misfit may already show
_FORECAST_STEPS = 10  # forecasts need no filter, and can take this many times `max_steps`
_CANDIDATES = 128
_REFITTED = " The posterior is over the values that forecast best, which may not be the physical ones."
_UNFINISHED = (
    "The inference did not settle, so the posterior may be too sure. Raise SyntheticLikelihood(effort=...)."
)
_OUT_OF_BUDGET = "The simulations ran out, so the posterior is rough. Raise SyntheticLikelihood(budget=...)."


@dataclass(frozen=True)
class SyntheticLikelihood:
    """Settings of the default inference.

    Attributes:
        particles: How many draws to make, if the budget allows.
        effort: Scales the number of simulations.
        max_steps: Longer histories are thinned to this many steps, or a tenth for a costly simulator.
        budget: The most model steps in a fit. By default, two million of a simulator that is not compiled.
        sampler: What draws from the posterior's log-density. By default, `LaplaceImportance`.
    """

    particles: int = 1024
    effort: float = 1.0
    max_steps: int = 10_000
    budget: int | None = None
    sampler: Sampler | None = None
    replays_policy: ClassVar[bool] = False

    def check(self, problem: Problem) -> None:
        model = problem.model
        if not model.rewindable:
            raise ValueError('This simulator\'s state cannot be set, so use sampler="smc".')
        if model.state_size > size(model.observation_space):  # some of it is hidden, so the filter is needed
            check_state_size(problem)

    def fit(
        self,
        problem: Problem,
        history: History,
        rng: np.random.Generator,
        earlier: Particles | None = None,
        budget: int | None = None,
    ) -> Particles:
        history = [without_false_start(episode, problem.survey.observation_scale) for episode in history]
        effort, cost, lumpy = self._effort(problem, budget), problem.model.step_cost, lumpy_rows(problem)
        inquiry = _inquiry(problem, effort, lumpy, earlier, rng)
        share = max(min(effort.share, _LEAST_SHARE * PYTHON_STEP_COST / cost), _LEAST_SHARE)
        most = max(int(share * self.max_steps), 1)
        longest = min(_FORECAST_STEPS * most if share == 1 else most, most_steps(problem))

        with np.errstate(all="ignore"):  # a simulator may give NaN or overflow under part of the prior
            counted = None
            if lumpy.any() and effort.share == 1 and problem.model.compiled:
                steps = thinned(history, min(most, counts.MAX_STEPS))
                counted = counts.fit_counts(inquiry, steps, self.particles, self.effort, rng)
                if counted and not counted.misfits:
                    return _counted_particles(inquiry, counted, steps)
            first_look = max(min(int(_FIRST_LOOK * self.max_steps), most), 1)
            inquiry, history, account = first_account(inquiry, history, first_look, gauging=not lumpy.any())
            diagnosis = diagnose(inquiry, account, thinned(history, most), thinned(history, longest), rng)
            draws, best = posterior_draws(diagnosis, partial(self._draw, inquiry, rng), rng)
            if counted and not diagnosis.misfits:
                diagnosis.misfits.extend(counted.misfits)
            some = draws.points[:, resample(draws.weights, _CANDIDATES, rng)]
            params = inquiry.coordinates.params(np.c_[diagnosis.account.peaks[0].point, some])
            with suppress(OutOfBudgetError):
                diagnosis.misfits.extend(wrong_endings(inquiry.problem, diagnosis.account, params, rng))
        return _particles(inquiry, diagnosis, draws, best)

    def _draw(
        self, inquiry: Inquiry, rng: np.random.Generator, search: Search, peaks: list[Fit], power: float
    ) -> Draws:
        problem, effort = inquiry.problem, inquiry.effort
        target = GaussianTarget(search, peaks, power, problem.model.step_cost)
        # Weights would pick out a staircase's chance dips, so there the Laplace approximation stands.
        steps = 0 if search.jagged and self.sampler is None else problem.steps_in(effort.stage)
        return (self.sampler or LaplaceImportance()).sample(
            target, max(int(self.particles * effort.share), 1), steps, rng
        )

    def _effort(self, problem: Problem, budget: int | None) -> Effort:
        cost = problem.model.step_cost
        stage = self.effort * max(_STAGE_SECONDS, _STAGE_STEPS * cost)
        seconds = np.inf if budget is None else budget * cost
        share = float(np.clip(seconds / (_STAGES * stage), _LEAST_SHARE, 1.0))
        limit = self.budget or (np.inf if problem.model.compiled else _PYTHON_LIMIT)
        return Effort(min(stage, seconds / 2), share, seconds, limit)


def _inquiry(
    problem: Problem, effort: Effort, lumpy: np.ndarray, earlier: Particles | None, rng: np.random.Generator
) -> Inquiry:
    candidates, known_noise = problem.prior.sample(_CANDIDATES, rng), None
    if earlier is not None and earlier.sensor_noise is not None and earlier.state_noise is not None:
        candidates[:, 0] = earlier.values[:, earlier.weights.argmax()]
        known_noise = np.r_[earlier.sensor_noise, earlier.state_noise]
    coordinates = Coordinates(problem.prior)
    nudge = problem.model.precision**0.25  # far above the rounding, which must not pass for a slope
    if (problem.survey.whole & lumpy & (problem.survey.state_scale > 1)).any():
        nudge = JAGGED
    return Inquiry(problem, coordinates, effort, nudge, coordinates.points(candidates), known_noise)


def _particles(inquiry: Inquiry, diagnosis: Diagnosis, draws: Draws, best: np.ndarray) -> Particles:
    (account, forecasts, misfits), problem = diagnosis, inquiry.problem
    errors, deviations = account.peaks[0].residuals
    windows = forecasts and forecasts.shooting.windows
    diagnostics = {
        "steps": int(windows.lengths.sum()) if windows else sum(map(len, account.likelihood.history)),
        "forecast_horizon": int(windows.lengths.max()) if windows else 0,
        "outliers": int((np.abs(errors) > 2 * OUTLIER * deviations).sum()),
        "effective_particles": round(effective_size(draws.weights)),
        "nan_share": inquiry.nan_share,
        "misfit": float(bool(misfits)),
    }
    warnings = []
    if misfits:
        refitted = _REFITTED if forecasts and len(best) > inquiry.coordinates.extras else ""
        warnings.append(f"The simulator does not fit the data: {'; '.join(misfits)}.{refitted}")
    if inquiry.effort.exhausted:
        warnings.append(_OUT_OF_BUDGET)
    elif isinstance(draws, UnsettledDraws) or (inquiry.unfinished and not forecasts):
        warnings.append(_UNFINISHED)
    _, sensor_noise, state_noise = Levels.of(account.noise(), problem)
    return Particles(
        inquiry.coordinates.params(draws.points),
        draws.weights,
        sensor_noise,
        state_noise if len(state_noise) else np.zeros(problem.model.state_size),
        diagnostics,
        tuple(warnings),
        inquiry.coordinates.params(best[:, None])[:, 0],
        problem.gauges if problem.gauges.crude else None,
    )


def _counted_particles(inquiry: Inquiry, fit: counts.CountFit, history: History) -> Particles:
    params = inquiry.coordinates.params
    return Particles(
        params(fit.draws.points),
        fit.draws.weights,
        fit.noise[1:],
        np.zeros(inquiry.problem.model.state_size),
        {"steps": sum(map(len, history)), "filter_particles": fit.particles, "misfit": 0.0},
        () if fit.settled else (_UNFINISHED,),
        params(fit.best[:, None])[:, 0],
    )
