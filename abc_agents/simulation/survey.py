"""Learns a model's scales by playing it at random, so that users need not state them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from abc_agents.core import Context, Memory, Model, Reads
from abc_agents.simulation.budgets import affordable
from abc_agents.simulation.rollout import BREAKDOWN_ADVICE, RUNAWAY, play, sound
from abc_agents.simulation.rows import spread, wrap_angles
from abc_envs.prior import Prior
from abc_envs.spaces import ActionSpace, random_actions

_SECONDS = 0.06
_FEWEST_EPISODES, _EPISODES, _STEPS = 16, 256, 128
_KEPT = 16  # states for each episode
_SLOWEST_CHANGE = 0.05  # the chance of a new action at each step, in the episode that holds them longest
# A path diverges if its reach grows by these factors late on, as no low power of time does.
_THIRD_QUARTER, _LAST_QUARTER = 5, 4
# It is left out from so many typical first moves and spreads of the starts, or typical reaches of the others.
_FIRST_MOVES, _START_SPREADS, _REACHES = 30, 10, 3
_TYPICAL, _FEWEST_OTHERS = 0.3, 0.1  # a quantile that is low, since most paths may diverge; and a share
_WIDE_NOISE = 3.0  # standard deviations, to set off rare events too


@dataclass(frozen=True, eq=False)
class Survey:
    """States met under the prior. Random play misses regions that take skill to reach.

    Attributes:
        starts: Start states, shape (state size, n).
        states: Those and later states, with angles wrapped to [-pi, pi), shape (state size, m).
        ended: Which of those ended an episode, shape (m,).
        state_scale: The standard deviation of each row of `states`; never zero.
        observation_scale: The same for their observations.
        reward_scale: The same for rewards.
        reward_range: The lowest and the highest reward seen.
        noise_rows: The draws that were seen to affect a step. Empty for a deterministic model.
    """

    starts: np.ndarray
    states: np.ndarray
    ended: np.ndarray
    state_scale: np.ndarray
    observation_scale: np.ndarray
    reward_scale: float
    reward_range: tuple[float, float]
    noise_rows: np.ndarray

    @property
    def whole(self) -> np.ndarray:
        """Which state variables were always whole numbers."""
        return (self.states == np.round(self.states)).all(axis=1)


@dataclass(frozen=True)
class _HeldRandom:
    """Random actions, which each column holds for a typical time of its own."""

    space: ActionSpace
    change_rates: np.ndarray
    reads: ClassVar[Reads] = "states"
    frozen: ClassVar[bool] = False

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        n = inputs.shape[1]
        held = memory[0] if memory else random_actions(self.space, n, rng)
        actions = np.where(rng.random(n) < self.change_rates, random_actions(self.space, n, rng), held)
        return actions, (actions,)


def survey(model: Model, prior: Prior, horizon: int) -> Survey:
    """Play random actions, held for random lengths of time, under draws from the prior."""
    rng = np.random.default_rng(0)
    n = affordable(model, _STEPS, _FEWEST_EPISODES, _EPISODES, _SECONDS)
    params = prior.sample(n, rng)
    starts = model.reset(params, rng.standard_normal((model.noise_size, n)))
    policy = _HeldRandom(model.action_space, np.geomspace(_SLOWEST_CHANGE, 1.0, n))
    length = min(horizon, _STEPS, 4 * n)  # a few long episodes would show too little of the prior
    played = list(play(model, policy, params, length, rng, starts, record="states", restart=True))

    visited = np.array([starts, *(steps.after for steps in played)])
    states, reward = np.hstack(list(visited)), np.concatenate([steps.rewards for steps in played])
    usable = sound(states) & ~_run_away(visited).ravel()
    reward = reward[usable[n:] & np.isfinite(reward)]
    if not len(reward):
        raise ValueError(
            f"The simulator gave NaN or infinity under all of {n} draws from the prior. {BREAKDOWN_ADVICE}"
        )
    chosen = rng.permutation(np.flatnonzero(usable))[: _KEPT * n]
    states, params = wrap_angles(states[:, chosen], model.periodic), params[:, chosen % n]
    return Survey(
        starts=starts[:, sound(starts)],
        states=states,
        ended=np.concatenate([np.zeros(n, dtype=bool), *(steps.terminated for steps in played)])[chosen],
        state_scale=spread(states),
        observation_scale=spread(model.observe(states, params)),
        reward_scale=float(spread(reward[None])[0]),
        reward_range=(float(reward.min()), float(reward.max())),
        noise_rows=_noise_rows(model, states[:, : 4 * n], params[:, : 4 * n], rng),
    )


def _run_away(paths: np.ndarray) -> np.ndarray:
    """Which states of paths, (times, state size, n), belong to growth without limit. Shape (times, n).

    An unstable system reaches any size at all, and must not set the scale for data that stays in range.
    """
    distances = np.nan_to_num(np.abs(paths - paths[0]), nan=0.0, posinf=1e300)
    half, most, whole = (distances[: 1 + len(paths) * k // 4].max(axis=0) for k in (2, 3, 4))
    diverged = (
        ((whole > _LAST_QUARTER * most) & (most > _THIRD_QUARTER * half) & (half > 0))
        | (whole > RUNAWAY / 10)
    ).any(axis=0)
    if not diverged.any():
        return np.zeros_like(paths[:, 0], dtype=bool)
    typical = np.quantile(np.maximum.accumulate(distances), _TYPICAL, axis=2)
    first_move = typical[(typical > 0).argmax(axis=0), np.arange(paths.shape[1])]
    limit = _FIRST_MOVES * first_move + _START_SPREADS * np.nanstd(paths[0], axis=1)
    if (~diverged).mean() > _FEWEST_OTHERS:
        limit = np.maximum(limit, _REACHES * np.median(whole[:, ~diverged], axis=1))
    return diverged & np.maximum.accumulate(
        (distances > np.where(limit > 0, limit, np.inf)[:, None]).any(axis=1)
    )


def _noise_rows(model: Model, states: np.ndarray, params: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if not model.noisy_steps:
        return np.arange(0)
    n = states.shape[1]
    actions = random_actions(model.action_space, n, rng)
    noise = _WIDE_NOISE * rng.standard_normal((model.noise_size, n))
    before = np.vstack(model.step(states, actions, params, noise))

    def matters(row: int) -> bool:
        changed = noise.copy()
        changed[row] = np.roll(noise[row], 1)
        return not np.array_equal(
            before, np.vstack(model.step(states, actions, params, changed)), equal_nan=True
        )

    return np.flatnonzero([matters(row) for row in range(model.noise_size)])
