"""Numbers and tables as Markdown."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

from benchmarks.suite.estimates import Estimate


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table, or a remark if it has no rows."""
    lines = ["| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]]
    return "\n".join(lines) if len(lines) > 2 else "Not measured."


def text(words: str) -> str:
    """A user's words, such as an env's id, with nothing left that Markdown would read as markup."""
    return re.sub(r"([\\`*|<>\[\]$~&]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", words)


def amount(value: float) -> str:
    """A count or a time, to three figures."""
    if not math.isfinite(value):
        return "∞"
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if value >= 0.9995 * size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.2g}" if value < 1 else f"{value:.3g}"


def score(value: float) -> str:
    digits = 0 if abs(value) >= 200 else 1 if abs(value) >= 2 else 2
    return f"{value:z.{digits}f}".replace("-", "−")


def times(ratio: float) -> str:
    return (f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}") + "×"


def interval(estimate: Estimate, show: Callable[[float], str]) -> str:
    """The value, and its interval unless that would only repeat it."""
    value, low, high = map(show, estimate)
    return value if low == high else f"{value} [{low}, {high}]"
