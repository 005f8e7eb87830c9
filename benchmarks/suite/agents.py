"""Trains this package's agents, and the references that use its planner without inference."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np

from abc_agents import ABCThompson, BCRActorCritic
from abc_envs.compiled import Batch
from benchmarks.suite.scoring import FIRST_START, Curve
from benchmarks.suite.tasks import System

_WARM_UP_SEED = 2**31


def train(name: str, system: System, marks: Sequence[int], curve: Curve) -> None:
    """Score a new agent for each mark, since both agents spend their steps by the budget they are given."""
    if name == "random":
        return _score_random_actions(system, curve)
    ready_to_act(name, system, marks[0], _WARM_UP_SEED)  # compiles, or loads what was compiled
    curve.begin()
    for steps in marks:
        with counting_simulated_steps() as counts:
            before = time.process_time()
            agent = ready_to_act(name, system, steps, system.seed)
            cpu = time.process_time() - before
        curve.add(agent.predict, agent.num_timesteps, cpu, sum(counts), together=name == "bcr")
        if curve.reached:
            break


def ready_to_act(name: str, system: System, steps: int, seed: int) -> Any:
    """An agent that has learned from `steps` real steps and chosen one action, which makes it plan."""
    env = system.for_training(system.real_env())
    agent: Any
    if name == "bcr":
        agent = BCRActorCritic(env, seed=seed)
    else:
        told = {"plan-default": system.default_physics, "plan-true": system.true_physics}.get(name, dict)()
        agent = ABCThompson(env, simulator=system.simulator(), prior=told, seed=seed)
    if steps:
        agent.learn(steps, log_interval=None)
    # Not a scoring episode's start, or that episode would find its plan ready.
    agent.predict(system.real_env().reset(seed=FIRST_START - 1)[0], deterministic=True)
    return agent


@contextmanager
def counting_simulated_steps() -> Iterator[list[int]]:
    """Collects the size of each batch. A rollout counts in full, even if it terminates early."""
    counts: list[int] = []
    rollout = Batch.rollout

    def counted(self: Batch, states: np.ndarray, actions: np.ndarray, *args: Any, **kwargs: Any) -> Any:
        outcome = rollout(self, states, actions, *args, **kwargs)
        counts.append(len(actions) * len(outcome.rewards))
        return outcome

    with patch.object(Batch, "rollout", counted):
        yield counts


def _score_random_actions(system: System, curve: Curve) -> None:
    space = system.real_env().action_space
    space.seed(system.seed)
    curve.add(lambda *_: ([space.sample()], None), steps=0, cpu=0.0, together=False)
