"""What a model's observations tell of its state, found by probing `observe`."""

import numpy as np

from abc_agents.core import Model
from abc_agents.simulation.rows import in_turn, spread, wrap_angles
from abc_agents.simulation.survey import Survey
from abc_envs.prior import Prior
from abc_envs.spaces import random_actions

_NUDGE = 1e-4  # in units of the state's scale; large enough for observations in float32
_CLOSE, _SINGLE, _DIRECT = 1e-3, 1e-6, 1e-3
_FLAT = 5e-3  # of the state's scale: a stretch over which a reading that still responds would change


class Sensors:
    """Inverts `observe`, as far as it can be inverted.

    Attributes:
        angle_channels: The observed channels that are angles, and so may jump by a full turn.
        hidden: For each row of the state, whether one observation leaves it open.
        complete: Whether one exact observation gives all that matters of the state, given the parameters.
        complete_in_range: The same for an observation that is not `saturated`.
        calibrated: Whether `observe` is free of unknown parameters.
    """

    def __init__(self, model: Model, prior: Prior, survey: Survey) -> None:
        self._model, self._median = model, prior.median[:, None]
        params, rng = self._median, np.random.default_rng(0)
        self._state_scale = survey.state_scale[:, None]
        self._scale = _observation_scale(model, params, survey, rng)[:, None]
        self._nudges = (_NUDGE * self._state_scale * np.eye(model.state_size, model.state_size + 1))[
            ..., None
        ]

        probes, self._bank = np.array_split(survey.states, [min(64, survey.states.shape[1] // 4)], axis=1)
        self._bank = self._bank[:, :512]
        seen, bank_seen = model.observe(probes, params), model.observe(self._bank, params) / self._scale
        flat = self._flat(probes, np.arange(model.state_size))
        self._responsive = np.flatnonzero(flat.mean(axis=1) < 0.5)  # so not a hidden or a rounded row
        in_range, usable = ~flat[self._responsive].any(axis=0), np.isfinite(bank_seen).all(axis=0)
        if not in_range.all() and (sloped := usable & ~self.saturated(self._bank)).any():
            usable = sloped  # from a flat stretch, the search would find no way back
        self._bank, self._bank_seen = self._bank[:, usable], bank_seen[:, usable]
        self._bank_norms = 0.5 * (self._bank_seen**2).sum(axis=0)

        self.angle_channels = tuple(
            channel
            for channel, values in enumerate(seen)
            if any(np.cos(values - probes[row]).min() > 1 - 1e-9 for row in model.periodic)
        )
        # A channel that is a state variable outweighs those derived from it, which may lag, as MuJoCo's do.
        copies = np.isclose(seen[:, None], probes, rtol=_SINGLE, atol=0).all(axis=2).any(axis=1)
        self._units = self._scale * np.where(copies, _DIRECT, 1.0)[:, None]
        drawn = prior.sample(4, rng)
        self.calibrated = not (np.abs(model.observe(probes, drawn) - seen) > 1e-9 * self._scale).any()
        inferred = self.invert(seen, params)
        error = np.abs(wrap_angles(inferred - probes, model.periodic)) / self._state_scale
        self.hidden = np.mean(error < _CLOSE, axis=1) < 0.9
        self.complete = self.complete_in_range = not self.hidden.any()
        if not self.complete:  # what is hidden may not matter, like a walker's position along its track
            actions = random_actions(model.action_space, probes.shape[1], rng)
            true, guessed = (model.step(states, actions, params) for states in (probes, inferred))
            miss = (model.observe(true.states, params) - model.observe(guessed.states, params)) / self._scale
            miss = np.vstack([miss, (true.rewards - guessed.rewards) / survey.reward_scale])
            enough = (np.abs(miss) < 1e-5).all(axis=0)
            self.complete = bool(enough.mean() > 0.9)
            self.complete_in_range = self.complete or bool(enough[in_range].sum() > 0.9 * in_range.sum())

    def saturated(self, states: np.ndarray) -> np.ndarray:
        """For each column, whether `observe` is at a limit, beyond which a row could move unseen."""
        return np.asarray(self._flat(states, self._responsive).any(axis=0))

    def _flat(self, states: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For each of these rows and each column, whether the observation ignores it just above or below."""
        flat = np.zeros((len(rows), states.shape[1]), dtype=bool)
        if self._model.observes_state:
            return flat
        for each, nudge in zip(flat, np.diag(_FLAT * self._state_scale[:, 0])[rows], strict=True):
            nearby = states[:, None] + np.outer(nudge, [1, 2, -1, -2])[..., None]
            seen = self._model.observe(nearby.reshape(len(states), -1), self._median)
            seen = seen.reshape(len(seen), 4, -1)
            each[:] = (seen[:, ::2] == seen[:, 1::2]).all(axis=0).any(axis=0)
        return flat

    def invert(self, observations: np.ndarray, params: np.ndarray) -> np.ndarray:
        """States, (state size, n), that would be seen as these observations, (observation size, n).

        Gauss-Newton from the surveyed state that looks most alike, whose hidden part stays as it is.
        """
        if self._model.observes_state:
            return observations
        size, n = self._model.state_size, observations.shape[1]
        if n > 4096:  # keeps the table of distances small
            halves = (np.array_split(each, 2, axis=1) for each in (observations, in_turn(params, n)))
            return np.hstack([self.invert(*half) for half in zip(*halves, strict=True)])
        target = observations / self._scale
        states = self._bank[:, (target.T @ self._bank_seen - self._bank_norms).argmax(axis=1)]
        ridge = 1e-8 * _NUDGE**2 * np.eye(size)
        for _ in range(24):
            nearby = (states[:, None] + self._nudges).reshape(size, -1)
            seen = self._model.observe(nearby, params).reshape(-1, size + 1, n)
            # The last column becomes the miss, and the others the Jacobian.
            change = seen - seen[:, -1:]
            change[:, -1] = observations - seen[:, -1]
            if self.angle_channels:
                change = wrap_angles(change, self.angle_channels)
            change = (change / self._units[..., None]).transpose(2, 0, 1)
            normal = change[..., :-1].transpose(0, 2, 1) @ change
            step = _NUDGE * np.linalg.solve(normal[..., :-1] + ridge, normal[..., -1:])[..., 0].T
            largest = np.abs(step).max()
            if not largest < 1.0:  # only angles need a short leash; elsewhere the model is often linear
                step = np.nan_to_num(step) * self._state_scale
                rows = list(self._model.periodic)
                step[rows] = step[rows].clip(-1.0, 1.0)
                step /= self._state_scale
            states = states + step * self._state_scale
            if largest < _CLOSE:
                break
        return states


def _observation_scale(
    model: Model, params: np.ndarray, survey: Survey, rng: np.random.Generator
) -> np.ndarray:
    """Each channel's spread once the angles go all the way round.

    Where random play only rocks a joint, its cosine barely varies. Weighted by that, it would outvote the
    sine, and the search for a state would settle on the mirror image.
    """
    if model.observes_state or not model.periodic:
        return survey.observation_scale
    states = survey.states[:, :256].copy()
    states[list(model.periodic)] = rng.uniform(-np.pi, np.pi, (len(model.periodic), states.shape[1]))
    return np.fmax(survey.observation_scale, spread(model.observe(states, params)))
