"""The general likelihood, from the Gaussian filter's predictions."""

from collections.abc import Iterator

import numpy as np

from abc_agents.inference.history import History
from abc_agents.inference.synthetic.likelihood import (
    ENDING_NOISE,
    Residuals,
    channel_limits,
    readings,
    step_seconds,
    tied_rows,
)
from abc_agents.simulation.filter import Filter, Guess, Noise, first_guess, pattern
from abc_agents.simulation.model import step_noise
from abc_agents.simulation.problem import Problem
from abc_envs.spaces import random_actions

_BUSY_LANES = 384  # enough work to hide the cost of a call, and little enough to stay in the cache


class Filtered:
    """Runs the Gaussian filter through each episode. Handles noise of any kind, and hidden state."""

    def __init__(self, problem: Problem, history: History) -> None:
        self.history, self._problem = history, problem
        floor, ceiling = channel_limits(problem, history)
        state_scale = np.log(problem.survey.state_scale)
        self.floor, self.ceiling = np.r_[floor, state_scale + np.log(1e-7)], np.r_[ceiling, state_scale]
        self._readings = [readings(episode) for episode in history]
        self._firsts = np.cumsum([0, *map(len, self._readings)])
        self._guesses = [first_guess(problem, e.observations[:1].T, e.from_reset) for e in history]
        self._tied = tied_rows(problem)
        # A Gaussian is a poor account of a yes or no, so endings count only where nothing else could tell.
        self._ending_noise = ENDING_NOISE if _has_silent_parameter(problem) else 1e3
        size = problem.model.state_size
        points = pattern(size, len(problem.survey.noise_rows)).shape[1]
        algebra = 0.1e-9 * (len(self.floor) + size) ** 2
        self.steps = sum(map(len, history)) * points
        self.cost = self.steps * (step_seconds(problem) + algebra)

    def residuals(self, params: np.ndarray, levels: np.ndarray) -> Residuals:
        lanes = params.shape[1]
        results = np.empty((2, self._firsts[-1], self._readings[0].shape[1], lanes))
        for group in self._groups(1 if self._problem.model.slow else max(_BUSY_LANES // lanes, 1)):
            together = self._run(group, params, levels)
            for place, episode in enumerate(group):
                first, last = self._firsts[episode : episode + 2]
                results[:, first:last] = together[:, : last - first, :, place :: len(group)]
        return Residuals(*results)

    def _groups(self, most: int) -> Iterator[list[int]]:
        """Episodes of like length, longest first, which can share the cost of calling the kernels."""
        for rewarded in False, True:
            left = [i for i, episode in enumerate(self.history) if (episode.rewards is not None) == rewarded]
            left.sort(key=lambda i: -len(self.history[i]))
            while left:
                group = [i for i in left[:most] if 3 * len(self.history[i]) > len(self.history[left[0]])]
                left = left[len(group) :]
                yield group

    def _run(self, group: list[int], params: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Errors and deviations, (2, times, channels, lanes * episodes). Shorter episodes are padded."""
        lanes, longest = params.shape[1], self.history[group[0]]
        times = np.arange(len(longest) + 1)
        actions = np.stack([self.history[i].actions.take(times[:-1], 0, mode="clip") for i in group], axis=2)
        actual = np.tile(
            np.stack([self._readings[i].take(times, 0, mode="clip") for i in group], axis=2), lanes
        )
        guess = Guess(
            *(
                np.tile(np.hstack(part), lanes)
                for part in zip(*(self._guesses[i] for i in group), strict=True)
            )
        )
        params, levels = params.repeat(len(group), axis=1), levels.repeat(len(group), axis=1)

        from_reset = np.tile([self.history[i].from_reset for i in group], lanes)
        tracker = Filter(self._problem, params, self.noise(levels))
        results = np.empty((2, len(times), *tracker.errors.shape))
        # While much is hidden, the filter's own errors are large. Rewards would let a goal's position
        # explain them away, so those count only once it has had time to lock on.
        settling = min(self._problem.sensors.hidden.sum() - 2, len(longest) // 4)
        cloud = tracker.start(self._tie(guess, params, from_reset), actual[0, 2:])
        for time in range(len(times)):
            if time:
                outcome = slice(0 if longest.rewards is not None and time > settling else 1, 2)
                cloud = tracker.advance(cloud, actions[time - 1], actual[time, 2:], actual[time, outcome])
            results[0, time], results[1, time] = tracker.errors, tracker.deviations
        return results

    def noise(self, levels: np.ndarray) -> Noise:
        """Log levels, sorted into their kinds."""
        size, sds = self._problem.model.state_size, np.exp(levels)
        outcome = np.vstack([sds[:1], np.full_like(sds[:1], self._ending_noise)])
        return Noise(sds[1:-size], outcome, sds[-size:])

    def _tie(self, guess: Guess, params: np.ndarray, from_reset: np.ndarray) -> Guess:
        """Where start states depend on unknown parameters, each lane from a reset starts from its own."""
        if not (tied := self._tied[:, None] & from_reset).any():
            return guess
        model, lanes = self._problem.model, params.shape[1]
        draws = np.repeat(pattern(0, max(model.noise_size, 1))[: model.noise_size], lanes, axis=1)
        starts = model.reset(params, draws).reshape(model.state_size, -1, lanes)
        return Guess(np.where(tied, starts.mean(1), guess.mean), np.where(tied, starts.std(1), guess.spread))


def _has_silent_parameter(problem: Problem) -> bool:
    """Whether some unknown parameter leaves the state's course alone, as a goal's position does."""
    model, prior, rng = problem.model, problem.prior, np.random.default_rng(0)
    states = problem.survey.states[:, :16]
    actions, noise = random_actions(model.action_space, 16, rng), step_noise(model, 16, rng)
    size = len(prior.unknown)
    params = prior.quantiles(0.5 + 0.25 * np.eye(size, size + 1)).repeat(16, axis=1)
    after = model.step(states, actions, params, noise).states.reshape(-1, size + 1, 16)
    return bool((after[:, :-1] == after[:, -1:]).all(axis=(0, 2)).any())
