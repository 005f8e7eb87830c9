"""PPO checkpoints of mixed quality, for `checkpoints` to choose among."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

RUNS, SNAPSHOTS, ENVS = 3, 20, 8

# Close to RL Zoo's settings, with rollouts of a length that spreads the snapshots over the learning curve.
SETTINGS: dict[str, dict[str, Any]] = {
    "Pendulum-v1": {
        "n_steps": 256,
        "gamma": 0.9,
        "learning_rate": 1e-3,
        "use_sde": True,
        "sde_sample_freq": 4,
    },
    "Acrobot-v1": {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4},
}


class Actor:
    """A checkpoint's deterministic policy in NumPy, which is far quicker than torch on one observation."""

    def __init__(self, model: PPO) -> None:
        policy: Any = model.policy
        layers = [*policy.mlp_extractor.policy_net[::2], policy.action_net]
        self.layers = [(layer.weight.numpy(force=True).T, layer.bias.numpy(force=True)) for layer in layers]
        self.space: Any = model.action_space
        probe = np.random.default_rng(0).normal(size=(16, len(self.layers[0][0]))).astype(np.float32)
        assert np.allclose(self.act(probe), model.predict(probe, deterministic=True)[0], atol=1e-4)

    def predict(self, observations: np.ndarray, **_: Any) -> tuple[np.ndarray, None]:
        return self.act(observations), None

    def act(self, observations: np.ndarray) -> np.ndarray:
        *hidden, (weights, bias) = self.layers
        for hidden_weights, hidden_bias in hidden:
            observations = np.tanh(observations @ hidden_weights + hidden_bias)
        outputs = observations @ weights + bias
        if isinstance(self.space, gym.spaces.Discrete):
            return outputs.argmax(axis=1)
        return np.minimum(np.maximum(outputs, self.space.low), self.space.high)


def checkpoints(task: str, folder: Path) -> list[Actor]:
    """A snapshot after each update of three runs, trained unless `folder` has them already."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [[folder / f"{task}-{run}-{i}.zip" for i in range(SNAPSHOTS)] for run in range(RUNS)]
    for run, snapshots in enumerate(paths):
        if snapshots[-1].exists():
            continue
        model = PPO("MlpPolicy", DummyVecEnv([lambda: gym.make(task)] * ENVS), seed=run, **SETTINGS[task])
        for path in snapshots:
            model.learn(model.n_steps * ENVS, reset_num_timesteps=False).save(path)
    return [Actor(PPO.load(path)) for snapshots in paths for path in snapshots]
