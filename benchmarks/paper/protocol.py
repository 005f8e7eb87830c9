"""One run of one cell of Table 1: gather data, sample a model, plan on it, and score the policy."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from abc_agents import ABCThompson
from abc_agents.core import Context, Policy
from abc_agents.inference import Phi, Rejection, Utility
from abc_agents.inference.abc.replay import recorded_steps
from abc_agents.inference.history import Episode, History
from abc_agents.planning import LSPI, UCT
from abc_agents.planning.lspi import Transitions
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_envs.compiled import Batch
from abc_envs.paper import DOMAINS

GAMMA, HORIZON, TRAJECTORIES = 0.99, 1000, 10

# Trajectories stop at random, which discounts both statistics in expectation.
STATISTICS: dict[str, Any] = {"U": Utility(gamma=1.0), "Phi": Phi(gamma=1.0)}


@dataclass(frozen=True)
class Size:
    """How much work a table takes. The defaults are the full table's."""

    runs: int = 10
    episodes: int = 100
    uct_episodes: int = 10
    real_steps: int = 1000
    simulations: int = 10_000
    uct: UCT = field(default_factory=UCT)
    lspi: LSPI = field(default_factory=LSPI)


def score(name: str, column: str, run: int, size: Size) -> float:
    """The mean discounted return in the true env.

    Args:
        column: "random", "ABCThompson", or a planner and the source of its model, as in "UCT-Phi". The
            source is a statistic, "prior", "true", or for LSPI "data".
    """
    domain, _ = DOMAINS[name]
    method, _, source = column.partition("-")
    problem = Problem(Batch(domain.SIMULATOR), domain.SIMULATOR.prior, HORIZON, GAMMA)
    space: Any = problem.model.action_space
    rng = _generator(name, column, run)
    policy: Policy
    if method == "ABCThompson":
        return _score_agent(name, run, size)
    if method == "random":
        policy = RandomPolicy(space)
    elif source == "data":
        policy = replace(size.lspi, box=domain.BOX).fit(_transitions(gather(name, run)), space, GAMMA)
    else:
        planner = replace(size.uct, box=domain.BOX) if method == "UCT" else replace(size.lspi, box=domain.BOX)
        policy = planner.plan(problem, choose_model(problem, name, source, run, size), rng)
    episodes = size.uct_episodes if method == "UCT" else size.episodes
    return _evaluate(
        name, run, episodes, lambda seen: policy.act(seen.T.astype(float), (), Context(), rng)[0][0]
    )


def gather(name: str, run: int) -> History:
    """Ten trajectories of random play, each of which stops with probability 1 - γ at every step."""
    env, rng, history = _make(name), _generator(name, "data", run), []
    space: Any = env.action_space
    for _ in range(TRAJECTORIES):
        observations, rewards = [env.reset(seed=int(rng.integers(2**31)))[0]], []
        actions = rng.integers(space.n, size=(rng.geometric(1 - GAMMA), 1))
        for action in actions[:, 0]:
            observation, reward, terminated, _, _ = env.step(action)
            observations.append(observation)
            rewards.append(reward)
            if terminated:
                break
        arrays = (np.array(part, dtype=float) for part in (observations, actions[: len(rewards)], rewards))
        history.append(Episode(next(arrays), next(arrays), next(arrays), terminated, RandomPolicy(space)))
    return history


def choose_model(problem: Problem, name: str, source: str, run: int, size: Size) -> np.ndarray:
    """One parameter set, shape (parameters, 1). Both planners of a run get the same one."""
    domain, rng = DOMAINS[name][0], _generator(name, source, run)
    if source == "true":
        return np.array(domain.SIMULATOR.params(**domain.DEFAULTS))[:, None]
    if source == "prior":
        return problem.prior.sample(1, rng)
    sampler = Rejection(STATISTICS[source], simulations=size.simulations, quantile=0.002)
    return sampler.fit(problem, gather(name, run), rng).draw(1, rng)


def _score_agent(name: str, run: int, size: Size) -> float:
    agent = ABCThompson(gamma=GAMMA, seed=run).learn(_make(name), size.real_steps)

    def act(seen: np.ndarray) -> np.ndarray:
        return agent.predict(seen, deterministic=True)[0]

    return _evaluate(name, run, size.episodes, act)


def _evaluate(name: str, run: int, episodes: int, act: Callable[[np.ndarray], np.ndarray]) -> float:
    """Play the episodes side by side. Every column of a run meets the same starts."""
    envs = [_make(name) for _ in range(episodes)]
    playing = [(env, env.reset(seed=10**6 + 1000 * run + i)[0]) for i, env in enumerate(envs)]
    total = 0.0
    for time in range(HORIZON):
        actions = act(np.array([seen for _, seen in playing]))
        results = [(env, env.step(int(action))) for (env, _), action in zip(playing, actions, strict=True)]
        total += GAMMA**time * sum(float(result[1]) for _, result in results)
        if not (playing := [(env, result[0]) for env, result in results if not result[2]]):
            break
    return total / episodes


def _transitions(history: History) -> Transitions:
    steps = [(s.before, s.actions[0], s.rewards, s.after, s.terminated) for s in recorded_steps(history)]
    return Transitions(*(np.concatenate(part, axis=-1) for part in zip(*steps, strict=True)))


def _make(name: str) -> gym.Env:
    return gym.make(f"abc_envs/{name}-v0", disable_env_checker=True)


def _generator(name: str, purpose: str, run: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(f"{name} {purpose}".encode()), run])
