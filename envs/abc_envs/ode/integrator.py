"""Chooses each substep's method and length, for each particle and each step on its own.

Explicit substeps come first, being cheap. Whatever they leave of the step, because the equations are stiff
there, implicit ones take. If those too crawl, as where dry friction chatters, the two take turns and the
tolerance is eased.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from abc_envs.compiled.attempts import attempt
from abc_envs.ode.algebra import Algebra, algebra
from abc_envs.ode.methods import Method, cash_karp, rodas
from abc_envs.simulator import Simulator
from abc_envs.spaces import random_actions
from abc_envs.trial import trial_rates

_FIRST_EXPLICIT, _TURN, _TRIES = 12, 32, 8000
_TOLERANCE = 1e-5  # of the lower order's error; the higher order's, which is kept, is far smaller
_PATIENCE, _MOST_EASING = 100, 1e3  # after so many tries, it eases with their fourth power
_SAFETY, _SHRINK, _GROW = 0.85, 0.1, 6.0
_DRAWS, _STEPS = 6, 8  # of the survey that finds each variable's scale, and the work in a step
_SURVEY_TOLERANCE = 1e-3
_EXPLICIT_WORK, _IMPLICIT_WORK = 2, 4  # of a try, in plain steps of the same size


def _is_explicit(tries: int) -> bool:
    return tries < _FIRST_EXPLICIT or (tries > _PATIENCE and tries // _TURN % 2 == 1)


class Integrator(NamedTuple):
    """A step, and its parts for a kernel that takes each substep on many particles at once.

    Attributes:
        explicit: `explicit(state, clock, action, params, tries so far)` tries one substep, and gives the
            state and the clock. That is the time left and the next substep's length. So does `implicit`.
        finish: Has `step`'s signature, and pays the reward on the state that it is given.
        is_explicit: Which of a step's `tries` are.
        work: How many plain steps of this size a step typically costs.
    """

    step: Callable[..., Any]
    explicit: Callable[..., Any]
    implicit: Callable[..., Any]
    finish: Callable[..., Any]
    is_explicit: Callable[[int], bool] = _is_explicit
    tries: int = _TRIES
    work: float = 1.0


def integrator_for(
    simulator: Simulator, derivative: Callable[..., Any], reward: Callable[..., Any] | None
) -> Integrator:
    """Errors are measured against each variable's own scale, so that its unit makes no difference."""
    reward = reward or (lambda state, action, p: 0.0)
    example = trial_rates(simulator, derivative, reward).state
    unknown = np.full(len(example), 1e-6 * (np.abs(np.nan_to_num(example)).max() or 1.0))
    rough = _integrator(derivative, reward, algebra(example, unknown), _SURVEY_TOLERANCE)
    with np.errstate(all="ignore"):
        moves, _ = _survey(simulator, rough, example)
        # Rounded, so that compiled code is found again on another machine.
        scale = 2.0 ** np.round(np.log2(np.where(moves > 0, moves, unknown)))
        integrator = _integrator(derivative, reward, algebra(example, scale), _TOLERANCE)
        return integrator._replace(work=_survey(simulator, integrator, example)[1])


def _integrator(derivative: Any, reward: Any, vectors: Algebra, tolerance: float) -> Integrator:
    pack, unpack, add, choose, size_of = vectors[:5]

    def users_rates(x: Any, action: Any, p: Any) -> Any:
        return pack(derivative(unpack(x), action, p))

    @vectors.marked
    def rates(x: Any, action: Any, p: Any) -> Any:
        # A substep that is too long may leave the equations' domain, and is then only rejected.
        raised, found = attempt(users_rates, (x, action, p), x)
        return choose(raised, add(x, math.nan, x), found)

    def substep_by(method: Method) -> Callable[..., Any]:
        def substep(state: Any, clock: tuple[float, float], action: Any, p: Any, tries: int) -> Any:
            x, left = pack(state), clock[0]
            h = left if left < 1.05 * clock[1] else clock[1]  # so as to leave no sliver
            after, error = method(x, h, action, p)
            eased = min(max(tries / _PATIENCE, 1.0) ** 4, _MOST_EASING)
            excess = size_of(error, x, after) / (eased * tolerance)
            growth = _SAFETY / math.sqrt(math.sqrt(excess + 1e-12))
            growth = _GROW if growth > _GROW else growth if growth > _SHRINK else _SHRINK
            # No substep mends a state that has broken down, or one where the equations do.
            lost = not h * growth > 1e-14 * p.dt
            x = choose(lost, add(x, math.nan, x), choose(excess <= 1.0, after, x))
            return unpack(x), (0.0 if lost else left - h if excess <= 1.0 else left, h * growth)

        return vectors.marked(substep)

    explicit, implicit = substep_by(cash_karp(rates, vectors)), substep_by(rodas(rates, vectors))

    def finish(state: Any, action: Any, p: Any, noise: Any) -> Any:
        return state, reward(state, action, p), False

    def step(state: Any, action: Any, p: Any, noise: Any) -> Any:
        reached, clock = unpack(pack(state)), (p.dt, p.dt)
        for tries in range(_TRIES):
            if _is_explicit(tries):
                reached, clock = explicit(reached, clock, action, p, tries)
            else:
                reached, clock = implicit(reached, clock, action, p, tries)
            if not clock[0] > 0.0:
                return finish(reached, action, p, noise)
        return finish(unpack(add(pack(state), math.nan, pack(state))), action, p, noise)

    return Integrator(step, explicit, implicit, finish)


def _survey(simulator: Simulator, integrator: Integrator, example: Any) -> tuple[np.ndarray, float]:
    """How far each variable typically moves under random actions, and a step's work."""
    rng, space, moves, works = np.random.default_rng(0), simulator.action_space, [], []
    for values in simulator.prior.sample(_DRAWS, rng).T:
        p = simulator.params()._make(values.tolist())
        raised, state = attempt(simulator.reset, (p, tuple(rng.standard_normal(simulator.noise))), example)
        path: Any = [np.array(state, float) if isinstance(example, np.ndarray) else tuple(map(float, state))]
        for column in random_actions(space, 0 if raised else _STEPS, rng).T.tolist():
            action = int(column[0]) if isinstance(space, spaces.Discrete) else tuple(column)
            state, clock, work = path[-1], (p.dt, p.dt), 0
            for tries in range(2 * _PATIENCE):
                explicit = _is_explicit(tries)
                substep = integrator.explicit if explicit else integrator.implicit
                state, clock = substep(state, clock, action, p, tries)
                work += _EXPLICIT_WORK if explicit else _IMPLICIT_WORK
                if not clock[0] > 0:
                    break
            path.append(state)
            works.append(work)
        moves.append(np.nan_to_num(np.fmax.reduce(path) - np.fmin.reduce(path), posinf=0.0))
    return np.median(moves, axis=0), float(np.quantile(works or [1], 0.8))
