"""The Parquet cache. A file's name is the span of times that it covers, gaps included.

Files appear whole, by renaming, and no index lists them, so a kill at any moment leaves nothing to repair.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from urllib.parse import quote

import filelock
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from engine.data.exchange_settings import ExchangeSettings
from engine.errors import UserError
from engine.machine import cache_root
from engine.market.series import FIELDS
from engine.outputs import writing_file

from .markets import Market, Rules
from .timeframe import Span, Timeframe

FORMAT_VERSION = 2
# Any other ccxt key might change who answers, so it gets a cache of its own.
_HARMLESS_KEYS = {"timeout", "rateLimit", "enableRateLimit", "verbose", "userAgent"}
_NEAR_GAPS = 1000  # gaps this many candles apart or fewer take fewer requests as one span


class DamagedFile(UserError):
    """A file could not be read, and is gone, so that its span counts as missing."""


class Manifest(msgspec.Struct, frozen=True):
    version: int = FORMAT_VERSION
    market: Market | None = None
    # Version 1 lacked some rules, and could record candles as absent that it had never asked for.
    is_outdated: bool = False
    doubtful: tuple[Span, ...] = ()


class _FirstManifest(msgspec.Struct):
    version: int = 1
    rules: msgspec.Raw = msgspec.Raw(b"null")


class CachedSeries:
    """One folder of rows by time: a symbol's candles, mark prices or funding rates. Use it only while `locked`."""

    def __init__(self, folder: Path, columns: Sequence[str]) -> None:
        self.folder = folder
        self._schema = pa.schema([("time", pa.timestamp("ms", "UTC")), *((name, pa.float64()) for name in columns)])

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

    def missing(self, wanted: Span) -> list[Span]:
        holes, cursor = [], wanted.start_ms
        for span in self.spans():
            holes.append(Span(cursor, min(span.start_ms, wanted.end_ms)))
            cursor = max(cursor, span.end_ms)
        return [hole for hole in [*holes, Span(cursor, wanted.end_ms)] if hole.start_ms < hole.end_ms]

    def add(self, span: Span, rows: Sequence[tuple[float, ...]]) -> None:
        """The rows of a span that is missing."""
        self._write(span, self._table(rows))

    def insert(self, rows: Sequence[tuple[float, ...]]) -> int:
        """Put those of `rows` that the files lack into the files that cover their times. Gives their number."""
        new, count = self._table(rows), 0
        for span in self.spans():
            if len(within := _within(new, span)):
                old = self._read(span)
                lacking = within.filter(~np.isin(times_ms(within), times_ms(old)))
                self._write(span, pa.concat_tables([old, lacking]).sort_by("time"))
                count += len(lacking)
        return count

    def read(self, wanted: Span) -> tuple[pa.Table, Path]:
        """The rows within `wanted`, and the file that holds them. It makes one file of adjoining ones first."""
        self._merge()
        spans = list(filter(wanted.overlaps, self.spans()))
        table = pa.concat_tables([self._schema.empty_table(), *map(self._read, spans)])
        return _within(table, wanted), self._path(spans[0]) if len(spans) == 1 else self.folder

    def spans(self) -> list[Span]:
        """Those of the files, in order, after removing the parts that a kill left beside their merged file."""
        names = (re.fullmatch(r"(-?\d+)_(-?\d+)\.parquet", path.name) for path in self.folder.iterdir())
        found = [Span(int(name[1]), int(name[2])) for name in names if name]
        spans: list[Span] = []
        for span in sorted(found, key=lambda span: (span.start_ms, -span.end_ms)):
            if spans and span.start_ms < spans[-1].end_ms:
                self._path(span).unlink()
            else:
                spans.append(span)
        return spans

    def _merge(self) -> None:
        for whole in _joined(spans := self.spans(), 0):
            if len(parts := list(filter(whole.overlaps, spans))) > 1:
                self._write(whole, pa.concat_tables(map(self._read, parts)))
                for part in parts:
                    self._path(part).unlink()

    def _table(self, rows: Sequence[tuple[float, ...]]) -> pa.Table:
        if not rows:
            return self._schema.empty_table()
        times, *columns = np.array(rows, np.float64).T[: len(self._schema)]
        return pa.table([times.astype(np.int64), *columns], schema=self._schema)

    def _path(self, span: Span) -> Path:
        return self.folder / f"{span.start_ms}_{span.end_ms}.parquet"

    def _read(self, span: Span) -> pa.Table:
        with self._path(span).open("rb") as file:
            try:
                parquet = pq.ParquetFile(file, page_checksum_verification=True)
                return parquet.read(use_threads=False).cast(self._schema)
            except (pa.ArrowException, OSError, ValueError):
                pass
        self._path(span).unlink()
        raise DamagedFile(f"the cache file {self._path(span)} was damaged and has been removed; run again")

    def _write(self, span: Span, table: pa.Table) -> None:
        with _writing(self._path(span)) as scratch, scratch.open("wb") as file:
            pq.write_table(table, file, use_dictionary=False, write_page_checksum=True)


class SymbolCache:
    """One symbol at one timeframe. The lock of `candles` also guards the manifest."""

    def __init__(self, settings: ExchangeSettings, symbol: str) -> None:
        self._exchange = str(settings.exchange)
        self._timeframe = Timeframe(str(settings.timeframe))
        name = self._timeframe.text.replace("M", "mo")  # "1m" and "1M" are one name on some file systems
        folder = _source_folder(settings) / _safe_name(symbol)
        self.candles = CachedSeries(folder / name, FIELDS)
        self.marks = CachedSeries(folder / f"mark-{name}", ["open"])
        self.funding = CachedSeries(folder / "funding", ["rate"])
        self.manifest_path = folder / name / "market.json"

    def manifest(self) -> Manifest:
        """Call it before reading the rest, since it refuses a newer format and migrates an older one."""
        try:
            text = self.manifest_path.read_bytes()
            first = msgspec.json.decode(text, type=_FirstManifest)
            if first.version > FORMAT_VERSION:
                raise UserError(
                    f"{self.candles.folder} has cache format {first.version}, but this Candlebus reads "
                    f"{FORMAT_VERSION}; upgrade Candlebus or delete that folder"
                )
            if first.version == FORMAT_VERSION:
                return msgspec.json.decode(text, type=Manifest)
            rules = msgspec.json.decode(first.rules, type=Rules | None)
        except (FileNotFoundError, msgspec.DecodeError):
            rules = None  # any files are then of an unknown version
        manifest = Manifest(is_outdated=True, doubtful=self._empty_spans())
        if rules is not None:
            market = Market(rules, "an earlier download").corrected(self._exchange)
            self.save(manifest := msgspec.structs.replace(manifest, market=market))
        return manifest

    def save(self, manifest: Manifest) -> None:
        with _writing(self.manifest_path) as scratch:
            scratch.write_bytes(msgspec.json.encode(manifest))

    def _empty_spans(self) -> tuple[Span, ...]:
        shift, empty = self._timeframe.shift, []
        for span in _joined(self.candles.spans(), 0):
            opens = times_ms(self.candles.read(span)[0])
            starts, ends = np.append(span.start_ms, opens + 1), np.append(opens, span.end_ms)
            roomy = np.flatnonzero(ends - starts >= self._timeframe.length_ms)
            found = map(Span, starts[roomy].tolist(), ends[roomy].tolist())
            empty += _joined([gap for gap in found if shift(gap.start_ms, 1) <= gap.end_ms], shift(0, _NEAR_GAPS))
        return tuple(empty)


def times_ms(table: pa.Table) -> NDArray[np.int64]:
    return np.asarray(table["time"].cast(pa.int64()))


def _within(table: pa.Table, span: Span) -> pa.Table:
    first, last = np.searchsorted(times_ms(table), span)
    return table.slice(first, last - first)


def _joined(spans: list[Span], apart_ms: int) -> list[Span]:
    """With those that are no further apart than that made one."""
    joined: list[Span] = []
    for span in spans:
        if joined and span.start_ms - joined[-1].end_ms <= apart_ms:
            joined[-1] = Span(joined[-1].start_ms, span.end_ms)
        else:
            joined.append(span)
    return joined


def _writing(path: Path) -> AbstractContextManager[Path]:
    return writing_file(path, lambda _: True, "a download")  # the folder and the name make a file ours, even damaged


def _source_folder(settings: ExchangeSettings) -> Path:
    name = _safe_name(str(settings.exchange))
    if routing := {key: value for key, value in settings.ccxt.items() if key not in _HARMLESS_KEYS}:
        name += "@" + hashlib.sha256(json.dumps(routing, sort_keys=True, default=str).encode()).hexdigest()[:12]
    return cache_root(settings.cache) / "candles" / name


def _safe_name(text: str) -> str:
    """A folder name that no other text shares."""
    return "-".join(quote(part, safe="").replace("-", "%2D").replace(".", "%2E") for part in text.split("/"))
