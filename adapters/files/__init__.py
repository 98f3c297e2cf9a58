"""Finds bar files and opens them as tables of cells. What the cells mean is for engine.data to say."""

import re
from collections.abc import Iterator
from pathlib import Path

from engine.data.table import Table
from engine.data.text import decode
from engine.errors import UserError

from .containers import unpack
from .delimited import read_delimited
from .paths import find_files

__all__ = ["find_files", "read_tables"]

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x89HDF": "an HDF5 file",
    b"SQLite format": "a database",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"%PDF": "a PDF",
}


def read_tables(path: Path) -> Iterator[Table]:
    """The table in a file, or one for each file in an archive. The contents tell the format, not the name."""
    for name, data, packing in unpack(path):
        table = _read_table(name, data)
        table.facts["format"] += packing
        yield table


def _read_table(name: str, data: bytes) -> Table:
    if data.startswith((b"PAR1", b"ARROW1", b"FEA1")):
        from .columnar import read_columnar

        return read_columnar(name, data)
    for magic, kind in _UNSUPPORTED.items():
        if data.startswith(magic):
            raise UserError(f"{name} is {kind}; save the bars as CSV or Parquet")
    if not data.isascii() or b"\0" in data[:4]:  # the parsers take UTF-8, which ASCII already is
        data = decode(data).encode()
    start = data[:200].lstrip()
    if not start and not data.strip():
        raise UserError(f"{name} is empty")
    if re.match(rb"(?i)<(!doctype|html|\?xml)", start):
        raise UserError(f"{name} is a web page, as a failed download leaves; download the bars again")
    if re.match(rb'\[\s*[\[{\]]|\{\s*["}]', start) or name.lower().endswith((".json", ".json.gz")):
        from .candle_json import read_json

        return read_json(name, data)
    return read_delimited(name, data)
