"""Systems with known truths, on which to check that the default posterior is calibrated."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from scipy import stats

from abc_agents import ABCThompson
from abc_agents.inference.posterior import Posterior
from abc_envs import MODELS, Simulator, SimulatorEnv
from abc_envs.classic import pendulum
from abc_envs.scalar import clip
from abc_envs.spaces import random_actions, to_env_actions

STEPS = 200


class Episode(NamedTuple):
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    true_start: np.ndarray  # only for the reference widths


def shaken_step(state: Any, action: Any, p: Any, noise: Any) -> Any:
    """The pendulum with a random torque, which acts beyond the motor's limit."""
    (angle, spin), reward, _ = pendulum.step(state, action, p, noise)
    kick = p.dt * 3.0 / (p.m * p.l**2) * p.torque_sd * noise[0]
    kick = clip(spin + kick, -p.max_speed, p.max_speed) - spin
    return (angle + p.dt * kick, spin + kick), reward, False


def lossy_step(state: Any, action: Any, p: Any, noise: Any) -> Any:
    """The pendulum with one action in five dropped."""
    return pendulum.step(state, (0.0 if noise[0] > 0.8416 else action[0],), p, noise)


def walled_step(state: Any, action: Any, p: Any, noise: Any) -> Any:
    """The pendulum with a wall a little past the bottom, off which it bounces."""
    (angle, spin), reward, _ = pendulum.step(state, action, p, noise)
    if angle > 3.5:
        angle, spin = 3.5 - 0.8 * (angle - 3.5), -0.8 * spin
    return (angle, spin), reward, False


def walled_reset(p: Any, noise: Any) -> Any:
    return 1.5 + 0.3 * noise[0], 0.3 * noise[1]


def angle_only(state: Any, p: Any) -> Any:
    return pendulum.observe(state, p)[:2]


def swing(
    step: Any = pendulum.step, reset: Any = pendulum.reset, hidden: bool = False, **prior: Any
) -> Simulator:
    """A pendulum whose g and m are unknown."""
    return Simulator(
        step,
        reset,
        observe=angle_only if hidden else pendulum.observe,
        prior={**pendulum.SIMULATOR.prior, "l": 1.0, **prior},
        observation_space=spaces.Box(-np.inf, np.inf, (2 if hidden else 3,)),
        action_space=pendulum.SIMULATOR.action_space,
        noise=2,
        periodic=[0],
    )


def damping_feedback(observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.clip([-2.0 * observation[2] + 1.5 * observation[1] + 0.2 * rng.standard_normal()], -2, 2)


@dataclass(frozen=True)
class Regime:
    """A simulator, how the real system is observed and played, and the parameters to score.

    The real system is the simulator itself, unless `real` is another. Unless `rewarded`, the rewards are
    withheld, since exact ones give away much of a noisy state.
    """

    simulator: Simulator
    sensor_noise: float = 0.0
    scored: tuple[str, ...] = ("g", "m")
    prior: dict[str, Any] = field(default_factory=dict)
    policy: Callable[[np.ndarray, np.random.Generator], Any] | None = None
    real: Simulator | None = None
    delay: bool = False
    rewarded: bool = False
    beyond_prior: dict[str, float] = field(default_factory=dict)

    def trial(self, seed: int) -> tuple[dict[str, float], list[Episode]]:
        """A truth drawn from the prior, and `STEPS` steps of it."""
        rng, prior = np.random.default_rng(seed), self.simulator.prior.updated(self.prior)
        truth = dict(zip(prior.names, prior.sample(1, rng)[:, 0].tolist(), strict=True)) | self.beyond_prior
        env = SimulatorEnv(self.real or self.simulator, truth, sensor_noise=self.sensor_noise)
        episodes, left = [], STEPS
        while left:
            episodes.append(self._episode(env, left, rng))
            left -= len(episodes[-1].actions)
        return truth, episodes

    def posterior(self, episodes: list[Episode], seed: int) -> Posterior:
        """The default posterior."""
        agent = ABCThompson(simulator=self.simulator, prior=self.prior, seed=seed)
        for observations, actions, rewards, terminated, _ in episodes:
            agent.observe(observations, actions, rewards if self.rewarded else None, terminated)
        return agent.posterior

    def _episode(self, env: SimulatorEnv, limit: int, rng: np.random.Generator) -> Episode:
        space, observations = self.simulator.action_space, [env.reset(seed=int(rng.integers(2**31)))[0]]
        actions: list[Any] = []
        start, rewards, terminated = np.array(env.state), [], False
        while len(actions) < limit and not terminated:
            random = to_env_actions(space, random_actions(space, 1, rng))[0]
            actions.append(self.policy(observations[-1], rng) if self.policy else random)
            observation, reward, terminated, _, _ = env.step(actions[-2:][0] if self.delay else actions[-1])
            observations.append(observation)
            rewards.append(reward)
        return Episode(np.array(observations), np.array(actions), np.array(rewards), terminated, start)


_SHAKEN = swing(shaken_step, torque_sd=stats.loguniform(0.1, 1.0))
_ACROBOT = MODELS["Acrobot-v1"]

WELL_SPECIFIED = {
    "Noise-free": Regime(swing()),
    "Torque noise": Regime(_SHAKEN),
    "Sensor noise": Regime(swing(), 0.05),
    "Both": Regime(_SHAKEN, 0.05),
    "Hidden velocity": Regime(swing(hidden=True)),
    "Hidden, noisy": Regime(swing(hidden=True), 0.01),
    "Feedback policy, torque noise": Regime(_SHAKEN, policy=damping_feedback),
    "CartPole, sensor noise": Regime(
        MODELS["CartPole-v1"],
        0.05,
        ("length", "force_mag"),
        {"gravity": 9.8, "masscart": 1.0, "masspole": 0.1},
    ),
    "Wall bounce, sensor noise": Regime(swing(walled_step, walled_reset), 0.05),
    "Randomly dropped actions": Regime(swing(lossy_step)),
    "Torque noise that the simulator lacks": Regime(swing(), 0.01, real=_SHAKEN),
    "Sensor noise, exact rewards, l unknown too": Regime(pendulum.SIMULATOR, 0.01, rewarded=True),
    "Both noises, exact rewards": Regime(_SHAKEN, 0.05, rewarded=True),
    "The paper's Pendulum, unknown substeps": Regime(
        MODELS["abc_envs/Pendulum-v0"], 0.0, ("dt", "action_noise"), rewarded=True
    ),
    "Acrobot, six unknowns, sensor noise": Regime(_ACROBOT, 0.05, _ACROBOT.prior.unknown),
    "Acrobot, six unknowns, noise-free": Regime(_ACROBOT, 0.0, _ACROBOT.prior.unknown),
}

MISSPECIFIED = {
    "Action delay, torque noise": Regime(_SHAKEN, delay=True),
    "Action delay, sensor noise": Regime(swing(), 0.05, delay=True),
    "g 10% above the prior, torque noise": Regime(_SHAKEN, beyond_prior={"g": 22.0}),
    "g 10% above the prior, sensor noise": Regime(swing(), 0.05, beyond_prior={"g": 22.0}),
}
