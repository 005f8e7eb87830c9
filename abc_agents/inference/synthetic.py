"""The default sampler: a synthetic likelihood, its peaks, and importance sampling around them.

It tries three accounts of the data in turn, and keeps the simplest that fits: no noise at all; the
simulator's own noise with noisy sensors; and both with an error in every step besides.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import special

from abc_agents.codec import saveable
from abc_agents.inference.coordinates import Coordinates
from abc_agents.inference.history import History, thinned
from abc_agents.inference.importance import effective_size, gaussian_draws, weighted_draws
from abc_agents.inference.likelihood import Filtered, Likelihood, Replay
from abc_agents.inference.misfit import find_misfits
from abc_agents.inference.modes import Fit, Search
from abc_agents.inference.particles import Particles
from abc_agents.inference.scouting import mend_outliers, roughness, scan, scout
from abc_agents.simulation.problem import Problem

_POWER = 0.8  # the likelihood is approximate, and intervals undercover a little if it counts in full
_SCOUTING_STEPS = 200


@saveable
@dataclass(frozen=True)
class SyntheticLikelihood:
    """Settings of the default sampler.

    Attributes:
        particles: How many draws to make, if the budget allows.
        effort: Scales the number of simulations.
        max_steps: Longer histories are thinned to this many steps, or a tenth for a slow simulator.
    """

    particles: int = 1024
    effort: float = 1.0
    max_steps: int = 10_000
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
        quick: bool = False,
    ) -> Particles:
        history = thinned(history, self.max_steps // (10 if problem.model.slow else 1))
        coordinates, steps = Coordinates(problem.prior), sum(map(len, history))
        budget = self.effort * (1.0 if problem.model.slow else 0.04)  # nominal seconds for each stage
        with np.errstate(all="ignore"):
            candidates = problem.prior.sample(128, rng)
            if earlier is not None:
                candidates[:, 0] = earlier.values[:, earlier.weights.argmax()]
            search, fits, failed = _explain(
                problem, history, coordinates.points(candidates), coordinates, budget, 3 if quick else 8
            )
            fits = fits if quick else mend_outliers(search, fits, budget)
            best = fits[0]
            misfits = find_misfits(best, coordinates, history)

            # Noise levels are estimates too, which matters while steps are few. And a systematic error
            # could as well have been absorbed by the parameters, so it sets the scale of their doubt.
            spare = max(steps - len(best.point), 1)
            power = min(_POWER, 1 / best.overdispersion()) * spare / (spare + 3)
            power /= 1.0 + max((m.size for m in misfits), default=0.0) / 2
            power /= 1.0 + (0.0 if quick else min(2 * roughness(search, best, budget), 5.0))
            peaks = [fit for fit in fits[:4] if fit.objective < best.objective + 9.0]
            affordable = int(2 * budget / search.likelihood.cost)
            if not problem.model.slow and search.likelihood.cost < 10 * budget / 128:
                affordable = max(affordable, 128)
            parts = []
            if affordable >= 64 and len(best.point):
                parts = weighted_draws(
                    search,
                    peaks,
                    power,
                    64 if quick else min(affordable, self.particles),
                    rng,
                    thorough=not quick,
                )
            if not any(np.isfinite(part.log_mass) for part in parts):
                parts = [gaussian_draws(search, fit, power, self.particles, rng) for fit in peaks]
        shares = special.softmax([part.log_mass for part in parts])
        weights = np.concatenate([share * part.weights for share, part in zip(shares, parts, strict=True)])
        points = np.hstack([part.points for part in parts])[:, weights > 1e-9]
        weights = weights[weights > 1e-9] / weights[weights > 1e-9].sum()

        channels = 1 + history[0].observations.shape[1]
        noise = np.where(best.levels > search.likelihood.floor + 0.5, np.exp(best.levels), 0.0)
        diagnostics = {"steps": steps, "effective_particles": effective_size(weights), "nan_share": failed}
        findings = "; ".join(misfit.finding for misfit in misfits)
        return Particles(
            coordinates.params(points),
            weights,
            sensor_noise=noise[1:channels],
            state_noise=noise[channels:] if len(noise) > channels else np.zeros(problem.model.state_size),
            diagnostics=diagnostics | {"misfit": float(bool(misfits))},
            warnings=(
                f"The simulator does not fit the data: {findings}. The posterior was widened to match.",
            )
            if misfits
            else (),
        )


def _explain(
    problem: Problem,
    history: History,
    candidates: np.ndarray,
    coordinates: Coordinates,
    budget: float,
    chains: int,
) -> tuple[Search, list[Fit], float]:
    """The simplest account that fits, its peaks, and the share of the prior that gave NaN."""
    channels = 1 + history[0].observations.shape[1]
    scouting = thinned(history, _SCOUTING_STEPS)

    def search(kind: type, data: History) -> Search:
        likelihood: Likelihood = kind(problem, data)
        return Search(likelihood, coordinates, np.arange(len(likelihood.floor)))

    def peaks(kind: type, starts: np.ndarray, chains: int) -> tuple[Search, list[Fit], float]:
        first = search(kind, scouting)
        fits, failed = scout(first, starts, chains, budget)
        whole = first if scouting is history else search(kind, history)
        if whole is not first:
            fits = whole.climb([(fit.point, fit.levels) for fit in fits[:3]], 20)
        return whole, scan(whole, fits, budget) if fits else fits, failed

    if Replay.applies(problem):
        replay, fits, failed = peaks(Replay, candidates, chains)
        exact = fits and np.all(fits[0].levels[1:] < replay.likelihood.floor[1:] + 0.5)
        if exact and not len(problem.survey.noise_rows):
            return replay, fits, failed
        if fits:
            candidates = np.column_stack([*(fit.point for fit in fits), candidates[:, :16]])
            chains = min(len(fits) + 1, 4, chains)

    loose, fits, failed = peaks(Filtered, candidates, chains)
    if not fits:
        raise ValueError(
            "The simulator gave NaN or infinity on the recorded data under every draw from the prior. "
            "Check that the data is in the simulator's units."
        )
    strict = replace(loose, free=np.arange(channels))
    starts = [
        (fit.point, np.r_[fit.levels[:channels], loose.likelihood.floor[channels:]]) for fit in fits[:3]
    ]
    strict_fits = strict.climb(starts, 15)
    allowance = special.chdtri(problem.model.state_size, 0.05) / 2
    if strict_fits and strict_fits[0].objective < fits[0].objective + allowance:
        return strict, scan(strict, strict_fits, budget), failed
    return loose, fits, failed
