"""The tasks, and the real and simulated envs that each gives to a run."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np

from abc_envs import MODELS, Simulator
from abc_envs.classic import CLASSIC_MODELS
from abc_envs.hidden import make_with_physics, set_classic_physics, usual_physics
from abc_envs.sigmoid.plant import Plant, sigmoid_simulator

POMDP, BANDIT = "abc_envs/SigmoidPOMDP-v0", "abc_envs/SigmoidBandit-v0"

# Scoring needs episodes to end, so an env without a step limit is given this one.
STEP_LIMIT = 1000

# RL Zoo's partially observed tasks: the env underneath, and the channels left.
NO_VELOCITY = {
    "CartPoleNoVel-v1": ("CartPole-v1", (1, 0, 1, 0)),
    "PendulumNoVel-v1": ("Pendulum-v1", (1, 1, 0)),
}


@dataclass(frozen=True)
class System:
    """One task as every contender meets it under one seed.

    Attributes:
        task: A Gymnasium id, or a key of `NO_VELOCITY`.
        seed: Draws the physics and the start states of training.
        hidden: Whether the real physics is drawn from the prior, if the task has one.
    """

    task: str
    seed: int = 0
    hidden: bool = True

    @property
    def env_id(self) -> str:
        return NO_VELOCITY[self.task][0] if self.task in NO_VELOCITY else registered_id(self.task)

    @property
    def zoo_id(self) -> str:
        return self.task if self.task in NO_VELOCITY else self.env_id

    @property
    def partially_observed(self) -> bool:
        return self.task in NO_VELOCITY or self.task == POMDP

    @property
    def has_model(self) -> bool:
        return self.env_id in MODELS or self.task == POMDP

    def simulator(self) -> Simulator:
        """The model, with its prior, that ABCThompson is given."""
        if self.task == POMDP:
            return sigmoid_simulator(self.seed)
        return MODELS[self.zoo_id]

    def default_physics(self) -> dict[str, float]:
        """What someone who had taken no real step would put in the simulator."""
        if self.task == POMDP:
            return {name: float(belief.median()) for name, belief in self.simulator().prior.items()}
        return usual_physics(self.env_id)

    def true_physics(self) -> dict[str, float]:
        """The real values of the unknown parameters."""
        if self.task == POMDP:
            return Plant.draw(self.seed).true_params
        if not self.hidden:
            return self.default_physics()
        # A stream of its own, so that an agent with the same seed cannot draw the answer.
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=tuple(b"physics")))
        return _draw_physics(self.env_id, rng)

    def real_env(self) -> gym.Env:
        if self.task in (POMDP, BANDIT):
            return gym.make(self.task, instance=self.seed)
        if self.hidden and self.has_model:
            return self._dressed(make_with_physics(self.env_id, self.true_physics()))
        return self.default_env()

    def default_env(self) -> gym.Env:
        """The simulator with its default parameters."""
        return self._dressed(gym.make(self.env_id))

    def randomised_env(self) -> gym.Env:
        """The simulator with parameters drawn from the prior at every reset."""
        if self.env_id in CLASSIC_MODELS:
            return self._dressed(Randomised(gym.make(self.env_id), self.env_id))
        return self._dressed(gym.make(self.env_id, resample=True))

    def for_training(self, env: gym.Env, index: int = 0) -> gym.Env:
        """`env` with the start states that every contender's env number `index` has."""
        return SharedStarts(env, int(np.random.SeedSequence([self.seed, index]).generate_state(1)[0]))

    def _dressed(self, env: gym.Env) -> gym.Env:
        if gym.spec(self.env_id).max_episode_steps is None:
            env = gym.wrappers.TimeLimit(env, STEP_LIMIT)
        if self.task in NO_VELOCITY:
            mask = np.array(NO_VELOCITY[self.task][1], dtype=np.float32)
            env = gym.wrappers.TransformObservation(env, lambda seen: seen * mask, None)
        return env


class SharedStarts(gym.Wrapper):
    """Seeds the env once, in place of the agent, since each library derives the env's seed in its own way."""

    def __init__(self, env: gym.Env, seed: int) -> None:
        super().__init__(env)
        self._unused_seed: int | None = seed

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        seed, self._unused_seed = self._unused_seed, None
        return self.env.reset(seed=seed, options=options)


class Randomised(gym.Wrapper):
    """One of Gymnasium's classic envs, with new physics from the prior in every episode."""

    def __init__(self, env: gym.Env, env_id: str) -> None:
        super().__init__(env)
        self._id, self._rng = env_id, np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])
        set_classic_physics(self.env, _draw_physics(self._id, self._rng))
        return self.env.reset(seed=seed, options=options)


@cache
def registered_id(task: str) -> str:
    """The id in Gymnasium's registry, once the module in a "module:Name-v0" has been imported."""
    module, _, name = task.rpartition(":")
    if module:
        import_module(module)
    return gym.spec(name).id


def _draw_physics(env_id: str, rng: np.random.Generator) -> dict[str, float]:
    prior = MODELS[env_id].prior
    return dict(zip(prior.unknown, prior.sample(1, rng)[prior.unknown_rows, 0].tolist(), strict=True))
