"""The names of what a system reports and receives, and which of its channels are known inputs."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from abc_envs.layout import Layout
from abc_envs.spaces import ActionSpace, check_size, size

_ORDINARY = 1.0  # what an unbounded input is until it has been read: not zero, which a formula may divide by


class Channels:
    """An observation's channels, flattened.

    Attributes:
        space: The observation space as it was given. `layout` flattens it, if it is a Dict.
        box: The same as a Box.
        names: Of the channels, and `action_names` of the action's entries. Either may be empty.
        inputs: The places of the known inputs. `measured` has those of the others, which `observe` returns.
        measured_space: The Box of the measured channels.
    """

    def __init__(
        self,
        space: Any,
        action_space: ActionSpace,
        names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        if not isinstance(space, spaces.Box | spaces.Dict):
            raise TypeError(f"The observation space must be a gymnasium Box or Dict, not {space}.")
        names = _names("observation_names", names)
        self.space: Any = space
        self.layout = Layout(space, names) if isinstance(space, spaces.Dict) else None
        self.box: spaces.Box = self.layout.flat if self.layout else cast(spaces.Box, space)
        check_size("observed channels", size(self.box))
        self.names = _names("observation_names", self.layout.names if self.layout else names, _count(space))
        self.action_names = _names("action_names", action_names, size(action_space))
        _names("observation_names and action_names", self.names + self.action_names)
        for name in _names("inputs", inputs):
            if name not in self.names:
                raise ValueError(f"The input {name!r} must be one of `observation_names`, {self.names}.")
        self.input_names = tuple(inputs)
        self.inputs = [self.names.index(name) for name in inputs]
        self.measured = [i for i in range(size(self.box)) if i not in self.inputs]
        if not self.measured:
            raise ValueError("Every channel is one of the `inputs`, which leaves nothing to predict.")
        low, high = (limit.ravel()[self.measured] for limit in (self.box.low, self.box.high))
        self.measured_space = spaces.Box(low, high, dtype=low.dtype.type) if inputs else self.box

    def label(self, measured: int) -> str:
        """What to call one of the measured channels."""
        place = self.measured[measured]
        return self.names[place] if self.names else f"observation {place}"

    def input_ranges(self) -> dict[str, tuple[float, float]]:
        """Where each input may lie, as far as its space tells."""
        ranges = {}
        for name, place in zip(self.input_names, self.inputs, strict=True):
            low, high = float(self.box.low.flat[place]), float(self.box.high.flat[place])
            usual = min(max(_ORDINARY, low), high)
            ranges[name] = (low, high) if np.isfinite([low, high]).all() else (usual, usual)
        return ranges

    def join(self, measured: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Whole observations, with a row for each channel, from their two parts."""
        whole = np.empty((size(self.box), *measured.shape[1:]))
        whole[self.measured], whole[self.inputs] = measured, inputs
        return whole


def _count(space: Any) -> int:
    return size(Layout(space).flat if isinstance(space, spaces.Dict) else space)


def _names(argument: str, names: Sequence[str] | None, count: int | None = None) -> tuple[str, ...]:
    listed = () if names is None else tuple(names)
    if isinstance(names, str) or not all(isinstance(name, str) and name.strip() for name in listed):
        raise TypeError(f'`{argument}` must be a tuple of names, such as ("level",), not {names!r}.')
    if listed and count is not None and len(listed) != count:
        raise ValueError(f"`{argument}` has {len(listed)} name(s), but the space has {count} number(s).")
    if len(set(listed)) < len(listed):
        raise ValueError(f"`{argument}` must all differ, but they are {listed}.")
    return listed
