"""What goes into an agent's file. Each `write_` function gives plain data, and its `read_` takes that back.

The keys and tags in these functions are the file format, and never change. Classes and their fields may.
"""

from typing import Any

Tree = dict[str, Any]
"""Plain data: None, numbers, strings and arrays of numbers, in lists, tuples and dicts."""
