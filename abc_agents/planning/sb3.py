"""Any Stable-Baselines3 algorithm as the planner: it trains on the sampled models, one for each episode."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from abc_agents.core import Context, Policy, Reads
from abc_agents.simulation.budgets import within
from abc_agents.simulation.model import sampling_env
from abc_agents.simulation.policy import Law, UsersPolicy
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.progress import count_steps
from abc_envs.spaces import ActionSpace, action_bounds

_ACTIVATIONS: dict[str, Any] = {"Tanh": np.tanh, "ReLU": partial(np.maximum, 0.0)}
_DEFAULT_GAMMA = 0.99  # SB3's value functions need a discount
_TRAINING_SECONDS = 3e-4  # nominal, for each step
_LEAST_SHARE = 100  # whatever the budget, a network is trained for one part in so many of `timesteps`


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


@dataclass(frozen=True)
class SB3Planner:
    """Trains an algorithm's "MlpPolicy". It needs only `reset` and `step` of the simulator.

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

        def resample(n: int, rng: np.random.Generator) -> np.ndarray:
            return params[:, rng.integers(params.shape[1], size=n)]

        def make_env() -> gym.Env:
            return _FiniteOnly(sampling_env(problem.model, problem.prior, resample, problem.horizon))

        def counted(*_: Any) -> bool:
            count_steps(self.envs)
            return True

        kind = (
            getattr(stable_baselines3, self.algorithm) if isinstance(self.algorithm, str) else self.algorithm
        )
        settings: dict[str, Any] = {
            "policy": "MlpPolicy",
            "gamma": min(problem.gamma, _DEFAULT_GAMMA),
            "device": "cpu",
        }
        settings |= self.settings
        with _global_generators_kept():
            envs: Any = DummyVecEnv([make_env] * self.envs)
            if issubclass(kind, OnPolicyAlgorithm):  # their critics are slow to reach values far from 1
                envs = VecNormalize(envs, norm_obs=False, gamma=settings["gamma"])
            trained = kind(env=envs, seed=int(rng.integers(2**31)), **settings)
            trained.set_logger(Logger(None, []))
            cost = self.timesteps * (1 + _TRAINING_SECONDS / problem.model.step_cost)
            least = self.timesteps // _LEAST_SHARE
            trained.learn(max(*within(budget, cost, self.timesteps), least), counted)
            seen = np.array([envs.reset()[0] for _ in range(16)], dtype=float).reshape(16, -1).T
        envs.close()

        # The weights stand in for the model only if they are seen to act as it does.
        live, network = UsersPolicy(trained, problem.model.observation_space), _weights(trained, problem)
        return (
            network
            if network and np.allclose(network.choose(seen), live.act(seen, (), Context(), rng)[0], atol=1e-3)
            else live
        )


class _FiniteOnly(gym.Wrapper):
    """Cuts an episode off where a model breaks down, since one NaN would ruin the network."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._latest = np.nan_to_num(observation, posinf=0.0, neginf=0.0)
        return self._latest, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        if not math.isfinite(np.sum(result[0]) + result[1]):
            return self._latest, 0.0, False, True, {}
        self._latest = np.array(result[0])
        return result


def _weights(trained: Any, problem: Problem) -> NetworkPolicy | None:
    """The deterministic action's layers, for the feed-forward policies of SB3's and sb3-contrib's kinds."""
    policy, space = trained.policy, problem.model.action_space
    actor = getattr(policy, "actor", None)
    if hasattr(policy, "mlp_extractor") and not hasattr(policy, "lstm_actor"):
        parts, last = [policy.mlp_extractor.policy_net, policy.action_net], ["Tanh"] * policy.squash_output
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
            layers.append((module.weight.detach().cpu().numpy(), module.bias.detach().cpu().numpy()[:, None]))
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
