"""Finds files and decodes their formats into tables of cells. What the cells mean is for engine.data to say."""

import re
from collections.abc import Iterator
from json import detect_encoding
from pathlib import Path

from engine.data.table import Table
from engine.errors import UserError

from .archives import unpack
from .columnar import read_columnar
from .delimited import read_delimited
from .json_text import read_json
from .paths import find_files
from .workbook import read_workbook

_UNSUPPORTED = {
    b"\x89HDF": "an HDF5 file",
    b"SQLite format": "a database",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"%PDF": "a PDF",
}


def read_files(path: Path, encoding: str | None) -> Iterator[dict[str, Table]]:
    """The tables in each file of a path, a glob or an archive, by the key that each has there, if any."""
    for file in find_files(path):
        for name, data, packing in unpack(file):
            tables = _decode(name, data, encoding)
            for table in tables.values():
                table.format += packing
            yield tables


def _decode(name: str, data: bytes, encoding: str | None) -> dict[str, Table]:
    """The contents tell the format, not the name."""
    if data.startswith((b"PAR1", b"ARROW1", b"FEA1")):
        return {"": read_columnar(name, data)}
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return read_workbook(name, data)
    for magic, kind in _UNSUPPORTED.items():
        if data.startswith(magic):
            raise UserError(f"{name} is {kind}; save the bars as CSV or Parquet")
    if encoding or not data.isascii() or b"\0" in data[:4]:  # the parsers take UTF-8, which ASCII already is
        try:
            text = data.decode(encoding or detect_encoding(data), "strict" if encoding else "replace")
        except (LookupError, ValueError) as error:
            raise UserError(f"{name}: it cannot be read with encoding = {encoding!r} ({error})") from None
        data = text.removeprefix("\ufeff").encode(errors="replace")
    start = data[:200].lstrip()
    if not start and not data.strip():
        raise UserError(f"{name} is empty")
    if re.match(rb"(?i)<(!doctype|html|\?xml)", start):
        raise UserError(f"{name} is a web page, as a failed download leaves; download the bars again")
    if re.match(rb'\[\s*[\[{\]]|\{\s*["}]', start) or name.lower().endswith((".json", ".json.gz")):
        return read_json(name, data.decode())
    return {"": read_delimited(name, data)}
