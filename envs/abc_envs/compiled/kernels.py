"""The loops that run a simulator, as templates that `Batch.kernel` copies for each system.

Each fills columns `first` to `last` of `out`, a block at a time, with particles in the innermost loop. The
last row of `out` is `RAISED` for a particle whose function raised, and each returns whether there was one.
"""

from typing import Any

import numpy as np

from abc_envs.compiled.attempts import NO_STEP
from abc_envs.compiled.block import BLOCK, cells_of, drain, fill, holds, new_block, read, write

system: Any = None
"""In each copy: one simulator's functions, an example of each argument, and where each lies in a block."""

RAISED = 2.0  # 1 stands for terminated
_TOGETHER = 8  # particles that wait for the slowest of them to finish its substeps

_MATRIX, _STEPS = "Array(f8, 2, 'C', readonly=True)", "Array(f8, 3, 'C', readonly=True)"
_RANGE = "f8[:, ::1], intp, intp"


def advance(
    states: np.ndarray,
    actions: np.ndarray,
    params: np.ndarray,
    noise: np.ndarray,
    gamma: float,
    out: np.ndarray,
    first: int,
    last: int,
) -> bool:
    """Take `len(actions)` steps. `out` gets the state, the discounted return and whether it terminated."""
    work = new_block(system.block_size)
    cells = cells_of(work)
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        fill(work, system.state_at, states, start, count)
        for i in range(count):
            write(cells, system.outcome_at + i, (0.0, 0.0), 2, True)
        discount = 1.0
        for t in range(len(actions)):
            if t < len(params):
                fill(work, system.params_at, params[t], start, count)
            fill(work, system.action_at, actions[t], start, count)
            fill(work, system.noise_at, noise[t % len(noise)], start, count)
            system.integrate(cells, count)
            for i in range(count):
                total, ended = read(cells, system.outcome_at + i, (0.0, 0.0))
                if system.one_by_one and ended != 0.0:  # in a vector, an idle particle costs nothing
                    continue
                arguments = (
                    read(cells, system.state_at + i, system.state),
                    read(cells, system.action_at + i, system.action),
                    read(cells, system.params_at + i, system.params),
                    read(cells, system.noise_at + i, system.noise),
                )
                raised, (state, reward, terminated) = system.attempt(system.finish, arguments, NO_STEP)
                outcome = total + discount * reward, RAISED if raised else 1.0 if terminated else 0.0
                write(cells, system.state_at + i, state, len(system.state), ended == 0.0)
                write(cells, system.outcome_at + i, outcome, 2, ended == 0.0)
            discount *= gamma
        drain(work, system.state_at, out, start, count)
    return holds(out, RAISED, first, last)


def integrate(cells: Any, count: int) -> None:
    """Take a block of differential equations through one step's time. Each try at a substep is one loop."""
    for i in range(count):
        dt = read(cells, system.params_at + i, system.params).dt
        write(cells, system.clock_at + i, (dt, dt), 2, True)
    for first in range(0, count, _TOGETHER):
        for tries in range(system.tries):
            if system.is_explicit(tries):
                going = system.explicit_substeps(cells, first, min(_TOGETHER, count - first), tries)
            else:
                going = system.implicit_substeps(cells, first, min(_TOGETHER, count - first), tries)
            if not going:
                break
    for i in range(count):
        write(cells, system.state_at + i, np.nan, 1, read(cells, system.clock_at + i, (0.0,))[0] > 0.0)


def substeps(cells: Any, first: int, count: int, tries: int) -> int:
    """Try `system.substep` on each particle that has time left, and count those that still have."""
    going = 0
    for i in range(first, first + count):
        clock = read(cells, system.clock_at + i, (0.0, 0.0))
        if system.one_by_one and not clock[0] > 0.0:
            continue
        arguments = (
            read(cells, system.state_at + i, system.state),
            clock,
            read(cells, system.action_at + i, system.action),
            read(cells, system.params_at + i, system.params),
            tries,
        )
        raised, (state, after) = system.attempt(system.substep, arguments, (0.0, clock))
        write(cells, system.state_at + i, state, len(system.state), clock[0] > 0.0)
        write(cells, system.state_at + i, np.nan, 1, raised & (clock[0] > 0.0))
        write(cells, system.clock_at + i, (0.0 if raised else after[0], after[1]), 2, clock[0] > 0.0)
        going += (clock[0] > 0.0) & (after[0] > 0.0)
    return going


def nothing(cells: Any, count: int) -> None:
    """`integrate`, for a simulator that has a step function of its own."""


def reset(params: np.ndarray, noise: np.ndarray, out: np.ndarray, first: int, last: int) -> bool:
    """`out` gets start states."""
    work = new_block(system.block_size)
    cells = cells_of(work)
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        fill(work, system.params_at, params, start, count)
        fill(work, system.noise_at, noise, start, count)
        for i in range(count):
            arguments = (
                read(cells, system.params_at + i, system.params),
                read(cells, system.noise_at + i, system.noise),
            )
            raised, state = system.attempt(system.users_reset, arguments, 0.0)
            write(cells, system.state_at + i, state, len(system.state), True)
            write(cells, system.outcome_at + i, RAISED * raised, 1, True)
        drain(work, system.state_at, out, start, count)
    return holds(out, RAISED, first, last)


def observe(states: np.ndarray, params: np.ndarray, out: np.ndarray, first: int, last: int) -> bool:
    """`out` gets observations."""
    work = new_block(system.block_size)
    cells = cells_of(work)
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        fill(work, system.state_at, states, start, count)
        fill(work, system.params_at, params, start, count)
        for i in range(count):
            arguments = (
                read(cells, system.state_at + i, system.state),
                read(cells, system.params_at + i, system.params),
            )
            raised, seen = system.attempt(system.users_observe, arguments, 0.0)
            write(cells, system.observation_at + i, seen, len(out) - 1, True)
            write(cells, system.unseen_at + i, RAISED * raised, 1, True)
        drain(work, system.observation_at, out, start, count)
    return holds(out, RAISED, first, last)


SIGNATURES: dict[Any, str] = {
    advance: f"boolean({_MATRIX}, {_STEPS}, {_STEPS}, {_STEPS}, f8, {_RANGE})",
    reset: f"boolean({_MATRIX}, {_MATRIX}, {_RANGE})",
    observe: f"boolean({_MATRIX}, {_MATRIX}, {_RANGE})",
}
