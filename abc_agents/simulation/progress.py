"""A running count of a slow simulator's steps, shown in a terminal once a job has taken a few seconds."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_BAR: ContextVar[Any] = ContextVar("bar", default=None)


@contextmanager
def showing_progress(job: str) -> Iterator[None]:
    """Show the steps counted within. Compiled simulators count none, so nothing is shown for them."""
    with tqdm(desc=job, unit=" simulated steps", unit_scale=True, delay=3, leave=False, disable=None) as bar:
        token = _BAR.set(bar)
        try:
            yield
        finally:
            _BAR.reset(token)


def count_steps(steps: int) -> None:
    if (bar := _BAR.get()) is not None:
        bar.update(steps)
