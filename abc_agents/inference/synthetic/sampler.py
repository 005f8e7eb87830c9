"""The default sampler: a synthetic likelihood, its peaks, and importance sampling around them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from abc_agents.codec import saveable
from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.history import History, thinned, without_false_start
from abc_agents.inference.particles import Particles, effective_size
from abc_agents.inference.synthetic.accounts import Inquiry
from abc_agents.inference.synthetic.fits import Fit
from abc_agents.inference.synthetic.importance import gaussian_draws, laplace_suffices, merged, weighted_draws
from abc_agents.inference.synthetic.misfit import Misfit, find_misfits
from abc_agents.inference.synthetic.modes import Allowance, OutOfBudgetError, Search
from abc_agents.inference.synthetic.scouting import mend_outliers, overlooked, roughness
from abc_agents.simulation.conditioning import OUTLIER
from abc_agents.simulation.problem import Problem

_POWER = 0.8  # the likelihood is approximate, and intervals undercover a little if it counts in full
_OUT_OF_BUDGET = "The simulations ran out, so the posterior is rough. Raise SyntheticLikelihood(budget=...)."


@saveable
@dataclass(frozen=True)
class SyntheticLikelihood:
    """Settings of the default sampler.

    Attributes:
        particles: How many draws to make, if the budget allows.
        effort: Scales the number of simulations.
        max_steps: Longer histories are thinned to this many steps, or a tenth for a slow simulator.
        budget: The most model steps in a fit. By default, two million of a slow simulator.
    """

    particles: int = 1024
    effort: float = 1.0
    max_steps: int = 10_000
    budget: int | None = None
    replays_policy: ClassVar[bool] = False

    def check(self, problem: Problem) -> None:
        if not problem.model.rewindable:
            raise ValueError('This simulator\'s state cannot be set, so use sampler="smc".')
        if discrete := problem.prior.discrete:
            raise ValueError(f'The prior of {discrete[0]!r} is discrete, so use sampler="smc".')

    def fit(
        self,
        problem: Problem,
        history: History,
        rng: np.random.Generator,
        earlier: Particles | None = None,
        budget: int | None = None,
    ) -> Particles:
        quick = budget is not None
        history = thinned(history, self.max_steps // (10 if problem.model.slow or quick else 1))
        history = [without_false_start(episode, problem.survey.observation_scale) for episode in history]
        coordinates, steps = Coordinates(problem.prior), sum(map(len, history))
        seconds = self._seconds(problem.model.slow, quick)
        allowance = Allowance(self.budget or (2_000_000 if problem.model.slow else np.inf))
        candidates, known_noise = problem.prior.sample(128, rng), None
        if earlier is not None and earlier.sensor_noise is not None and earlier.state_noise is not None:
            candidates[:, 0] = earlier.values[:, earlier.weights.argmax()]
            known_noise = np.r_[earlier.sensor_noise, earlier.state_noise]

        with np.errstate(all="ignore"):  # a simulator may give NaN or overflow under part of the prior
            inquiry = Inquiry(problem, history, coordinates, seconds, allowance, quick)
            search, peaks, nan_share, step_errors = inquiry.simplest_account(
                coordinates.points(candidates), 3 if quick else 8, known_noise
            )
            with suppress(OutOfBudgetError):
                peaks = peaks if quick else mend_outliers(search, peaks, seconds)
            for last_try in quick, True:
                best, misfits = peaks[0], find_misfits(peaks[0], coordinates, history)
                jaggedness = 0.0 if quick else roughness(search, best, seconds)
                power = _trust(best, steps, step_errors or allowance.exhausted, misfits, jaggedness)
                peaks = search.contenders(peaks, 1)
                points, weights = self._draw(search, peaks, power, problem.model.slow, quick, rng)
                if last_try or not (peaks := overlooked(search, peaks, points, weights, seconds)):
                    break

        noise = np.where(best.levels > search.likelihood.floor + 0.5, np.exp(best.levels), 0.0)
        sensor_noise, state_noise = np.split(noise[1:], [history[0].observations.shape[1]])
        findings = "; ".join(misfit.finding for misfit in misfits if misfit.notable)
        diagnostics = {
            "steps": steps,
            "outliers": int((np.abs(best.residuals.errors) > 2 * OUTLIER * best.residuals.deviations).sum()),
            "effective_particles": round(effective_size(weights)),
            "nan_share": nan_share,
            "misfit": float(bool(findings)),
        }
        warning = f"The simulator does not fit the data: {findings}. The posterior was widened for that."
        return Particles(
            coordinates.params(points),
            weights,
            sensor_noise,
            state_noise if len(state_noise) else np.zeros(problem.model.state_size),
            diagnostics,
            (warning,) * bool(findings) + (_OUT_OF_BUDGET,) * allowance.exhausted,
        )

    def _seconds(self, slow: bool, quick: bool) -> float:
        """Nominal seconds for each stage."""
        return self.effort * (0.05 if slow and quick else 0.25 if slow else 0.04)

    def _draw(
        self,
        search: Search,
        peaks: list[Fit],
        power: float,
        slow: bool,
        quick: bool,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weighted points: by importance sampling if that is affordable and works, else from Laplace."""
        lanes = self._seconds(slow, quick) / search.likelihood.cost
        with suppress(OutOfBudgetError):
            affordable = lanes > (32 if quick else 4) and len(peaks[0].point) and not (slow and quick)
            if affordable and not (slow and laplace_suffices(search, peaks[0], power, rng)):
                n = 64 if quick else min(max(int(1.5 * lanes), 128), self.particles)
                points, weights = merged(weighted_draws(search, peaks, power, n, rng, thorough=not quick))
                if effective_size(weights) >= min(n / 16, 8):
                    return points, weights
        return merged([gaussian_draws(search, peak, power, self.particles, rng) for peak in peaks])


def _trust(fit: Fit, steps: int, step_errors: bool, misfits: list[Misfit], roughness: float) -> float:
    """The power to which the likelihood is raised. Each reason for doubt lowers it."""
    power = 1 / np.clip(fit.overdispersion(), 1 / _POWER, 8.0) / (1.0 + min(2 * roughness, 5.0))
    # A systematic error could as well have been absorbed by the parameters. It also shows as the two
    # signs above, so it does not count on top of them.
    power = min(power, _POWER / (1.0 + sum(misfit.size for misfit in misfits)))
    if step_errors:  # taken to be independent between steps and variables, which they rarely quite are
        power *= 0.6
    # Noise levels are estimates too, which matters while steps are few.
    spare = max(steps - len(fit.point), 1)
    return float(power * spare / (spare + 3))
