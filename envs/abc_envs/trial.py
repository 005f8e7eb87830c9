"""One trial step of a simulator in plain Python, where mistakes get a readable error."""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from abc_envs.simulator import Simulator
from abc_envs.spaces import action_bounds, check_size, size

BREAKDOWNS = ArithmeticError, ValueError, IndexError
"""How Python reports a state that the equations do not cover, such as one beyond the end of a table."""

DRAWS_TRIED = 32
"""A simulator that breaks down under this many draws from the prior is taken to be broken under all."""

_DRAW = 0.25  # ordinary, but not zero, which a formula may divide by


class SimulatorError(ValueError):
    """A simulator's functions break their contract."""


class Arguments(NamedTuple):
    """An example of each argument of `step`."""

    state: Any
    action: Any
    params: Any
    noise: tuple[float, ...]


def trial_step(simulator: Simulator) -> Arguments:
    """Run `reset`, `observe` and `step` once and check what they return.

    Compiled code does not check lengths, so this runs before anything is compiled.
    """
    return _under_some_params(simulator, partial(_check_step, simulator))


def trial_rates(
    simulator: Simulator, derivative: Callable[..., Any], reward: Callable[..., Any]
) -> Arguments:
    """The same for the functions of `Simulator.from_ode`."""

    def check(example: Arguments) -> None:
        rates = _call("derivative(state, action, params)", derivative, *example[:3])
        if len(_vector("The rates from `derivative`", rates)) != len(example.state):
            raise SimulatorError(
                f"`reset` gives a state of {len(example.state)} numbers, but `derivative` gives {rates!r}."
            )
        if not isinstance(paid := _call("reward(state, action, params)", reward, *example[:3]), Real):
            raise SimulatorError(f"`reward` must return one number, not {paid!r}.")

    return _under_some_params(simulator, check)


def _under_some_params(simulator: Simulator, check: Callable[[Arguments], None]) -> Arguments:
    def under(params: Any) -> Arguments:
        check(example := _example(simulator, params))
        return example

    try:
        return under(simulator.params())
    except SimulatorError as error:
        if isinstance(error.__cause__, BREAKDOWNS):  # it may be sound under other parameters
            for values in simulator.prior.sample(DRAWS_TRIED, np.random.default_rng(0)).T:
                with suppress(SimulatorError):
                    return under(simulator.params()._make(values.tolist()))
            if simulator.inputs:
                error.add_note(
                    "If an input's value is at fault, give a typical one under its name in `prior`."
                )
        raise


def _example(simulator: Simulator, params: Any) -> Arguments:
    noise = (_DRAW,) * simulator.noise
    highest = action_bounds(simulator.action_space)[1][:, 0].tolist()
    action = int(highest[0]) if isinstance(simulator.action_space, spaces.Discrete) else tuple(highest)

    start = _call("reset(params, noise)", simulator.reset, params, noise)
    values = _vector("The state from `reset`", start)
    state = values.copy() if isinstance(start, np.ndarray) else tuple(values.tolist())
    if any(index not in range(len(values)) for index in simulator.periodic):
        raise SimulatorError(f"periodic={simulator.periodic} must index a state of {len(values)} numbers.")

    seen = _call("observe(state, params)", simulator.observe, state, params) if simulator.observe else state
    if np.size(seen) != size(space := simulator.channels.measured_space):
        source = "`observe` returns" if simulator.observe else "There is no `observe`, and the state has"
        raise SimulatorError(
            f"{source} {np.size(seen)} numbers, but the observation space has shape "
            f"{space.shape}{' once the inputs are left out' * bool(simulator.inputs)}."
        )
    return Arguments(state, action, params, noise)


def _check_step(simulator: Simulator, example: Arguments) -> None:
    result = _call("step(state, action, params, noise)", simulator.step, *example)
    if not isinstance(result, tuple) or len(result) != 3 or np.ndim(result[1]) or np.ndim(result[2]):
        raise SimulatorError(
            f"`step` must return (state, reward, terminated), the last two as scalars, not {result!r}."
        )
    if len(_vector("The state from `step`", result[0])) != len(example.state):
        raise SimulatorError(
            f"`reset` gives a state of {len(example.state)} numbers, but `step` gives {result[0]!r}."
        )


def _call(signature: str, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except Exception as error:
        hint = " `noise` has as many draws as Simulator(noise=...) asks for." * isinstance(error, IndexError)
        shown = ", ".join(map(repr, args))
        raise SimulatorError(f"`{signature}` raised {error!r} when called with ({shown}).{hint}") from error


def _vector(what: str, value: Any) -> np.ndarray:
    check_size("state variables", operator.length_hint(value))
    flat = isinstance(value, tuple | list | np.ndarray) and all(np.isscalar(entry) for entry in value)
    if not flat or not len(value):
        raise SimulatorError(f"{what} must be a flat tuple or array of numbers, such as (x,), not {value!r}.")
    return np.array(value, dtype=float)
