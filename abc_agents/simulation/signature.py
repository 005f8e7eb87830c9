"""Tells whether a saved posterior or plan is for the problem at hand.

It compares behaviour, because bytecode changes with Python's version and with harmless edits. The
questions are saved with the answers, since rounding would make another machine ask different ones.
"""

from dataclasses import dataclass

import numpy as np

from abc_agents.codec import saveable
from abc_agents.simulation.episodes import play
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_envs.spaces import random_actions


@saveable
@dataclass(frozen=True, eq=False)
class Signature:
    """Some states, (state size, n), and what a problem made of them."""

    states: np.ndarray
    answers: np.ndarray

    def fits(self, problem: Problem) -> bool:
        if len(self.states) != problem.model.state_size:
            return False
        answers = _answers(problem, self.states)
        return answers.shape == self.answers.shape and np.allclose(answers, self.answers, 1e-6, 1e-12, True)


def signature(problem: Problem, observations: np.ndarray) -> Signature:
    """Probe where the real data, (observation size, n), went, where random play goes, and well beyond."""
    states = np.zeros((0, 0))
    if problem.model.rewindable:
        survey, rng = problem.survey, np.random.default_rng(0)
        seen = observations[:, rng.permutation(observations.shape[1])[:192]]
        known = survey.states[:, :96]
        beyond = known + 3 * survey.state_scale[:, None] * rng.standard_normal(known.shape)
        real = [problem.sensors.invert(seen, problem.prior.median[:, None])] if seen.size else []
        states = np.hstack([*real, known, beyond])
    return Signature(states, _answers(problem, states))


def _answers(problem: Problem, states: np.ndarray) -> np.ndarray:
    model, prior, rng = problem.model, problem.prior, np.random.default_rng(0)
    params = prior.quantiles(np.tile([0.1, 0.35, 0.65, 0.9], (len(prior.unknown), 1)))
    parts = [np.array([problem.horizon, problem.gamma]), params]
    if model.rewindable:
        n = states.shape[1]
        noise = rng.standard_normal((model.noise_size, n))
        parts += model.step(states, random_actions(model.action_space, n, rng), params, noise)
        parts += [model.observe(states, params), model.reset(params, noise[:, :4])]
    else:
        parts += (
            part
            for moment in play(model, RandomPolicy(model.action_space), params, 20, rng)
            for part in moment
        )
    return np.concatenate([np.ravel(part) for part in parts], dtype=float)
