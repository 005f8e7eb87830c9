"""Makes the weights of new levers for the default pool: at random, or near some parents.

It works in standard units, in which every input has unit spread, so the observation's own units do not
matter. Weights have shape (outputs, inputs + 1), with the bias last.
"""

import math

import numpy as np
from gymnasium import spaces

from abc_agents.bandit.linear_pool import LinearPool

# How often a random lever is of each simple kind. Each is common enough to turn up within a dozen births.
_ORDERED, _CONSTANT, _BIASED = 0.7, 0.5, 0.25
_LOG_GAINS = -1.0, 1.5  # from gentle control of a Box to bang-bang
_SMALL_BIAS = 0.3  # shifts the switching point by less than the inputs vary
_NEW_FOCUS, _STEP_FOCUS = 2.0, 1.0  # how unevenly a new lever, and a step from a parent, weigh the inputs
_LEAST_STEP, _STEP_RANGE = 0.1, 7.0  # log-uniform, so that some steps refine and some leap
# A part's step is a multiple of its size, plus a floor that lets a lever change its kind. A lever with
# hardly any gain has only its bias to search, so there the floor is higher.
_GAIN_STEP, _GAIN_FLOOR = 3.0, 0.1
_BIAS_STEP, _BIAS_FLOOR, _WEAK_GAIN = 2.0, 0.02, 0.3


def random_weights(pool: LinearPool, rng: np.random.Generator) -> np.ndarray:
    """A lever that owes nothing to the others. The draw leans towards simple controllers."""
    weights = rng.standard_normal(pool.weights.shape[1:])
    if isinstance(pool.observation_space, spaces.Discrete):  # a table, whose entries are unrelated
        weights[:, -1] = 0.0
        return weights
    gains, bias = weights[:, :-1], weights[:, -1]
    if pool.constants:
        if rng.random() < _ORDERED:  # discrete actions are often the settings of one control, in order
            weights[:] = np.outer(np.linspace(-1.0, 1.0, len(weights)), weights[0])
    elif rng.random() < _CONSTANT:  # a constant action
        gains[:] = 0.0
        return weights / 2
    else:
        gains *= math.exp(rng.uniform(*_LOG_GAINS))
    gains *= _attention(gains.shape[1], _NEW_FOCUS, rng)
    bias *= _SMALL_BIAS if rng.random() < _BIASED else 0.0
    return weights


def offspring(pool: LinearPool, parents: list[int], rng: np.random.Generator) -> np.ndarray:
    """The parents' average, which cancels some of their luck, moved by a step of random size."""
    weights = pool.standard_weights(parents)
    rows = math.sqrt(len(weights))
    if pool.constants:  # only the order of the outputs matters, so keep their size at one
        weights -= weights.mean(axis=0)
        weights *= rows / (_norm(weights) or 1.0)
    gain, bias = _norm(weights[:, :-1]) / rows, _norm(weights[:, -1]) / rows
    step = rng.standard_normal(weights.shape) * _LEAST_STEP * _STEP_RANGE ** rng.random()
    # Each part moves in proportion to its size, so that a line of constant actions, or of controllers
    # without a bias, searches few dimensions.
    step[:, :-1] *= (_GAIN_STEP * gain + _GAIN_FLOOR) * _attention(weights.shape[1] - 1, _STEP_FOCUS, rng)
    step[:, -1] *= min(1.0, _BIAS_STEP * bias + (_SMALL_BIAS if gain < _WEAK_GAIN else _BIAS_FLOOR))
    return weights + step


def _attention(inputs: int, unevenness: float, rng: np.random.Generator) -> np.ndarray:
    """A vector of length one that favours a few inputs, as many good controllers do."""
    attention = np.exp(unevenness * rng.standard_normal(inputs))
    return attention / _norm(attention)


def _norm(values: np.ndarray) -> float:
    return math.sqrt(np.vdot(values, values))
