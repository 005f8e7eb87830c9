"""ABCThompson: infer a simulator's parameters from real steps, and plan on posterior samples."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import gymnasium as gym
import numpy as np

from abc_agents import binding
from abc_agents.agent import Agent
from abc_agents.core import Inference, Planner, Sampler
from abc_agents.deployment import Deployment
from abc_agents.exploration import Explorer, Run
from abc_agents.inference.abc.policies import check_complete, check_policies
from abc_agents.inference.abc.statistics import Statistic
from abc_agents.inference.forecasts import Forecast
from abc_agents.inference.history import Episode, History, inputs_seen, split_inputs
from abc_agents.inference.particles import Particles
from abc_agents.inference.posterior import Posterior, PosteriorWarning
from abc_agents.inference.recordings import read_episodes
from abc_agents.inference.recordings.tables import clock_of
from abc_agents.own_loop import Advice, OpenEpisode, same_action
from abc_agents.planning.appraisal import Appraisal, PlanWarning
from abc_agents.real_env import Step, Task
from abc_agents.simulation.controller import Controller
from abc_agents.simulation.held_inputs import with_held_inputs
from abc_agents.simulation.model import build_model, sampling_env
from abc_agents.simulation.policy import RandomPolicy, State, UsersPolicy
from abc_agents.simulation.problem import DEFAULT_HORIZON, Problem
from abc_agents.simulation.progress import showing_progress
from abc_agents.storage import Tree
from abc_agents.storage.cache import code_version
from abc_agents.storage.draws import read_draws, signature_fits, write_draws, write_signature
from abc_agents.storage.episodes import read_history, write_history
from abc_agents.storage.policies import read_plans, write_plans
from abc_agents.storage.settings import write_setting
from abc_envs import Simulator
from abc_envs.black_box import EnvSimulator
from abc_envs.channels import Channels
from abc_envs.prior import Belief
from abc_envs.spaces import to_env_actions

if TYPE_CHECKING:
    from abc_agents.agent import Env

_PRIOR_DRAWS = 1024
_REFIT_SECONDS = 0.1  # while exploring, only a draw or two is taken of each posterior
# `act(explore=False)` refits and replans once the data has grown by both. That keeps the total cost linear.
_REPLAN_GROWTH, _REPLAN_STEPS = 1.25, 8
_FIRST_REVIEW, _REVIEWED = 64, 3  # steps, which then double, in an episode that goes on; and episodes
_NEVER_DRAWN = -sys.maxsize  # marks a run of steps that the user chose, and makes it due for a draw
_LEFT_OUT = (
    "{} steps are left out. Rejection and SMC simulate each episode under the policy that gathered it, which "
    "is unknown for actions that exploring did not choose, and for code after `load`. "
    "Give such episodes to `observe(..., policy=...)`."
)


class _Unknown(RandomPolicy):
    """Holds the place of whatever the user chose actions by. It is never played."""


@dataclass
class _Serving:
    """What `act(explore=False)` plays.

    Attributes:
        controller: A copy, apart from `predict`'s.
        steps: How many it was planned on.
    """

    deployment: Deployment
    controller: Controller
    steps: int


class ABCThompson(Agent):
    """Thompson sampling over the unknown parameters of a simulator.

    Args:
        env: The real env. It can also be given to `learn`.
        simulator: A `Simulator`, or the id of an env that has a bundled one. By default, the real env's id.
        prior: Frozen `scipy.stats` distributions by parameter name, or numbers for known values. Names
            left out keep the simulator's prior.
        statistic: For whole-episode ABC: "utility", "phi", or any function of a history.
        sampler: "synthetic", "smc", "rejection", an `Inference`, or a `Sampler` of the default likelihood.
        planner: A name in `abc_agents.planning.PLANNERS`, or an object with its settings.
        gamma: The discount of the return to maximise.
        n_jobs: Threads for a compiled simulator, or joblib workers for one made from an env.
        **common: `seed`, `verbose` and `tensorboard_log`, as in SB3.
    """

    default_budget = 1000
    needs_rewards = False

    def __init__(
        self,
        env: Env | None = None,
        *,
        simulator: Simulator | EnvSimulator | str | None = None,
        prior: Mapping[str, Belief] | None = None,
        statistic: str | Statistic | Callable[[History], Any] = "auto",
        sampler: str | Inference | Sampler = "auto",
        planner: str | Planner = "auto",
        gamma: float = 1.0,
        n_jobs: int | None = None,
        seed: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(seed=seed, **common)
        if not 0 < gamma <= 1:
            raise ValueError(f"gamma must be above 0 and at most 1, not {gamma}.")
        self._gamma, self._n_jobs = gamma, n_jobs
        self._choices: dict[str, Any] = dict(
            simulator=simulator, prior=prior, statistic=statistic, sampler=sampler, planner=planner
        )
        self.planner = binding.choose_planner(planner)
        self.sampler = binding.choose_sampler(sampler, statistic, None)
        self._entropy = int(self._rng.integers(2**63))
        self._explorer: Explorer | None = None
        self._closed: History = []
        self._steps = self._followed = 0  # the latter in a row, on the advice of the best policy
        # These follow from the data, and are dropped whenever it grows.
        self._posterior: Posterior | None = None
        self._deployment: Deployment | None = None
        self._ranged: Problem | None = None
        self._serving: _Serving | None = None
        if env is not None:
            self.set_env(env)
        elif simulator is not None:
            self._bind(None)
            model = self.problem.model
            self.task = Task(model.channels.space, model.action_space, *binding.id_and_limit(simulator))

    def observe(
        self,
        observations: Any,
        actions: Any = None,
        rewards: Any = None,
        terminated: Any = False,
        *,
        policy: Any = None,
        from_reset: bool = False,
    ) -> Self:
        """Add a log: a table, observations and actions, a Minari dataset or an SB3 replay buffer.

        A pandas index says when each row was recorded. NaN is a missing reading.

        Args:
            observations: An array, list or pandas object with a row for each step, and one more at the end.
                Or a DataFrame that has the actions too, and maybe a "reward", which is read by column name.
            actions: With a row for each step. One beside the last observation is ignored.
            rewards: One for each step, if you have them.
            terminated: Whether the last step reached a terminal state, as opposed to being cut off.
            policy: What chose the actions: an SB3-style model or a function of an observation. Only the
                "smc" and "rejection" samplers need to know, unless it was uniformly random play.
            from_reset: Whether it begins as the simulator's `reset` does. Only then can it tell of
                parameters that `reset` uses.
        """
        problem = self._bound().problem
        parts = read_episodes(problem, observations, actions, rewards, terminated, policy, from_reset)
        episodes = [episode for episode in parts if len(episode)]
        if len(parts) > 1 and not episodes:
            raise ValueError(
                "Going by its index, no two rows are consecutive steps. Sort it by episode, then time."
            )
        if self.sampler.replays_policy:
            check_complete(episodes)
            check_policies(episodes, problem.model.action_space)
        self._closed += episodes
        self._data_grew(sum(map(len, episodes)))
        self._serving = None
        return self

    @property
    def posterior(self) -> Posterior:
        """The posterior given every real step so far."""
        if self._posterior is None:
            if self._explorer:
                self._bind(self.task)  # the simulator's code may have been edited since
            self._posterior = Posterior(self.problem, self.history, self._fit(), self._entropy)
            for reason in self._posterior.particles.warnings:
                warnings.warn(reason, PosteriorWarning, stacklevel=2)
        return self._posterior

    @property
    def gamma(self) -> float:
        """The discount. To change it, load the agent with another."""
        return self._gamma

    @property
    def history(self) -> History:
        """Every real step so far, as episodes."""
        return self._closed + list(map(_as_known, self._explorer.episodes() if self._explorer else []))

    @property
    def problem(self) -> Problem:
        """The model, its prior, the step limit and the discount."""
        problem = self._bound().problem
        if problem.prior.inputs and self._ranged is None:  # they range over the values that were seen
            self._ranged = problem.covering(inputs_seen(problem, self.history))
        return self._ranged or problem

    def forecast(self, observations: Any, actions: Any = None) -> Forecast:
        """Predict each missing reading of a log from the readings before it. Nothing is learned.

        It takes what `observe` does. To look ahead, add rows with the planned actions, any inputs, and NaN.
        """
        particles, problem = self.posterior.particles, self.problem
        log = read_episodes(problem, observations, actions)
        return Forecast(problem, particles, self.history, log, self._entropy, clock_of(observations))

    def summary(self) -> str:
        """The posterior's summary, then the plan's: its method, its simulated return and an action's cost."""
        lines, deployment = [self.posterior.summary()], self._deployed()
        lines += deployment.appraised().describe(self.problem.model.step_cost)
        # The first episode was played on the prior, and logs by other policies.
        own = [e for e in self.history[1:] if not isinstance(e.policy, RandomPolicy | UsersPolicy)]
        if len(own) >= _REVIEWED and (shortfall := deployment.shortfall(own[-_REVIEWED:])):
            lines.append(f"WARNING: {shortfall}")
        return "\n".join(lines)

    def posterior_env(self) -> gym.Env:
        """The simulator as a Gymnasium env that draws its parameters from the posterior at each reset."""
        draw = self.posterior.particles.draw  # first, as a new posterior takes up edits to the simulator
        return sampling_env(self.problem.model, self.problem.prior, draw, self.problem.horizon)

    def _bound(self) -> Explorer:
        if self._explorer is None:
            raise ValueError(
                "The agent has no simulator yet. Pass `simulator=...`, or an env with a bundled one."
            )
        return self._explorer

    def _channels(self) -> Channels:
        return self._bound().problem.model.channels

    def _bind(self, task: Task | None) -> None:
        choice, old = self._choices["simulator"], self._explorer
        earlier = old.problem.model if old else None
        simulator = binding.find_simulator(choice, task, earlier and earlier.simulator)
        model, prior = build_model(simulator, self._choices["prior"], self._n_jobs, earlier)
        limit = task.step_limit if task else binding.id_and_limit(choice)[1]
        problem = Problem(model, prior, limit or DEFAULT_HORIZON, self._gamma, limited=bool(limit))
        if task is not None:
            binding.check_match(task, problem, bundled=simulator is not choice)
        if old and (old.problem.model.fingerprint, old.problem.horizon) == (
            model.fingerprint,
            problem.horizon,
        ):
            return
        sampler = binding.choose_sampler(self._choices["sampler"], self._choices["statistic"], problem)
        if sampler.replays_policy and prior.inputs:
            raise ValueError(
                "Rejection and SMC cannot follow known inputs. Leave out `sampler` and `statistic`."
            )
        sampler.check(problem)
        self.planner.check(with_held_inputs(problem))
        self._closed, self.sampler = self.history, sampler
        self._explorer = Explorer(problem, self.planner, frozen=sampler.replays_policy)
        self._data_grew(0)
        self._serving = None

    def _begin(self, budget: int, num_envs: int) -> None:
        self._bind(self.task)
        binding.check_runs(self.problem)

    def _act(self, observations: np.ndarray, starts: np.ndarray) -> np.ndarray:
        explorer = self._bound()
        if True in starts.tolist():  # runs past the last env are left from an earlier, larger VecEnv
            self._close([env for env in explorer.runs if env >= len(starts) or starts[env]])

        def refit() -> Particles:
            problem = explorer.problem
            now = observations.reshape(len(observations), -1)[:, problem.model.channels.inputs]
            explorer.problem = problem.covering(np.vstack([inputs_seen(problem, self.history), now]))
            return self._fit(problem.steps_in(_REFIT_SECONDS), explorer.problem)

        return self._for_env(explorer.act(observations, starts, self._steps, refit, self._rng))

    def _update(self, env: int, step: Step) -> None:
        self._bound().runs[env].steps.append(step)
        self._data_grew(1)

    def _cut(self) -> None:
        self._close(list(self._bound().runs))

    def _close(self, envs: list[int]) -> None:
        self._closed += map(_as_known, self._bound().close(envs))

    def _explore(self, episode: OpenEpisode) -> np.ndarray:
        if run := self._bound().runs.get(0):
            if run.drawn_at == _NEVER_DRAWN:
                if self.sampler.replays_policy:  # each recorded episode has one policy
                    self._cut()
            elif episode.explored and episode.explored[0] < episode.length - 1:
                run.switch(run.controller, run.drawn_at)  # to catch up with the steps that it missed
        return self._act(episode.observation[None], np.array([episode.from_reset and not episode.length]))[0]

    def _follow(self, episode: OpenEpisode, step: Step, advice: Advice | None) -> None:
        runs = self._bound().runs
        ours = 0 in runs and runs[0].drawn_at != _NEVER_DRAWN
        if ours and self.sampler.replays_policy and not same_action(step.action, episode.chosen):
            self._cut()
        if 0 not in runs:
            problem = self._bound().problem
            idle = Controller(
                problem, _Unknown(problem.model.action_space), problem.prior.median[:, None], None, None
            )
            runs[0] = Run(idle, _NEVER_DRAWN, episode.from_reset and not episode.length)
        self._followed = self._followed + 1 if advice and same_action(step.action, advice.action) else 0
        self._update(0, step)

    def _review(self, episode: OpenEpisode) -> None:
        due = episode.ended or (episode.length >= _FIRST_REVIEW and episode.length.bit_count() == 1)
        if due and self._serving and self._followed >= episode.length:
            played = self._bound().runs[0].episode(with_policy=False)
            if shortfall := self._serving.deployment.shortfall([played]):
                warnings.warn(shortfall, PlanWarning, stacklevel=3)

    def _exploit(self, episode: OpenEpisode, last: Advice | None, told: bool) -> Advice:
        if self._serving is None or self._steps >= max(
            _REPLAN_GROWTH * self._serving.steps, self._serving.steps + _REPLAN_STEPS
        ):
            self._serving = _Serving(self._deployed(), copy(self._deployed().best()), self._steps)
        controller, steps = self._serving.controller, episode.recent
        starts: np.ndarray | None = np.array([episode.from_reset and not steps])
        if not (last and last.state and last.policy is controller):
            observations, actions = [step.observation for step in steps], [step.action for step in steps]
            memory = controller.catch_up(observations, actions, episode.length - len(steps))
        elif told:
            memory = controller.applied(last.state, _columns(steps[-1].action[None]))
        else:
            memory, starts = last.state, None
        action, memory = controller.act(
            _columns(episode.observation[None]), memory, starts, self._predict_rng
        )
        return Advice(episode.observation, self._for_env(action)[0], controller, memory)

    def _for_env(self, actions: np.ndarray) -> np.ndarray:
        return to_env_actions(self._known_task().action_space, actions)

    def _finish(self) -> None:
        particles, self._serving = self.posterior.particles, None
        self._bound().adopt(particles, self._steps)

    def _data_grew(self, steps: int) -> None:
        self._steps += steps
        self._posterior = self._deployment = self._ranged = None

    def _fit(self, budget: int | None = None, problem: Problem | None = None) -> Particles:
        problem = problem or self.problem
        explorer, rng = self._bound(), np.random.default_rng([self._entropy, self._steps])
        history = [e for e in self.history if e.policy is not None or not self.sampler.replays_policy]
        if history:
            earlier = explorer.particles if explorer.fitted_at else None
            if self.sampler.replays_policy:
                check_complete(history)
            with showing_progress("Inferring"):
                particles = self.sampler.fit(problem, split_inputs(problem, history), rng, earlier, budget)
        else:
            particles = Particles(
                problem.prior.sample(_PRIOR_DRAWS, rng), np.full(_PRIOR_DRAWS, 1 / _PRIOR_DRAWS)
            )
        if left_out := self._steps - sum(map(len, history)):
            return replace(particles, warnings=(*particles.warnings, _LEFT_OUT.format(left_out)))
        return particles

    def _deployed(self) -> Deployment:
        if self._deployment is None:
            particles = self.posterior.particles  # first, as a new posterior takes up edits to the simulator
            self._deployment = Deployment(
                self.problem, self.planner, particles, [self._entropy, self._steps, 1]
            )
        return self._deployment

    def _predict(
        self, observations: np.ndarray, state: State, starts: np.ndarray | None, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        if deterministic:
            controller = self._deployed().best()
        else:  # a caller who passes no state cannot tell us of new episodes, and keeps one draw
            again = state is not None and starts is not None and bool(starts.all())
            controller = self._deployed().drawn(self._predict_rng, again)
        actions, state = controller.act(_columns(observations), state, starts, self._predict_rng)
        return self._for_env(actions), state

    def _log_values(self) -> dict[str, Any]:
        if (particles := self._bound().particles) is None:
            return {}
        prior = self._bound().problem.prior
        medians = particles.quantiles(0.5)[prior.unknown_rows]
        values = {f"posterior/{name}": median for name, median in zip(prior.unknown, medians, strict=True)}
        return values | {f"inference/{name}": value for name, value in particles.diagnostics.items()}

    def _settings(self) -> dict[str, Any]:
        return self._choices | {"gamma": self._gamma, "n_jobs": self._n_jobs}

    def _write(self) -> tuple[Tree, Tree]:
        explorer, history = self._explorer, self.history
        content = {
            "entropy": self._entropy,
            "episodes": write_history(history),
            "signature": None,
            "posterior": None,
        }
        if explorer is None or not (explorer.particles or self._posterior):
            return content, {}
        names, final = self.problem.prior.names, self._posterior and self._posterior.particles
        content["signature"] = write_signature(self.problem, history)
        content["posterior"] = final and write_draws(final, names)
        exploring: Tree = {"code": code_version(), "steps": explorer.fitted_at}
        if explorer.particles is not final:
            exploring["draws"] = explorer.particles and write_draws(explorer.particles, names)
        return content, {
            "exploring": exploring,
            "plans": write_plans(self._deployment.plans if self._deployment else {}),
            "appraisal": appraisal._asdict()
            if (appraisal := self._deployment and self._deployment.appraisal)
            else None,
        }

    def _read(self, content: Tree, cache: Tree) -> None:
        self._entropy = content["entropy"]
        if (explorer := self._explorer) is None:
            return
        self._closed = read_history(content["episodes"], self.problem.model.action_space)
        self._data_grew(sum(map(len, self._closed)))
        fits = False
        with suppress(Exception):  # there may be no signature, and a faulty one need not cost the data
            fits = signature_fits(content["signature"], self.problem)
        if not fits:
            return  # under another simulator or prior, only the data still holds
        names = self.problem.prior.names
        if final := read_draws(content["posterior"], names):
            self._posterior = Posterior(self.problem, self.history, final, self._entropy)
            explorer.adopt(final, self._steps)
            with suppress(Exception):
                same = repr(write_setting(self._choices["planner"])) == repr(content["settings"]["planner"])
                if same and (plans := read_plans(cache["plans"], self.problem.model.action_space)):
                    self._deployed().plans = plans
                    self._deployed().appraisal = Appraisal(**cache["appraisal"])
        with suppress(Exception):
            if (exploring := cache["exploring"])["code"] == code_version():
                particles = read_draws(exploring["draws"], names) if "draws" in exploring else final
                explorer.adopt(particles, exploring["steps"])


def _columns(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows.reshape(len(rows), -1).T, dtype=float)


def _as_known(episode: Episode) -> Episode:
    """The episode, without the stand-ins for what `update` was not told."""
    if isinstance(episode.policy, _Unknown):
        episode = replace(episode, policy=None)
    if episode.rewards is not None and np.isnan(episode.rewards).any():
        episode = replace(episode, rewards=None)
    return episode
