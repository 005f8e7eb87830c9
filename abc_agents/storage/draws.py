"""A posterior's draws by parameter name, and the signature that tells which problem they are for.

A signature is some states and what the problem made of them. It compares behaviour, because bytecode changes
with Python's version and with harmless edits. The states are saved, since rounding would make another machine
choose others. The questions in `_answers` are part of the format: with others, every saved posterior is lost.
"""

import numpy as np

from abc_agents.inference.history import History
from abc_agents.inference.particles import Particles
from abc_agents.simulation.cubature import first_guess
from abc_agents.simulation.gauges import Gauges
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import play
from abc_agents.storage import Tree
from abc_envs.spaces import random_actions

_PROBES = 96  # states of each kind; enough to meet a changed wall or goal, and small beside the draws
_BEYOND = 3.0  # how many of their usual spreads the farthest states are moved
_LEVELS = 0.1, 0.35, 0.65, 0.9  # the quantiles of the prior that are asked
_PLAYED_STEPS = 20  # of a model whose state cannot be set


def write_draws(particles: Particles, names: tuple[str, ...]) -> Tree:
    return {
        "names": names,
        "draws": particles.values,
        "weights": particles.weights,
        "best": particles.best,
        "sensor_noise": particles.sensor_noise,
        "state_noise": particles.state_noise,
        "gauges": particles.gauges and particles.gauges._asdict(),
        "diagnostics": dict(particles.diagnostics),
        "warnings": tuple(particles.warnings),
    }


def read_draws(entry: Tree | None, names: tuple[str, ...]) -> Particles | None:
    """None if they are of other parameters. Old formats have no names, and go by the signature alone."""
    if entry is None or entry["names"] not in (names, None):
        return None
    if entry["draws"].shape != (len(names), len(entry["weights"])):
        raise ValueError("the posterior's draws do not match its names and weights")
    return Particles(
        values=entry["draws"],
        weights=entry["weights"],
        best=entry["best"],
        sensor_noise=entry["sensor_noise"],
        state_noise=entry["state_noise"],
        gauges=entry.get("gauges") and Gauges(**entry["gauges"]),
        diagnostics=entry["diagnostics"],
        warnings=entry["warnings"],
    )


def write_signature(problem: Problem, history: History) -> Tree:
    """Probe where the real data went, where random play goes, and well beyond."""
    model, states = problem.model, np.zeros((0, 0))
    if model.rewindable:
        survey, rng = problem.survey, np.random.default_rng(0)
        known = survey.states[:, :_PROBES]
        states = np.hstack(
            [known, known + _BEYOND * survey.state_scale[:, None] * rng.standard_normal(known.shape)]
        )
        if history:
            seen = np.vstack([episode.observations for episode in history])
            seen = seen[rng.permutation(len(seen))[: 2 * _PROBES]].T[model.channels.measured]
            states = np.hstack([first_guess(problem, seen, from_reset=False).mean, states])
    return {"states": states, "answers": _answers(problem, states)}


def signature_fits(entry: Tree, problem: Problem) -> bool:
    """Whether `problem` behaves as the one that was signed."""
    if len(entry["states"]) != problem.model.state_size:
        return False
    saved, answers = entry["answers"], _answers(problem, entry["states"])
    return answers.shape == saved.shape and np.allclose(answers, saved, rtol=1e-6, atol=1e-12, equal_nan=True)


def _answers(problem: Problem, states: np.ndarray) -> np.ndarray:
    model, prior, rng = problem.model, problem.prior, np.random.default_rng(0)
    params = prior.quantiles(np.tile(_LEVELS, (len(prior.unknown), 1)))
    parts = [np.array([problem.horizon, problem.gamma]), params]
    if model.rewindable:
        n = states.shape[1]
        noise = rng.standard_normal((model.noise_size, n))
        outcome = model.step(states, random_actions(model.action_space, n, rng), params, noise)
        parts += [outcome.states, outcome.rewards, outcome.terminated]
        parts += [model.observe(states, params), model.reset(params, noise[:, : len(_LEVELS)])]
    else:
        latest: list[np.ndarray] = []  # an episode that has ended repeats its last step
        for steps in play(model, RandomPolicy(model.action_space), params, _PLAYED_STEPS, rng):
            latest = [part.copy() for part in latest or steps[2:]]
            for kept, part in zip(latest, steps[2:], strict=True):
                kept[..., steps.labels] = part
            live = np.isin(np.arange(len(_LEVELS)), steps.labels)
            parts += [*latest[:-1], latest[-1] & live, live]
    return np.concatenate([np.ravel(part) for part in parts], dtype=float)
