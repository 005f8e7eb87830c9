"""What a plan is worth in the simulator beside doing nothing, and what the user should know of it."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from abc_agents.core import Policy, Reads
from abc_agents.planning.evaluation import Trial, relevant_steps, trial
from abc_agents.planning.scenarios import TRIALS, start_states
from abc_agents.simulation.budgets import affordable
from abc_agents.simulation.policy import Law, RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import in_turn
from abc_envs.spaces import action_bounds

_TRIAL_SECONDS, _FEWEST_TRIALS = 0.2, 4  # nominal, and episodes, in which a frozen policy is tried
_SEARCHING_TRIALS = 2  # for one that plans as it acts
_GAIN = 1e-3  # of the return of doing nothing: a plan must gain more
_SHORT, _SURE = 0.25, 3.0  # real returns fall short by that share of the plan's gain, and standard errors


class PlanWarning(UserWarning):
    """The plan is no better than doing nothing, or earns far less than it does in the simulator."""


@dataclass(frozen=True, eq=False)
class Constant(Law):
    """Always the same action, (action size, 1)."""

    action: np.ndarray

    def choose(self, inputs: np.ndarray) -> np.ndarray:
        return self.action.repeat(inputs.shape[1], axis=1)


class _BlindConstant(Constant):
    """For a model that shows no states."""

    reads: ClassVar[Reads] = "observations"


class Arena:
    """The episodes in which policies are compared. Each has a start, a draw and noise of its own.

    Attributes:
        idle: The action nearest to zero. Of a Discrete, the better of the first and the middle one.
        idling: How that does in all the episodes.
    """

    def __init__(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, starts: np.ndarray | None = None
    ) -> None:
        self.problem, self.steps, self._seed = problem, relevant_steps(problem), int(rng.integers(2**32))
        self.episodes = np.arange(
            affordable(problem.model, self.steps, _FEWEST_TRIALS, TRIALS, _TRIAL_SECONDS)
        )
        self._params = params
        self._starts = (
            start_states(problem, params, TRIALS, rng) if starts is None else in_turn(starts, TRIALS)
        )
        low, high = action_bounds(space := problem.model.action_space)
        stills = [low, (low + high) // 2] if isinstance(space, spaces.Discrete) else [np.clip(0.0, low, high)]
        kind = Constant if problem.model.rewindable else _BlindConstant
        tried = [(self.play(policy), policy) for policy in map(kind, np.unique(stills, axis=0))]
        self.idling, self.idle = max(tried, key=lambda each: each[0].returns.mean())

    def play(
        self, policy: Policy, episodes: np.ndarray | None = None, steps: int = 0, least: float = -np.inf
    ) -> Trial:
        """By default, all the episodes to their ends. `least` is `trial`'s."""
        chosen = self.episodes if episodes is None else episodes
        params = self._params if self._params.shape[1] == 1 else in_turn(self._params, TRIALS)[:, chosen]
        starts, seed = self._starts[:, chosen], self._seed + int(chosen[0])
        return trial(self.problem, policy, params, starts, steps or self.steps, seed, least)


class Appraisal(NamedTuple):
    """A plan's simulated episodes, beside those of the simplest rivals.

    Attributes:
        earned: The discounted return so far after each step of each episode, (steps, episodes).
        idle: The mean of that when doing nothing, (steps,). `random` is the same for random actions.
        action_steps: The model steps that an action takes, or NaN if the planner does not say.
        quits: Whether it ends most episodes although their last step pays no more than the others.
    """

    method: str
    earned: np.ndarray
    idle: np.ndarray
    random: np.ndarray
    action_steps: float
    quits: bool

    @property
    def futile(self) -> str | None:
        """What to tell the user if the plan is no better than those rivals."""
        rival = max(self.idle[-1], self.random[-1])
        if self.earned[-1].mean() > rival + _GAIN * abs(rival):
            return None
        return (
            f"In the simulator the plan returns {self.earned[-1].mean():.4g}, which is no better than doing "
            f"nothing ({self.idle[-1]:.4g}) or acting at random ({self.random[-1]:.4g}). Check that the "
            "actions can reach the rewards within an episode, or reward progress towards them."
        )

    def shortfall(self, episodes: list[tuple[np.ndarray, bool]], gamma: float) -> str | None:
        """What to tell the user if all these real episodes, as rewards and endings, fell far short."""
        real, simulated, last = [], [], len(self.earned) - 1
        for paid, terminated in episodes:
            time = min(len(paid) - 1, last)
            real.append(paid[: time + 1] @ gamma ** np.arange(time + 1))
            time = last if terminated else time
            simulated.append(mean := self.earned[time].mean())
            stake = mean - min(self.idle[time], self.random[time])
            doubt = self.earned[time].std() * np.sqrt(1 / len(episodes) + 1 / self.earned.shape[1])
            if real[-1] >= mean - max(_SHORT * min(stake, 4 * abs(mean)), _SURE * doubt, _GAIN * abs(mean)):
                return None
        if not real:
            return None
        return (
            f"The latest {len(real)} real episode(s) returned {np.mean(real):.4g}, where the plan returns "
            f"{np.mean(simulated):.4g} in the simulator. If it chose their actions, the simulator lacks "
            "something that matters."
        )

    def describe(self, step_cost: float) -> list[str]:
        steps, episodes = self.earned.shape
        effort = (
            f"about {self.action_steps:,.0f} simulated steps ({1e3 * step_cost * self.action_steps:.2g} ms)"
        )
        if not self.action_steps > 0:
            effort = "no simulated steps" if self.action_steps == 0 else "a search of the simulator"
        lines = [
            f"Plan: {self.method}. An action takes {effort}.",
            f"Simulated return: {self.earned[-1].mean():.4g}, against {self.idle[-1]:.4g} for doing nothing "
            f"and {self.random[-1]:.4g} for acting at random ({episodes} episodes of up to {steps:,} steps).",
        ]
        if self.quits:
            lines.append(
                "WARNING: The plan ends episodes on purpose, since every step costs and ending stops that. "
                "If such an ending is a trip or a failure, give it a penalty above the cost of going on."
            )
        return lines + ([f"WARNING: {self.futile}"] if self.futile else [])


def appraise(
    arena: Arena, policy: Policy, method: str, action_steps: float, played: Played | None = None
) -> Appraisal:
    """From episodes that have been played already, or else from new ones."""
    if played is None:
        episodes = arena.episodes if policy.frozen else arena.episodes[:_SEARCHING_TRIALS]
        played = Played(arena.play(policy, episodes), episodes, arena.steps)
    own, episodes, steps = played
    whole = episodes is arena.episodes and steps == arena.steps
    idle = arena.idling if whole else arena.play(arena.idle, episodes, steps)
    random = arena.play(RandomPolicy(arena.problem.model.action_space), episodes, steps)
    earned, idling, wandering = (each.so_far(steps) for each in (own, idle, random))
    return Appraisal(method, earned, idling.mean(axis=1), wandering.mean(axis=1), action_steps, _quits(own))


class Played(NamedTuple):
    """A trial of some of an arena's episodes."""

    trial: Trial
    episodes: np.ndarray
    steps: int


def _quits(played: Trial) -> bool:
    """A goal pays more than the steps before it did, or all steps cost the same and it is a race."""
    rewards = played.rewards[:, played.terminated]
    if played.terminated.mean() <= 0.5 or np.nanmax(rewards) > 0 or np.nanmin(rewards) == 0:
        return False
    lengths = np.isfinite(rewards).sum(axis=0)
    last, first = rewards[lengths - 1, np.arange(len(lengths))], rewards[0]
    return bool(np.nanmin(rewards) < np.nanmax(rewards) and np.mean(last < first) > 0.5)
