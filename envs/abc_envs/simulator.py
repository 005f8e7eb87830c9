"""What a simulator is: physics as plain functions, with a prior over their parameters."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from abc_envs.black_box import EnvSimulator
from abc_envs.channels import Channels
from abc_envs.prior import Belief, Prior
from abc_envs.spaces import ActionSpace, check_action_space, check_size

if TYPE_CHECKING:
    from abc_envs.ode.integrator import Integrator


class Simulator:
    """A model of a system, as scalar Python functions that may call `math`, NumPy and each other.

    `state` is a tuple of floats, or a 1-D array for a large system. `action` is an int for a Discrete
    space and a flat tuple for a Box. `params` is a namedtuple of the prior's names. `noise` is a tuple of
    standard-normal draws, the functions' only source of randomness.

    Args:
        step: `step(state, action, params, noise) -> (state, reward, terminated)`.
        reset: `reset(params, noise) -> state`.
        observe: `observe(state, params) -> observation`, without sensor noise, which the agents
            estimate. By default the state is observed.
        prior: For each parameter, a `scipy.stats` distribution, or a number if it is known.
        observation_space: A Box, or a Dict of them.
        action_space: A Discrete, or a bounded Box.
        noise: How many draws `step` and `reset` each receive.
        periodic: The indices of the state's angles, in radians.
        observation_names: One for each channel. They match a table's columns or a Dict's keys, and label
            summaries and plots. `action_names` has one for each entry of the action.
        inputs: The names of the channels that the world or an operator sets. The functions read their
            current values in `params`, and `observe` returns only the other channels.

    Attributes:
        integrator: What takes the substeps of a simulator made by `from_ode`.
    """

    integrator: Integrator | None = None

    def __init__(
        self,
        step: Callable[..., Any],
        reset: Callable[..., Any],
        *,
        observe: Callable[..., Any] | None = None,
        prior: Mapping[str, Belief],
        observation_space: spaces.Box | spaces.Dict,
        action_space: ActionSpace,
        noise: int = 0,
        periodic: Sequence[int] = (),
        observation_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        check_action_space(action_space)
        if not isinstance(noise, int | np.integer) or noise < 0:
            raise ValueError(
                f"`noise` is how many standard-normal draws the functions receive, so not {noise!r}. "
                "The size of a disturbance belongs in the prior."
            )
        check_size("noise draws", noise)
        self.channels = Channels(observation_space, action_space, observation_names, action_names, inputs)
        self.step: Callable[..., Any] = step
        self.reset: Callable[..., Any] = reset
        self.observe: Callable[..., Any] | None = observe
        self.prior: Prior = Prior(prior, self.channels.input_ranges()).updated(prior if inputs else None)
        self.observation_space: Any = observation_space
        self.action_space: ActionSpace = action_space
        self.noise: int = int(noise)
        self.periodic: tuple[int, ...] = tuple(periodic)
        self.observation_names, self.action_names = self.channels.names, self.channels.action_names
        self.inputs = self.channels.input_names

    @classmethod
    def from_ode(
        cls,
        derivative: Callable[..., Any],
        reset: Callable[..., Any],
        *,
        dt: float,
        reward: Callable[..., Any] | None = None,
        prior: Mapping[str, Belief],
        **others: Any,
    ) -> Simulator:
        """A model as differential equations, stiff or not. Each step holds the action for `dt`.

        Args:
            derivative: `derivative(state, action, params)` gives each state variable's rate of change.
            dt: In the equations' unit of time. The functions can read it as `params.dt`.
            reward: `reward(state, action, params)` is paid on the state reached. By default, nothing is.
            **others: As for `Simulator`.
        """
        from abc_envs.ode.integrator import integrator_for  # which needs a Simulator to try

        if not isinstance(dt, Real) or not 0 < float(dt) < np.inf:
            raise ValueError(f"`dt` is the time that a step takes, and must be above zero, not {dt!r}.")
        if "dt" in Prior(prior):
            raise ValueError("`dt` is the name of the time step. Give the parameter another.")
        simulator = cls(derivative, reset, prior={**prior, "dt": float(dt)}, **others)
        simulator.integrator = integrator_for(simulator, derivative, reward)
        simulator.step = simulator.integrator.step
        return simulator

    @staticmethod
    def from_env(
        make_env: Callable[..., Any],
        *,
        prior: Mapping[str, Belief] | None = None,
        get_state: Callable[[Any], Any] | None = None,
        set_state: Callable[[Any, Any], Any] | None = None,
        observation_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> EnvSimulator:
        """A model as `make_env(**params)`, which returns a new Gymnasium env.

        Args:
            prior: Over `make_env`'s keyword arguments. It can also be given to the agent.
            get_state: `get_state(env)` gives all of the env's state as a flat sequence of numbers, and
                `set_state(env, array)` restores it. Envs that keep it in `.state`, and MuJoCo's, need
                neither.
            observation_names: As for `Simulator`, and so is `action_names`.
        """
        if not callable(make_env):
            raise TypeError(
                f"`from_env` takes a function that builds an env from parameters, not {make_env!r}."
            )
        if (get_state is None) != (set_state is None):
            raise ValueError("Pass both `get_state` and `set_state`, or neither.")
        return EnvSimulator(
            make_env, Prior(prior or {}), get_state, set_state, observation_names, action_names
        )

    def params(self, **values: float) -> Any:
        """The `params` that the functions take: these values, and the prior's median for the rest."""
        self.prior.check_names(values)
        merged = dict(zip(self.prior.names, self.prior.median.tolist(), strict=True)) | values
        return _params_type(self.prior.names)(*map(float, merged.values()))


@cache
def _params_type(names: tuple[str, ...]) -> Any:
    def reduce(params: Any) -> tuple[Any, ...]:  # pickle cannot import a type that is made here
        return _params, (names, tuple(params))

    return type("Params", (namedtuple("Params", names),), {"__slots__": (), "__reduce__": reduce})


def _params(names: tuple[str, ...], values: tuple[float, ...]) -> Any:
    return _params_type(names)._make(values)
