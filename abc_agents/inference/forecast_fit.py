"""The parameters that forecast best, over the longest horizon at which forecasts mean anything.

This is the fit for a wrong simulator, whose one-step errors pass off slow dynamics as noise.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from abc_agents.inference.effort import Effort, OutOfBudgetError
from abc_agents.inference.history import History, firsts
from abc_agents.inference.likelihoods.noise import Levels
from abc_agents.inference.likelihoods.output_error import OutputError
from abc_agents.inference.likelihoods.prediction_error import PredictionError
from abc_agents.inference.likelihoods.windows import Starts, Windows
from abc_agents.inference.noise_models import Inquiry
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.optimisation.scoring import Search
from abc_agents.inference.optimisation.shooting import LONGEST_NUDGE, Shooting, Shot
from abc_agents.inference.sandwich import CELLS
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import spread

_SHORTEST, _READINGS_PER_VARIABLE = 8, 4  # a window must tell more than its own start
_GROWTH = 4
_UNSTABLE = 10.0  # a window that amplifies errors more than this mostly tells of its start
_SKILL = 0.5  # a longer window must explain this share of the variance that the shortest does
_MOST_PADDING = 3.0  # of episodes far shorter than the window, as a multiple of the real steps
_PASSING_ROUNDS, _ROUNDS = 6, 40
_CANDIDATES, _RESTARTS = 32, 4
_STAGES = 25  # budgets that the restarts may take together
_MOST_NUMBERS = 50_000_000  # 400 MB
_LOOSE = 5.0  # the doubt of a window's start, in units of its scale


@dataclass(frozen=True, eq=False)
class ForecastFit:
    """The best forecasts of some windows.

    Attributes:
        path: Gives the filtered state at each time for a point, (times, state size).
        rivals: The points of other local optima.
    """

    shooting: Shooting
    shot: Shot
    effort: Effort
    path: Callable[[np.ndarray], np.ndarray]
    rivals: tuple[np.ndarray, ...] = ()

    @cached_property
    def likelihood(self) -> OutputError:
        return OutputError(
            self.shooting.windows, self.shooting.coordinates, self.shot, self.path(self.shot.point)
        )

    @property
    def search(self) -> Search:
        no_levels = np.zeros((0, 0), dtype=bool)
        return Search(self.likelihood, self.shooting.coordinates, no_levels, self.effort, LONGEST_NUDGE)

    @property
    def silent(self) -> np.ndarray:
        """Which parameters no forecast depends on, such as a goal or the size of a disturbance."""
        return np.abs(self.shot.slopes[:, : len(self.shot.point)]).max(axis=(0, 2)) == 0

    def starts(self, history: History) -> np.ndarray | None:
        """Where each episode began, (state size, episodes), if it is this history that was forecast."""
        windows, times = self.shooting.windows, firsts(history)
        first = np.isin(windows.firsts, times)
        if first.sum() != len(history) or windows.lengths.sum() != sum(map(len, history)):
            return None
        return windows.states(self.shot.offsets[:, None])[first, 0].T

    def restarted(self, rng: np.random.Generator) -> ForecastFit:
        """The best of this and of descents from the most promising draws from the prior."""
        shooting, shot, rounds = self.shooting, self.shot, 2 * _PASSING_ROUNDS
        descent = shooting.windows.cost * 2 * shot.slopes.shape[1] * rounds
        if not len(shot.point) or not (count := min(int(_STAGES * self.effort.stage / descent), _RESTARTS)):
            return self
        with suppress(OutOfBudgetError):
            points, offsets = shooting.coordinates.sample(_CANDIDATES, rng), np.zeros_like(shot.offsets)
            points = np.where(shooting.coordinates.whole[:, None], shot.point[:, None], points)
            losses = (shooting.errors(points, offsets[:, None].repeat(_CANDIDATES, axis=1)) ** 2).sum(
                axis=(0, 2)
            )
            rivals = [
                shooting.descend(point, offsets, rounds) for point in points.T[np.argsort(losses)[:count]]
            ]
            if (best := min(shot, *rivals, key=lambda found: found.loss)) is not shot:
                best = shooting.descend(best.point, best.offsets, _ROUNDS)
            return replace(self, shot=best, rivals=tuple(found.point for found in (shot, *rivals)))
        return self


def most_steps(problem: Problem) -> int:
    """How long a record can be, given that every reading's slopes are held at once."""
    size, channels = problem.model.state_size, len(problem.survey.observation_scale)
    return max(
        _MOST_NUMBERS // ((size + channels) * (2 * (size + len(problem.prior.unknown)) + CELLS)), _SHORTEST
    )


def fit_forecasts(inquiry: Inquiry, history: History, fit: Fit) -> ForecastFit:
    """From a one-step fit, lengthen the windows until they are whole episodes, unstable or without skill."""
    problem, coordinates = inquiry.problem, inquiry.coordinates
    likelihood = PredictionError(problem, history, len(Levels.of(fit.levels, problem).state) > 0)

    def path(point: np.ndarray) -> np.ndarray:
        inquiry.effort.spend(likelihood.steps)
        return likelihood.states(coordinates.params(point[:, None])[:, 0], fit.levels)[:, 0]

    starts = _starts(problem, path(fit.point))
    size, longest, steps = problem.model.state_size, max(map(len, history)), sum(map(len, history))

    def shooting_of(length: int) -> Shooting:
        return Shooting(Windows(problem, history, length, starts, inquiry.effort), coordinates, inquiry.nudge)

    length = max(_SHORTEST, _READINGS_PER_VARIABLE * size // history[0].observations.shape[1])
    shooting = shooting_of(length)
    shot = shooting.descend(fit.point, np.zeros((len(shooting.windows.firsts), size)), _PASSING_ROUNDS)
    skill = 1 - shot.error**2
    with suppress(OutOfBudgetError):
        while length < longest:
            windows = (longer := shooting_of(length := _GROWTH * length)).windows
            offsets = shot.offsets[np.isin(shooting.windows.firsts, windows.firsts)]
            growth = windows.amplification(coordinates.params(shot.point[:, None]), offsets, inquiry.nudge)
            if windows.steps > _MOST_PADDING * steps or growth > _UNSTABLE:
                break
            found = longer.descend(shot.point, offsets, _PASSING_ROUNDS)
            if 1 - found.error**2 < _SKILL * skill:
                break
            shooting, shot = longer, found
        shot = shooting.descend(shot.point, shot.offsets, _ROUNDS)
    return ForecastFit(shooting, shot, inquiry.effort, path)


def _starts(problem: Problem, path: np.ndarray) -> Starts:
    """Only loosely at the filtered states, since what is hidden may change with the parameters."""
    path = np.where(np.isfinite(path), path, problem.survey.starts[:, 0])
    return Starts(path, _LOOSE * np.maximum(problem.survey.state_scale, spread(path.T)))
