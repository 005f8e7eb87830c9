"""Finds where a log started, by iterated fixed-point smoothing.

A log's hidden state may begin far from anywhere that random play goes. A guess that is off biases the fit,
and one wide enough to be safe makes the filter linearise over states that the system never saw. So each
pass moves the guess to the smoothed start and narrows it, though never so far that it counts as data.
"""

import numpy as np

from abc_agents.core import Guess, Innovations
from abc_agents.inference.history import History
from abc_agents.inference.likelihoods.prediction_error import PredictionError
from abc_agents.inference.likelihoods.residuals import discounts, loss
from abc_agents.inference.optimisation.linearisation import Fit
from abc_agents.inference.optimisation.scoring import Search
from abc_agents.simulation.problem import Problem

_MARGIN = 100.0  # a guess keeps this many times the smoothed variance
_NARROWEST = 1.0, 0.1, 0.01  # shares of its variance before the pass, which are tried


def needs_smoothing(problem: Problem, history: History) -> bool:
    """After a reset, or where one observation shows the state, the first guess is as good as any."""
    return bool(problem.sensors.hidden.any()) and not all(episode.from_reset for episode in history)


def smoothed_starts(likelihood: PredictionError, search: Search, fit: Fit) -> Guess:
    """A better guess for each episode, from the slopes of the innovations by the guess and by the point."""
    (mean, root), size, unknown = likelihood.guess, len(likelihood.guess.mean), len(fit.point)
    nudges = search.nudge * np.eye(size + unknown, size + unknown + 1)
    params = search.coordinates.params(fit.point[:, None] + nudges[size:])
    search.effort.spend(params.shape[1] * likelihood.steps)
    errors, deviations = likelihood.residuals(
        params, np.tile(fit.levels, (params.shape[1], 1)).T, nudges[:size]
    )
    errors = errors * (discounts(errors[..., -1] / deviations[..., -1]) / deviations[..., -1])[..., None]
    errors[..., :-1] = (errors[..., :-1] - errors[..., -1:]) / search.nudge
    doubt = np.linalg.pinv(search.profiled(fit)[0].precision / _MARGIN + np.eye(unknown), hermitian=True)

    history, edges = likelihood.history, np.cumsum([len(episode) + 1 for episode in likelihood.history])[:-1]
    offers = [Guess(mean.copy(), root.copy()) for _ in _NARROWEST]
    for i, own in enumerate(np.split(errors, edges)):
        own = own.reshape(-1, own.shape[2])
        if history[i].from_reset or not np.isfinite(own).all():
            continue
        # In the guess's own units: the share of its variance that the data removes, how the smoothed start
        # moves with the point, and how far it lies from the guess.
        removed, following, gap = np.split(own[:, :size].T @ own, [size, size + unknown], axis=1)
        values, axes = np.linalg.eigh(_MARGIN * (np.eye(size) - removed) + following @ doubt @ following.T)
        for offer, narrowest in zip(offers, _NARROWEST, strict=True):
            offer.mean[:, i] -= root[..., i] @ gap[:, 0] / max(np.linalg.norm(removed, 2), 1.0)
            offer.root[..., i] = root[..., i] @ axes * np.sqrt(values.clip(narrowest, 1.0))

    # The linearisation may be poor, so each episode takes what suits it best, be that its old guess.
    offers, losses = [likelihood.guess, *offers], []
    search.effort.spend(len(offers) * likelihood.steps)
    for offer in offers:
        found = likelihood.started_from(offer).residuals(params[:, -1:], fit.levels[:, None])
        losses.append([loss(Innovations(*own))[0] for own in np.split(np.array(found), edges, axis=1)])
    chosen, episodes = np.argmin(losses, axis=0), np.arange(len(history))
    return Guess(
        *(np.moveaxis(np.array(part)[chosen, ..., episodes], 0, -1) for part in zip(*offers, strict=True))
    )
