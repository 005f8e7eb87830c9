"""A pool of the user's own policies: anything with SB3's `predict`, and plain functions."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from abc_agents.real_env import same_actions
from abc_agents.simulation.policy import State
from abc_envs.layout import Layout


class Predictor(Protocol):
    """A model with SB3's `predict`."""

    def predict(self, *arguments: Any, **keywords: Any) -> tuple[Any, Any]: ...


Candidate = Predictor | Callable[[Any], Any]
"""A policy of the user's: such a model, or a function from an observation to an action."""


def list_policies(policies: Any) -> list[Any]:
    """`policies` as a list, or an error that says what is wrong with it."""
    if isinstance(policies, str | Mapping | set) or not isinstance(policies, Iterable):
        raise TypeError(f"`policies` must be a list of models or functions, not a {type(policies).__name__}.")
    if not (policies := list(policies)):
        raise ValueError("`policies` is empty. Leave it out to have a pool generated.")
    for index, policy in enumerate(policies):
        if isinstance(policy, type) or not (hasattr(policy, "predict") or callable(policy)):
            raise TypeError(
                f"Policy {index} is {policy!r}, but must be a model with `predict` or a function from an "
                "observation to an action. Load a saved model first, as in PPO.load(path)."
            )
    return policies


class UserPool:
    """Models are asked for their deterministic action, so they leave the global generators alone."""

    def __init__(
        self, policies: list[Any], observation_space: Any, action_space: Any, layout: Layout | None = None
    ) -> None:
        """`layout` is that of the Dict which the policies take, if `observation_space` is one flattened."""
        self.policies, self._layout = policies, layout
        self.observation_space, self.action_space = observation_space, action_space
        for index, policy in enumerate(policies):
            sees = getattr(policy, "observation_space", None)
            gives = getattr(policy, "action_space", None)
            # SB3 stores an image's space with the channels first, and `predict` takes either order.
            if sees is not None and _shapes(sees) != _shapes(
                given := layout.space if layout else observation_space
            ):
                raise ValueError(f"Policy {index} observes {sees}, but the env gives {given}.")
            if gives is not None and not same_actions(gives, action_space):
                raise ValueError(f"Policy {index} acts in {gives}, but the env takes {action_space}.")

    def __len__(self) -> int:
        return len(self.policies)

    def act(
        self, lever: int, observations: np.ndarray, state: State, starts: np.ndarray
    ) -> tuple[np.ndarray, State]:
        policy = self.policies[lever]
        observations = np.array(observations, dtype=self.observation_space.dtype)  # a copy, theirs to change
        shown = self._layout.nest if self._layout else lambda rows: rows
        try:
            if hasattr(policy, "predict"):
                actions, state = policy.predict(
                    shown(observations), state=state, episode_start=starts, deterministic=True
                )
            else:
                actions, state = [policy(shown(observation)) for observation in observations], None
        except Exception as error:
            error.add_note(f"Raised by policy {lever} of the pool.")
            raise
        return self._checked(lever, actions, len(observations)), state

    def step(
        self, levers: list[int], observations: np.ndarray, memory: Any, starts: np.ndarray, switching: bool
    ) -> tuple[np.ndarray, Any]:
        # The memory holds, for each env, the state of each policy that has one. The very first step asks
        # every policy, which finds out those, and finds a faulty policy before any real step is spent.
        first = memory is None
        memory = [{} for _ in levers] if first else memory
        if not first and not any(memory):
            return self._together(levers, observations, starts), memory
        actions = []
        for env, (chosen, states) in enumerate(zip(levers, memory, strict=True)):
            row = slice(env, env + 1)
            for lever in range(len(self)) if first else sorted({chosen, *states}) if switching else [chosen]:
                state = None if starts[env] else states.get(lever)
                action, state = self.act(lever, observations[row], state, starts[row])
                if state is not None:
                    states[lever] = state
                if lever == chosen:
                    actions.append(action)
        return np.concatenate(actions), memory

    def _together(self, levers: list[int], observations: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Without any state to keep, each policy is asked once for all the envs that it plays."""
        if len(playing := dict.fromkeys(levers)) == 1:
            return self.act(levers[0], observations, None, starts)[0]
        actions = np.empty((len(levers), *self.action_space.shape), self.action_space.dtype)
        for lever in playing:
            rows = np.equal(levers, lever)
            actions[rows] = self.act(lever, observations[rows], None, starts[rows])[0]
        return actions

    def _checked(self, lever: int, actions: Any, n: int) -> np.ndarray:
        space = self.action_space
        try:
            values = np.asarray(actions, dtype=float).reshape(n, *space.shape)
        except TypeError, ValueError:
            values = np.array(np.nan)
        if np.isfinite(values).all():
            if isinstance(space, spaces.Box):
                values = np.minimum(np.maximum(values, space.low), space.high)
                return (values if np.dtype(space.dtype).kind == "f" else np.rint(values)).astype(space.dtype)
            low = getattr(space, "start", 0)
            choices = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
            high = low + (space.n if choices is None else choices)
            if ((low <= values) & (values < high) & (values % 1 == 0)).all():
                return values.astype(space.dtype)
        shown = actions[0] if isinstance(actions, list) and n == 1 else actions
        raise ValueError(f"Policy {lever} gave the action {shown!r}, which is not in {space}.")


def _shapes(space: Any) -> Any:
    return (
        {key: _shapes(part) for key, part in space.items()}
        if isinstance(space, spaces.Dict)
        else sorted(space.shape or ())
    )
