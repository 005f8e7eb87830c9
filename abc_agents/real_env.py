"""The real env: what an agent may know of it, and its steps as they really happened."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from abc_envs.layout import Layout

_BOOKKEEPERS = "Monitor", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker"
_ARRAY_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


@dataclass(frozen=True)
class Task:
    """All that an agent is told about the real env.

    Attributes:
        wrappers: The names of the wrappers around it, since some change its units.
    """

    observation_space: Any
    action_space: Any
    id: str | None = None
    step_limit: int | None = None
    wrappers: tuple[str, ...] = ()


class Step(NamedTuple):
    """One real step. At an episode's end, `next_observation` is its last, not the next episode's first.

    The reward is NaN if the user gave none.
    """

    observation: np.ndarray
    action: np.ndarray
    reward: float
    next_observation: np.ndarray
    terminated: bool
    truncated: bool


class RealEnv:
    """Steps an SB3 VecEnv, and holds on to each step until the agent has recorded it.

    Attributes:
        given: What the user passed.
        vec_env: That as a VecEnv.
        normaliser: Its VecNormalize, if it has one. Steps hold the rewards from before that.
        layout: What flattens Dict observations. The agent sets it.
        observations: The current ones, shape (envs, *observation shape), or None before a reset.
        starts: Which envs are at the start of an episode.
        unrecorded: The latest step of each env, by index, until the agent takes it.
    """

    def __init__(self, env: Any) -> None:
        from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

        from abc_agents.lone_env import LoneEnv

        self.given = env
        env = gym.make(env) if isinstance(env, str) else env
        if not isinstance(env, gym.Env | VecEnv):
            raise TypeError(_why_not_an_env(env))
        for space, kinds in (
            (env.observation_space, (*_ARRAY_SPACES, spaces.Dict)),
            (env.action_space, _ARRAY_SPACES),
        ):
            if not isinstance(space, kinds):
                raise TypeError(
                    f"The space {space} is not supported. For observations, wrap the env in "
                    "gymnasium.wrappers.FlattenObservation."
                )
        if isinstance(env, VecEnv):
            self.vec_env: Any = env
            spec = env.get_attr("spec", 0)[0]
        else:
            self.vec_env = LoneEnv(env)
            spec = env.spec
        layers = [self.vec_env]
        while hasattr(layers[-1], "venv"):
            layers.append(layers[-1].venv)
        inner = layers[-1]
        self._local = inner if isinstance(inner, DummyVecEnv) else None
        local_envs = self._local.envs if self._local else []
        # Under a VecEnv wrapper, a step is not yet in the agent's units.
        self._witnesses = [
            _Witness(env, partial(self._hold, i) if inner is self.vec_env else None)
            for i, env in enumerate(local_envs)
        ]
        self.normaliser = unwrap_vec_normalize(self.vec_env)
        self.task = _task(env, spec, layers[:-1] + _wrappers_of(local_envs[0] if local_envs else None))
        self.layout: Layout | None = None
        self.observations: Any = None
        self.starts = np.ones(self.vec_env.num_envs, dtype=bool)
        self.unrecorded: dict[int, Step] = {}
        self._pending: Any = None

    def reset(self) -> None:
        """Start a new episode in every env."""
        self.observations = self._flat(self.vec_env.reset())
        self.starts = np.ones_like(self.starts)

    def step(self, actions: np.ndarray) -> dict[str, Any]:
        """Step every env, fill `unrecorded`, and return the results under the names that callbacks read."""
        before, self.observations = self.observations, None  # if this fails, the next `learn` resets
        self._pending = before, actions
        after, rewards, dones, infos = self._witnessed_step(actions)
        flat = self._flat(after)
        paid = self.normaliser.get_original_reward() if self.normaliser else rewards
        for i, info in enumerate(infos):
            if i not in self.unrecorded:
                last = info["terminal_observation"] if dones[i] else flat[i]
                truncated = bool(dones[i] and info.get("TimeLimit.truncated", False))
                self._hold(i, last, paid[i], dones[i] and not truncated, truncated)
        self.observations, self.starts = flat, dones
        return {"actions": actions, "new_obs": after, "rewards": rewards, "dones": dones, "infos": infos}

    def _flat(self, observations: Any) -> Any:
        return (
            self.layout.flatten(observations).reshape(len(self.starts), -1) if self.layout else observations
        )

    def _witnessed_step(self, actions: np.ndarray) -> Any:
        """A DummyVecEnv steps its envs through witnesses, for this one call. No callback ever meets them."""
        if (local := self._local) is None:
            return self.vec_env.step(actions)
        envs = local.envs
        for witness, env in zip(self._witnesses, envs, strict=True):
            witness.env = env
        try:
            local.envs = self._witnesses  # type: ignore[assignment]
            return self.vec_env.step(actions)
        finally:
            local.envs = envs

    def _hold(self, i: int, observation: Any, reward: Any, terminated: Any, truncated: Any) -> None:
        before, actions = self._pending
        if self.layout and not isinstance(observation, np.ndarray):
            # At the precision at which a VecEnv would hand it over, so that the next step follows on.
            observation = self.layout.flatten(self.layout.nest(self.layout.flatten(observation)))
        observation = np.array(observation, dtype=before.dtype).reshape(before.shape[1:])
        reward = reward if type(reward) is float else np.asarray(reward, dtype=float).item()
        self.unrecorded[i] = Step(
            before[i], actions[i], reward, observation, bool(terminated), bool(truncated)
        )


class _Witness:
    """Stands for an env, and reports each step before DummyVecEnv resets it.

    That reset may raise, be interrupted, or overwrite an observation array that the env reuses.
    """

    def __init__(self, env: gym.Env, report: Callable[..., None] | None) -> None:
        self.env, self._report = env, report

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = deepcopy(observation)
        if self._report:
            self._report(observation, reward, terminated, truncated and not terminated)
        return observation, reward, terminated, truncated, info

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "env"), name)


def _wrappers_of(env: Any) -> list[gym.Wrapper]:
    return [env, *_wrappers_of(env.env)] if isinstance(env, gym.Wrapper) else []


def _task(env: Any, spec: Any, wrappers: list[Any]) -> Task:
    """An env in another process has only its spec to tell, and one not made by `gym.make` has no spec."""
    names = [wrapper.name for wrapper in getattr(spec, "additional_wrappers", ())]
    names += [type(wrapper).__name__ for wrapper in wrappers]
    # Without a spec, TimeLimit has no public attribute for its limit.
    limits = [
        wrapper._max_episode_steps for wrapper in wrappers if isinstance(wrapper, gym.wrappers.TimeLimit)
    ]
    limit = min(limits, default=getattr(spec, "max_episode_steps", None))
    shown = tuple(name for name in dict.fromkeys(names) if name not in _BOOKKEEPERS)
    return Task(env.observation_space, env.action_space, getattr(spec, "id", None), limit, shown)


def same_actions(first: spaces.Space, second: spaces.Space) -> bool:
    """Whether two spaces hold the same actions. The width of a Discrete's integers makes no difference."""
    if isinstance(first, spaces.Discrete) and isinstance(second, spaces.Discrete):
        return bool(first.n == second.n and first.start == second.start)
    return first == second


def _why_not_an_env(env: Any) -> str:
    if isinstance(env, gym.vector.VectorEnv):
        return (
            "Gymnasium's vector envs are not supported, as in SB3. Pass one env, or an SB3 VecEnv such as "
            "stable_baselines3.common.env_util.make_vec_env(env_id, n_envs)."
        )
    if any(cls.__module__.partition(".")[0] == "gym" for cls in type(env).__mro__):
        return "This env is from the old `gym` package. Port it to Gymnasium, or convert it with Shimmy."
    return f"Expected a gymnasium.Env, an SB3 VecEnv or an env id, not {env!r}."
