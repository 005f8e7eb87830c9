"""Reads RL Zoo's tuned settings from the installed package's own files."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

# Entries with these keys change the task or add code of the Zoo's own. None of the suite's tasks has one.
_UNSUPPORTED = {"env_wrapper", "vec_env_wrapper", "env_kwargs", "frame_stack", "callback", "noise_type"}


def tuned_settings(algorithm: str, task: str) -> dict[str, Any]:
    """The Zoo's entry as written, or nothing if it has none that can be used."""
    entry = _read(algorithm).get(task, {})
    return {} if _UNSUPPORTED & entry.keys() else dict(entry)


def tuned_budget(algorithm: str, task: str) -> int | None:
    """The steps that the Zoo trains for."""
    entry = tuned_settings(algorithm, task)
    return int(entry["n_timesteps"]) if entry else None


def as_arguments(entry: dict[str, Any]) -> dict[str, Any]:
    """An entry with its schedules and Python expressions turned into objects, as the Zoo does."""
    from stable_baselines3.common.utils import LinearSchedule
    from torch import nn

    def convert(key: str, value: Any) -> Any:
        if not isinstance(value, str) or key in ("policy", "ent_coef"):
            return value
        if value.startswith("lin_"):
            return LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0)
        return eval(value, {"nn": nn})

    return {key: convert(key, value) for key, value in entry.items()}


@cache
def _read(algorithm: str) -> dict[str, Any]:
    # Importing rl_zoo3 would patch Gymnasium's TimeLimit, and add its own imports to the baselines' time.
    spec = find_spec("rl_zoo3")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError('The baselines need RL Zoo\'s settings: pip install -e ".[dev,bench]"')
    return yaml.safe_load((Path(spec.origin).parent / "hyperparams" / f"{algorithm}.yml").read_text())
