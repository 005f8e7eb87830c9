"""Throughput beside the peers, on one core: UCT and pomdp-py, the samplers and pyABC, the envs and Gymnasium.

The task is CartPole-v1. Each peer is timed twice: on Gymnasium's env, as its users would glue it, and on
this package's step function as plain Python, which is the fastest model that it can be given.
Needs the `bench` extra.
"""

import logging
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import pomdp_py
import pyabc
from gymnasium.envs.classic_control import CartPoleEnv

from abc_agents.core import Context
from abc_agents.inference import SMC, Phi, Rejection
from abc_agents.inference.history import Episode, History
from abc_agents.planning import UCT
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_envs.classic.cartpole import SIMULATOR
from abc_envs.compiled import Batch
from abc_envs.paper import DOMAINS
from abc_envs.paper.cartpole import BOX
from benchmarks.recording import report, timed

GAMMA, HORIZON, EPISODES, START = 0.99, 500, 10, (0.01, 0.0, 0.02, 0.0)

Step = Callable[[Any, int], tuple[Any, float, bool]]


def rate(work: Callable[[], int], repeats: int = 3) -> float:
    """The best count per CPU second. The first call pays for compiling, so it is rarely the best."""
    return max(count / seconds for count, seconds in (timed(work) for _ in range(repeats)))


def gymnasium_model(**params: float) -> Step:
    env: Any = CartPoleEnv()
    vars(env).update(params)
    env.total_mass, env.polemass_length = env.masscart + env.masspole, env.masspole * env.length

    def step(state: Any, action: int) -> tuple[Any, float, bool]:
        env.state, env.steps_beyond_terminated = state, None
        _, reward, terminated, _, _ = env.step(action)
        return env.state, reward, terminated

    return step


def plain_model(**values: float) -> Step:
    params = SIMULATOR.params(**values)
    return lambda state, action: SIMULATOR.step(state, action, params, ())


def uct_steps(problem: Problem, episodes: int) -> int:
    """Make 400 decisions, in some episodes side by side, and count the model steps of their searches."""
    params, rng = problem.prior.median[:, None], np.random.default_rng(0)
    policy = UCT(box=BOX).plan(problem, params, rng)
    states = np.tile(np.array(START)[:, None], episodes)
    for _ in range(400 // episodes):
        states = problem.model.step(states, policy.act(states, (), Context(), rng)[0], params).states
    return policy.model_steps


def pouct_steps(step: Step) -> int:
    """The same for POUCT. Its rollouts cannot end, so every one of their steps counts as a model step."""
    actions, seen = [pomdp_py.SimpleAction(a) for a in "01"], pomdp_py.SimpleObservation(0)
    choices, steps = np.random.default_rng(0).integers(2, size=4096).tolist(), 0

    class Model(pomdp_py.BlackboxModel):
        def sample(self, state: Any, action: Any) -> tuple[Any, ...]:
            nonlocal steps
            steps += 1
            after, reward, terminated = step(state.data, int(action.name))
            return state if terminated else pomdp_py.SimpleState(after), seen, reward * (not terminated), 1

    class Rollouts(pomdp_py.RolloutPolicy):
        def get_all_actions(self, state: Any = None, history: Any = None) -> list[Any]:
            return actions

        def rollout(self, state: Any, history: Any = None) -> Any:
            return actions[choices[steps % 4096]]

    for _ in range(20):
        belief = pomdp_py.Particles([pomdp_py.SimpleState(START)])
        agent = pomdp_py.Agent(belief, Rollouts(), blackbox_model=Model())
        settings = {"max_depth": 50, "num_sims": 100, "discount_factor": GAMMA, "exploration_const": 1000}
        pomdp_py.POUCT(planning_time=-1, rollout_policy=Rollouts(), **settings).plan(agent)
    return steps


def random_play(step: Step, rng: np.random.Generator) -> History:
    history = []
    for _ in range(EPISODES):
        states, actions = [tuple(rng.uniform(-0.05, 0.05, 4).tolist())], rng.integers(2, size=HORIZON)
        for action in actions.tolist():
            state, _, terminated = step(states[-1], action)
            states.append(state)
            if terminated:
                break
        taken, policy = actions[: len(states) - 1, None].astype(float), RandomPolicy(SIMULATOR.action_space)
        history.append(Episode(np.array(states), taken, None, bool(terminated), policy))
    return history


def pyabc_simulations(model: Callable[..., Step], history: History) -> int:
    """Three generations of pyABC's SMC, on the statistic that `Phi()` computes."""
    projection, rng = np.random.default_rng(0).standard_normal((8, 4)), np.random.default_rng(1)
    discounts, count = GAMMA ** np.arange(HORIZON + 1), 0

    def phi(history: History) -> dict[str, np.ndarray]:
        return {"phi": projection @ np.mean([discounts[: len(e) + 1] @ e.observations for e in history], 0)}

    def simulate(params: dict[str, float]) -> dict[str, np.ndarray]:
        nonlocal count
        count += 1
        return phi(random_play(model(**params), rng))

    beliefs = {name: pyabc.RV("loguniform", *SIMULATOR.prior[name].args) for name in SIMULATOR.prior.unknown}
    smc = pyabc.ABCSMC(
        simulate,
        pyabc.Distribution(**beliefs),
        lambda x, y: np.linalg.norm(x["phi"] - y["phi"]),
        population_size=100,
        sampler=pyabc.SingleCoreSampler(),
    )
    with tempfile.TemporaryDirectory() as folder:
        smc.new(f"sqlite:///{folder}/abc.db", phi(history))
        smc.run(max_nr_populations=3)
    return count


def env_rate(id: str, num_envs: int | None = None) -> float:
    """Steps per second under random actions, resets included."""
    env: Any = gym.make(id) if num_envs is None else gym.make_vec(id, num_envs)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(1000)]

    def work() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if num_envs is None and (terminated or truncated):
                env.reset()
        return len(actions) * (num_envs or 1)

    return rate(work)


def measure() -> dict[str, dict[str, dict[str, float]]]:
    """For each comparison, our rates and the peers'."""
    problem = Problem(Batch(SIMULATOR, threads=1), SIMULATOR.prior, HORIZON, GAMMA)
    history, rng = random_play(plain_model(), np.random.default_rng(0)), np.random.default_rng(0)
    models: dict[str, Any] = {"Gymnasium": gymnasium_model, "plain function": plain_model}

    def simulations(sampler: Any) -> float:
        return rate(lambda: sampler(Phi(), 0.0, 50_000).fit(problem, history, rng).diagnostics["simulations"])

    ids = [f"abc_envs/{name}-v0" for name in DOMAINS]
    return {
        "model steps/s": {
            "ours": {f"UCT, {n} at once": rate(partial(uct_steps, problem, n)) for n in (1, 16)},
            "peers": {f"POUCT, {k}": rate(partial(pouct_steps, model())) for k, model in models.items()},
        },
        "simulated histories/s": {
            "ours": {sampler.__name__: simulations(sampler) for sampler in (Rejection, SMC)},
            "peers": {
                f"pyABC, {k}": rate(partial(pyabc_simulations, m, history), 2) for k, m in models.items()
            },
        },
        "env steps/s": {
            "ours": {id: env_rate(id) for id in ids},
            "peers": {
                id: env_rate(id) for id in ("Acrobot-v1", "CartPole-v1", "MountainCar-v0", "Pendulum-v1")
            },
        },
        "env steps/s, 1,024 at once": {
            "ours": {id: env_rate(id, 1024) for id in ids},
            "peers": {"CartPoleVectorEnv": env_rate("CartPole-v1", 1024)},
        },
    }


def main() -> None:
    logging.getLogger("ABC").setLevel(logging.ERROR)
    report("paper_speed", measure())


if __name__ == "__main__":
    main()
