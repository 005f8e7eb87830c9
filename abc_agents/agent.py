"""Stable-Baselines3's `learn`, `predict`, `save` and `load`, written once for both agents.

SB3 imports torch, so it is imported only where an env is involved.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from abc_agents.archive import File, LoadError, damage_reported, read_archive, write_archive
from abc_agents.real_env import RealEnv, Step, Task, same_actions, what_is_not_finite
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


class Agent(ABC):
    """The part of an agent that faces SB3. Subclasses fill in the abstract methods at the end.

    Args:
        seed: Seeds the agent and the env. Global generators are left alone.
        verbose: 1 prints SB3's log table.
        tensorboard_log: A folder for TensorBoard logs.
        policy: Ignored, like `device`. RL Zoo passes both.
    """

    default_budget: ClassVar[int]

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

    def learn(
        self,
        env: Any = None,
        total_timesteps: Any = None,
        callback: Any = None,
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
        if isinstance(env, Real):  # SB3's order is (total_timesteps, callback)
            env, total_timesteps, callback = None, env, total_timesteps or callback
        budget = self.default_budget if total_timesteps is None else total_timesteps
        if not isinstance(budget, Real) or not 0 <= float(budget) < np.inf:
            raise ValueError(f"total_timesteps must be a number of steps, not {budget!r}.")
        if env is not None and (self._real is None or env is not self._real.given):
            self.set_env(env)
        if (real := self._real) is None:
            raise ValueError("The agent has no env. Call learn(env, total_timesteps=...) or set_env(env).")

        if reset_num_timesteps:
            self.num_timesteps = 0
        goal = self.num_timesteps + int(float(budget))
        name = tb_log_name or type(self).__name__
        self._reporter.begin(
            self.num_timesteps, self.verbose, self.tensorboard_log, name, reset_num_timesteps
        )
        callback = one_callback(callback, progress_bar)
        callback.init_callback(self)
        self._begin(goal - self.num_timesteps, real.vec_env.num_envs)
        if reset_num_timesteps or real.observations is None:
            real.reset()

        callback.on_training_start({"self": self, "total_timesteps": goal, "tb_log_name": name}, {})
        try:
            with real.witnessed():
                self._take_steps(real, goal, callback, log_interval)
            self._finish()
        except BaseException:
            real.observations = None  # the episode is broken off, so the next `learn` resets
            self._record_steps(real)
            raise
        finally:
            callback.on_training_end()
        if log_interval:
            self.dump_logs()
        return self

    def _take_steps(self, real: RealEnv, goal: int, callback: Any, log_interval: int | None) -> None:
        callback.on_rollout_start()
        while self.num_timesteps < goal:
            if True in real.starts.tolist() and not np.isfinite(real.observations).all():
                raise ValueError(
                    f"The reset before real step {self.num_timesteps + 1} gave {real.observations}. "
                    "The agent needs finite values; earlier steps are kept."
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
            if what := what_is_not_finite(step):
                fault = f"Real step {self.num_timesteps} gave {what}."
            else:
                self._record(env, step)
        if fault:
            raise ValueError(f"{fault} The agent needs finite values; earlier steps are kept.")

    def predict(
        self, observation: Any, state: State = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, State]:
        """Choose an action, as in SB3. Nothing is learned.

        Args:
            observation: One observation, or a batch of them.
            state: What the last call returned. It matters where one observation does not tell all.
            episode_start: For each env, whether to forget `state`.
            deterministic: Play the best policy for the posterior rather than one drawn from it.

        Returns:
            The action, batched if the observation was, and the state to pass next time.
        """
        shape = self.observation_space.shape
        batch = np.asarray(observation)
        single = batch.shape == shape
        if single:
            batch = batch[None]
        elif batch.shape[1:] != shape or not batch.ndim or not len(batch):
            raise ValueError(
                f"An observation has shape {shape}, and a batch (n, *{shape}), not {batch.shape}."
            )
        if not np.isfinite(batch).all():
            raise ValueError(f"The observation {observation} is not finite.")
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
    def load(cls, path: File, env: Any = None, *, custom_objects: Any = None, **settings: Any) -> Self:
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
            agent._adopt(task)
        with damage_reported(path):
            agent._read(content, cache)
        if env is not None:
            agent.set_env(env)
        agent.num_timesteps, agent._reporter.episodes = steps, episodes
        agent._rng, agent._predict_rng = rng, predict_rng
        return agent

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Use another env with the same spaces. The next `learn` always resets it."""
        real = RealEnv(env)
        if self.task is not None:
            if (new := real.task.observation_space).shape != self.observation_space.shape:
                raise ValueError(f"Observation spaces do not match: {new} != {self.observation_space}")
            if not same_actions(real.task.action_space, self.action_space):
                raise ValueError(
                    f"Action spaces do not match: {real.task.action_space} != {self.action_space}"
                )
        self._adopt(real.task)
        self._real = real
        if self.seed is not None:
            real.vec_env.seed(int(self._rng.integers(2**31)))

    @property
    def env(self) -> Any:
        """The env as an SB3 VecEnv, or None."""
        return self._real and self._real.vec_env

    def get_env(self) -> Any:
        return self.env

    def get_vec_normalize_env(self) -> Any:
        return self._real and self._real.normaliser

    @property
    def observation_space(self) -> Any:
        return self._known_task().observation_space

    @property
    def action_space(self) -> Any:
        return self._known_task().action_space

    @property
    def logger(self) -> Any:
        """SB3's logger, once `learn` or `set_logger` has been called."""
        return self._reporter.logger

    def set_logger(self, logger: Any) -> None:
        """Use a logger from `stable_baselines3.common.logger.configure`."""
        self._reporter.logger, self._reporter.users_logger = logger, True

    def dump_logs(self) -> None:
        """Write one row of the log."""
        self._reporter.dump(self.num_timesteps, self._log_values())

    def _adopt(self, task: Task) -> None:
        self._bind(task)
        self.task = task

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
        """`learn` is about to take `budget` more steps."""

    @abstractmethod
    def _act(self, observations: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """A valid action for each training env. `starts` flags new episodes, even after a broken one."""

    @abstractmethod
    def _record(self, env: int, step: Step) -> None:
        """Learn from one env's step."""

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

    @abstractmethod
    def _read(self, content: Tree, cache: Tree) -> None:
        """Take back what `_write` gave. `_bind` has been called if the agent had a task."""
