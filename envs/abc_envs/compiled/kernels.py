"""The three loops that run a simulator, as templates that `Batch.kernel` copies for each system.

Each fills columns `first` to `last` of `out`, a block at a time, with particles in the innermost loop.
"""

from typing import Any

import numpy as np

from abc_envs.compiled.block import BLOCK, cells_of, drain, fill, new_block, read, write

system: Any = None
"""In each copy: one simulator's functions, an example of each argument, and where each lies in a block."""

_MATRIX, _STEPS = "Array(f8, 2, 'C', readonly=True)", "Array(f8, 3, 'C', readonly=True)"
_RANGE = "f8[:, ::1], intp, intp"
ADVANCE = f"void({_MATRIX}, {_STEPS}, {_MATRIX}, {_STEPS}, f8, {_RANGE})"
MAP = f"void({_MATRIX}, {_MATRIX}, {_RANGE})"


def advance(
    states: np.ndarray,
    actions: np.ndarray,
    params: np.ndarray,
    noise: np.ndarray,
    gamma: float,
    out: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Take `len(actions)` steps. `out` gets the state, the discounted return and whether it terminated."""
    work = new_block(system.block_size)
    cells = cells_of(work)
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        fill(work, system.state_at, states, start, count)
        fill(work, system.params_at, params, start, count)
        for i in range(count):
            write(cells, system.outcome_at + i, (0.0, 0.0), 2, True)
        discount = 1.0
        for t in range(len(actions)):
            fill(work, system.action_at, actions[t], start, count)
            fill(work, system.noise_at, noise[t % len(noise)], start, count)
            for i in range(count):
                state, reward, terminated = system.step(
                    read(cells, system.state_at + i, system.state),
                    read(cells, system.action_at + i, system.action),
                    read(cells, system.params_at + i, system.params),
                    read(cells, system.noise_at + i, system.noise),
                )
                total, ended = read(cells, system.outcome_at + i, (0.0, 0.0))
                write(cells, system.state_at + i, state, len(system.state), ended == 0.0)
                write(cells, system.outcome_at + i, (total + discount * reward, terminated), 2, ended == 0.0)
            discount *= gamma
        drain(work, system.state_at, out, start, count)


def reset(params: np.ndarray, noise: np.ndarray, out: np.ndarray, first: int, last: int) -> None:
    """`out` gets start states."""
    work = new_block(system.block_size)
    cells = cells_of(work)
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        fill(work, system.params_at, params, start, count)
        fill(work, system.noise_at, noise, start, count)
        for i in range(count):
            state = system.reset(
                read(cells, system.params_at + i, system.params),
                read(cells, system.noise_at + i, system.noise),
            )
            write(cells, system.state_at + i, state, len(system.state), True)
        drain(work, system.state_at, out, start, count)


def observe(states: np.ndarray, params: np.ndarray, out: np.ndarray, first: int, last: int) -> None:
    """`out` gets observations."""
    work = new_block(system.block_size)
    cells = cells_of(work)
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        fill(work, system.state_at, states, start, count)
        fill(work, system.params_at, params, start, count)
        for i in range(count):
            seen = system.observe(
                read(cells, system.state_at + i, system.state),
                read(cells, system.params_at + i, system.params),
            )
            write(cells, system.observation_at + i, seen, len(out), True)
        drain(work, system.observation_at, out, start, count)
