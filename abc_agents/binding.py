"""Matches ABCThompson's arguments and the real env with a simulator, a sampler and a planner."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from abc_agents.core import Inference, Planner, Sampler
from abc_agents.inference import SAMPLERS, STATISTICS, SyntheticLikelihood
from abc_agents.planning import PLANNERS
from abc_agents.real_env import Task
from abc_agents.simulation.problem import Problem
from abc_envs import MODELS
from abc_envs.layout import Layout
from abc_envs.spaces import action_bounds

# The simulator speaks in the env's own units, and these would change them in ways that it cannot follow.
_RESCALERS = ("VecNormalize", "NormalizeObservation", "NormalizeReward")
# A simulator of the user's own may take these into account. A bundled one does not.
_CHANGERS = (
    *("RescaleObservation", "RescaleAction", "DelayObservation"),
    *("RepeatAction", "MaxAndSkipObservation", "MaxAndSkipEnv"),  # each step is several of the model's
    *("StickyAction", "StickyActionEnv"),  # the action applied is not always the one given
)

_HOW_TO_SUPPLY = """Give it one, as plain functions or as an env factory:

    simulator = Simulator(step, reset, prior={...}, observation_space=..., action_space=...)
    simulator = Simulator.from_env(lambda mass: gym.make("MyEnv-v0", mass=mass))
    ABCThompson(simulator=simulator, prior={"mass": scipy.stats.loguniform(0.5, 2)})

Or use BCRActorCritic, which needs no simulator."""


def find_simulator(choice: Any, task: Task | None, earlier: Any) -> Any:
    """The user's simulator, or else the bundled one for the id that they gave or that the env has."""
    if choice is not None and not isinstance(choice, str):
        return choice
    env_id = choice or (task.id if task else None)
    if env_id not in MODELS:
        if earlier is not None:
            return earlier
        what = f"the env {env_id!r}" if env_id else "an env without an id"
        raise ValueError(
            f"ABCThompson has no simulator for {what}, only for {', '.join(MODELS)}.\n{_HOW_TO_SUPPLY}"
        )
    if earlier not in (None, MODELS[env_id]):
        raise ValueError(f"The agent has learned about another simulator than {env_id}'s. Make a new agent.")
    return MODELS[env_id]


def id_and_limit(choice: Any) -> tuple[str | None, int | None]:
    """What a simulator given by id says of the env, for an agent that has seen none."""
    spec = gym.registry.get(choice) if isinstance(choice, str) else None
    return (choice, spec.max_episode_steps) if spec else (None, None)


def check_runs(problem: Problem) -> None:
    """Play the simulator now, so that one that gives only NaN fails before a real step is spent."""
    if problem.model.rewindable and not problem.prior.inputs:  # which may be far from their real values
        _ = problem.survey


def check_match(task: Task, problem: Problem, bundled: bool) -> None:
    """Refuse a real env that does not speak the simulator's language."""
    for wrapper in task.wrappers:
        if wrapper in _RESCALERS or (bundled and wrapper in _CHANGERS):
            raise ValueError(
                f"{wrapper} changes what the env reports or receives, so the simulator no longer describes "
                "it. Pass the env without that wrapper: ABCThompson needs no normalisation."
            )
    hint = f" A wrapper may have changed it: the env has {', '.join(task.wrappers)}." if task.wrappers else ""
    real: Any
    model: Any
    real, model = task.observation_space, (channels := problem.model.channels).box
    if isinstance(real, spaces.Dict):
        if not channels.names:
            raise ValueError(
                "The env's observations are a Dict, so the simulator needs `observation_names`: its keys."
            )
        Layout(real, channels.names)  # which names any that is missing
    elif not isinstance(real, spaces.Box) or real.shape != model.shape:
        raise ValueError(f"The env's observation space is {real}, but the simulator's is {model}.{hint}")
    real, model = task.action_space, problem.model.action_space
    if (
        not isinstance(real, type(model))
        or real.shape != model.shape
        or not np.allclose(action_bounds(real), action_bounds(model))
    ):
        raise ValueError(f"The env's action space is {real}, but the simulator's is {model}.{hint}")


def named(kind: str, choice: Any, options: Mapping[str, Any]) -> Any:
    """The default object for a name, or `choice` itself if it is no name."""
    if not isinstance(choice, str):
        return choice
    if choice not in options:
        raise ValueError(f"There is no {kind} {choice!r}. Choose from {', '.join(map(repr, options))}.")
    return options[choice]()


def choose_planner(choice: Any) -> Planner:
    planner = named("planner", choice, PLANNERS)
    if isinstance(planner, type):
        raise TypeError(f"`planner` takes an object, not its class. Write {planner.__name__}().")
    if not (hasattr(planner, "check") and hasattr(planner, "plan")):
        raise TypeError(f"`planner` takes a name, or an object with `check` and `plan`, not {choice!r}.")
    return planner


def choose_sampler(choice: Any, statistic: Any, problem: Problem | None) -> Inference:
    """The sampler, with the statistic in it. "auto" is the synthetic likelihood wherever that applies."""
    statistic = named("statistic", statistic, {"auto": lambda: None, **STATISTICS})
    whole_episodes = statistic is not None or (problem and not problem.model.rewindable)
    automatic = SAMPLERS["smc" if whole_episodes else "synthetic"]
    sampler = named("sampler", choice, {"auto": automatic, **SAMPLERS})
    if isinstance(sampler, Sampler):
        sampler = SyntheticLikelihood(sampler=sampler)
    if statistic is None:
        return sampler
    if not sampler.replays_policy:
        raise ValueError('A statistic belongs to sampler="rejection" or "smc"; this sampler takes none.')
    return dataclasses.replace(sampler, statistic=statistic)
