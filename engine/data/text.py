"""Turns the bytes of a bar file or a config into text, whichever editor or spreadsheet saved it."""

from json import detect_encoding
from pathlib import Path

from engine.errors import UserError

# Stands for each letter outside ASCII in an old Windows code page. Libraries that guess the page also misread UTF-8.
UNKNOWN_LETTER = "\ufffd"


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return data.decode(detect_encoding(data), errors="replace")


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
