"""A page's data as compressed blocks, so that the browser unpacks only what is in view.

`scripts/unpack.js` is the other half. Blocks are base64, so no text in them can end their script element.
"""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]
_CHUNK_ROWS = 8192
_MOST_DIGITS = 14  # so that every step of unpacking is exact in JavaScript's floats
_MISSING = 999  # the exponent that stands for NaN


class Rows:
    """A table for the browser. Text columns are object arrays.

    Each column of floats has a format, such as ".8g", "+.2f" or ".1%", and is stored as precisely as that shows it.
    Rows that have a `time` in microseconds, and perhaps an `end`, are in time order and are unpacked by date.
    """

    def __init__(self, columns: Columns, formats: Mapping[str, str]) -> None:
        self.columns, self.formats = columns, formats

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))


class Blocks:
    """Collects one page's blocks. Bars that several strategies share are stored once."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._numbers: dict[bytes, int] = {}

    def add(self, value: Any) -> int:
        """Store a value as JSON, with the chunks of any Rows in blocks of their own, and return its number."""
        return self._store(zlib.compress(msgspec.json.encode(value, enc_hook=self._table)))

    def _table(self, rows: Rows) -> dict[str, Any]:
        chunks = [self._chunk(rows, first) for first in range(0, len(rows), _CHUNK_ROWS)]
        return {"names": list(rows.columns), "formats": rows.formats, "chunks": chunks}

    def _chunk(self, rows: Rows, first: int) -> dict[str, int]:
        columns = {name: values[first : first + _CHUNK_ROWS] for name, values in rows.columns.items()}
        chunk = {"block": self._store(_pack(columns, rows.formats)), "rows": min(len(rows) - first, _CHUNK_ROWS)}
        if "time" in columns:
            chunk |= {"from": int(columns["time"][0]), "to": int(columns.get("end", columns["time"]).max())}
        return chunk

    def _store(self, data: bytes) -> int:
        number = self._numbers.setdefault(hashlib.sha256(data).digest(), len(self.texts))
        if number == len(self.texts):
            self.texts.append(base64.b64encode(data).decode())
        return number


def _pack(columns: Columns, formats: Mapping[str, str]) -> bytes:
    """A line of JSON that describes the columns, and then their bytes."""
    header, planes = [], []
    for name, values in columns.items():
        labels = None
        if values.dtype == object:
            codes, distinct = pd.factorize(values)
            integers, labels = [codes], distinct.tolist()
        elif values.dtype.kind == "f":
            integers = _decimal_parts(values, formats[name])
        else:
            integers = [values]
        parts = []
        for part in integers:
            first, step, own_planes = _changes(part.astype(np.int64, copy=False))
            parts.append({"first": first, "step": step, "bytes": len(own_planes)})
            planes += own_planes
        header.append({"name": name, "labels": labels, "parts": parts})
    return b"".join(_deflate([msgspec.json.encode(header) + b"\n", *planes]))


def _decimal_parts(values: NDArray[np.float64], spec: str) -> list[NDArray[Any]]:
    """The digits, and the power of ten to multiply them by."""
    places, style = re.split(r"(?<=\d)(?=\D)", spec.lstrip("+."))
    known = np.isfinite(values)
    values = np.where(known, values, 0.0)
    leading = np.floor(np.log10(np.maximum(np.abs(values), 1e-280))).astype(np.int64)
    if style == "g":
        exponents = (leading + 1 - int(places)) * (values != 0)
    else:
        exponents = np.maximum(leading + 1 - _MOST_DIGITS, -int(places) - 2 * (style == "%"))
    return [np.rint(values * 10.0**-exponents), np.where(known, exponents, _MISSING)]


def _changes(values: NDArray[np.int64]) -> tuple[int, int, list[bytes]]:
    """The first value, the step that all changes are multiples of, and those multiples a byte at a time.

    Changes from row to row are small, so their upper bytes compress to almost nothing when they lie together.
    """
    changes = values.copy()
    changes[1:] -= values[:-1]
    changes[0] = 0
    step = int(np.gcd.reduce(changes))
    if not step:
        return int(values[0]), 0, []
    changes //= step
    unsigned = ((changes << 1) ^ (changes >> 63)).astype("<i8")  # 0, -1, 1, -2 become 0, 1, 2, 3
    digits = unsigned.view(np.uint8).reshape(-1, 8)
    width = (int(unsigned.max()).bit_length() + 7) // 8
    return int(values[0]), step, [digits[:, place].tobytes() for place in range(width)]


def _deflate(pieces: list[bytes]) -> Iterator[bytes]:
    # Prices do not repeat, so a search for long matches would only cost time.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    for piece in pieces:
        yield compressor.compress(piece) + compressor.flush(zlib.Z_BLOCK)
    yield compressor.flush()
