"""Unpacks gzip, zip, bzip2 and xz, within the size limit."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from engine.errors import UserError

from .paths import bar_files

MAX_BYTES = 2 * 2**30  # about 30 million bars
# Bars shrink to a tenth or so. Refusing what swells far more spares unpacking 2 GiB to find that out.
MAX_SWELLING = 200
ALWAYS_ALLOWED = 128 * 2**20

_COMPRESSIONS = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
_CHUNK = 2**22


def too_large(name: object) -> UserError:
    return UserError(f"{name} is over the size limit of {MAX_BYTES / 2**30:g} GiB unpacked; split it and use a glob")


def unpack(path: Path) -> Iterator[tuple[str, bytes, str]]:
    """The name and the bytes of each file inside, and a few words on how it was packed."""
    try:
        size = path.stat().st_size
        if size > MAX_BYTES:
            raise too_large(path)
        with path.open("rb") as file:
            start = file.peek(8)
            compression = next((module for magic, module in _COMPRESSIONS.items() if start.startswith(magic)), None)
            if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                yield from _unzip(path, file, size)
            elif compression:
                with compression.open(file) as stream:
                    yield str(path), _read_within_limit(stream, path, file), f", packed with {compression.__name__}"
            else:
                yield str(path), file.read(), ""
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError, lzma.LZMAError) as error:
        problem = getattr(error, "strerror", None) or f"it cannot be unpacked ({error}); download it again"
        raise UserError(f"{path}: {problem}") from None


def _unzip(path: Path, file: IO[bytes], size: int) -> Iterator[tuple[str, bytes, str]]:
    with zipfile.ZipFile(file) as archive:
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):  # a workbook
            _check_size(sum(member.file_size for member in archive.infolist()), path, size)
            yield str(path), path.read_bytes(), ""
            return
        names = bar_files(sorted(member.filename for member in archive.infolist() if not member.is_dir()))
        if not names:
            raise UserError(f"{path}: there is no bar file in the archive")
        _check_size(sum(archive.getinfo(name).file_size for name in names), path, size)
        for name in names:
            with archive.open(name) as member:
                data = member.read(archive.getinfo(name).file_size)
            yield str(path / name if len(names) > 1 else path), data, ", zipped"


def _read_within_limit(stream: IO[bytes], path: Path, packed: IO[bytes]) -> bytes:
    chunks, size = [], 0
    while chunk := stream.read(_CHUNK):
        chunks.append(chunk)
        size += len(chunk)
        _check_size(size, path, packed.tell())
    return b"".join(chunks)


def _check_size(unpacked: int, path: Path, packed: int) -> None:
    if unpacked > MAX_BYTES:
        raise too_large(path)
    if unpacked > max(ALWAYS_ALLOWED, MAX_SWELLING * packed):
        raise UserError(f"{path} is over the size limit: it unpacks to more than {MAX_SWELLING} times its size")
