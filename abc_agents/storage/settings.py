"""An agent's constructor arguments, its task and its random generators."""

import dataclasses
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import stats

from abc_agents.bandit.critic import GaussianCritic
from abc_agents.bandit.sigmoid_pool import SigmoidPolicies
from abc_agents.inference import SAMPLERS, STATISTICS, LaplaceImportance, TemperedSMC
from abc_agents.planning import PLANNERS
from abc_agents.real_env import Task
from abc_agents.storage import Tree

# Taken at import, so that a user's own additions to these tables count as code.
_METHODS: dict[str, Any] = {
    f"{role}/{name}": method
    for role, table in {
        "sampler": SAMPLERS,
        "statistic": STATISTICS,
        "planner": PLANNERS,
        "density_sampler": {"laplace_importance": LaplaceImportance, "tempered_smc": TemperedSMC},
        "critic": {"gaussian": GaussianCritic},
        "policies": {"sigmoid": SigmoidPolicies},
    }.items()
    for name, method in table.items()
}
_NAMES = {method: name for name, method in reversed(_METHODS.items())}
_RANDOM_VARIABLES = {"Normal": ("mu", "sigma"), "Uniform": ("a", "b"), "Binomial": ("n", "p"), "Logistic": ()}


class CodeLeftOutError(Exception):
    """A setting held code. The message is its name."""


def write_setting(value: Any) -> Any:
    """A constructor argument. Of code, such as a function or a user's own class, only the name is kept."""
    match value:
        case None | int() | float() | str():
            return value
        case np.ndarray() | np.generic() if value.dtype.kind in "biuf":
            return value
        case list():
            return [write_setting(entry) for entry in value]
        case tuple():
            return tuple(write_setting(entry) for entry in value)
        case Mapping() if all(isinstance(key, str | int) for key in value):
            return {"entries": _each_written(value)}
    kind = type(value)
    if kind in _NAMES:
        arguments = {
            field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init
        }
        return {"method": _NAMES[kind], "arguments": _each_written(arguments)}
    family = getattr(getattr(value, "dist", None), "name", None)
    if isinstance(family, str) and type(value.dist) is type(getattr(stats, family, None)):
        return {
            "distribution": family,
            "args": write_setting(value.args),
            "arguments": _each_written(value.kwds),
        }
    family = kind.__name__.removeprefix("Standard")
    if kind.__module__.startswith("scipy.") and family in _RANDOM_VARIABLES:
        arguments = {name: getattr(value, name) for name in _RANDOM_VARIABLES[family]}
        return {"distribution": family, "args": (), "arguments": _each_written(arguments)}
    return {"code": getattr(value, "__name__", kind.__name__)}


def read_setting(entry: Any) -> Any:
    """Raises `CodeLeftOutError` if any part of it was code."""
    match entry:
        case {"code": name}:
            raise CodeLeftOutError(name)
        case {"entries": entries}:
            return _each_read(entries)
        case {"method": name, "arguments": arguments}:
            taken = inspect.signature(_METHODS[name]).parameters
            if gone := arguments.keys() - taken:
                warnings.warn(f"The saved {name} loses its former settings {sorted(gone)}.", stacklevel=2)
            return _METHODS[name](**_each_read({key: arguments[key] for key in arguments.keys() - gone}))
        case {"distribution": name, "args": args, "arguments": arguments} if (
            name in _RANDOM_VARIABLES
            or isinstance(getattr(stats, name), stats.rv_continuous | stats.rv_discrete)
        ):
            return getattr(stats, name)(*read_setting(args), **_each_read(arguments))
        case dict():
            raise ValueError(f"a setting of no known kind, with the keys {list(entry)}")
        case list() | tuple():
            return type(entry)(map(read_setting, entry))
    return entry


def _each_written(values: Mapping[Any, Any]) -> Tree:
    return {key: write_setting(value) for key, value in values.items()}


def _each_read(entries: Tree) -> dict[str, Any]:
    return {key: read_setting(entry) for key, entry in entries.items()}


def write_task(task: Task) -> Tree:
    return {
        "observation_space": _write_space(task.observation_space),
        "action_space": _write_space(task.action_space),
        "id": task.id,
        "step_limit": task.step_limit,
        "wrappers": task.wrappers,
    }


def read_task(entry: Tree) -> Task:
    both = _read_space(entry["observation_space"]), _read_space(entry["action_space"])
    return Task(*both, entry["id"], entry["step_limit"], entry["wrappers"])


def _write_space(space: spaces.Space) -> Tree:
    match space:
        case spaces.Box():
            return {"space": "box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"space": "discrete", "n": space.n, "start": space.start, "dtype": str(space.dtype)}
        case spaces.MultiDiscrete():
            return {"space": "multi_discrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"space": "multi_binary", "n": space.n}
        case spaces.Dict():
            return {
                "space": "dict",
                "keys": list(space.keys()),
                "parts": list(map(_write_space, space.values())),
            }
    raise TypeError(f"The space {space} cannot be saved.")


def _read_space(entry: Tree) -> spaces.Space:
    match entry:
        case {"space": "box", "low": low, "high": high}:
            return spaces.Box(low, high, dtype=low.dtype.type)
        case {"space": "discrete", "n": n, "start": start, "dtype": "int64"}:  # all that Gymnasium 1.1 has
            return spaces.Discrete(n, start=start)
        case {"space": "discrete", "n": n, "start": start, "dtype": dtype}:
            return spaces.Discrete(n, start=start, dtype=dtype)
        case {"space": "multi_discrete", "nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, nvec.dtype.type, start=start)
        case {"space": "multi_binary", "n": n}:
            return spaces.MultiBinary(n)
        case {"space": "dict", "keys": keys, "parts": parts}:
            return spaces.Dict(list(zip(keys, map(_read_space, parts), strict=True)))
    raise ValueError("a space of no known kind")


def read_generator(state: Tree) -> np.random.Generator:
    """The generator whose `bit_generator.state` this is."""
    generator = np.random.default_rng()
    generator.bit_generator.state = state
    return generator
