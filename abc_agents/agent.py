"""Stable-Baselines3's `learn`, `predict`, `save` and `load`, and `act` and `update`, for both agents.

SB3 imports torch, so it is imported only where an env is involved.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import wraps
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from abc_agents.archive import File, LoadError, damage_reported, read_archive, write_archive
from abc_agents.own_loop import Advice, OpenEpisode, checked_observation, checked_step, same_observation
from abc_agents.readings import Reader
from abc_agents.real_env import RealEnv, Step, Task, same_actions
from abc_agents.reporting import Reporter, one_callback
from abc_agents.simulation.policy import State
from abc_agents.storage import Tree
from abc_agents.storage.settings import (
    CodeLeftOutError,
    read_generator,
    read_setting,
    read_task,
    write_setting,
    write_task,
)

if TYPE_CHECKING:
    import gymnasium as gym
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.type_aliases import MaybeCallback
    from stable_baselines3.common.vec_env import VecEnv, VecNormalize

    from abc_envs.channels import Channels

    Env = gym.Env | VecEnv | str

Observation = ArrayLike | Mapping[str, Any]


def _env_optional[Method: Callable[..., Any]](learn: Method) -> Method:
    """SB3's `learn` has no env, so there the same arguments each come one place earlier."""

    @wraps(learn)
    def either(self: Agent, *args: Any, **kwargs: Any) -> Any:
        return learn(self, *((None, *args) if args and isinstance(args[0], Real) else args), **kwargs)

    return cast(Method, either)


class Agent(ABC):
    """The part of an agent that faces SB3. Subclasses fill in the abstract methods at the end.

    Args:
        seed: Seeds the agent and the env. Global generators are left alone.
        verbose: 1 prints SB3's log table.
        tensorboard_log: A folder for TensorBoard logs.
        policy: Ignored, like `device`. RL Zoo passes both.
    """

    default_budget: ClassVar[int]
    needs_rewards: ClassVar[bool]

    def __init__(
        self,
        *,
        seed: int | None = None,
        verbose: int = 0,
        tensorboard_log: str | None = None,
        policy: Any = None,
        device: Any = None,
    ) -> None:
        self.seed, self.verbose, self.tensorboard_log = seed, verbose, tensorboard_log
        self.num_timesteps = 0
        self.task: Task | None = None
        self._reporter = Reporter()
        self.ep_info_buffer = self._reporter.recent
        # `predict` runs in the middle of training, so it has a random stream of its own.
        self._rng, self._predict_rng = np.random.default_rng(seed).spawn(2)
        self._real: RealEnv | None = None
        self._own_reader: Reader | None = None
        self._learning = False
        # The user's own loop: its episode, the best policy's last advice, and the updates since that.
        self._episode: OpenEpisode | None = None
        self._advice: Advice | None = None
        self._updates = 0

    @_env_optional
    def learn(
        self,
        env: Env | float | None = None,
        total_timesteps: float | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Learn from real steps: `learn(env, total_timesteps=n)`, `learn(env)` or SB3's `learn(n)`.

        Args:
            env: A Gymnasium env, its id or an SB3 VecEnv, to replace the agent's.
            total_timesteps: How many real steps to take, rounded up to a multiple of the number of envs.
            callback: As in SB3: a callback, a list of them, or a function.
            log_interval: Write the log after this many episodes, and at the end. None never writes it.
            tb_log_name: The TensorBoard run's name; by default the agent's.
            reset_num_timesteps: Restart the counters and the env. What was learned is always kept.
            progress_bar: Show one.
        """
        budget = self.default_budget if total_timesteps is None else total_timesteps
        if not isinstance(budget, Real) or not 0 <= float(budget) < np.inf:
            raise ValueError(f"total_timesteps must be a number of steps, not {budget!r}.")
        if env is not None and (self._real is None or env is not self._real.given):
            self.set_env(cast("Env", env))
        if (real := self._real) is None:
            raise ValueError("The agent has no env. Call learn(env, total_timesteps=...) or set_env(env).")

        if reset_num_timesteps:
            self.num_timesteps = 0
        goal = self.num_timesteps + int(float(budget))
        name = tb_log_name or type(self).__name__
        self._reporter.begin(
            self.num_timesteps, self.verbose, self.tensorboard_log, name, reset_num_timesteps
        )
        hooks = one_callback(callback, progress_bar)
        hooks.init_callback(self)
        self._episode = self._advice = None
        self._begin(goal - self.num_timesteps, real.vec_env.num_envs)
        if reset_num_timesteps or real.observations is None:
            real.reset()

        hooks.on_training_start({"self": self, "total_timesteps": goal, "tb_log_name": name}, {})
        try:
            self._learning = True
            self._take_steps(real, goal, hooks, log_interval)
            self._finish()
        except BaseException:
            real.observations = None  # the episode is broken off, so the next `learn` resets
            self._record_steps(real)
            raise
        finally:
            self._learning = False
            hooks.on_training_end()
        if log_interval:
            self.dump_logs()
        return self

    def _take_steps(self, real: RealEnv, goal: int, callback: Any, log_interval: int | None) -> None:
        """The loop of `act` and `update`, in their batched forms."""
        callback.on_rollout_start()
        while self.num_timesteps < goal:
            if True in real.starts.tolist() and (fault := self._reader.fault(real.observations)):
                raise ValueError(
                    f"The reset before real step {self.num_timesteps + 1} gave {fault}. "
                    "Earlier steps are kept."
                )
            result = real.step(self._act(real.observations, real.starts))
            self._record_steps(real)
            finished = [info for info, done in zip(result["infos"], result["dones"], strict=True) if done]
            self.ep_info_buffer.extend(info["episode"] for info in finished if "episode" in info)
            callback.update_locals(result)
            if not callback.on_step():
                break
            for _ in finished:
                self._reporter.episodes += 1
                if log_interval and self._reporter.episodes % log_interval == 0:
                    self.dump_logs()
            if finished and self.num_timesteps < goal:
                callback.on_rollout_end()
                callback.on_rollout_start()
        callback.on_rollout_end()

    def _record_steps(self, real: RealEnv) -> None:
        fault = None
        for env in list(real.unrecorded):
            step = real.unrecorded.pop(env)
            self.num_timesteps += 1
            unpaid = None if math.isfinite(step.reward) else f"the reward {step.reward}, which is not finite"
            if what := unpaid or self._reader.fault(step.next_observation):
                fault = f"Real step {self.num_timesteps} gave {what}."
            else:
                self._update(env, step)
        if fault:
            raise ValueError(f"{fault} Earlier steps are kept.")

    def act(self, observation: Observation, *, explore: bool = True) -> np.ndarray:
        """The action for one system in your own loop. Tell `update` what came of it.

        Args:
            explore: Choose as `learn` does. Otherwise play the best policy, whose memory the agent keeps.
        """
        seen = checked_observation("observation", observation, self._reader)
        if explore:
            episode = self._enter(seen)
            if (action := episode.chosen) is None:  # asking twice is not another step
                episode.explored = episode.length, (action := self._explore(episode))
            return action.copy()
        episode, last = self._episode_at(seen), self._advice
        # Its memory holds if the caller tells nothing between calls, or has told of just the step advised.
        told = self._updates == 1 and episode.length > 0
        if (
            last
            and self._updates
            and not (told and same_observation(episode.recent[-1].observation, last.observation))
        ):
            last = None
        self._advice, self._updates = self._exploit(episode, last, told), 0
        return self._advice.action.copy()

    def update(
        self,
        observation: Observation,
        action: ArrayLike,
        reward: float | None,
        next_observation: Observation,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        """Learn from one real step, whether or not `act` chose its action.

        It continues the last step's episode, unless that ended or `observation` is not where it led.

        Args:
            action: The one really applied.
            reward: None if it was not measured, which only ABCThompson can do without.
        """
        if reward is None and self.needs_rewards:
            raise ValueError(f"{type(self).__name__} learns from rewards alone, so `reward` cannot be None.")
        step = checked_step(
            self._reader,
            self.action_space,
            observation,
            action,
            reward,
            next_observation,
            terminated,
            truncated,
        )
        episode, advice = self._enter(step.observation), self._advice
        if advice and (self._updates or not same_observation(step.observation, advice.observation)):
            advice = None
        self._follow(episode, step, advice)
        episode.add(step)
        self._updates += 1
        self.num_timesteps += 1
        self._reporter.episodes += episode.ended
        self._review(episode)

    def _review(self, episode: OpenEpisode) -> None:  # noqa: B027
        """A chance to warn the user, once `update` has kept a step."""

    def _episode_at(self, observation: np.ndarray) -> OpenEpisode:
        return self._episode.at(observation) if self._episode else OpenEpisode(observation)

    def _enter(self, observation: np.ndarray) -> OpenEpisode:
        """The episode that this observation is part of, which takes the place of any that `learn` was in."""
        if self._learning:
            raise RuntimeError("`learn` is exploring and updating. In a callback, use `predict`.")
        if self._episode is None:
            self._begin(self.default_budget, 1)
        if self._real:
            self._real.observations = None  # the user may be stepping that env, so the next `learn` resets it
        if (episode := self._episode_at(observation)) is not self._episode:
            self._cut()
            self._episode = episode
        return episode

    def predict(
        self,
        observation: Observation,
        state: State = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, State]:
        """Choose an action, as in SB3. Nothing is learned.

        Args:
            observation: One observation, or a batch of them. NaN is a missing reading.
            state: What the last call returned. It matters where one observation does not tell all.
            episode_start: For each env, whether to forget `state`.
            deterministic: Play the best policy for the posterior rather than one drawn from it.

        Returns:
            The action, batched if the observation was, and the state to pass next time.
        """
        if not (state is None or isinstance(state, tuple | list)):
            raise TypeError(
                f"`state` must be None or what the last `predict` returned, not {state!r}. "
                "Pass `deterministic` by name."
            )
        shape, batch = self._reader.space.shape, self._reader.array(observation)
        single = batch.shape == shape
        if single:
            batch = batch[None]
        elif batch.shape[1:] != shape or not batch.ndim or not len(batch):
            raise ValueError(
                f"An observation has shape {shape}, and a batch (n, *{shape}), not {batch.shape}."
            )
        if fault := self._reader.fault(batch):
            raise ValueError(f"`predict` was given {fault}.")
        starts = np.full(len(batch), state is None)
        if episode_start is not None:
            starts |= np.asarray(episode_start, dtype=bool).ravel()
        told = state is not None or episode_start is not None
        actions, state = self._predict(batch, state, starts if told else None, deterministic)
        return (actions[0, ...] if single else actions), state

    def save(self, path: File) -> None:
        """Save all but code: the env, and any simulator or policies of your own, go to `load` again."""
        settings = self._settings() | {"seed": self.seed, "verbose": self.verbose}
        shared = {
            "settings": {name: write_setting(value) for name, value in settings.items()},
            "task": self.task and write_task(self.task),
            "counters": {"steps": self.num_timesteps, "episodes": self._reporter.episodes},
            "generators": {
                "training": self._rng.bit_generator.state,
                "predicting": self._predict_rng.bit_generator.state,
            },
        }
        content, cache = self._write()
        write_archive(path, self._kind(), shared | content, cache)

    @classmethod
    def load(cls, path: File, env: Env | None = None, *, custom_objects: Any = None, **settings: Any) -> Self:
        """Load a saved agent. The file holds no code, and none is run from it.

        Args:
            path: With or without ".zip", or an open binary file.
            env: The env to go on learning in.
            custom_objects: Ignored. RL Zoo passes it.
            **settings: Constructor arguments, over the saved ones. Those that hold code are required.

        Raises:
            LoadError: If the file is damaged or of another kind, or code has to be passed again.
        """
        content, cache = read_archive(path, cls._kind())
        with damage_reported(path):
            for name in sorted(content["settings"].keys() - settings):
                try:
                    settings[name] = read_setting(content["settings"][name])
                except CodeLeftOutError as code:
                    raise LoadError(
                        f"The agent's `{name}` held code ({code}), which is never saved. "
                        f"Pass it again: {cls.__name__}.load(path, {name}=...)."
                    ) from None
            task = content["task"] and read_task(content["task"])
            steps, episodes = content["counters"]["steps"], content["counters"]["episodes"]
            rng, predict_rng = (
                read_generator(content["generators"][key]) for key in ("training", "predicting")
            )
        agent = cls(**settings)
        if task is not None:
            with damage_reported(path):
                agent._read_before_binding(task, content)
            agent._adopt(task)
        with damage_reported(path):
            agent._read(content, cache)
        if env is not None:
            agent.set_env(env)
        agent.num_timesteps, agent._reporter.episodes = steps, episodes
        agent._rng, agent._predict_rng = rng, predict_rng
        return agent

    def set_env(self, env: Env, force_reset: bool = True) -> None:
        """Use another env with the same spaces. The next `learn` always resets it."""
        real = RealEnv(env)
        if self.task is not None:
            if not self._reads(new := real.task.observation_space):
                raise ValueError(f"Observation spaces do not match: {new} != {self.observation_space}")
            if not same_actions(real.task.action_space, self.action_space):
                raise ValueError(
                    f"Action spaces do not match: {real.task.action_space} != {self.action_space}"
                )
        self._adopt(real.task)
        self._real, real.layout = real, self._reader.layout
        if self.seed is not None:
            real.vec_env.seed(int(self._rng.integers(2**31)))

    @property
    def env(self) -> Any:
        """The env as an SB3 VecEnv, or None."""
        return self._real.vec_env if self._real else None

    def get_env(self) -> VecEnv | None:
        """`env`, under the name that SB3's callbacks use."""
        return self.env

    def get_vec_normalize_env(self) -> VecNormalize | None:
        """The env's VecNormalize wrapper, if it has one."""
        return self._real.normaliser if self._real else None

    @property
    def observation_space(self) -> spaces.Space:
        """That of the env, or of the simulator if the agent has seen no env."""
        return self._known_task().observation_space

    @property
    def action_space(self) -> spaces.Space:
        """That of the env, or of the simulator if the agent has seen no env."""
        return self._known_task().action_space

    @property
    def logger(self) -> Logger:
        """SB3's logger, once `learn` or `set_logger` has been called."""
        return self._reporter.logger

    def set_logger(self, logger: Logger) -> None:
        """Use a logger from `stable_baselines3.common.logger.configure`."""
        self._reporter.logger, self._reporter.users_logger = logger, True

    def dump_logs(self) -> None:
        """Write one row of the log."""
        self._reporter.dump(self.num_timesteps, self._log_values())

    def _adopt(self, task: Task) -> None:
        self._bind(task)
        self.task, self._own_reader = task, None

    @property
    def _reader(self) -> Reader:
        if self._own_reader is None:
            self._own_reader = Reader(self.observation_space, self._channels())
        return self._own_reader

    def _reads(self, space: Any) -> bool:
        """Whether it can take the place of the observation space."""
        old, new = self._reader, Reader(space, self._channels())
        keys_agree = not (old.layout and new.layout) or old.layout.names == new.layout.names
        return keys_agree and new.space.shape == old.space.shape

    def _channels(self) -> Channels | None:
        """Those of the agent's simulator, if it reads observations in that one's terms."""
        return None

    def _known_task(self) -> Task:
        if self.task is None:
            raise ValueError(
                "The agent has seen no env yet. Give one to its constructor, `set_env` or `learn`."
            )
        return self.task

    @classmethod
    def _kind(cls) -> str:
        """The name in saved files, which a user's subclass shares."""
        return next(base.__name__ for base in cls.__mro__ if Agent in base.__bases__)

    @abstractmethod
    def _bind(self, task: Task) -> None:
        """Get ready for a task, or refuse it. Called for each new env, while `self.task` is the earlier."""

    @abstractmethod
    def _begin(self, budget: int, num_envs: int) -> None:
        """`learn`, or the user's own loop, is about to take `budget` more steps."""

    @abstractmethod
    def _act(self, observations: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """A valid action for each training env. `starts` flags new episodes, even after a broken one."""

    @abstractmethod
    def _update(self, env: int, step: Step) -> None:
        """Learn from one env's step."""

    @abstractmethod
    def _cut(self) -> None:
        """The user's loop begins a new episode, so any that is under way is over."""

    @abstractmethod
    def _explore(self, episode: OpenEpisode) -> np.ndarray:
        """`_act` for the user's loop, in which the last steps may not have been of its choosing."""

    @abstractmethod
    def _follow(self, episode: OpenEpisode, step: Step, advice: Advice | None) -> None:
        """`_update` for the user's loop. `advice` is the best policy's for this step, if it was asked."""

    @abstractmethod
    def _exploit(self, episode: OpenEpisode, last: Advice | None, told: bool) -> Advice:
        """The best policy's answer to `episode.observation`. Training must not be affected.

        Args:
            last: Its answer one step ago, if it gave one.
            told: Whether that step is the latest of `episode`, rather than one never reported.
        """

    @abstractmethod
    def _finish(self) -> None:
        """`learn` has taken its last step."""

    @abstractmethod
    def _predict(
        self, observations: np.ndarray, state: State, starts: np.ndarray | None, deterministic: bool
    ) -> tuple[np.ndarray, State]:
        """`predict` for a batch. Training must not be affected.

        Args:
            starts: All True if `state` is None, or itself None if the caller gave no word of episodes.
        """

    @abstractmethod
    def _log_values(self) -> dict[str, Any]:
        """The agent's own entries in the log."""

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The constructor's keyword arguments, to be saved."""

    @abstractmethod
    def _write(self) -> tuple[Tree, Tree]:
        """What has been learned, and a cache of what can be worked out again from that."""

    def _read_before_binding(self, task: Task, content: Tree) -> None:  # noqa: B027
        """Take back whatever `_bind` would otherwise make anew."""

    @abstractmethod
    def _read(self, content: Tree, cache: Tree) -> None:
        """Take back what `_write` gave. `_bind` has been called if the agent had a task."""
