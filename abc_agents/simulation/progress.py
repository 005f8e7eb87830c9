"""A count of a slow job's simulated steps, shown in a terminal once it has taken a few seconds."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_BAR: ContextVar[Any] = ContextVar("bar", default=None)


@contextmanager
def showing_progress(job: str) -> Iterator[None]:
    """Show the steps counted within. Compiled simulators count none, except in a policy search."""
    settings: Any = {"unit": " simulated steps", "unit_scale": True, "delay": 3, "leave": False}
    with tqdm(desc=job, disable=None, **settings) as bar, _counting_on(bar):
        yield


@contextmanager
def expecting(steps: int) -> Iterator[None]:
    """Give the count a total, for work of at most about so many more steps."""
    if (bar := _BAR.get()) is None:
        yield
        return
    earlier, bar.total = bar.total, bar.total or bar.n + steps
    try:
        yield
    finally:
        bar.total = earlier


def uncounted() -> AbstractContextManager[None]:
    """Leave out the steps counted within."""
    return _counting_on(None)


def count_steps(steps: int) -> None:
    if (bar := _BAR.get()) is not None:
        if bar.total:  # tqdm drops a total that has been passed
            bar.total = max(bar.total, bar.n + steps)
        bar.update(steps)


@contextmanager
def _counting_on(bar: Any) -> Iterator[None]:
    token = _BAR.set(bar)
    try:
        yield
    finally:
        _BAR.reset(token)
