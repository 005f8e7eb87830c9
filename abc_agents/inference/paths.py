"""Samples of a log's missing readings: filter up to each gap, and simulate through it."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from abc_agents.core import Guess, Memory
from abc_agents.inference.gauging import without_stale
from abc_agents.inference.history import Episode, History, thinned
from abc_agents.inference.likelihoods.noise import LEAST_DITHER, PRECISION
from abc_agents.inference.likelihoods.prediction_error import first_guesses
from abc_agents.inference.particles import Particles
from abc_agents.simulation.cubature import CubatureFilter, Noise
from abc_agents.simulation.kalman import OUTLIER, PREDICTIONS
from abc_agents.simulation.kernels import free_run
from abc_agents.simulation.particle_filter import ParticleFilter, random_numbers
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import in_turn, scheduled, under

_SHORT_GAP = 4  # rows, through which the filter's own predictions serve
_CHUNK = 1000  # rows at a time, to bound memory
_FILTER_PARTICLES = 256
_SCALING_STEPS, _SCALINGS = 200, 2  # real steps on which each draw's step errors are sized, and passes


class Predictor:
    """Samples of what the sensors would show, before any rounding or clipping."""

    def __init__(
        self, problem: Problem, particles: Particles, params: np.ndarray, paths: int, rng: np.random.Generator
    ) -> None:
        self._problem, self._params, self._paths, self._rng = problem, params, paths, rng
        survey, lanes = problem.survey, params.shape[1]
        sensors, state = (
            np.zeros_like(scale) if noise is None else noise
            for noise, scale in (
                (particles.sensor_noise, survey.observation_scale),
                (particles.state_noise, survey.state_scale),
            )
        )
        # Where forecasts were fitted, step errors have a pattern, and adding them as noise would only blur.
        self._sensors, self._kicked = (
            sensors,
            state.any() and not particles.diagnostics.get("forecast_horizon"),
        )
        self._step_errors = state[:, None].repeat(lanes, axis=1)
        self._counting = bool(particles.diagnostics.get("filter_particles"))
        self._filters: list[Any]
        if self._counting:
            setting = random_numbers(problem, _FILTER_PARTICLES, rng)._replace(noise=np.r_[0.0, 0.0, sensors])
            self._filters = [
                ParticleFilter(problem, each[:, None], setting, rng, predicting=True) for each in params.T
            ]
        else:
            self._filters = [self._cubature()]
        self._lanes = lanes // len(self._filters)

    def _cubature(self) -> CubatureFilter:
        survey, gauges = self._problem.survey, self._problem.gauges
        least = np.maximum(PRECISION * survey.observation_scale, LEAST_DITHER * gauges.step)
        sensors = np.maximum(self._sensors, least)[:, None].repeat(self._params.shape[1], axis=1)
        state = np.maximum(self._step_errors, PRECISION**2 * survey.state_scale[:, None])
        return CubatureFilter(self._problem, self._params, Noise(sensors, state), PREDICTIONS)

    def size_step_errors(self, history: History) -> None:
        """Scale each draw's step errors so that the real steps surprise it as much as they should.

        They were fitted under the best parameters. Under others, a hidden variable may be in other units.
        """
        history = thinned(history, _SCALING_STEPS)
        for _ in range(_SCALINGS if self._kicked and history else 0):
            scores = []
            for episode in history:
                _, errors, deviations = self.follow(episode, self.start(episode), 0, len(episode))
                scores.append((errors / deviations)[~np.isnan(episode.observations[1:])])
            squares = np.mean(np.minimum(np.vstack(scores) ** 2, OUTLIER**2), axis=0)
            self._step_errors = self._step_errors * np.sqrt(np.nan_to_num(squares, nan=1.0))
            self._filters = [self._cubature()]

    def samples(self, episode: Episode) -> Iterator[tuple[slice, np.ndarray]]:
        """Spans of rows that have missing readings, and samples for those, (rows, channels, paths)."""
        (fresh,), missing = without_stale(self._problem.gauges, [episode]), np.isnan(episode.observations)
        beliefs = self.start(fresh)
        if missing[0].any():
            states = self._states(beliefs)
            seen = self._problem.model.observe(states, under(self._params, _inputs(episode, 0)))
            yield slice(0, 1), self._sensed(seen[None])
        for first, last, simulated in spans(missing):
            if simulated:
                yield from self.simulate(episode, beliefs, first, last)
            if last < len(episode) or not simulated:
                beliefs, means, sds = self.follow(fresh, beliefs, first, last)
            if not simulated and missing[first + 1 : last + 1].any():
                means, sds = (np.tile(each, self._paths // each.shape[2]) for each in (means, sds))
                yield slice(first + 1, last + 1), means + sds * self._rng.standard_normal(means.shape)

    def start(self, episode: Episode) -> list[Memory]:
        guess = Guess(
            *(part.repeat(self._lanes, axis=-1) for part in first_guesses(self._problem, [episode]))
        )
        first = episode.observations[0][:, None].repeat(self._lanes, axis=1)
        if self._counting and episode.from_reset:
            return [each.reset(first, _inputs(episode, 0)) for each in self._filters]
        return [each.start(guess, first, _inputs(episode, 0))[0] for each in self._filters]

    def follow(
        self, episode: Episode, beliefs: list[Memory], first: int, last: int
    ) -> tuple[list[Memory], np.ndarray, np.ndarray]:
        """The beliefs at row `last`, and the means and deviations of missing readings after row `first`."""
        readings = np.c_[np.full((last - first, 2), np.nan), episode.observations[first + 1 : last + 1]]
        arguments = episode.actions[first:last, :, None], readings[..., None].repeat(self._lanes, axis=2)
        inputs = _inputs(episode, slice(first, last + 1))
        runs = [
            each.run(belief, *arguments, inputs) for each, belief in zip(self._filters, beliefs, strict=True)
        ]
        means, sds = (np.concatenate([found[part][:, 2:] for _, found in runs], axis=2) for part in range(2))
        return [belief for belief, _ in runs], means, sds

    def simulate(
        self, episode: Episode, beliefs: list[Memory], first: int, last: int
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Like `samples` for the rows after `first`, with no regard for any readings in them."""
        model, rng, states = self._problem.model, self._rng, self._states(beliefs)
        for start, stop in pairwise([*range(first, last, _CHUNK), last]):
            inputs = _inputs(episode, slice(start, stop + 1))
            params = self._params[None] if inputs is None else scheduled(self._params, inputs)
            steps, sizes = stop - start, in_turn(self._step_errors, self._paths)
            kicks = sizes * rng.standard_normal((steps, *states.shape)) if self._kicked else None
            noise = rng.standard_normal((steps, model.noise_size, self._paths)) if model.noisy_steps else None
            seen, states = free_run(model, states, episode.actions[start:stop, :, None], params, kicks, noise)
            yield slice(start + 1, stop + 1), self._sensed(seen[1:])

    def _states(self, beliefs: list[Memory]) -> np.ndarray:
        """A state for each path. Path `i` is under parameter set `i % draws`."""
        cloud = np.concatenate([belief[0] for belief in beliefs], axis=2)
        (size, points, lanes), each = cloud.shape, self._paths // cloud.shape[2]
        if self._counting:
            return cloud[:, self._rng.integers(points, size=each)].reshape(size, -1)
        mixtures = self._rng.standard_normal((points, each, lanes)) / np.sqrt(points)
        mean = cloud.mean(axis=1, keepdims=True)
        return (mean + np.einsum("spl,pel->sel", cloud - mean, mixtures)).reshape(size, -1)

    def _sensed(self, seen: np.ndarray) -> np.ndarray:
        sd = self._sensors[:, None] * np.hypot(1.0, self._problem.gauges.growth[:, None] * seen)
        return seen + sd * mirrored(self._rng, seen.shape)


def _inputs(episode: Episode, rows: int | slice) -> np.ndarray | None:
    return None if episode.inputs is None else episode.inputs[rows][..., None]


def mirrored(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Standard-normal draws that leave the mean over the last axis as it is."""
    half = rng.standard_normal((*shape[:-1], shape[-1] // 2))
    return np.concatenate([half, -half], axis=-1)


def spans(missing: np.ndarray) -> Iterator[tuple[int, int, bool]]:
    """Steps from one row to another, and whether they are a long gap with no reading at all."""
    edges = np.flatnonzero(np.diff(np.r_[False, missing[1:].all(axis=1), False])).reshape(-1, 2)
    end, done = int(np.flatnonzero(missing.any(axis=1)).max(initial=0)), 0
    for first, last in [
        *(gap for gap in edges.tolist() if gap[1] - gap[0] > _SHORT_GAP or gap[1] == end),
        (end, end),
    ]:
        yield from ((start, stop, False) for start, stop in pairwise([*range(done, first, _CHUNK), first]))
        if last > first:
            yield first, last, True
        done = last
