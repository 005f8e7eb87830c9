"""A particle filter for simulators whose noise comes in lumps: counts, small populations and modes."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import special

from abc_agents.core import Guess, Innovations, Memory
from abc_agents.simulation.kernels import Kernels
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import in_turn, scheduled, under
from abc_agents.simulation.sifting import UNDECIDED, Setting, sift
from abc_envs.spaces import random_actions

_TURNS = 61  # steps of random numbers, which are used over and over
_RAREST = 1e-4  # a share of the particles, whose normal score is just short of an outlier's
_PLAYED_PATHS, _MARKS = (
    48,
    (0, 2, 4, 7, 10, 14, 19, 25, 32, 40, 50, 60),
)  # and the steps at which they are kept
_ALIKE = 0.25
_PROBES, _DRAWS = 32, 64
_FEW_VALUES, _OFTEN = 4, 0.3  # among those draws, in this share of the states


def lumpy_rows(problem: Problem) -> np.ndarray:
    """Which state variables noise often moves by whole lumps, which a Gaussian describes poorly."""
    model, survey, rng = problem.model, problem.survey, np.random.default_rng(0)
    if not len(survey.noise_rows):
        return np.zeros(model.state_size, dtype=bool)
    n = min(_PROBES, survey.states.shape[1])
    actions, params = random_actions(model.action_space, n, rng), problem.prior.sample(n, rng)
    noise = rng.standard_normal((model.noise_size, _DRAWS * n))
    after = model.step(survey.states[:, :n], actions, params, noise).states.reshape(-1, _DRAWS, n)
    ordered = np.sort(after, axis=1)
    ties = np.diff(ordered, axis=1) == 0
    # Draws that end against a limit tie too, so only a few values in all, or ties between them, tell.
    within = (ordered[:, 1:] > ordered[:, :1]) & (ordered[:, 1:] < ordered[:, -1:])
    values = _DRAWS - ties.sum(axis=1)
    lumpy = (values > 1) & ((values <= _FEW_VALUES) | (ties & within).any(axis=1) | survey.whole[:, None])
    return lumpy.sum(axis=1) > _OFTEN * (values > 1).sum(axis=1)


def random_numbers(problem: Problem, particles: int, rng: np.random.Generator) -> Setting:
    """A setting with exact sensors. The model's noise is a Latin hypercube in each step."""
    survey, size = problem.survey, problem.model.noise_size
    levels = (np.arange(particles) + rng.random((_TURNS, size, particles))) / particles
    states, channels = survey.states, 2 + len(survey.observation_scale)
    return Setting(
        noise=np.zeros(channels),
        scales=np.r_[survey.reward_scale, 1.0, survey.observation_scale, survey.state_scale],
        whole=np.r_[np.zeros(channels, dtype=bool), survey.whole],
        lowest=np.r_[np.full(channels, -np.inf), np.where(states.min(axis=1) == 0, 0.0, -np.inf)],
        # From a state that is known, a hypercube counts the matches all but exactly.
        spare=0.0 if problem.sensors.complete and size == 1 else 0.5,
        draws=special.ndtri(rng.permuted(levels, axis=2)),
        luck=rng.random((_TURNS, particles)),
        normals=rng.standard_normal((_TURNS, particles)),
    )


class ParticleFilter:
    """A `Filter` of one system under one parameter set. A belief is the particles, and a count of steps.

    Its innovations are normal scores, with deviations that make a Gaussian's likelihood the filter's own.

    Args:
        predicting: Give a missing reading's predicted mean and standard deviation as its innovation.
    """

    def __init__(
        self,
        problem: Problem,
        params: np.ndarray,
        setting: Setting,
        rng: np.random.Generator,
        predicting: bool = False,
    ) -> None:
        self._problem, self._params, self._kernels = problem, np.array(params, float), Kernels(problem.model)
        self._setting, self._rng, self._predicting = setting, rng, predicting

    def start(
        self, guess: Guess, observations: np.ndarray, inputs: np.ndarray | None = None
    ) -> tuple[Memory, Innovations]:
        """A Gaussian has no lumps, so what is hidden is taken from states that look alike.

        Half are met in random play under these parameters, and half anywhere under the prior.
        """
        problem, setting, shape = self._problem, self._setting, (2 + len(observations), 1)
        survey, n = problem.survey, setting.luck.shape[1]
        pools = (self._alike(pool, observations, inputs, _ALIKE) for pool in (self._played, survey.states))
        states = np.hstack([pool[:, self._rng.integers(pool.shape[1], size=n // 2)] for pool in pools])
        if not np.isnan(observations).any():
            blur = np.max(setting.noise[2:] / survey.observation_scale) * survey.state_scale[:, None]
            seen = guess.mean + blur * setting.normals[np.arange(len(states)) % _TURNS]
            seen = np.where(setting.whole[-len(states) :, None], np.round(seen), seen)
            states = np.where(problem.sensors.hidden[:, None], states, seen)
        return (states.reshape(-1, n, 1), np.zeros(1, dtype=int)), Innovations(
            np.zeros(shape), np.ones(shape)
        )

    def reset(self, observations: np.ndarray, inputs: np.ndarray | None = None) -> Memory:
        """The belief at a reset: those of the model's own starts that look most alike."""
        starts = self._problem.model.reset(under(self._params, inputs), self._setting.draws[-1])
        near = self._alike(starts, observations, inputs, _ALIKE / 4)
        return in_turn(near, starts.shape[1])[..., None], np.zeros(1, dtype=int)

    def _alike(
        self, states: np.ndarray, observations: np.ndarray, inputs: np.ndarray | None, share: float
    ) -> np.ndarray:
        """That share of the states which would be seen most like these observations, and any that tie."""
        gaps = self._problem.model.observe(states, under(self._params, inputs)) - observations
        distances = np.nansum((gaps / self._problem.survey.observation_scale[:, None]) ** 2, axis=0)
        return states[:, distances <= np.quantile(distances, share)]

    @cached_property
    def _played(self) -> np.ndarray:
        model, draws = self._problem.model, self._setting.draws[..., :_PLAYED_PATHS].copy()
        actions = random_actions(model.action_space, _PLAYED_PATHS, self._rng)[None].repeat(_TURNS, axis=0)
        visited = [model.reset(self._params, draws[-1])]
        for first, last in pairwise(_MARKS):
            visited.append(
                model.rollout(visited[-1], actions[first:last], self._params, draws[first:last]).states
            )
        return np.hstack(visited)

    def run(
        self,
        belief: Memory,
        actions: np.ndarray,
        readings: np.ndarray,
        inputs: np.ndarray | None = None,
        ways: np.ndarray | None = None,
    ) -> tuple[Memory, Innovations]:
        """`ways`, (steps, channels), has how each reading is treated, and receives it where undecided."""
        (cloud, clock), found = belief, np.zeros((len(actions), 3, readings.shape[1]))
        states = self._kernels.run(
            sift,
            len(actions),
            np.ascontiguousarray(cloud[..., 0]),
            np.ascontiguousarray(actions, float),
            self._params[None] if inputs is None else scheduled(self._params, inputs),
            self._setting,
            int(clock[0]),
            np.ascontiguousarray(readings[..., 0], float),
            np.full(readings.shape[:2], UNDECIDED) if ways is None else ways,
            found,
        )
        (first, second, ties), read = found.swapaxes(0, 1)[..., None], ~np.isnan(readings)
        # Ties are broken at random, which makes the score of a count standard normal too.
        shares = (second + self._rng.random(ties.shape) * (ties + 1)) / (states.shape[1] + 1)
        scores = special.ndtri(np.where(read, shares, 0.5).clip(_RAREST, 1 - _RAREST))
        deviations = np.exp(np.where(read, -first - (scores**2 + np.log(2 * np.pi)) / 2, 0.0))
        errors = scores * deviations
        if self._predicting:
            errors, deviations = np.where(read, errors, first), np.where(read, deviations, second)
        return (states[..., None], clock + len(actions)), Innovations(errors, deviations)

    def mean(self, belief: Memory) -> np.ndarray:
        return belief[0].mean(axis=1)
