"""Numba's disk cache, with checksums.

Numba trusts its files: one that is cut short raises at every later run, and damaged machine code is executed.
Here such a file counts as missing, so the function is compiled and stored again.
"""

import hashlib
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import is_jitted

_DIGEST_SIZE = hashlib.sha256().digest_size


def cached_njit(**options: Any) -> Callable[[Any], Any]:
    """A decorator to use in place of `numba.njit(cache=True, **options)`."""

    def decorate(function: Any) -> Any:
        compiled = njit(**options)(function)
        if is_jitted(compiled):  # it is not under NUMBA_DISABLE_JIT
            compiled._cache = FunctionCache(function)
            compiled._cache._cache_file.__class__ = _CheckedFiles
        return compiled

    return decorate


class _CheckedFiles(IndexDataCacheFile):
    """Each file ends with the digest of the rest. They are pickles, so Numba never reads that far."""

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        with super()._open_for_write(filepath) as file:
            file.write(content.getvalue() + hashlib.sha256(content.getvalue()).digest())

    def _load_index(self) -> dict[Any, str]:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None


def _is_intact(path: str) -> bool:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_DIGEST_SIZE]).digest() == content[-_DIGEST_SIZE:]
