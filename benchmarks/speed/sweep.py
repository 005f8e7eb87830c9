"""Every feature through the interface that users call, at its usual size and at ten times that.

`python -m benchmarks.speed.sweep predict planner` times only the rows whose names hold one of those words.
"""

import io
import sys
import warnings
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from abc_agents import ABCThompson, BCRActorCritic, SigmoidPolicies, Simulator
from abc_envs import SimulatorEnv
from abc_envs.compiled import SlowSimulatorWarning
from abc_envs.sigmoid import sigmoid_simulator
from abc_envs.vector_env import SimulatorVectorEnv
from benchmarks.recording import report, timed
from benchmarks.speed.systems import CRANE, rod

Work = Callable[[], object]

EPISODE, NOISE, POMDP = 100, 0.01, "abc_envs/SigmoidPOMDP-v0"


class Row(NamedTuple):
    name: str
    grows: str
    usual: int
    prepare: Callable[[int], Work]  # for a size; not timed, and it does any compiling of the simulator


def plant(simulator: Simulator, noise: float = 0.0) -> gym.Env:
    """The real system: one draw from the prior."""
    return gym.wrappers.TimeLimit(SimulatorEnv(simulator, prior_seed=1, sensor_noise=noise), EPISODE)


def uncompiled(simulator: Simulator) -> Simulator:
    """The same system, behind a call that Numba cannot compile."""
    slow, step = copy(simulator), {"hidden": simulator.step}
    slow.step = lambda state, action, params, noise: step["hidden"](state, action, params, noise)
    return slow


def black_box(simulator: Simulator) -> Any:
    return Simulator.from_env(partial(SimulatorEnv, simulator), prior=simulator.prior)


def stepping(env: Any, steps: int) -> Work:
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(steps)]

    def work() -> None:
        for action in actions:
            env.step(action)

    return work


def learning(simulator: Any, steps: int, env: Any = None, noise: float = 0.0, **settings: Any) -> Work:
    """`learn` and the first `predict`, which plans."""
    agent = ABCThompson(env or plant(simulator, noise), simulator=simulator, seed=0, **settings)
    return lambda: agent.learn(steps).predict(agent.env.reset()[0], deterministic=True)


def logged(
    simulator: Simulator, steps: int, noise: float = 0.0, length: int = EPISODE, **settings: Any
) -> Any:
    """An agent, and the episodes of random play that it is yet to observe."""
    env, episodes = plant(simulator, noise), []
    env.action_space.seed(0)
    for seed in range(steps // length):
        first, actions = env.reset(seed=seed)[0], [env.action_space.sample() for _ in range(length)]
        seen, rewards, *_ = zip(*map(env.step, actions), strict=True)
        episodes.append(([first, *seen], actions, rewards))
    return ABCThompson(env, simulator=simulator, seed=0, **settings), episodes


def observed(agent: ABCThompson, episodes: list[Any]) -> ABCThompson:
    for episode in episodes:
        agent.observe(*episode)
    agent.posterior.summary()
    return agent


def inferring(*args: Any, **kwargs: Any) -> Work:
    """`observe`, and the posterior's summary."""
    return partial(observed, *logged(*args, **kwargs))


def acting(agent: Any, simulator: Simulator, envs: int, noise: float = 0.0, steps: int = EPISODE) -> Work:
    """An episode of `predict` in each of some envs, whose own steps are far cheaper."""
    vector = SimulatorVectorEnv(simulator, num_envs=envs, prior_seed=1, sensor_noise=noise)

    def work() -> None:
        seen, state = vector.reset(seed=envs)[0], None
        for _ in range(steps):
            actions, state = agent.predict(seen, state, deterministic=True)
            seen = vector.step(actions)[0]

    return work


def predicting(simulator: Simulator, envs: int, noise: float = 0.0, **settings: Any) -> Work:
    agent = observed(*logged(simulator, 100, noise, **settings))
    agent.predict(np.zeros(simulator.observation_space.shape), deterministic=True)
    return acting(agent, simulator, envs, noise)


def planning(simulator: Simulator, planner: str, steps: int = EPISODE) -> Work:
    """The plan, and an episode of following it."""
    truth = plant(simulator).unwrapped.params._asdict()  # type: ignore[attr-defined]
    agent = ABCThompson(plant(simulator), simulator=simulator, prior=truth, planner=planner, seed=0)
    return acting(agent, simulator, 1, steps=steps)


def choosing(env: Any, steps: int = 5000, **settings: Any) -> Work:
    """BCRActorCritic's `learn`, and its summary."""
    agent = BCRActorCritic(env, seed=0, **settings)
    return lambda: agent.learn(steps).summary()


def gains(count: int) -> list[Any]:
    """Linear controllers for the crane."""
    rows = np.random.default_rng(0).normal(-0.5, 0.5, (count, 4))
    return [lambda seen, row=row: [row @ (seen - (2.0, 0, 0, 0))] for row in rows]


def networks(count: int) -> list[PPO]:
    return [PPO("MlpPolicy", plant(CRANE), seed=seed) for seed in range(count)]


def saving(agent: Any, **code: Any) -> Work:
    """`save` and `load`."""

    def work() -> None:
        agent.save(file := io.BytesIO())
        type(agent).load(file, **code)

    return work


def plants(count: int) -> DummyVecEnv:
    return DummyVecEnv([partial(plant, CRANE)] * count)


def sigmoid_learning(steps: int) -> Work:
    return learning(sigmoid_simulator(), steps, gym.make(POMDP))


def planning_rod(planner: str, nodes: int) -> Work:
    return planning(rod(nodes), planner)


def sampling(sampler: str, statistic: str, steps: int) -> Work:
    return inferring(CRANE, steps, sampler=sampler, statistic=statistic)


ROWS = [
    Row("step: the crane's env", "steps", 10_000, lambda n: stepping(plant(CRANE), n)),
    Row("step: the sigmoid POMDP", "steps", 1000, lambda n: stepping(gym.make(POMDP), n)),
    Row(
        "step: the sigmoid bandit",
        "steps",
        1000,
        lambda n: stepping(gym.make("abc_envs/SigmoidBandit-v0"), n),
    ),
    Row(
        "100 steps: the crane's vector env",
        "envs",
        1024,
        lambda n: stepping(SimulatorVectorEnv(CRANE, num_envs=n), 100),
    ),
    Row(
        "100 steps: the sigmoid POMDP's vector env",
        "envs",
        1024,
        lambda n: stepping(gym.make_vec(POMDP, n), 100),
    ),
    Row("learn: crane", "steps", 100, lambda n: learning(CRANE, n)),
    Row("learn: crane, noisy sensors", "steps", 100, lambda n: learning(CRANE, n, noise=NOISE)),
    Row("learn 1,000 steps: crane", "envs", 4, lambda n: learning(CRANE, 1000, plants(n))),
    Row("learn: rod", "steps", 100, lambda n: learning(rod(), n)),
    Row("learn 100 steps: rod", "variables", 4, lambda n: learning(rod(n), 100)),
    Row("learn 100 steps: rod, noisy sensors", "variables", 4, lambda n: learning(rod(n), 100, noise=NOISE)),
    Row("learn 100 steps: rod of 40 variables", "parameters", 4, lambda n: learning(rod(40, n), 100)),
    Row("learn: sigmoid POMDP", "steps", 100, sigmoid_learning),
    Row("learn: crane in plain Python", "steps", 100, lambda n: learning(uncompiled(CRANE), n)),
    Row("learn: crane as a black box", "steps", 100, lambda n: learning(black_box(CRANE), n, plant(CRANE))),
    Row("observe: crane", "steps", 1000, lambda n: inferring(CRANE, n)),
    Row("observe: crane, noisy sensors", "steps", 1000, lambda n: inferring(CRANE, n, NOISE)),
    Row("observe: crane, noisy, in episodes of 5", "steps", 1000, lambda n: inferring(CRANE, n, NOISE, 5)),
    *(
        Row(f"observe: {sampler} on {statistic}", "steps", 1000, partial(sampling, sampler, statistic))
        for sampler in ("rejection", "smc")
        for statistic in ("utility", "phi", "responses")
    ),
    Row("predict: crane", "envs", 1, lambda n: predicting(CRANE, n)),
    Row("predict: crane, batched", "envs", 64, lambda n: predicting(CRANE, n)),
    Row("predict: crane, noisy sensors", "envs", 1, lambda n: predicting(CRANE, n, NOISE)),
    Row("predict: crane, noisy sensors, batched", "envs", 64, lambda n: predicting(CRANE, n, NOISE)),
    Row("predict: rod", "envs", 1, lambda n: predicting(rod(), n)),
    Row("predict: rod, batched", "envs", 64, lambda n: predicting(rod(), n)),
    *(
        Row(f"planner {name}: rod", "variables", 4, partial(planning_rod, name))
        for name in ("auto", "feedback", "search", "shooting")
    ),
    *(
        Row(f"planner {name}: crane", "steps played", 100, partial(planning, CRANE, name))
        for name in ("auto", "lqr", "ilqr")
    ),
    *(
        Row(f"planner {name}: rod of 2 variables", "steps played", 100, partial(planning, rod(2, 2), name))
        for name in ("grid", "lspi", "uct")
    ),
    Row("BCR: default pool, crane", "steps", 5000, lambda n: choosing(plant(CRANE), n)),
    Row("BCR: default pool, rod", "variables", 4, lambda n: choosing(plant(rod(n)))),
    Row("BCR: default pool, crane, in a VecEnv", "envs", 4, lambda n: choosing(plants(n))),
    Row("BCR: functions", "levers", 50, lambda n: choosing(plant(CRANE), policies=gains(n))),
    Row("BCR: PPO models", "levers", 10, lambda n: choosing(plant(CRANE), policies=networks(n))),
    Row("BCR: PPO models, in a VecEnv", "envs", 4, lambda n: choosing(plants(n), policies=networks(10))),
    Row(
        "BCR: functions, with a simulator",
        "levers",
        50,
        lambda n: choosing(plant(CRANE), policies=gains(n), simulator=CRANE),
    ),
    Row(
        "BCR: default pool, with a simulator",
        "variables",
        4,
        lambda n: choosing(plant(rod(n)), simulator=rod(n)),
    ),
    Row("BCR: sigmoid pool", "levers", 300, lambda n: choosing(gym.make(POMDP), policies=SigmoidPolicies(n))),
    Row(
        "BCR predict: default pool",
        "envs",
        64,
        lambda n: acting(BCRActorCritic(seed=0).learn(plant(CRANE)), CRANE, n),
    ),
    Row(
        "save and load: ABCThompson",
        "steps",
        10_000,
        lambda n: saving(observed(*logged(CRANE, n)), simulator=CRANE),
    ),
    Row(
        "save and load: BCRActorCritic",
        "levers",
        300,
        lambda n: saving(BCRActorCritic(gym.make(POMDP), policies=SigmoidPolicies(n))),
    ),
]


def measure(row: Row) -> dict[str, Any]:
    """The usual size is timed twice, since the first call may load compiled code."""
    usual = min(timed(row.prepare(row.usual))[1] for _ in range(2))
    large = timed(row.prepare(10 * row.usual))[1]
    print(
        f"{row.name:48}{row.usual:>7,} {row.grows:14}{usual:9.4f} s{large:9.4f} s{large / usual:7.1f}x",
        flush=True,
    )
    return {row.grows: row.usual, "CPU s": usual, "CPU s at ten times": large}


def main(words: list[str]) -> None:
    warnings.simplefilter("ignore", SlowSimulatorWarning)
    results = {row.name: measure(row) for row in ROWS if not words or any(word in row.name for word in words)}
    if not words:
        report("speed_sweep", results)


if __name__ == "__main__":
    main(sys.argv[1:])
