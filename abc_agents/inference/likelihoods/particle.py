"""The likelihood that a particle filter estimates. Each estimate has noise of its own."""

import numpy as np

from abc_agents.core import Guess, Innovations
from abc_agents.inference.history import History
from abc_agents.inference.likelihoods.prediction_error import first_guesses
from abc_agents.inference.likelihoods.residuals import ENDING, OBSERVED, readings
from abc_agents.simulation.particle_filter import ParticleFilter, random_numbers
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.sifting import MATCHED, UNDECIDED

_DECIDING = 1536  # particles at least, so that rare counts are seen to be possible


class ParticleLikelihood:
    """Runs the filter through each episode, for one parameter set at a time."""

    def __init__(self, problem: Problem, history: History, particles: int, rng: np.random.Generator) -> None:
        self.history, self._problem, self.particles, self._rng = history, problem, particles, rng
        self._readings = [readings(episode)[..., None] for episode in history]
        self._guess = first_guesses(problem, history)
        self._ways = [np.full((len(each) - 1, each.shape[1]), UNDECIDED) for each in self._readings]
        self._setting = random_numbers(problem, particles, rng)

    def decide(self, params: np.ndarray, noise: np.ndarray) -> None:
        """Settle which readings are matched and which weighed, under parameters that fit well."""
        for ways in self._ways:
            ways[:] = UNDECIDED
        self._setting = random_numbers(self._problem, max(_DECIDING, self.particles), self._rng)
        self.residuals(params, noise)
        self.redraw()

    def redraw(self) -> None:
        """Take new random numbers."""
        self._setting = random_numbers(self._problem, self.particles, self._rng)

    def shares(self) -> np.ndarray:
        """Of the reward's and each sensor's readings, the share that are whole numbers or were matched."""
        actual, ways = np.vstack([each[1:, :, 0] for each in self._readings]), np.vstack(self._ways)
        read = ~np.isnan(actual)
        inexact = read & (ways != MATCHED) & (actual != np.round(actual))
        return np.delete(1 - inexact.sum(axis=0) / np.maximum(read.sum(axis=0), 1), ENDING)

    def residuals(self, params: np.ndarray, noise: np.ndarray) -> Innovations:
        """For parameters, (parameters,), and the reward's and the sensors' noise: (times, channels, 1)."""
        setting = self._setting._replace(noise=np.insert(noise, ENDING, 0.0))
        tracker, parts = ParticleFilter(self._problem, params[:, None], setting, self._rng), []
        for i, (episode, actual) in enumerate(zip(self.history, self._readings, strict=True)):
            inputs = None if episode.inputs is None else episode.inputs[..., None]
            first = actual[0, OBSERVED], None if inputs is None else inputs[0]
            if episode.from_reset and not self._problem.sensors.complete:
                cloud, _ = tracker.reset(*first)
            else:
                (cloud, _), _ = tracker.start(Guess(*(part[..., i : i + 1] for part in self._guess)), *first)
            belief = cloud, self._rng.integers(len(setting.draws), size=1)
            found = tracker.run(belief, episode.actions[..., None], actual[1:], inputs, self._ways[i])[1]
            parts += [(np.zeros_like(actual[:1]), np.ones_like(actual[:1])), found]
        return Innovations(*map(np.concatenate, zip(*parts, strict=True)))
