"""ABCThompson: infer a simulator's parameters from real steps, and plan on posterior samples."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
import numpy as np

from abc_agents import binding
from abc_agents.agent import Agent, State
from abc_agents.codec import find_unsaved, is_saveable
from abc_agents.exploration import Run, thompson_actions
from abc_agents.inference import recordings
from abc_agents.inference.history import History
from abc_agents.inference.particles import Particles
from abc_agents.inference.posterior import Posterior, PosteriorWarning
from abc_agents.planning import PLANNERS
from abc_agents.planning.freezing import freeze
from abc_agents.real_env import Step, Task
from abc_agents.simulation.controller import Controller, disagreement
from abc_agents.simulation.model import build_model, sampling_env
from abc_agents.simulation.policy import Policy, RandomPolicy
from abc_agents.simulation.problem import DEFAULT_HORIZON, Problem
from abc_envs.spaces import to_env_actions

_PLANNING_DRAWS = 16
_SAME_MODEL = 3e-4  # models that differ by less, in units of the state's scale, can share a plan
_FIT, _BEST_PLAN, _DRAWN_PLAN = range(3)  # random streams


class ABCThompson(Agent):
    """Thompson sampling over the unknown parameters of a simulator.

    Args:
        env: The real env. It can also be given to `learn`.
        simulator: A `Simulator`, or the id of an env that has a bundled one. By default, the real env's id.
        prior: Frozen `scipy.stats` distributions by parameter name, or numbers for known values. Names
            left out keep the simulator's prior.
        statistic: For whole-episode ABC: "utility", "phi", or any function of a history.
        sampler: "synthetic", "smc", "rejection", or an object with its settings.
        planner: A name in `abc_agents.planning.PLANNERS`, or an object with its settings.
        gamma: The discount of the return to maximise.
        n_jobs: Threads for a compiled simulator, or joblib workers for a slow one.
        **common: `seed`, `verbose` and `tensorboard_log`, as in SB3.
    """

    default_budget = 1000

    def __init__(
        self,
        env: Any = None,
        *,
        simulator: Any = None,
        prior: Mapping[str, Any] | None = None,
        statistic: Any = "auto",
        sampler: Any = "auto",
        planner: Any = "auto",
        gamma: float = 1.0,
        n_jobs: int | None = None,
        seed: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(seed=seed, **common)
        if not 0 < gamma <= 1:
            raise ValueError(f"gamma must be above 0 and at most 1, not {gamma}.")
        self.gamma, self.n_jobs = gamma, n_jobs
        self._choices = dict(
            simulator=simulator, prior=prior, statistic=statistic, sampler=sampler, planner=planner
        )
        self.planner = binding.named("planner", planner, PLANNERS)
        self.sampler = binding.choose_sampler(sampler, statistic, None)
        self._problem: Problem | None = None
        self._entropy = int(self._rng.integers(2**63))
        self._closed: History = []
        self._runs: dict[int, Run] = {}
        self._steps = 0
        # Training moves these only at moments of its own, so that looking at the agent changes nothing.
        self._trained_on: tuple[int, Particles] | None = None
        self._explorer: Controller | None = None
        # These follow from the data, and are dropped whenever it grows.
        self._posterior: Posterior | None = None
        self._players: dict[bool, Controller] = {}
        self._saved_plans: dict[bool, tuple[np.ndarray, Policy | None]] = {}
        if env is not None:
            self.set_env(env)
        elif simulator is not None:
            self._bind(None)
            self.task = binding.implied_task(self.problem, simulator)
            self._problem = replace(self.problem, horizon=self.task.step_limit or DEFAULT_HORIZON)

    def observe(
        self,
        observations: Any,
        actions: Any = None,
        rewards: Any = None,
        terminated: Any = False,
        *,
        policy: Any = None,
    ) -> Self:
        """Add one recorded episode, or all those in an SB3 replay buffer: `observe(model.replay_buffer)`.

        Args:
            observations: An array, list or pandas object with a row for each step, and one more at the end.
            actions: The same, with a row for each step.
            rewards: One for each step, if you have them.
            terminated: Whether the last step reached a terminal state, as opposed to being cut off.
            policy: What chose the actions: an SB3-style model or a function of an observation. By default,
                uniformly random play. Only the "smc" and "rejection" samplers need to know.
        """
        model = self.problem.model
        recorded = [(observations, actions, rewards, terminated)]
        if actions is None:
            recorded = recordings.arrays_from_replay_buffer(observations)
        player = (
            RandomPolicy(model.action_space)
            if policy is None
            else recordings.as_policy(policy, model.observation_space)
        )
        spaces = {"observation_space": model.observation_space, "action_space": model.action_space}
        episodes = [recordings.episode_from_arrays(*arrays, **spaces, policy=player) for arrays in recorded]
        self._bind(self.task)
        self._closed += filter(len, episodes)
        self._data_grew(sum(map(len, episodes)))
        return self

    @property
    def posterior(self) -> Posterior:
        """The posterior given every real step so far."""
        if self._posterior is None:
            self._posterior = self._current_posterior()
            for reason in self._posterior.particles.warnings:
                warnings.warn(reason, PosteriorWarning, stacklevel=2)
        return self._posterior

    @property
    def history(self) -> History:
        """Every real step so far, as episodes."""
        return self._closed + [run.episode() for run in self._runs.values() if run.steps]

    @property
    def problem(self) -> Problem:
        """The model, its prior, the step limit and the discount."""
        if self._problem is None:
            raise ValueError(
                "The agent has no simulator yet. Pass `simulator=...`, or an env that has a bundled one."
            )
        return self._problem

    def posterior_env(self) -> gym.Env:
        """The simulator as a Gymnasium env that draws its parameters from the posterior at each reset."""
        return sampling_env(self._simulator, self.posterior.particles.draw, self.problem.horizon)

    def _bind(self, task: Task | None) -> None:
        simulator = self._choices["simulator"]
        if bundled := simulator is None or isinstance(simulator, str):
            earlier = self.task and self.task.id
            simulator = binding.bundled_simulator(simulator or (task and task.id) or earlier)
            if self._problem and simulator is not self._simulator and task and task.id != earlier:
                raise ValueError(
                    f"The agent's data is from {earlier}, which has another simulator than {task.id}."
                )
        model, prior = build_model(simulator, self._choices["prior"], self.n_jobs)
        problem = Problem(model, prior, (task and task.step_limit) or DEFAULT_HORIZON, self.gamma)
        if task is not None:
            binding.check_match(task, problem, bundled)
        old = self._problem
        if old and (old.model.fingerprint, old.horizon) == (model.fingerprint, problem.horizon):
            return
        sampler = binding.choose_sampler(self._choices["sampler"], self._choices["statistic"], problem)
        sampler.check(problem)
        self.planner.check(problem)
        self._simulator, self._problem, self.sampler = simulator, problem, sampler
        self._trained_on = self._explorer = None
        self._data_grew(0)

    def _begin(self, budget: int, num_envs: int) -> None:
        self._bind(self.task)  # the simulator's code may have been edited since

    def _act(self, observations: np.ndarray, starts: np.ndarray) -> np.ndarray:
        for env in np.flatnonzero(starts).tolist():
            self._close(env)
        frozen = self.sampler.replays_policy
        actions = thompson_actions(self._runs, observations, self._steps, self._draw, frozen, self._rng)
        return to_env_actions(self.action_space, actions)

    def _record(self, env: int, step: Step) -> None:
        self._runs[env].steps.append(step)
        self._data_grew(1)

    def _finish(self) -> None:
        self._trained_on = self._steps, self.posterior.particles

    def _close(self, env: int) -> None:
        if (run := self._runs.pop(env, None)) and run.steps:
            self._closed.append(run.episode())

    def _data_grew(self, steps: int) -> None:
        self._steps += steps
        self._posterior, self._players, self._saved_plans = None, {}, {}

    def _stream(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._entropy, purpose, self._steps])

    def _current_posterior(self) -> Posterior:
        problem, history, rng = self.problem, self.history, self._stream(_FIT)
        steps, earlier = self._trained_on or (0, None)
        if not history:
            particles = Particles(problem.prior.sample(1024, rng), np.full(1024, 1 / 1024))
        elif earlier is not None and steps == self._steps:
            particles = earlier
        else:
            particles = self.sampler.fit(problem, history, rng, earlier if steps else None)
        return Posterior(problem, history, particles, self._entropy)

    def _draw(self, refit: bool) -> Controller:
        """Algorithm 2 of the paper: a model from the posterior, and a policy for it."""
        if self._trained_on is None or refit or self._steps > 1.25 * self._trained_on[0]:
            self._trained_on = self._steps, (self._posterior or self._current_posterior()).particles
        particles, frozen = self._trained_on[1], self.sampler.replays_policy
        params = planned_for = particles.draw(1, self._rng)
        if (last := self._explorer) and self._alike(last.params, params):
            policy, planned_for = last.policy, last.params
        else:
            policy = self.planner.plan(self.problem, params, self._rng, quick=True)
            if frozen:
                policy = freeze(self.problem, policy, params, self._rng)
        self._explorer = self._controller(policy, planned_for, particles, watchful=not frozen)
        return self._explorer

    def _alike(self, *params: np.ndarray) -> bool:
        return (
            self.problem.model.rewindable
            and disagreement(self.problem, np.hstack(params)).max() < _SAME_MODEL
        )

    def _controller(
        self, policy: Policy, params: np.ndarray, particles: Particles, watchful: bool = False
    ) -> Controller:
        return Controller(
            self.problem, policy, params, particles.sensor_noise, particles.state_noise, watchful
        )

    def _predict(
        self, observations: np.ndarray, state: State, starts: np.ndarray, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        if not deterministic and state is not None and starts.all():  # a new episode, so a new draw
            self._players.pop(False, None)
            self._saved_plans.pop(False, None)
        player = self._players.get(deterministic) or self._new_player(bool(deterministic))
        columns = np.ascontiguousarray(observations.reshape(len(observations), -1).T, dtype=float)
        actions, state = player.act(columns, state, starts, self._predict_rng)
        return to_env_actions(self.action_space, actions), state

    def _new_player(self, best: bool) -> Controller:
        particles = self.posterior.particles
        params, policy = self._saved_plans.get(best, (None, None))
        if params is None:
            params = particles.representatives(_PLANNING_DRAWS, self._stream(_BEST_PLAN))
            if not best and self._alike(params):  # every draw is the same model, as far as planning can tell
                self._players[False] = self._players.get(True) or self._new_player(True)
                return self._players[False]
            if not best:
                params = particles.draw(1, self._predict_rng)
        if policy is None:
            policy = self.planner.plan(
                self.problem, params, self._stream(_BEST_PLAN if best else _DRAWN_PLAN)
            )
        self._players[best] = self._controller(policy, params, particles)
        return self._players[best]

    def _log_values(self) -> dict[str, Any]:
        if self._trained_on is None:
            return {}
        particles, prior = self._trained_on[1], self.problem.prior
        medians = particles.quantiles(0.5)[prior.unknown_rows]
        values = {f"posterior/{name}": median for name, median in zip(prior.unknown, medians, strict=True)}
        return values | {f"inference/{name}": value for name, value in particles.diagnostics.items()}

    def _settings(self) -> dict[str, Any]:
        return self._choices | {"gamma": self.gamma, "n_jobs": self.n_jobs}

    def _knowledge(self) -> dict[str, Any]:
        plans = self._saved_plans | {
            best: (player.params, player.policy if is_saveable(player.policy) else None)
            for best, player in self._players.items()
            if best or player is not self._players.get(True)
        }
        return {
            "history": self.history,
            "entropy": self._entropy,
            "model": self._problem and self._problem.signature,
            "trained_on": self._trained_on,
            "posterior": self._posterior and self._posterior.particles,
            "plans": plans,
        }

    def _restore(self, knowledge: dict[str, Any]) -> None:
        self._closed = [
            replace(e, policy=None) if find_unsaved(e.policy) else e for e in knowledge["history"]
        ]
        self._entropy = knowledge["entropy"]
        self._data_grew(sum(map(len, self._closed)))
        # Under another simulator or prior, only the data still holds.
        saved, now = knowledge["model"], self._problem and self._problem.signature
        if np.shape(saved) == np.shape(now) != () and np.allclose(saved, now, rtol=1e-6, atol=1e-12):
            self._trained_on, self._saved_plans = knowledge["trained_on"], knowledge["plans"]
            if particles := knowledge["posterior"]:
                self._posterior = Posterior(self.problem, self.history, particles, self._entropy)
