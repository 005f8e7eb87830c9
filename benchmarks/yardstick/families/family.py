"""What describes a family of systems, and the simulator that its user would write."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy import stats

from abc_envs import Simulator

Floats = tuple[float, ...]
SUBSTEPS = 4
DISTURBANCE = stats.loguniform(0.03, 0.3)  # the standard deviation of a push


@dataclass(frozen=True)
class Family:
    """One set of equations.

    Attributes:
        physics: `physics(state, action, params, push, flaw)` gives the next state. A `push` of 1 disturbs
            about as much as a large action. `flaw`, from 0 to 1, turns on an effect that simulators lack.
        reward: `reward(state reached, action)`. It is minus a cost, so that returns have a ratio.
        start: Where `reset` puts it: cold, empty or at rest, if it is stable. An array makes the state one.
        jitter: How far `reset` varies the first variable, or all of an array.
        gauged: The variables that are read when the others are hidden.
        hold: For about how many steps a log holds its input or its controller's set point.
        disturbed_if_hidden: Which of the two variants has process noise. All four would double the compiling.
        controller: `controller(gauged now, gauged a step ago, wish in [-1, 1])` gives the action of a
            system that cannot be logged without one.
        chaotic: Whether errors grow, although it needs no controller.
        floor: Zero if the variables are amounts, for which the equations mean nothing below it.
    """

    physics: Callable[..., Any]
    reward: Callable[[Any, Floats], float]
    prior: Mapping[str, Any]
    actions: Box | Discrete
    start: Any
    jitter: float
    gauged: tuple[int, ...]
    hold: int
    disturbed_if_hidden: bool
    controller: Callable[[np.ndarray, np.ndarray, float], float] | None = None
    chaotic: bool = False
    floor: float = -np.inf
    periodic: tuple[int, ...] = ()

    @property
    def runs_free(self) -> bool:
        """Whether a long forecast from the inputs alone makes sense."""
        return self.controller is None and not self.chaotic

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.actions, Discrete):
            return np.zeros(1), np.full(1, self.actions.n - 1.0)
        return self.actions.low, self.actions.high

    def simulator(self, hidden: bool, gain: float = 1.0, zero: float = 0.0) -> Simulator:
        """With the whole state read as it is, or only the gauged part, as `zero + gain * value`."""
        disturbed = hidden == self.disturbed_if_hidden
        prior = dict(self.prior)
        if disturbed:
            prior["disturbance"] = DISTURBANCE
        if hidden:
            prior |= {"gauge_gain": gain, "gauge_zero": zero}  # as parameters, they need no compiling
        return Simulator(
            _step(self, disturbed),
            _reset(self.start, self.jitter),
            observe=_gauges(self.gauged) if hidden else None,
            prior=prior,
            observation_space=Box(-np.inf, np.inf, (len(self.gauged if hidden else self.start),), np.float64),
            action_space=self.actions,
            noise=1,
            periodic=self.periodic,
        )


def between(low: float, high: float, entries: int = 1) -> Box:
    return Box(low, high, (entries,), np.float64)


def _step(family: Family, disturbed: bool) -> Callable[..., Any]:
    physics, reward = family.physics, family.reward
    entries = (lambda a: (1.0 * a,)) if isinstance(family.actions, Discrete) else (lambda a: a)

    def pushed(state: Any, action: Any, p: Any, push: float) -> tuple[Any, float, bool]:
        reached = physics(state, entries(action), p, push, 0.0)
        return reached, reward(reached, entries(action)), False

    if disturbed:
        return lambda state, action, p, noise: pushed(state, action, p, p.disturbance * noise[0])
    return lambda state, action, p, noise: pushed(state, action, p, 0.0)


def _reset(start: Any, jitter: float) -> Callable[..., Any]:
    if isinstance(start, np.ndarray):
        return lambda p, noise: start + jitter * noise[0]
    return lambda p, noise: (start[0] + jitter * noise[0], *start[1:])


def _gauges(indices: Sequence[int]) -> Callable[..., Floats]:
    """Built by recursion, since Numba cannot make a tuple in a loop."""
    index = indices[0]

    def first(state: Any, p: Any) -> Floats:
        return (p.gauge_zero + p.gauge_gain * state[index],)

    if len(indices) == 1:
        return first
    others = _gauges(indices[1:])
    return lambda state, p: first(state, p) + others(state, p)
