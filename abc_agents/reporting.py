"""SB3's logger and callbacks, set up and fed as its own algorithms do it."""

import time
from collections import deque
from typing import Any


class Reporter:
    """An agent's log.

    Attributes:
        logger: SB3's, once training has begun or the user has set one.
        users_logger: Whether the user set it, so that `begin` must keep it.
        episodes: How many have finished.
        recent: Monitor's records of the latest hundred.
    """

    def __init__(self) -> None:
        self.logger: Any = None
        self.users_logger = False
        self.episodes = 0
        self.recent: deque[dict[str, Any]] = deque(maxlen=100)
        self._began = time.perf_counter(), 0

    def begin(self, steps: int, verbose: int, tensorboard_log: str | None, name: str, new_run: bool) -> None:
        """Get ready for a call of `learn`, which starts at `steps`."""
        from stable_baselines3.common import logger, utils

        if new_run:
            self.episodes = 0
            self.recent.clear()
        if not self.users_logger:
            if verbose or tensorboard_log:
                self.logger = utils.configure_logger(verbose, tensorboard_log, name, new_run)
            else:  # SB3 would leave an empty temporary folder behind
                self.logger = logger.Logger(None, [])
        self._began = time.perf_counter(), steps

    def dump(self, steps: int, values: dict[str, Any]) -> None:
        """Write one row, with the agent's own `values`."""
        since, steps_before = self._began
        elapsed = time.perf_counter() - since
        row: dict[str, Any] = {
            "time/episodes": self.episodes,
            "time/fps": int((steps - steps_before) / max(elapsed, 1e-9)),
            "time/time_elapsed": int(elapsed),
            "time/total_timesteps": steps,
        }
        if self.recent:
            for key, name in ("r", "rollout/ep_rew_mean"), ("l", "rollout/ep_len_mean"):
                row[name] = sum(info[key] for info in self.recent) / len(self.recent)
        for name, value in (row | values).items():
            self.logger.record(name, value)
        self.logger.dump(step=steps)


def one_callback(callback: Any, progress_bar: bool) -> Any:
    """A single SB3 callback from a callback, a list of them, a function or None."""
    from stable_baselines3.common import callbacks

    if isinstance(callback, list):
        callback = callbacks.CallbackList(callback)
    if not isinstance(callback, callbacks.BaseCallback):
        callback = callbacks.ConvertCallback(callback)
    return callbacks.CallbackList([callback, callbacks.ProgressBarCallback()]) if progress_bar else callback
