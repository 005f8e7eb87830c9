"""Prints results as a Markdown table."""

from collections.abc import Mapping
from typing import Any


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def table(title: str, rows: Mapping[str, Mapping[str, Any]]) -> str:
    """One line for each of `rows`, which share their columns."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[title, *columns], *([name, *(cell(row.get(c)) for c in columns)] for name, row in rows.items())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |" for line in lines)
