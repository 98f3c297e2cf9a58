"""The Parquet cache. A file's name is the span of opening times that it covers, gaps included.

Files appear whole, by renaming, and no index lists them, so a kill at any moment leaves nothing to repair.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

import filelock
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from engine.data.exchange_settings import ExchangeSettings
from engine.errors import UserError
from engine.machine import cache_root

from .rules import Rules

FORMAT_VERSION = 1
_COLUMNS = ("open", "high", "low", "close", "volume")
_SCHEMA = pa.schema([("time", pa.timestamp("ms", "UTC")), *((name, pa.float64()) for name in _COLUMNS)])
# Any other ccxt key might change who answers, so it gets a cache of its own.
_HARMLESS_KEYS = {"timeout", "rateLimit", "enableRateLimit", "verbose", "userAgent"}


class Span(NamedTuple):
    start_ms: int
    end_ms: int  # exclusive


class _Manifest(msgspec.Struct):
    version: int
    rules: Rules | None = None


class _Versioned(msgspec.Struct):
    version: int


class Shelf:
    """The cached candles and rules of one symbol and timeframe. Use it only while `locked`."""

    def __init__(self, settings: ExchangeSettings, symbol: str) -> None:
        timeframe = str(settings.timeframe).replace("M", "mo")  # "1m" and "1M" are one name on some file systems
        self.folder = _source_folder(settings) / _safe_name(symbol) / timeframe
        self._manifest = self.folder / "market.json"

    @contextmanager
    def locked(self, on_wait: Callable[[], None]) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.folder / "lock")
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                on_wait()
                lock.acquire()
            try:
                yield
            finally:
                lock.release()
        except OSError as error:
            raise UserError(
                f"cannot use the cache at {self.folder}: {error.strerror or error}; "
                "mend that, or name another folder in data.cache or $CANDLEBUS_CACHE"
            ) from None

    def rules(self) -> Rules | None:
        """The stored rules, if any. Call it before the rest, since it refuses a newer format."""
        try:
            text = self._manifest.read_bytes()
            version = msgspec.json.decode(text, type=_Versioned).version
            if version > FORMAT_VERSION:
                raise UserError(
                    f"{self.folder} has cache format {version}, but this Candlebus reads {FORMAT_VERSION}; "
                    "upgrade Candlebus or delete that folder"
                )
            return msgspec.json.decode(text, type=_Manifest).rules
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def save_rules(self, rules: Rules) -> None:
        with self._writing(self._manifest) as file:
            file.write(msgspec.json.encode(_Manifest(FORMAT_VERSION, rules)))

    def missing(self, wanted: Span) -> list[Span]:
        holes, cursor = [], wanted.start_ms
        for span in self._spans():
            holes.append(Span(cursor, min(span.start_ms, wanted.end_ms)))
            cursor = max(cursor, span.end_ms)
        return [hole for hole in [*holes, Span(cursor, wanted.end_ms)] if hole.start_ms < hole.end_ms]

    def add(self, span: Span, rows: list[tuple[int, float, float, float, float, float]]) -> None:
        times, *columns = np.array(rows, dtype=np.float64).reshape(-1, 6).T
        self._write(span, pa.table([times.astype(np.int64), *columns], schema=_SCHEMA))

    def merge(self) -> None:
        """Make one file of each run of adjoining ones."""
        runs: list[list[Span]] = []
        for span in self._spans():
            if runs and runs[-1][-1].end_ms == span.start_ms:
                runs[-1].append(span)
            else:
                runs.append([span])
        for run in runs:
            if len(run) > 1:
                whole = pa.concat_tables([self._read(span) for span in run])
                self._write(Span(run[0].start_ms, run[-1].end_ms), whole, durable=True)
                for span in run:
                    self._path(span).unlink()

    def read(self, wanted: Span) -> tuple[pa.Table, Path]:
        """The candles that open within `wanted`, and the file that holds them."""
        spans = [span for span in self._spans() if span.start_ms < wanted.end_ms and span.end_ms > wanted.start_ms]
        table = pa.concat_tables([_SCHEMA.empty_table(), *map(self._read, spans)])
        first, last = np.searchsorted(table["time"].cast(pa.int64()).to_numpy(), wanted)
        return table.slice(first, last - first), self._path(spans[0]) if len(spans) == 1 else self.folder

    def _spans(self) -> list[Span]:
        """In order, after removing the parts that a kill left beside their merged file."""
        names = (re.fullmatch(r"(-?\d+)_(-?\d+)\.parquet", path.name) for path in self.folder.iterdir())
        found = [Span(int(name[1]), int(name[2])) for name in names if name]
        spans: list[Span] = []
        for span in sorted(found, key=lambda span: (span.start_ms, -span.end_ms)):
            if spans and span.start_ms < spans[-1].end_ms:
                self._path(span).unlink()
            else:
                spans.append(span)
        return spans

    def _path(self, span: Span) -> Path:
        return self.folder / f"{span.start_ms}_{span.end_ms}.parquet"

    def _read(self, span: Span) -> pa.Table:
        with self._path(span).open("rb") as file:
            try:
                return pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False).cast(_SCHEMA)
            except (pa.ArrowException, OSError, ValueError):
                pass
        self._path(span).unlink()
        raise DamagedFile(f"the cache file {self._path(span)} was damaged and has been removed; run again")

    def _write(self, span: Span, table: pa.Table, durable: bool = False) -> None:
        with self._writing(self._path(span)) as file:
            pq.write_table(table, file, use_dictionary=False, write_page_checksum=True)
            if durable:
                file.flush()
                os.fsync(file.fileno())

    @contextmanager
    def _writing(self, path: Path) -> Iterator[BinaryIO]:
        partial = self.folder / "partial"  # one name will do under the lock, and then kills leave no litter
        with partial.open("wb") as file:
            yield file
        partial.replace(path)


class DamagedFile(UserError):
    """A file could not be read, and is gone, so that its span counts as missing."""


def _source_folder(settings: ExchangeSettings) -> Path:
    name = _safe_name(str(settings.exchange))
    if routing := {key: value for key, value in settings.ccxt.items() if key not in _HARMLESS_KEYS}:
        name += "@" + hashlib.sha256(json.dumps(routing, sort_keys=True, default=str).encode()).hexdigest()[:12]
    return cache_root(settings.cache) / "candles" / name


def _safe_name(text: str) -> str:
    """A folder name that no other text shares."""
    return "-".join(quote(part, safe="").replace("-", "%2D").replace(".", "%2E") for part in text.split("/"))
