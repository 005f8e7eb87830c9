"""How wide a 90% interval should be, worked out with the noise model that the agent is not told."""

import numpy as np

from abc_envs.compiled import Batch
from benchmarks.inference.regimes import Episode, Regime


def exact_widths(regime: Regime, truth: dict[str, float], episodes: list[Episode]) -> np.ndarray:
    """For g and m under torque noise with exact sensors: the likelihood on a grid.

    Steps that come near the speed limit are left out, since their noise is clipped.
    """
    ((seen, actions, *_),) = episodes
    sine, torque, change = seen[:-1, 1], actions[:, 0], np.diff(seen[:, 2]) / truth["dt"]
    free = (np.abs(seen[1:, 2]) < 7.99) & (np.abs(seen[:-1, 2]) < 7.0)
    data = np.array([change, 1.5 * sine, 3.0 * torque], dtype=float)[:, free]
    moments = data @ data.T

    g, m, sd = grid = np.ix_(np.geomspace(5, 20, 900), np.geomspace(0.5, 2, 250), np.geomspace(0.1, 1, 24))
    terms = (1.0, -g, -1.0 / m)
    squares = sum(moments[i, j] * terms[i] * terms[j] for i in range(3) for j in range(3))
    log_likelihood = -0.5 * squares * (m / (3 * sd)) ** 2 - free.sum() * np.log(sd / m)
    mass = np.exp(log_likelihood - log_likelihood.max())
    widths = []
    for values, others in zip(grid, [(1, 2), (0, 2)], strict=False):
        cumulative = np.cumsum(mass.sum(axis=others)) / mass.sum()
        widths.append(np.ptp(np.interp([0.05, 0.95], cumulative, values.ravel())))
    return np.array(widths)


def linearised_widths(regime: Regime, truth: dict[str, float], episodes: list[Episode]) -> np.ndarray:
    """Under sensor noise alone: the posterior linearised at the truth, with each start state unknown."""
    batch, rng = Batch(regime.simulator), np.random.default_rng(0)
    params, names = np.array(list(truth.values()))[:, None], list(truth)
    rows, size, nudge = [names.index(name) for name in regime.scored], batch.state_size, 1e-8
    start_sd = batch.reset(params, rng.standard_normal((batch.noise_size, 4000))).std(axis=1)
    prior_sd = np.array([regime.simulator.prior[name].std() for name in regime.scored])

    precision = np.diag(prior_sd**-2.0)
    for _, actions, *_, start in episodes:
        nudged = np.repeat(params, 1 + len(rows) + size, axis=1)
        nudged[rows, 1 + np.arange(len(rows))] += nudge
        states = start[:, None] + nudge * np.eye(size, nudged.shape[1], 1 + len(rows))
        seen = [batch.observe(states, nudged)]
        for action in actions:
            states = batch.step(states, np.reshape(action, (-1, 1)), nudged).states
            seen.append(batch.observe(states, nudged))
        stacked = np.vstack(seen)
        jacobian = (stacked[:, 1:] - stacked[:, :1]) / (nudge * regime.sensor_noise)
        start_prior = np.c_[np.zeros((size, len(rows))), np.diag(1 / start_sd)]
        # The start state is integrated out by putting its columns first in a QR factorisation.
        root = np.linalg.qr(np.roll(np.vstack([jacobian, start_prior]), size, axis=1)).R[size:, size:]
        precision += root.T @ root
    return 2 * 1.645 * np.sqrt(np.diag(np.linalg.inv(precision)))


REFERENCES = {
    "Torque noise": exact_widths,
    "Feedback policy, torque noise": exact_widths,
    "Sensor noise": linearised_widths,
    "Hidden, noisy": linearised_widths,
    "CartPole, sensor noise": linearised_widths,
}
