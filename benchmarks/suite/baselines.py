"""Trains an SB3 algorithm as RL Zoo would, and scores it along the way."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from benchmarks.suite.scoring import Curve
from benchmarks.suite.tasks import System
from benchmarks.suite.zoo_settings import as_arguments, tuned_budget, tuned_settings


def train(
    algorithm: str, system: System, marks: Sequence[int], curve: Curve, simulator: str | None = None
) -> None:
    """Train up to the last mark or the curve's threshold, scoring the first update at or past each mark.

    Args:
        algorithm: The Zoo's name for it.
        system: The task and seed.
        marks: Step counts, in order.
        curve: Takes the scores.
        simulator: "default" or "randomised", to train there and never on the real env.
    """
    torch.set_num_threads(1)
    make_env = {None: system.real_env, "default": system.default_env, "randomised": system.randomised_env}
    build(algorithm, system, make_env[simulator])  # the first optimiser imports much more of torch
    curve.begin()
    scorer = Scorer(curve, marks, simulated=simulator is not None)
    # Schedules run over the Zoo's whole budget, so a run that stops early is the start of the Zoo's run.
    total = max(marks[-1], tuned_budget(algorithm, system.zoo_id) or 0)
    build(algorithm, system, make_env[simulator]).learn(total, callback=scorer, log_interval=None)


def build(algorithm: str, system: System, make_env: Callable[[], gym.Env]) -> Any:
    """An untrained model, with the Zoo's settings if there are any and SB3's defaults if not."""
    settings = as_arguments(tuned_settings(algorithm, system.zoo_id))
    settings.pop("n_timesteps", None)

    def monitored(index: int) -> gym.Env:
        return Monitor(system.for_training(make_env(), index))

    env: VecEnv = DummyVecEnv([partial(monitored, index) for index in range(settings.pop("n_envs", 1))])
    if normalize := settings.pop("normalize", False):
        options = normalize if isinstance(normalize, dict) else {}
        env = VecNormalize(env, **options | {"gamma": settings.get("gamma", 0.99)})
    inputs = "MultiInput" if isinstance(env.observation_space, gym.spaces.Dict) else "Mlp"
    settings.setdefault("policy", inputs + ("LstmPolicy" if algorithm == "ppo_lstm" else "Policy"))
    model = _class_of(algorithm)(env=env, seed=system.seed, device="cpu", **settings)
    model.set_logger(Logger(None, []))
    return model


def _class_of(algorithm: str) -> Any:
    if algorithm == "ppo_lstm":
        from sb3_contrib import RecurrentPPO

        return RecurrentPPO
    return {"ppo": PPO, "dqn": DQN, "sac": SAC}[algorithm]


class Scorer(BaseCallback):
    """Scores the model straight after an update, with the clock stopped. The clock starts at construction."""

    def __init__(self, curve: Curve, marks: Sequence[int], simulated: bool) -> None:
        super().__init__()
        self._curve, self._marks, self._simulated = curve, list(marks), simulated
        self._zero = time.process_time()

    def _on_rollout_start(self) -> None:
        steps = self.model.num_timesteps
        if not self._marks or steps < self._marks[0]:
            return
        cpu = time.process_time() - self._zero
        real, simulated = (0, steps) if self._simulated else (steps, 0)
        self._curve.add(self._predict, real, cpu, simulated)
        self._marks = [] if self._curve.reached else [mark for mark in self._marks if mark > steps]
        self._zero = time.process_time() - cpu

    def _on_step(self) -> bool:
        return bool(self._marks)

    def _on_training_end(self) -> None:
        self._on_rollout_start()

    def _predict(self, observations: Any, *others: Any) -> Any:
        if normaliser := self.model.get_vec_normalize_env():
            observations = normaliser.normalize_obs(observations)
        return self.model.predict(observations, *others)
