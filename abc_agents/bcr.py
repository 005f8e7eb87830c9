"""BCRActorCritic: treat whole policies as a bandit's levers, and choose among them by real rewards."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from abc_agents import binding
from abc_agents.agent import Agent
from abc_agents.archive import LoadError
from abc_agents.bandit.belief import Scores
from abc_agents.bandit.critic import Critic, GaussianCritic
from abc_agents.bandit.forecast import Draw, rehearse
from abc_agents.bandit.linear_pool import LinearPool
from abc_agents.bandit.pacing import EPISODE, Pacing
from abc_agents.bandit.player import Player
from abc_agents.bandit.pool import Pool
from abc_agents.bandit.sigmoid_pool import SigmoidPolicies
from abc_agents.bandit.summary import Summary, summarise
from abc_agents.bandit.user_pool import Candidate, UserPool, list_policies
from abc_agents.own_loop import Advice, OpenEpisode, same_action
from abc_agents.readings import LastReadings, Reader
from abc_agents.real_env import Step, Task
from abc_agents.simulation.held_inputs import with_held_inputs
from abc_agents.simulation.model import build_model
from abc_agents.simulation.policy import State
from abc_agents.simulation.problem import DEFAULT_HORIZON, Problem
from abc_agents.storage import Tree
from abc_agents.storage.cache import write_state
from abc_agents.storage.pulls import read_pool, read_pulls, write_pool, write_pulls
from abc_agents.thompson import ABCThompson
from abc_envs import Simulator
from abc_envs.black_box import EnvSimulator
from abc_envs.layout import find
from abc_envs.prior import Belief

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from abc_agents.agent import Env


class BCRActorCritic(Agent):
    """The actor-critic of Ortega, Braun and Godsill, whose critic follows the Bayesian control rule.

    Args:
        env: The real env. It can also be given to `learn`.
        policies: A list of SB3-style models and `observation -> action` functions, or the paper's
            `SigmoidPolicies`. By default, a pool of linear policies that grows.
        pull: How long a chosen policy keeps control: "auto", "episode" or a number of steps.
        critic: The paper's `GaussianCritic`, told its prior and the noise. By default both are learned.
        temperature: Multiplies the spread of the critic's draws; 1 is the Bayesian control rule itself.
            "auto" narrows them, and explores by as much optimism as the budget can repay.
        simulator: A `Simulator`, the id of an env that has a bundled one, or an `ABCThompson`. The policies
            are played on draws from its prior or posterior, to tell the critic what to expect.
        prior: Changes to that simulator's prior, as for `ABCThompson`.
        **common: `seed`, `verbose` and `tensorboard_log`, as in SB3.
    """

    default_budget = 5000
    needs_rewards = True

    def __init__(
        self,
        env: Env | None = None,
        *,
        policies: Iterable[Candidate] | SigmoidPolicies | None = None,
        pull: str | int = "auto",
        critic: GaussianCritic | None = None,
        temperature: str | float = "auto",
        simulator: Simulator | EnvSimulator | str | ABCThompson | None = None,
        prior: Mapping[str, Belief] | None = None,
        seed: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(seed=seed, **common)
        if pull not in ("auto", "episode") and not (isinstance(pull, Integral) and int(pull) >= 1):
            raise ValueError(f'`pull` must be "auto", "episode" or a whole number of steps, not {pull!r}.')
        if temperature != "auto" and not (
            isinstance(temperature, Real) and 0 <= float(temperature) < math.inf
        ):
            raise ValueError(f'`temperature` must be "auto" or a number from 0 up, not {temperature!r}.')
        if not isinstance(critic, GaussianCritic | None):
            raise TypeError(f"`critic` must be a GaussianCritic or None, not {critic!r}.")
        if critic and simulator is not None:
            raise ValueError("A GaussianCritic has its own prior. Leave out `critic` or `simulator`.")
        if prior is not None and (simulator is None or isinstance(simulator, Agent)):
            raise ValueError(
                "`prior` is over a simulator's parameters, so it needs `simulator=Simulator(...)`."
            )
        self.policies = policies if isinstance(policies, SigmoidPolicies | None) else list_policies(policies)
        self.pull, self.critic, self.temperature = pull, critic, temperature
        self._temperature = None if temperature == "auto" else float(temperature)
        self._simulator, self._prior = simulator, prior
        self._best: int | None = None
        self._trained_on, self._asked = LastReadings(), LastReadings()
        self._saved_pool: Pool | None = None
        if env is not None:
            self.set_env(env)

    @property
    def best_policy(self) -> int:
        """The index of the policy with the highest expected score, which is the one that `predict` plays."""
        self._known_task()
        if self._best is None:
            self._best = self._verdict().best()
        return self._best

    @property
    def pull_length(self) -> int | str:
        """The steps in a pull, or "episode". With `pull="auto"`, this is what was found so far."""
        self._known_task()
        return "episode" if self._player.length == EPISODE else self._player.length

    def summary(self, names: Sequence[str] | None = None) -> Summary:
        """Each policy's pulls, mean, interval and probability of being best. It prints as a table.

        Args:
            names: One for each policy. By default, the name of its function or class.
        """
        length = self.pull_length
        unit = "episode return" if length == "episode" else f"reward per step in {length}-step pulls"
        critic, finished = self._verdict(), self._player.critic.scores.counts > 0
        bounded = (critic.scores.counts > 0) & ~finished
        if bounded.any() and not finished.any():
            unit, bounded = "return so far in unfinished episodes", finished
        if names is None and isinstance(self.policies, list):
            names = [getattr(policy, "__name__", type(policy).__name__) for policy in self.policies]
        return summarise(critic, [""] * len(self._pool) if names is None else names, unit, bounded)

    def plot(self, names: Sequence[str] | None = None) -> Figure:
        """The `summary` as a Matplotlib figure."""
        return self.summary(names).plot()

    def _verdict(self) -> Critic:
        return self._player.unfinished.verdict(self._player.critic)

    def _bind(self, task: Task) -> None:
        if "NormalizeReward" in task.wrappers:
            raise ValueError(
                "NormalizeReward rescales rewards as it goes, so early and late scores would not compare. "
                "Pass the env without that wrapper: BCRActorCritic needs no normalisation."
            )
        if self._simulator is not None:
            self._simulation(task)  # to refuse a mismatch at once
        if self.task is None:
            self._pool = self._build_pool(Reader(task.observation_space), task.action_space)
            length = {"auto": 1, "episode": EPISODE}.get(str(self.pull), self.pull)
            critic = Critic(Scores.empty(len(self._pool)), self.critic)
            self._player = Player(critic, int(length), Pacing() if self.pull == "auto" else None)
        self._pool.action_space = task.action_space  # the same actions, perhaps as other integers
        if self._player.pacing and task.step_limit:
            self._player.pacing.horizon = task.step_limit

    def _build_pool(self, reader: Reader, action_space: Any) -> Pool:
        if self._saved_pool is not None:
            return self._saved_pool
        if self.policies is None:
            return LinearPool.build(reader.space, action_space)
        if isinstance(self.policies, SigmoidPolicies):
            return self.policies.build(reader.space, action_space, self._rng)
        return UserPool(self.policies, reader.space, action_space, reader.layout)

    def _simulation(self, task: Task) -> tuple[Problem, Draw]:
        """The model to rehearse on, and where its parameters come from."""
        source = self._simulator
        if isinstance(source, ABCThompson):
            binding.check_match(task, source.problem, bundled=False)
            return source.problem, lambda n, rng: source.posterior.particles.draw(n, rng)
        if not (isinstance(source, str) or hasattr(source, "prior")):
            raise TypeError(f"`simulator` must be a Simulator, an env id or an ABCThompson, not {source!r}.")
        simulator = binding.find_simulator(source, task, None)
        problem = Problem(*build_model(simulator, self._prior))
        binding.check_match(task, problem, bundled=simulator is not source)
        return problem, problem.prior.sample

    def _rehearse(self, step_limit: int | None) -> None:
        """Play the pool in the simulator, which is kept only if the real step limit has yet to show."""
        if isinstance(self._simulator, ABCThompson):
            _ = self._simulator.posterior  # first, as a new posterior takes up edits to the simulator
        problem, draw = self._simulation(self._known_task())
        layout, names = self._reader.layout, problem.model.channels.names
        order = find(layout.names, names, "observation name") if layout else slice(None)
        model, horizon = with_held_inputs(problem).model, step_limit or DEFAULT_HORIZON
        self._player.inform(rehearse(self._pool, model, order, draw, horizon, self._rng))
        if step_limit:
            self._simulator = self._prior = None

    def _begin(self, budget: int, num_envs: int) -> None:
        if self._simulator is not None and self._player.critic.forecast is None:
            self._rehearse(self._known_task().step_limit)
        self._player.begin(self._pool, budget, num_envs)
        self._best = None

    def _act(self, observations: np.ndarray, starts: np.ndarray) -> np.ndarray:
        self._best = None
        return self._player.act(
            self._pool, self._trained_on.fill(observations), starts, self._temperature, self._rng
        )

    def _update(self, env: int, step: Step) -> None:
        self._best = None
        self._player.record(self._pool, env, step)
        if step.truncated and self._simulator is not None:
            self._rehearse(self._player.clocks[env])

    def _cut(self) -> None:
        if self._player.length == EPISODE:
            self._player.interrupt(0)
        elif pull := self._player.pulls[0]:
            pull.whole = False

    def _explore(self, episode: OpenEpisode) -> np.ndarray:
        action = self._act(episode.observation[None], np.array([episode.explored is None]))[0]
        if (pull := self._player.pulls[0]) and not pull.steps:
            pull.whole = not (episode.length or episode.after_gap)
        self._player.finish()
        return action

    def _follow(self, episode: OpenEpisode, step: Step, advice: Advice | None) -> None:
        player, self._best = self._player, None
        player.clocks[0] = episode.length
        if same_action(step.action, episode.chosen):
            self._update(0, step)
        elif advice and same_action(step.action, advice.action):
            player.hand_to(0, advice.policy, not (episode.length or episode.after_gap))
            self._update(0, step)
        else:
            player.interrupt(0)
            warnings.warn(
                "A step whose action `act` did not choose scores no policy, and breaks off the pull. If the "
                "change is part of the system, as a safety limit is, give `update` the chosen action.",
                stacklevel=3,
            )
        if player.steps_left <= 0:  # the loop states no budget, so expect it to last as long again
            player.begin(self._pool, max(player.steps, self.default_budget), 1)
        player.finish()

    def _exploit(self, episode: OpenEpisode, last: Advice | None, told: bool) -> Advice:
        pull = self._player.pulls[0] if last and told else None
        lever = pull.lever if last and pull and pull.lever == last.policy else self.best_policy
        if last and last.policy == lever:
            state, missed, start = last.state, [], False
        else:
            state, missed, start = None, [step.observation for step in episode.recent], True
        for observation in *missed, episode.observation:
            actions, state = self._pool.act(
                lever, self._asked.fill(observation[None]), state, np.array([start])
            )
            start = False
        return Advice(episode.observation, actions[0], lever, state)

    def _finish(self) -> None:
        player, self._best = self._player, None
        player.finish()
        if player.steps and not player.critic.scores.counts.any():
            warnings.warn(
                f"No pull (length: {self.pull_length}) has finished yet, so `best_policy` is a rough guess. "
                "Learn for longer, or set `pull` to fewer steps.",
                stacklevel=4,
            )

    def _predict(
        self, observations: np.ndarray, state: State, starts: np.ndarray | None, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        starts = np.ones(len(observations), dtype=bool) if starts is None else starts
        return self._pool.act(self.best_policy, self._asked.fill(observations), state, starts)

    def _log_values(self) -> dict[str, Any]:
        scores, best = self._player.critic.scores, self.best_policy
        values = {
            "critic/best_policy": best,
            "critic/levers": len(self._pool),
            "critic/best_pulls": int(scores.counts[best]),
        }
        return values | ({"critic/best_score": float(scores.means[best])} if scores.counts[best] else {})

    def _settings(self) -> dict[str, Any]:
        return {
            "policies": self.policies,
            "pull": self.pull,
            "critic": self.critic,
            "temperature": self.temperature,
            "simulator": self._simulator,
            "prior": self._prior,
        }

    def _write(self) -> tuple[Tree, Tree]:
        if self.task is None:
            return {}, {}
        content = {
            "pull": self.pull,
            "rehearsing": self._simulator is not None,
            "pool": write_pool(self._pool),
            "pulls": write_pulls(self._player),
        }
        return content, {"player": write_state(self._player)}

    def _read_before_binding(self, task: Task, content: Tree) -> None:
        saved = content["pool"]
        if saved["pool"] == "user":
            if not (isinstance(self.policies, list) and len(self.policies) == saved["size"]):
                raise LoadError(
                    f"The agent was saved with {saved['size']} policies. "
                    "Pass the same ones, in the same order."
                )
        elif isinstance(self.policies, list) or (saved["pool"] == "linear") != (self.policies is None):
            raise LoadError("The agent was saved with a generated pool, which `policies` cannot replace.")
        if content["pull"] != self.pull:
            raise LoadError(f"The agent's scores are for pull={content['pull']!r}, so that cannot change.")
        self._saved_pool = read_pool(
            saved, replace(task, observation_space=Reader(task.observation_space).space)
        )

    def _read(self, content: Tree, cache: Tree) -> None:
        if self.task is None:
            return
        self._player = read_pulls(content["pulls"], cache, self.critic, self._player.pacing)
        if len(self._player.critic.scores.counts) != len(self._pool):
            raise ValueError("the pulls are for a pool of another size")
        if self._player.critic.forecast is not None and not content["rehearsing"]:
            self._simulator = self._prior = None
