"""An agent's file: a zip of JSON documents and `.npy` arrays. docs/saving.md describes the format."""

import io
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from abc_agents.storage import Tree, legacy

FORMAT_VERSION = 3
MAX_BYTES, MAX_JSON_BYTES = 8 << 30, 256 << 20
_MAX_INFLATION = 200  # we do not compress, but a user may have zipped the members again

File = str | os.PathLike[str] | IO[bytes]


class LoadError(ValueError):
    """A file is not one that this agent can load."""


def write_archive(file: File, agent: str, content: Tree, cache: Tree) -> None:
    """Save an agent. A path gets ".zip" if it lacks it, and an earlier file stays whole if saving fails."""
    arrays: dict[str, np.ndarray] = {}
    documents = {
        "agent.json": json.dumps({"format": FORMAT_VERSION, "agent": agent} | _to_json(content, "", arrays)),
        "cache.json": json.dumps(_to_json(cache, "cache/", arrays)),
    }
    if max(map(len, documents.values())) > MAX_JSON_BYTES or (
        sum(map(len, documents.values())) + sum(array.nbytes for array in arrays.values()) > MAX_BYTES
    ):
        raise ValueError(f"The agent is too large to save: a file holds up to {MAX_BYTES:,} bytes.")
    with _replacing(file) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, text in documents.items():
            archive.writestr(name, text)
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(file: File, agent: str) -> tuple[Tree, Tree]:
    """The content and the cache of a file of any format, as today's. An unreadable cache is empty."""
    if isinstance(file, str | os.PathLike):
        with (_zip_path(file) if _zip_path(file).exists() else Path(file)).open("rb") as stream:
            return read_archive(stream, agent)
    name = getattr(file, "name", "The file")
    with damage_reported(name), zipfile.ZipFile(file) as archive:
        _check_members(archive, name)
        unread = {info.filename: info for info in archive.infolist()}

        def take(member: str) -> bytes:
            info = unread.pop(member)  # once only, or a small file could name one array many times
            with archive.open(info) as stream:
                return stream.read(info.file_size + 1)  # bounded even if the stated size is a lie

        document = json.loads(take("agent.json"))
        if document["format"] > FORMAT_VERSION:
            raise LoadError(
                f"{name} has format {document['format']}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade abc-agents."
            )
        if document["agent"] != agent:
            raise LoadError(f"{name} holds a {document['agent']}, not a {agent}. Use that class's `load`.")
        if document["format"] <= 2:
            return legacy.upgrade(document, take("arrays.bin"))
        cache = {}
        with suppress(Exception):
            cache = dict(_from_json(json.loads(take("cache.json")), take))
        return _from_json(document, take), cache


@contextmanager
def damage_reported(name: object) -> Iterator[None]:
    """Report whatever goes wrong in reading a file's content as a `LoadError`."""
    try:
        yield
    except LoadError:
        raise
    except Exception as error:  # damage can surface as nearly any exception
        raise LoadError(f"{name} is damaged or cut short: {error!r}") from error


def _to_json(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """Plain data as JSON. Each array goes into `arrays`, under a name that tells where it was."""
    match value:
        case np.generic():
            return _to_json(value.item(), path, arrays)
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case None | int() | float() | str():
            return value
        case np.ndarray():
            arrays[name := f"{path.rstrip('/')}.npy"] = value
            return {"$array": name}
        case list():
            return [_to_json(entry, f"{path}{i}/", arrays) for i, entry in enumerate(value)]
        case tuple():
            return {"$tuple": _to_json(list(value), path, arrays)}
        case dict() if all(isinstance(key, str) and key.isidentifier() for key in value):
            return {key: _to_json(entry, f"{path}{key}/", arrays) for key, entry in value.items()}
        case dict():
            return {"$pairs": _to_json([list(pair) for pair in value.items()], path, arrays)}
    raise TypeError(f"{path} holds {value!r}, which is not plain data.")


def _from_json(value: Any, take: Callable[[str], bytes]) -> Any:
    match value:
        case {"$float": text}:
            return float(text)
        case {"$array": name}:
            array = np.lib.format.read_array(io.BytesIO(take(name)), allow_pickle=False)
            if array.dtype.kind not in "biuf":
                raise ValueError(f"{name} does not hold numbers")
            return array
        case {"$tuple": entries}:
            return tuple(_from_json(entries, take))
        case {"$pairs": pairs}:
            return dict(_from_json(pairs, take))
        case dict():
            return {key: _from_json(entry, take) for key, entry in value.items()}
        case list():
            return [_from_json(entry, take) for entry in value]
    return value


def _check_members(archive: zipfile.ZipFile, name: object) -> None:
    members = archive.infolist()
    size, packed = sum(info.file_size for info in members), sum(info.compress_size for info in members)
    if "agent.json" not in (names := archive.namelist()):
        hint = " It looks like a Stable-Baselines3 model: load it with its own algorithm."
        raise LoadError(f"{name} was not saved by abc-agents.{hint if 'data' in names else ''}")
    # The headers of the arrays come on top of what `write_archive` counts, and fit in the room of a document.
    if size > min(MAX_BYTES + MAX_JSON_BYTES, _MAX_INFLATION * packed + (1 << 20)) or any(
        info.file_size > MAX_JSON_BYTES for info in members if info.filename.endswith(".json")
    ):
        raise LoadError(f"{name} unpacks to {size:,} bytes, more than an agent's file can hold.")


def _zip_path(file: str | os.PathLike[str]) -> Path:
    path = Path(file)
    return path if path.suffix == ".zip" else path.with_name(path.name + ".zip")


@contextmanager
def _replacing(file: File) -> Iterator[IO[bytes]]:
    """A draft that takes the file's place once it is whole, with its permissions and behind any symlink."""
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    path = _zip_path(file).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, existed = path.with_name(f".{uuid.uuid4().hex}.part"), path.exists()
    try:
        draft.touch(0o600 if existed else 0o666)
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if existed:
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
