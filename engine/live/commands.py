"""Commands on their way from `candlebus control` to a run: one file each, in a folder that only its owner can open.

A file is removed only after the journal holds its command, so a crash neither loses nor repeats one.
"""

import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

Action = Literal["pause", "resume", "close", "cancel"]

_FOLDER = ".commands"  # no strategy can have this name


class Command(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    action: Action
    strategy: str = ""  # empty for all
    symbol: str = ""


class CommandFile(NamedTuple):
    file: Path  # its stem is the command's id
    command: Command | None  # None if the file is not one
    age_ms: int


def make_inbox(folder: Path) -> Path:
    inbox = folder / _FOLDER
    inbox.mkdir(mode=0o700, exist_ok=True)
    return inbox


def send(folder: Path, command: Command) -> Path:
    file = make_inbox(folder) / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.command"
    with file.with_suffix(".writing").open("wb") as draft:
        draft.write(msgspec.json.encode(command))
        draft.flush()
        os.fsync(draft.fileno())
    return file.with_suffix(".writing").replace(file)


def received(folder: Path) -> Iterator[CommandFile]:
    """Oldest first."""
    for file in sorted((folder / _FOLDER).glob("*.command")):
        try:
            command = msgspec.json.decode(file.read_bytes(), type=Command)
            yield CommandFile(file, command, max(int((time.time() - file.stat().st_mtime) * 1000), 0))
        except (OSError, ValueError):
            yield CommandFile(file, None, 0)
