"""Turns the bytes of a bar file or a config into text, whichever editor or spreadsheet saved it."""

from pathlib import Path

from engine.core.errors import UserError


def decode(data: bytes, name: object) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(data).best()
    if match is None:
        raise UserError(f"{name}: this is not a text file; save it as UTF-8")
    return str(match)


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), path)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
