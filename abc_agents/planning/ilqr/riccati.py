"""A linear-quadratic picture of a model near a path, and the feedback that is optimal in that picture.

This is the backward half of iterative LQR with limited actions (Tassa, Mansard and Todorov, 2014).
"""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from abc_agents.planning.scales import Scales
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import checked
from abc_agents.simulation.rows import wrap_angles
from abc_envs.compiled import cached_njit
from abc_envs.spaces import action_bounds

_NUDGE = 0.01  # of each variable's scale; wide enough to round off kinks, such as that of `abs`
_SECANT = 0.4
_CURVATURE_BUDGET = 8000  # about twice the model steps to spend on second derivatives
_DESCENT_ROUNDS = 16


class Expansion(NamedTuple):
    """Derivatives at each step by z, which is the state and then the action, in units of `units`."""

    dynamics: np.ndarray  # (steps, state size, z size)
    drift: np.ndarray  # (steps, state size), where the step leads less where the path goes next
    slope: np.ndarray  # (steps, z size), of the cost, which is minus the reward
    curvature: np.ndarray  # (steps, z size, z size), of the cost; never negative
    room: np.ndarray  # (2, steps, action size), the least and the most that can be added to the action
    units: np.ndarray  # (z size,)

    def repeated(self, steps: int) -> Expansion:
        """An expansion of one step, held for many."""
        held = [np.repeat(part, steps, axis=0) for part in self[:4]]
        return Expansion._make([*held, np.repeat(self.room, steps, axis=1), self.units])


def expand(
    problem: Problem, params: np.ndarray, scales: Scales, states: np.ndarray, actions: np.ndarray
) -> Expansion:
    """Finite differences along `states`, (steps + 1, state size), and `actions`, (steps, action size)."""
    model, (steps, m), n = problem.model, actions.shape, states.shape[1]
    low, high = (bound[:, 0] for bound in action_bounds(model.action_space))
    units = np.concatenate([scales.typical, np.where(high > low, (high - low) / 2, 1.0)])
    # A clock is never nudged: no action can change it, and rewards often jump with it.
    shares = np.repeat([_NUDGE, 1.0 if isinstance(model.action_space, spaces.Discrete) else _NUDGE], [n, m])
    nudges = np.diag(shares * units * np.concatenate([scales.moved | scales.constant, high > low]))
    # Models clip their actions, so derivatives are taken just inside the limits.
    margin = np.diag(nudges)[n:]
    inside = np.clip(actions, low + margin, high - margin)
    points = np.hstack([states[:-1], inside]).T

    def probe(times: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = (points[:, times, None] + offsets[:, None]).reshape(n + m, -1)
        after, rewards, _ = checked(model.step(z[:n], z[n:].clip(low[:, None], high[:, None]), params))
        after = np.where(np.isnan(rewards), np.nan, after)
        return after.reshape(n, len(times), -1), -rewards.reshape(len(times), -1)

    after, costs = probe(np.arange(steps), np.hstack([nudges, -nudges, np.zeros((n + m, 1))]))
    up, down, centre = slice(0, n + m), slice(n + m, -1), costs[:, -1:]
    dynamics = wrap_angles(after[:, :, up] - after[:, :, down], model.periodic).transpose(1, 0, 2)
    dynamics = dynamics / (2 * shares * units[:n, None])
    # In a dead zone a nudge does nothing. A secant across it shows the way out.
    if (numb := ~dynamics.any(axis=1) & nudges.any(axis=0)).any():
        columns = np.flatnonzero(numb.any(axis=0))
        wide = _SECANT / _NUDGE * nudges[:, columns]
        higher, lower = np.split(probe(np.arange(steps), np.hstack([wide, -wide]))[0], 2, axis=2)
        secants = wrap_angles(higher - lower, model.periodic).transpose(1, 0, 2) / (
            2 * _SECANT * units[:n, None]
        )
        dynamics[:, :, columns] = np.where(numb[:, None, columns], secants, dynamics[:, :, columns])
    drift = wrap_angles(after[:, :, -1] - states[1:].T, model.periodic).T / units[:n]
    slope = (costs[:, up] - costs[:, down]) / (2 * _NUDGE)
    # Where a nudge breaks the model, nothing is known, and the forward pass has to find the way.
    dynamics, drift, slope = (np.where(np.isnan(part), 0.0, part) for part in (dynamics, drift, slope))

    # Second derivatives cost the square of the size, so a large system shares them between steps.
    stride = -(-steps * (n + m) ** 2 // _CURVATURE_BUDGET)
    times = np.minimum(np.arange(0, steps, stride) + stride // 2, steps - 1)
    shared = np.arange(steps) // stride
    if stride > 1:  # the last step may pay a final reward, so it has its own
        times = np.append(np.minimum(times, max(steps - 2, 0)), steps - 1)
        shared[-1] = len(times) - 1
    rows, columns = np.tril_indices(n + m, -1)
    rises = (costs - centre)[times]
    lower = (rises[:, up] + rises[:, down])[:, None] * np.eye(n + m)
    pairs = probe(times, nudges[:, rows] + nudges[:, columns])[1] - centre[times]
    lower[:, rows, columns] = pairs - rises[:, rows] - rises[:, columns]
    values, vectors = np.linalg.eigh(np.where(np.isnan(lower), 0.0, lower) / _NUDGE**2)
    curvature = ((vectors * np.maximum(values, 0.0)[:, None]) @ vectors.transpose(0, 2, 1))[shared]

    room = np.array([low - actions, high - actions]) / units[n:]
    return Expansion(dynamics, drift, slope, curvature, room, units)


def optimal_feedback(expansion: Expansion, gamma: float, damping: float) -> tuple[np.ndarray, np.ndarray]:
    """Changes to the actions, (steps, action size), and gains, (steps, action size, state size).

    Args:
        expansion: The picture.
        gamma: The discount.
        damping: A cost for changing an action, relative to the size of the cost's own derivatives.
    """
    dynamics, drift, slope, curvature, room, units = map(np.ascontiguousarray, expansion)
    steps, n, total = dynamics.shape
    size = (np.abs(slope).sum() + np.trace(curvature, axis1=1, axis2=2).sum()) / steps or 1.0
    law = np.zeros((steps, total - n, n + 1))
    _backward(dynamics, drift, slope, curvature, room, gamma, damping * size, law)
    law = np.where(np.isfinite(law), law, 0.0) * units[n:, None]
    return law[:, :, n], law[:, :, :n] / units[:n]


@cached_njit(error_model="numpy", fastmath={"contract", "reassoc"})
def _backward(
    dynamics: np.ndarray,
    drift: np.ndarray,
    slope: np.ndarray,
    curvature: np.ndarray,
    room: np.ndarray,
    gamma: float,
    damping: float,
    law: np.ndarray,
) -> None:
    """The Riccati recursion. Each quadratic is a matrix whose last column is its linear part."""
    steps, n, total = dynamics.shape
    value, pushed = np.zeros((n, n + 1)), np.zeros((n, total + 1))
    q, system = np.zeros((total, total + 1)), np.zeros((total - n, total + 1))
    for t in range(steps - 1, -1, -1):
        for i in range(n):
            for k in range(total):
                pushed[i, k] = 0.0
            pushed[i, total] = value[i, n]
            for j in range(n):
                weight = 0.5 * (value[i, j] + value[j, i])  # or rounding errors would grow
                pushed[i, total] += weight * drift[t, j]
                for k in range(total):
                    pushed[i, k] += weight * dynamics[t, j, k]
        for i in range(total):
            for k in range(total):
                q[i, k] = curvature[t, i, k]
            q[i, i] += damping * (i >= n)
            q[i, total] = slope[t, i]
            for j in range(n):
                weight = gamma * dynamics[t, j, i]
                for k in range(total + 1):
                    q[i, k] += weight * pushed[j, k]
        _minimise(q, room[0, t], room[1, t], system, law[t])
        for i in range(n):
            for j in range(n + 1):
                value[i, j] = q[i, j if j < n else total]
                for a in range(total - n):
                    value[i, j] += q[i, n + a] * law[t, a, j]


@cached_njit(error_model="numpy")
def _minimise(q: np.ndarray, low: np.ndarray, high: np.ndarray, system: np.ndarray, law: np.ndarray) -> None:
    """`law` gets the gains and then the action that minimise `q`. An action at its limit has no gain."""
    m, total = len(law), len(q)
    n = total - m
    for _ in range(_DESCENT_ROUNDS):  # coordinate descent, only to learn which limits bind
        for a in range(m):
            pull = q[n + a, total]
            for b in range(m):
                pull += q[n + a, n + b] * law[b, n]
            wanted = law[a, n] - pull / q[n + a, n + a]
            law[a, n] = low[a] if wanted < low[a] else high[a] if wanted > high[a] else wanted
    for a in range(m):
        free = low[a] < law[a, n] < high[a]
        for k in range(total + 1):
            system[a, k] = q[n + a, k] if free else 0.0
        if not free:
            system[a, n + a], system[a, total] = 1.0, -law[a, n]
    for a in range(m):  # Gauss-Jordan elimination; a positive definite matrix needs no pivoting
        for b in range(m):
            factor = system[b, n + a] / system[a, n + a] if b != a else 0.0
            for k in range(total + 1):
                system[b, k] -= factor * system[a, k]
    for a in range(m):
        for j in range(n + 1):
            law[a, j] = -system[a, j if j < n else total] / system[a, n + a]
