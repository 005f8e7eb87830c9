"""The Thompson loop: draw a model, plan, act on it, and draw again when the data calls for it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from abc_agents.core import Memory, Planner
from abc_agents.inference.history import Episode, History
from abc_agents.inference.particles import Particles
from abc_agents.planning.distillation import freeze
from abc_agents.planning.serving import choose, served
from abc_agents.real_env import Step
from abc_agents.simulation.budgets import rough_budget
from abc_agents.simulation.comparison import alike, disagreement
from abc_agents.simulation.controller import Controller
from abc_agents.simulation.problem import Problem

_FIRST_REDRAW = 8  # steps
_USUAL_SURPRISE = 2.0  # twice what a right model meets, so that its doubt drains away
_RULED_OUT = 30.0  # accumulated surprise beyond the usual
# By what factor the data grows before a new draw or fit. Any factor keeps their total cost linear.
_REDRAW, _REDRAW_RULED_OUT = 2.0, 1.25
_REFIT, _REFIT_FOR_REDRAW = 1.25, 1.1
_CATCH_UP = 30  # steps replayed to a new controller's filter
# Rewards are in doubt if some draws differ in them by a share of their scale, and far more than in the state.
_DOUBT_DRAWS, _REWARD_DOUBT, _FAR_MORE = 8, 0.05, 10.0
_RESTLESS_STEPS = 10  # between draws while they are


@dataclass
class Run:
    """One env's episode in progress.

    Attributes:
        drawn_at: How many real steps there were when its model was drawn.
        doubt: A running sum of how much worse than expected that model has predicted.
    """

    controller: Controller
    drawn_at: int
    from_reset: bool
    steps: list[Step] = field(default_factory=list)
    memory: Memory | None = None
    doubt: float = 0.0

    def act(self, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The next action, shape (action size, 1)."""
        starts = np.array([self.from_reset and not self.steps])
        if self.memory and self.steps:
            self.memory = self.controller.applied(self.memory, _column(self.steps[-1].action))
        action, self.memory = self.controller.act(_column(observation), self.memory, starts, rng)
        # Capped, so that one glitch rules nothing out.
        surprise = min(_RULED_OUT / 2, float(self.controller.surprise[0]))
        self.doubt = max(self.doubt + surprise - _USUAL_SURPRISE, 0.0)
        return action

    def is_stale(self, total_steps: int) -> bool:
        """Whether the data has ruled the model out, or has grown enough since it was drawn."""
        growth = _REDRAW_RULED_OUT if self.doubt > _RULED_OUT else _REDRAW
        return total_steps >= max(growth * self.drawn_at, self.drawn_at + _FIRST_REDRAW)

    def switch(self, controller: Controller, total_steps: int) -> None:
        """Go on with the episode under a new draw."""
        self.controller, self.drawn_at, self.doubt = controller, total_steps, 0.0
        recent = self.steps[-_CATCH_UP:]
        observations, actions = [step.observation for step in recent], [step.action for step in recent]
        self.memory = controller.catch_up(observations, actions, len(self.steps) - len(recent))

    def episode(self, with_policy: bool) -> Episode:
        """The steps so far, of which there must be at least one."""
        steps = self.steps
        observations = [steps[0].observation] + [step.next_observation for step in steps]
        return Episode(
            observations=np.array(observations, dtype=float).reshape(len(observations), -1),
            actions=np.array([step.action for step in steps], dtype=float).reshape(len(steps), -1),
            rewards=np.array([step.reward for step in steps]),
            terminated=steps[-1].terminated,
            policy=self.controller.policy if with_policy else None,
            from_reset=self.from_reset,
        )


@dataclass
class Explorer:
    """Acts in the training envs: Algorithm 2 of the ABC paper, with new draws within episodes too.

    Attributes:
        frozen: Keep to one frozen policy for each episode, as samplers that replay the policy need.
        particles: The posterior that models are drawn from, as it was after `fitted_at` real steps. Only
            training moves it, so that looking at the agent never changes what it goes on to do.
        runs: Each env's episode in progress.
    """

    problem: Problem
    planner: Planner
    frozen: bool
    particles: Particles | None = None
    fitted_at: int = 0
    runs: dict[int, Run] = field(default_factory=dict)
    _latest: Controller | None = None
    _restless: bool = False

    def act(
        self,
        observations: np.ndarray,
        starts: np.ndarray,
        total_steps: int,
        refit: Callable[[], Particles],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """An action for each env, (action size, envs). Envs without a run get one, on a new draw."""
        stale = [run for run in self.runs.values() if not self.frozen and run.is_stale(total_steps)]
        if stale or len(self.runs) < len(observations):
            growth = _REFIT_FOR_REDRAW if stale else _REFIT
            if self.particles is None or total_steps > growth * self.fitted_at:
                self.particles, self.fitted_at = refit(), total_steps
                self._restless = not self.frozen and _rewards_in_doubt(self.problem, self.particles)
            controller = self._draw(self.particles, rng)
            for run in stale:
                run.switch(controller, total_steps)
            for env, start in enumerate(starts):
                self.runs.setdefault(env, Run(controller, total_steps, bool(start)))
        elif self._restless and self.particles and len(self.runs[0].steps) % _RESTLESS_STEPS == 0:
            controller = self._draw(self.particles, rng)
            for run in self.runs.values():
                run.switch(controller, run.drawn_at)
        return np.hstack(
            [self.runs[env].act(observation, rng) for env, observation in enumerate(observations)]
        )

    def adopt(self, particles: Particles | None, fitted_at: int) -> None:
        """Draw from this posterior from now on, and plan afresh, as a loaded agent must."""
        self.particles, self.fitted_at, self._latest, self._restless = particles, fitted_at, None, False

    def episodes(self) -> History:
        """The episodes in progress."""
        return [run.episode(self.frozen) for run in self.runs.values() if run.steps]

    def close(self, envs: list[int]) -> History:
        """End these envs' episodes, and hand them over."""
        runs = [self.runs.pop(env) for env in envs if env in self.runs]
        return [run.episode(self.frozen) for run in runs if run.steps]

    def _draw(self, particles: Particles, rng: np.random.Generator) -> Controller:
        params = particles.draw(1, rng)
        if self._latest and alike(self.problem, np.hstack([self._latest.params, params])):
            policy, params = self._latest.policy, self._latest.params
        else:
            budget = rough_budget(self.problem.model)
            policy = choose(self.planner, self.problem, params, rng, budget).policy
            if self.frozen:
                policy = freeze(self.problem, policy, params, rng)
            else:
                policy = served(self.planner, self.problem, params, policy, budget)
        noise = particles.sensor_noise, particles.state_noise
        self._latest = Controller(
            self.problem.read_by(particles.gauges), policy, params, *noise, watchful=not self.frozen
        )
        return self._latest


def _column(values: np.ndarray) -> np.ndarray:
    return np.array(values, dtype=float).reshape(-1, 1)


def _rewards_in_doubt(problem: Problem, particles: Particles) -> bool:
    """Whether draws agree on the dynamics but not on the rewards, as when a set point is unknown.

    Each draw then shows the reward at just the place where it comes to rest, so many draws are needed.
    """
    *states, reward = disagreement(problem, particles.draw(_DOUBT_DRAWS, np.random.default_rng(0)))
    return bool(reward > max(_REWARD_DOUBT, _FAR_MORE * max(states)))
