"""What rejection and SMC share: a budget, and a way from candidates to their statistics.

Samplers handle a candidate as a *score*: each unknown parameter's prior quantile, on the scale of a standard
normal. Any prior is then N(0, I), and no proposal or adjustment can leave its support.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy import special

from abc_agents.inference.abc import replay
from abc_agents.inference.abc.jitter import JitteredPolicy, estimate_jitter, jittered
from abc_agents.inference.abc.policies import check_policies
from abc_agents.inference.abc.responses import Responses
from abc_agents.inference.abc.statistics import FunctionOfHistory, Statistic
from abc_agents.inference.history import History
from abc_agents.inference.particles import Particles, effective_size
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import BREAKDOWN_ADVICE
from abc_envs.compiled import PYTHON_STEP_COST

_SECONDS, _FEWEST_STEPS, _MOST_STEPS = 9.0, 30_000, 16_000_000  # for a fit without stated `simulations`
_FEWEST, _ENOUGH, _MOST = 150, 2_000, 10_000  # simulations. Short of enough, the history is cut to allow more
_STEPS_EACH = 333  # a simulation is charged at least this many steps, for the work on its statistic
_BATCH_EPISODES, _BATCH_STEPS = 32_768, 4_000_000  # to stay in cache, and in memory
_JITTER_DOUBT, _JITTER_SCATTER = (
    0.7,
    0.2,
)  # relative errors of the sensor noise's size: shared, and by channel
_FARTHEST = 7.0  # score; a farther one would round to the end of the prior, which may be infinite

MISFIT = (
    "No simulated history resembles the real one, so the posterior is not to be trusted. The true "
    "parameters may lie outside the prior, the simulator may lack something, or an "
    "episode's policy may not be the one that gathered it."
)


@dataclass(frozen=True)
class Settings:
    """The settings of both samplers.

    Attributes:
        statistic: A `Statistic`, or any function from a list of `Episode`s to numbers. By default
            `Responses`.
        tolerance: ε, a Euclidean distance in the statistic's own units. By default the sampler learns
            a distance, and takes the nearest candidates.
        simulations: The most histories to simulate in a fit. By default as many as 16 million steps
            allow, or 300,000 steps of plain Python; of a long history only an excerpt is then used.
    """

    statistic: Statistic | Callable[[History], Any] | None = None
    tolerance: float | None = None
    simulations: int | None = None
    replays_policy: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.tolerance is not None and not (isinstance(self.tolerance, Real) and self.tolerance >= 0):
            raise ValueError(f"`tolerance` must be a number that is not negative, not {self.tolerance!r}.")
        if self.simulations is not None and not (
            isinstance(self.simulations, Integral) and self.simulations > 0
        ):
            raise ValueError(f"`simulations` must be a positive integer, not {self.simulations!r}.")

    def check(self, problem: Problem) -> None:
        """Any model will do, so only the statistic can be at fault."""
        _as_statistic(self.statistic)


class Experiment:
    """One fit's simulations of one history.

    Attributes:
        observed: The real history's statistic, shape (size, 1).
        dimension: Rows in a score. If the data shows sensor noise, the last is its unknown size.
        budget: The most that may be run.
        simulations: How many have been.
        failures: How many of those gave NaN or infinity.
    """

    def __init__(
        self,
        settings: Settings,
        problem: Problem,
        history: History,
        rng: np.random.Generator,
        budget: int | None = None,
    ) -> None:
        check_policies(history, problem.model.action_space)
        history = [episode for episode in history if len(episode)]
        limits = replay.cutoffs(history, problem.horizon, rng)
        if settings.simulations is None:
            steps = _affordable_steps(problem, history, budget)
            fewest = int(np.clip(math.sqrt(steps / 1.5), _FEWEST, _ENOUGH))  # length and number share them
            history, limits = replay.excerpt(history, limits, steps // fewest)
            self.budget = min(steps // int(limits.sum()), max(steps // _STEPS_EACH, _FEWEST), _MOST)
        else:
            self.budget = int(settings.simulations)
        statistic, space = _as_statistic(settings.statistic), problem.model.action_space
        self._jitter = estimate_jitter(history, space) if isinstance(statistic, Responses) else None
        if self._jitter is not None:
            history = _with_noisy_policies(history, self._jitter.mean(axis=0))
        self.dimension = len(problem.prior.unknown) + (self._jitter is not None)
        self.simulations = self.failures = 0
        self._problem, self._history, self._limits, self._rng = problem, history, limits, rng
        self._summarise = statistic.summariser(history, space)
        self.observed = self._summarise(replay.recorded_steps(history), 1)
        if not np.isfinite(self.observed).all():
            raise ValueError(f"The statistic of the real history is not finite: {self.observed[:, 0]}.")

    def run(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Simulate a history for each column of `scores`. Returns those that worked, and their statistics."""
        history = self._history
        size = max(1, min(_BATCH_EPISODES // min(len(history), 16), _BATCH_STEPS // sum(map(len, history))))
        batches = np.array_split(scores, -(-scores.shape[1] // size), axis=1)
        summaries = np.hstack([self._simulate(batch) for batch in batches])
        sound = np.isfinite(summaries).all(axis=0)
        self.simulations += len(sound)
        self.failures += int(np.count_nonzero(~sound))
        return scores[:, sound], summaries[:, sound]

    def check_some_worked(self) -> None:
        """Raise if every simulation so far has failed."""
        if self.failures == self.simulations:
            raise ValueError(
                f"The simulator or the statistic gave NaN or infinity under all of {self.simulations} draws "
                f"from the prior. {BREAKDOWN_ADVICE}"
            )

    def particles(
        self, scores: np.ndarray, weights: np.ndarray, tolerance: float, warnings: list[str]
    ) -> Particles:
        """The result of the fit."""
        if self.failures:
            warnings = [
                *warnings,
                f"{self.failures} of {self.simulations} simulations gave NaN or infinity, and were rejected.",
            ]
        weights = weights / weights.sum()
        diagnostics = {
            "simulations": self.simulations,
            "failed_simulations": self.failures,
            "tolerance": float(tolerance),
            "effective_particles": round(effective_size(weights)),
            "misfit": float(MISFIT in warnings),
            "steps_compared": sum(map(len, self._history)),
        }
        return Particles(self._params(scores), weights, diagnostics=diagnostics, warnings=tuple(warnings))

    def _params(self, scores: np.ndarray) -> np.ndarray:
        prior = self._problem.prior
        return prior.quantiles(special.ndtr(np.clip(scores[: len(prior.unknown)], -_FARTHEST, _FARTHEST)))

    def _simulate(self, scores: np.ndarray) -> np.ndarray:
        failed = np.zeros(scores.shape[1], dtype=bool)
        model, params = self._problem.model, self._params(scores)
        steps = replay.simulated_steps(model, self._history, self._limits, params, failed, self._rng)
        if self._jitter is not None:  # the estimate is rough, and may be a false alarm
            low, high = self._jitter
            sizes = low + (high - low) * self._rng.random((len(low), len(failed)))
            sizes *= np.exp(_JITTER_SCATTER * self._rng.standard_normal(sizes.shape))
            steps = jittered(steps, sizes * np.maximum(1.0 + _JITTER_DOUBT * scores[-1], 0.0))
        with np.errstate(all="ignore"):  # failures are counted instead
            summaries = self._summarise(steps, len(failed))
        return np.where(failed, np.nan, summaries)


def _affordable_steps(problem: Problem, history: History, budget: int | None) -> int:
    """A policy that is not frozen runs in Python, so its steps cost as much as a plain simulator's."""
    cost = problem.model.step_cost
    seconds = _SECONDS if budget is None else budget * cost
    if not all(episode.policy and episode.policy.frozen for episode in history):
        cost = max(cost, PYTHON_STEP_COST)
    return int(np.clip(round(seconds / cost), _FEWEST_STEPS, _MOST_STEPS))


def _with_noisy_policies(history: History, sizes: np.ndarray) -> History:
    noisy: dict[int, Any] = {
        id(policy): JitteredPolicy(policy, sizes)
        for policy in (episode.policy for episode in history)
        if policy and policy.reads == "observations" and not isinstance(policy, RandomPolicy)
    }
    return [replace(episode, policy=noisy.get(id(episode.policy), episode.policy)) for episode in history]


def _as_statistic(statistic: Any) -> Statistic:
    if statistic is None:
        return Responses()
    if not isinstance(statistic, type):
        if isinstance(statistic, Statistic):
            return statistic
        if callable(statistic):
            return FunctionOfHistory(statistic)
    raise TypeError(
        f"A sampler's statistic is an object such as Utility() or Phi(), or a function of a history, "
        f"not {statistic!r}."
    )
