"""Makes the weights of new levers for the default pool: at random, or near some parents.

It works in standard units, in which every input has unit spread, so the observation's own units do not
matter. Weights have shape (outputs, inputs + 1), with the bias last.
"""

import math

import numpy as np
from gymnasium import spaces

from abc_agents.bandit.linear_pool import LinearPool


def random_weights(pool: LinearPool, rng: np.random.Generator) -> np.ndarray:
    """A lever that owes nothing to the others. The draw leans towards simple controllers."""
    weights = rng.standard_normal(pool.weights.shape[1:])
    if isinstance(pool.observation_space, spaces.Discrete):  # a table, whose entries are unrelated
        weights[:, -1] = 0.0
        return weights
    gains, bias = weights[:, :-1], weights[:, -1]
    if pool.constants:
        if rng.random() < 0.7:  # discrete actions are often the settings of one control, in order
            weights[:] = np.outer(np.linspace(-1.0, 1.0, len(weights)), weights[0])
    elif rng.random() < 0.5:  # a constant action
        gains[:] = 0.0
        return weights / 2
    else:
        gains *= math.exp(rng.uniform(-1.0, 1.5))
    gains *= _attention(gains.shape[1], 2.0, rng)
    bias *= 0.3 if rng.random() < 0.25 else 0.0
    return weights


def offspring(pool: LinearPool, parents: list[int], rng: np.random.Generator) -> np.ndarray:
    """The parents' average, which cancels some of their luck, moved by a step of random size."""
    weights = pool.standard_weights(parents)
    rows = math.sqrt(len(weights))
    if pool.constants:  # only the order of the outputs matters, so keep their size at one
        weights -= weights.mean(axis=0)
        weights *= rows / (_norm(weights) or 1.0)
    gain, bias = _norm(weights[:, :-1]) / rows, _norm(weights[:, -1]) / rows
    step = rng.standard_normal(weights.shape) * 0.1 * 7.0 ** rng.random()
    # Each part moves in proportion to its size, so that a line of constant actions, or of controllers
    # without a bias, searches few dimensions. The small terms let it change its kind.
    step[:, :-1] *= (3.0 * gain + 0.1) * _attention(weights.shape[1] - 1, 1.0, rng)
    step[:, -1] *= min(1.0, 2.0 * bias + (0.3 if gain < 0.3 else 0.02))
    return weights + step


def _attention(inputs: int, unevenness: float, rng: np.random.Generator) -> np.ndarray:
    """A vector of length one that favours a few inputs, as many good controllers do."""
    attention = np.exp(unevenness * rng.standard_normal(inputs))
    return attention / _norm(attention)


def _norm(values: np.ndarray) -> float:
    return math.sqrt(np.vdot(values, values))
