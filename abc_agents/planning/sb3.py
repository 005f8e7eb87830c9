"""Any Stable-Baselines3 algorithm as the planner: it trains on the sampled models, one for each episode."""

import copy
import inspect
import math
import random
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from abc_agents.core import Context, Memory, Policy, Reads
from abc_agents.simulation.budgets import within
from abc_agents.simulation.model import sampling_env
from abc_agents.simulation.policy import Law
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.progress import count_steps
from abc_envs.spaces import ActionSpace, action_bounds

_ACTIVATIONS: dict[str, Any] = {"Tanh": np.tanh, "ReLU": partial(np.maximum, 0.0)}
_DEFAULT_GAMMA = 0.99  # SB3's value functions need a discount
_TRAINING_SECONDS = 3e-4  # nominal, for each step
_LEAST_SHARE = 100  # whatever the budget, a network is trained for one part in so many of `timesteps`
_WITNESSES = 2048  # the latest observations of training, on which the bare weights are checked
_ROUNDING = 1e-4  # of the action's range; torch computes in float32


@dataclass(frozen=True, eq=False)
class NetworkPolicy(Law):
    """A trained network's weights, run by NumPy.

    Attributes:
        layers: Each a (weights, biases) pair or the name of an activation.
        squashed: Whether the output is in [-1, 1], to be stretched over the action space.
    """

    layers: list[Any]
    squashed: bool
    action_space: ActionSpace
    reads: ClassVar[Reads] = "observations"

    def choose(self, inputs: np.ndarray) -> np.ndarray:
        for layer in self.layers:
            inputs = _ACTIVATIONS[layer](inputs) if isinstance(layer, str) else layer[0] @ inputs + layer[1]
        low, high = action_bounds(self.action_space)
        if isinstance(self.action_space, spaces.Discrete):
            return low + inputs.argmax(axis=0)
        return low + (inputs + 1.0) / 2 * (high - low) if self.squashed else inputs.clip(low, high)


@dataclass(frozen=True, eq=False)
class TrainedPolicy:
    """A trained algorithm's own `predict`. A recurrent one's state, (layers, n, units), is the memory."""

    algorithm: Any
    action_space: ActionSpace
    reads: ClassVar[Reads] = "observations"
    frozen: ClassVar[bool] = False

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        space, n = self.algorithm.observation_space, inputs.shape[1]
        batch = inputs.T.reshape(n, *space.shape).astype(space.dtype)
        state = tuple(np.ascontiguousarray(np.moveaxis(part, -1, 1)) for part in memory) or None
        actions, state = self.algorithm.predict(
            batch, state, np.full(n, context.time == 0), deterministic=True
        )
        actions = np.reshape(actions, (n, -1)).T + float(getattr(self.action_space, "start", 0))
        return actions.astype(float), tuple(np.moveaxis(part, 1, -1) for part in state or ())


@dataclass(frozen=True)
class SB3Planner:
    """Trains an algorithm's multilayer policy. It needs only `reset` and `step` of the simulator.

    Attributes:
        algorithm: A class with SB3's API, or the name of one of SB3's own.
        timesteps: Simulated steps for a full plan. Under a budget it gets fewer, down to a hundredth.
        envs: How many simulators to step side by side.
        settings: For the algorithm's constructor.
    """

    algorithm: Any = "PPO"
    timesteps: int = 200_000
    envs: int = 1
    settings: dict[str, Any] = field(default_factory=dict)

    def check(self, problem: Problem) -> None:
        needs = {"DQN": spaces.Discrete, **dict.fromkeys(("SAC", "TD3", "DDPG"), spaces.Box)}
        name, space = getattr(self.algorithm, "__name__", self.algorithm), problem.model.action_space
        if isinstance(self.algorithm, str) and name not in ("PPO", "A2C", *needs):
            raise ValueError(f"Stable-Baselines3 has no algorithm {name!r}. Pass its class instead.")
        if not isinstance(space, needs.get(name, spaces.Space)):
            raise ValueError(f"{name} needs a {needs[name].__name__} of actions, not {space}.")

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> Policy:
        import stable_baselines3
        from stable_baselines3.common.logger import Logger
        from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
        from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

        seen: deque[np.ndarray] = deque(maxlen=_WITNESSES)

        def resample(n: int, rng: np.random.Generator) -> np.ndarray:
            return params[:, rng.integers(params.shape[1], size=n)]

        def make_env() -> gym.Env:
            env = sampling_env(problem.model, problem.prior, resample, problem.horizon)
            if layout := problem.model.channels.layout:
                env = gym.wrappers.TransformObservation(env, layout.flatten, layout.flat)
            return _TrainingEnv(env, seen)

        def counted(*_: Any) -> bool:
            count_steps(self.envs)
            return True

        kind = (
            getattr(stable_baselines3, self.algorithm) if isinstance(self.algorithm, str) else self.algorithm
        )
        recurrent = "MlpLstmPolicy" in getattr(kind, "policy_aliases", ())
        settings: dict[str, Any] = {"policy": "MlpLstmPolicy" if recurrent else "MlpPolicy", "device": "cpu"}
        if _takes(kind, "gamma"):
            settings["gamma"] = min(problem.gamma, _DEFAULT_GAMMA)
        settings |= copy.deepcopy(self.settings)  # algorithms write into `policy_kwargs`
        with _global_generators_kept():
            envs: Any = DummyVecEnv([make_env] * self.envs)
            if issubclass(kind, OnPolicyAlgorithm):  # their critics are slow to reach values far from 1
                envs = VecNormalize(envs, norm_obs=False, gamma=settings.get("gamma", _DEFAULT_GAMMA))
            trained = kind(env=envs, seed=int(rng.integers(2**31)), **settings)
            trained.set_logger(Logger(None, []))
            cost = self.timesteps * (1 + _TRAINING_SECONDS / problem.model.step_cost)
            least = self.timesteps // _LEAST_SHARE
            trained.learn(max(*within(budget, cost, self.timesteps), least), counted)
        envs.close()
        return _frozen(TrainedPolicy(trained, problem.model.action_space), np.array(seen, dtype=float), rng)


def _takes(kind: type, name: str) -> bool:
    """Whether a constructor takes an argument, itself or by handing its keywords on to its base's."""
    for each in kind.__mro__:
        parameters = inspect.signature(each.__init__).parameters  # type: ignore[misc]
        if name in parameters or all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
            return name in parameters
    return False


class _TrainingEnv(gym.Wrapper):
    """A simulator as SB3 needs it: Discrete actions count from 0, and no NaN gets out to ruin the network."""

    def __init__(self, env: gym.Env, seen: deque[np.ndarray]) -> None:
        super().__init__(env)
        self._seen, self._first_action = seen, 0
        if isinstance(space := env.action_space, spaces.Discrete):
            self.action_space, self._first_action = spaces.Discrete(space.n), int(space.start)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._latest = np.nan_to_num(observation, posinf=0.0, neginf=0.0)
        return self._latest, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._seen.append(self._latest.ravel())
        result = self.env.step(action + self._first_action)
        if not math.isfinite(np.sum(result[0]) + result[1]):
            return self._latest, 0.0, False, True, {}
        self._latest = np.array(result[0])
        return result


def _frozen(live: TrainedPolicy, seen: np.ndarray, rng: np.random.Generator) -> Policy:
    """The bare weights, if they act as `live` does on the observations `seen`, (n, size); else `live`."""
    network = _weights(live.algorithm.policy, live.action_space)
    if network is None or not len(seen):
        return live
    low, high = action_bounds(live.action_space)
    gaps = np.abs(network.choose(seen.T) - live.act(seen.T, (), Context(), rng)[0])
    return network if (gaps <= np.minimum(_ROUNDING * (high - low), 0.5)).all() else live


def _weights(policy: Any, space: ActionSpace) -> NetworkPolicy | None:
    """The deterministic action's layers, for the feed-forward policies of SB3's and sb3-contrib's kinds."""
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor

    extractors = {type(module) for module in policy.modules() if isinstance(module, BaseFeaturesExtractor)}
    if extractors != {FlattenExtractor} or hasattr(policy, "lstm_actor"):
        return None
    actor = getattr(policy, "actor", None)
    if hasattr(policy, "mlp_extractor"):
        parts, last = [policy.mlp_extractor.policy_net, policy.action_net], ["Tanh"] * policy.squash_output
    elif hasattr(policy, "action_net"):
        parts, last = [policy.action_net], []
    elif hasattr(policy, "q_net"):
        parts, last = [policy.q_net.q_net], []
    elif actor is not None and hasattr(actor, "latent_pi"):
        parts, last = [actor.latent_pi, actor.mu], ["Tanh"]
    elif actor is not None and hasattr(actor, "mu"):
        parts, last = [actor.mu], []
    else:
        return None
    layers: list[Any] = []
    for module in (module for part in parts for module in part.modules()):
        if (name := type(module).__name__) == "Linear":
            weights = module.weight.detach().cpu().numpy()
            biases = np.zeros(len(weights)) if module.bias is None else module.bias.detach().cpu().numpy()
            layers.append((weights, biases[:, None]))
        elif name in _ACTIVATIONS:
            layers.append(name)
        elif name != "Sequential":
            return None
    return NetworkPolicy(layers + last, policy.squash_output, space)


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    """SB3 seeds and draws from Python's, NumPy's and torch's global generators."""
    import torch

    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
