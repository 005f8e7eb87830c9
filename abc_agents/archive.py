"""An agent's file: a zip of `agent.json` and `arrays.bin`. docs/saving.md describes the format."""

import json
import os
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from abc_agents.codec import decode, encode

FORMAT_VERSION = 2
MAX_BYTES = {"agent.json": 256 << 20, "arrays.bin": 8 << 30}
_MAX_INFLATION = 200  # we do not compress, but a user may have zipped the members again

File = str | os.PathLike[str] | IO[bytes]


class LoadError(ValueError):
    """A file is not one that this agent can load."""


def write_archive(file: File, agent: str, content: dict[str, Any]) -> None:
    """Save `content`. A path gets ".zip" if it lacks it, and an earlier file stays whole if saving fails."""
    blob = bytearray()
    document = {"format": FORMAT_VERSION, "agent": agent, "content": encode(content, blob)}
    members: dict[str, Any] = {"agent.json": json.dumps(document).encode(), "arrays.bin": blob}
    for name, data in members.items():
        if len(data) > MAX_BYTES[name]:
            raise ValueError(f"The agent is too large to save: {name} would pass {MAX_BYTES[name]:,} bytes.")
    with _replacing(file) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def read_archive(file: File, agent: str) -> dict[str, Any]:
    """The content that `write_archive` saved for this kind of agent."""
    if isinstance(file, str | os.PathLike):
        with (_zip_path(file) if _zip_path(file).exists() else Path(file)).open("rb") as stream:
            return read_archive(stream, agent)
    name = getattr(file, "name", "The file")
    with damage_reported(name), zipfile.ZipFile(file) as archive:
        if "agent.json" not in archive.namelist():
            sb3 = " It looks like a Stable-Baselines3 model: load it with its own algorithm."
            raise LoadError(f"{name} was not saved by abc-agents.{sb3 * ('data' in archive.namelist())}")
        document = json.loads(_read_member(archive, "agent.json", name))
        if document["format"] > FORMAT_VERSION:
            raise LoadError(
                f"{name} has format {document['format']}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade abc-agents."
            )
        if document["agent"] != agent:
            raise LoadError(f"{name} holds a {document['agent']}, not a {agent}. Use that class's `load`.")
        return decode(document["content"], _read_member(archive, "arrays.bin", name))


@contextmanager
def damage_reported(name: object) -> Iterator[None]:
    """Report whatever goes wrong in reading a file's content as a `LoadError`."""
    try:
        yield
    except LoadError:
        raise
    except Exception as error:  # damage can surface as nearly any exception
        raise LoadError(f"{name} is damaged or cut short: {error!r}") from error


def _read_member(archive: zipfile.ZipFile, member: str, name: object) -> bytes:
    info = archive.getinfo(member)
    if info.file_size > min(MAX_BYTES[member], _MAX_INFLATION * info.compress_size + (1 << 20)):
        raise LoadError(f"{name} unpacks to {info.file_size:,} bytes, more than an agent's file can hold.")
    with archive.open(member) as stream:
        return stream.read(info.file_size + 1)  # bounded even if the stated size is a lie


def _zip_path(file: str | os.PathLike[str]) -> Path:
    path = Path(file)
    return path if path.suffix == ".zip" else path.with_name(path.name + ".zip")


@contextmanager
def _replacing(file: File) -> Iterator[IO[bytes]]:
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    path = _zip_path(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
