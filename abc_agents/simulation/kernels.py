"""Runs a loop over time around a model's `step` and `observe`, compiled if they are.

A loop is given the model's kernels as arguments, so it is compiled once and serves every simulator.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from abc_agents.core import Model
from abc_envs.compiled import Batch, cached_njit, kernels

_WORTH_COMPILED = 5  # steps; calling into a compiled loop costs as much as several from Python do
_LOOPS: dict[Any, Any] = {}


class Kernels:
    """Runs loops of the form `loop(advance, observe, *arguments) -> states`.

    Those two are as in `abc_envs.compiled.kernels`, and there is no `observe` where the state is observed.
    When either reports that a particle raised, a loop returns no rows.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._reached = model, np.zeros(0)
        self._own: list[Any] = []
        if isinstance(model, Batch):
            templates = kernels.advance, None if model.observes_state else kernels.observe
            self._own = [each and model.kernel(each, kernels.SIGNATURES[each]) for each in templates]

    def run(self, loop: Callable[..., np.ndarray], steps: int, *arguments: Any) -> np.ndarray:
        if self._own:
            quickest, everything = loop, (*self._own, *arguments)
            if steps >= _WORTH_COMPILED and all(each is None or is_jitted(each) for each in self._own):
                quickest = _compiled(loop, everything)
            if len(states := quickest(*everything)):
                return states
        # The model's own methods know what to do about a particle that raises.
        return loop(self._advance, None if self._model.observes_state else self._observe, *arguments)

    def _advance(
        self, states: Any, actions: Any, params: Any, noise: Any, _: float, out: Any, *__: int
    ) -> None:
        outcome = self._model.step(states, actions[0], params[0], noise[0] if noise.any() else None)
        out[:-2], out[-2], out[-1] = outcome
        self._reached = outcome.states

    def _observe(self, states: np.ndarray, params: np.ndarray, out: np.ndarray, *_: int) -> None:
        # A black box remembers what it saw in the very states that it last returned.
        out[:-1] = self._model.observe(
            self._reached if np.array_equal(self._reached, states) else states, params
        )


def _type_of(value: Any) -> Any:
    return numba.types.FunctionType(value.nopython_signatures[0]) if is_jitted(value) else numba.typeof(value)


def _kind(value: Any) -> Any:
    """What decides a value's Numba type. It is far quicker to find than that."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return (type(value), *map(_kind, value)) if isinstance(value, tuple) else type(value)


def _compiled(loop: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    if (key := (loop, _kind(arguments))) not in _LOOPS:
        _LOOPS[key] = _specialised(loop, tuple(map(_type_of, arguments)))
    return _LOOPS[key]


@cache
def _specialised(loop: Callable[..., Any], signature: tuple[Any, ...]) -> Any:
    compiled = cached_njit(nogil=True)(loop)
    compiled.compile(signature)
    compiled.disable_compile()  # or it would be specialised for each simulator
    return compiled


def free_run(
    model: Model,
    states: np.ndarray,
    actions: np.ndarray,
    params: np.ndarray,
    kicks: np.ndarray | None = None,
    noise: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """What is observed while actions are played from states, (state size, n), with no end.

    Args:
        actions: Shape (steps, action size, n).
        params: Shape (1 or steps + 1, parameters, n).
        kicks: What to add to the state after each step, shape (steps, state size, n).
        noise: The model's own, shape (steps, noise size, n). By default there is none.

    Returns:
        The observations, the start's included, shape (steps + 1, observation size, n); and the last states.
    """
    seen = np.empty((len(actions) + 1, int(np.prod(model.observation_space.shape)), states.shape[1]))
    arrays = (
        np.ascontiguousarray(array, float)
        for array in (states, actions, params, np.zeros((len(actions), 0, 0)) if kicks is None else kicks)
    )
    return seen, Kernels(model).run(
        _free_run, len(actions), *arrays, np.zeros((1, model.noise_size, 1)) if noise is None else noise, seen
    )


def _free_run(
    advance: Any,
    observe: Any,
    states: np.ndarray,
    actions: np.ndarray,
    params: np.ndarray,
    kicks: np.ndarray,
    noise: np.ndarray,
    seen: np.ndarray,
) -> np.ndarray:
    size, n = states.shape
    reading = np.empty((seen.shape[1] + 1, n))
    for t in range(len(seen)):
        if t:
            out, at = np.empty((size + 2, n)), (t - 1) % len(params)
            draws = noise[(t - 1) % len(noise) :][:1]
            if advance(states, actions[t - 1 : t], params[at : at + 1], draws, 1.0, out, 0, n):
                return states[:0]
            states = out[:size]
            for row in range(kicks.shape[1]):
                for i in range(n):
                    states[row, i] += kicks[t - 1, row, i]
        if observe is None:
            reading = states
        elif observe(states, params[t % len(params)], reading, 0, n):
            return states[:0]
        for row in range(seen.shape[1]):
            for i in range(n):
                seen[t, row, i] = reading[row, i]
    return states
