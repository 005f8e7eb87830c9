"""Like Gymnasium's `check_env`, for a simulator."""

import warnings

import numpy as np

from abc_envs.simulator import Simulator
from abc_envs.spaces import random_actions
from abc_envs.trial import SimulatorError

_PARTICLES, _STEPS = 128, 100  # enough to meet a fault that one draw in fifty has
_HELD = 5  # steps for which each random action is held, to get somewhere
_COMPARED_EVERY = 10  # steps, since plain Python is slow


def check_simulator(simulator: Simulator) -> None:
    """Play a simulator at random under its prior. Raise on what is wrong, and warn of what looks it.

    Raises:
        SimulatorError: A function breaks its contract, has randomness of its own, gives only NaN, or
            gives another result when compiled.
    """
    from abc_envs.compiled import Batch

    batch, prior, rng = Batch(simulator), simulator.prior, np.random.default_rng(0)
    params = prior.sample(_PARTICLES, rng)
    noise = rng.standard_normal((_STEPS + 1, simulator.noise, _PARTICLES))
    held = np.stack([random_actions(simulator.action_space, _PARTICLES, rng) for _ in range(_STEPS // _HELD)])
    actions = held.repeat(_HELD, axis=0)

    def run(params: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Rewards, endings, observations and states, shape (steps, rows, particles)."""
        states = starts = batch.reset(params, noise[-1])
        record = []
        for action, draws in zip(actions, noise, strict=False):
            seen = batch.observe(states, params)
            after, rewards, terminated = batch.step(states, action, params, draws)
            record.append(np.vstack([rewards, terminated, seen, states]))
            states = np.where(terminated, starts, after)
        return np.array(record)

    record = run(params, actions)
    sound = np.isfinite(record).all(axis=(0, 1))
    if not sound.any():
        raise SimulatorError(
            "Every draw from the prior led to NaN or infinity. Look for a division by zero, a root or "
            "logarithm of a negative number, an index out of range, or a time step too long to be stable."
        )
    if not sound.all():
        example = dict(zip(prior.names, params[:, sound.argmin()].round(4).tolist(), strict=True))
        _warn(
            f"{1 - sound.mean():.0%} of draws from the prior led to NaN or infinity, such as {example}. "
            "An index out of range does that too."
        )

    for t in range(0, _STEPS, _COMPARED_EVERY):
        batch.compare_with_python(record[t, -batch.state_size :], actions[t], params, noise[t])

    space, outputs = batch.observation_space, record[:, : -batch.state_size]
    seen = outputs[:, 2:, sound].transpose(0, 2, 1).astype(space.dtype)
    if (outside := ((seen < space.low.ravel()) | (seen > space.high.ravel())).any(axis=(0, 1))).any():
        _warn(f"The observation space {space} does not hold {batch.channels.label(int(outside.argmax()))}.")

    if _ending_pays(record[:, 0, sound], record[:, 1, sound] > 0):
        _warn(
            "Every step costs, and an ending stops that, so the best policy seeks one out, although it pays "
            "less than other steps. If it is a trip or a failure, make it cost more than going on would."
        )

    def has_effect(params: np.ndarray, actions: np.ndarray) -> bool:
        return not np.array_equal(run(params, actions)[:, : -batch.state_size], outputs, equal_nan=True)

    for name, row in zip(prior.unknown, prior.unknown_rows, strict=True):
        changed = params.copy()
        changed[row] = np.roll(params[row], 1)
        if not has_effect(changed, actions):
            _warn(f"The parameter {name!r} had no effect on any observation, reward or ending.")
    if not has_effect(params, np.roll(actions, 1, axis=2)):
        _warn("The action had no effect on any observation, reward or ending.")


def _ending_pays(rewards: np.ndarray, ended: np.ndarray) -> bool:
    """Whether endings look like failures, and yet cost less than the steps that they spare."""
    if not ended.any() or ended.all() or rewards.max() > 0:
        return False
    last, usual = np.median(rewards[ended]), rewards[~ended]
    return bool(_STEPS * np.median(usual) < last < np.median(usual))


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
