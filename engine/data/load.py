"""Reads bar files."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from engine.data.assemble import assemble, without_empty
from engine.data.checks import Findings
from engine.data.day_order import AmbiguousDatesError
from engine.data.options import read_options
from engine.data.pieces import Piece, Reading
from engine.data.settings import DataSettings
from engine.data.symbols import bare_symbol, select, symbols_of_files
from engine.data.times import bar_length
from engine.errors import UserError
from engine.market.series import microseconds
from engine.market.timeframes import DAY, format_timeframe, parse_timeframe
from engine.plugins import load_adapter


class Loaded(msgspec.Struct):
    frames: dict[str, pd.DataFrame] = {}
    findings: dict[str, Findings] = {}
    facts: dict[str, dict[str, str]] = {}  # how each file was read


def load_bars(path: str | os.PathLike[str], **options: Any) -> Any:
    """The bars in a file or a glob: a DataFrame, or a dict of them by symbol if it holds several.

    Each has a UTC index named "time" and the columns open, high, low, close and volume. `attrs["notes"]` says what
    was dropped, mended or assumed. The options are `columns`, `dayfirst`, `timezone`, `decimal`, `stamp`, `adjust`,
    `on_bad_rows`, `symbol` or `symbols`, `timeframe`, `start` and `end`; docs/data.md describes them.
    """
    if not isinstance(path, str | os.PathLike):
        raise UserError(
            f"load_bars takes a path or a glob, not a {type(path).__name__}; run takes a DataFrame as it is"
        )
    frames = load_files(Path(path), read_options(options)).frames
    return frames if len(frames) > 1 else next(iter(frames.values()))


def load_files(path: Path, settings: DataSettings, one_symbol: str | None = None) -> Loaded:
    """With `one_symbol`, the files hold that symbol whatever they are called."""
    loaded, name = Loaded(), str(path)
    files = load_adapter("files")
    paths = files.find_files(path)
    found: dict[tuple[str, str], Piece | None] = {}  # by file and stated symbol
    for reading in _readings((table for path in paths for table in files.read_tables(path)), settings):
        loaded.facts[reading.table.name] = reading.facts()
        symbols = list(reading.symbols())
        wanted = [one_symbol] if one_symbol else settings.symbols
        for symbol, fields, rows in symbols:
            # Faults in a symbol that nobody asked for do not matter.
            skip = len(symbols) > 1 and wanted and bare_symbol(symbol) not in map(bare_symbol, wanted)
            found[reading.table.name, symbol] = None if skip else reading.piece(fields, rows)
    by_file = symbols_of_files(list(loaded.facts))
    pieces: dict[str, list[Piece]] = {}
    for (file, symbol), piece in found.items():
        pieces.setdefault(symbol or one_symbol or by_file[file], []).extend([piece] if piece else [])
    stated = {symbol for _, symbol in found if symbol and not (one_symbol and len(pieces) == 1)}
    if not stated and not settings.symbols and _carry_on(pieces):
        joined = [piece for own in pieces.values() for piece in own]
        joined[0].findings.notes.append("The files carry on from one another, so they were joined as one symbol.")
        pieces = {"asset": joined}
    for symbol, label in select(pieces, [one_symbol] if one_symbol else settings.symbols, name, stated).items():
        loaded.frames[label], _, loaded.findings[label] = assemble(label, pieces[symbol])
    loaded.frames = without_empty(loaded.frames, name, settings)
    for frame in loaded.frames.values():
        _compare_timeframe(frame, name, settings)
    return loaded


def _readings(tables: Iterator[Any], settings: DataSettings) -> Iterator[Reading]:
    """A file too short to show whether the day comes first follows the other files of its glob."""
    unsettled, orders = [], set()
    for table in tables:
        try:
            reading = Reading(table, settings)
        except AmbiguousDatesError:
            unsettled.append(table)
        else:
            orders |= {reading.stamps.dayfirst} - {None}
            yield reading
    if len(orders) == 1:
        settings = msgspec.structs.replace(settings, dayfirst=orders.pop())
    for table in unsettled:
        yield Reading(table, settings)


def _carry_on(pieces: dict[str, list[Piece]]) -> bool:
    """Whether files such as old.csv and new.csv each start at the time and price at which another stops."""
    if len(pieces) < 2 or any(name.isupper() for name in pieces):  # ESH4 and ESM4 are different contracts
        return False
    spans = []
    for piece in (piece for own in pieces.values() for piece in own if len(piece.times)):
        ends = [piece.times.argmin(), piece.times.argmax()]
        spans.append((*piece.times[ends], *piece.values["close"][ends]))
    return len(spans) > 1 and all(
        stop <= start <= stop + 5 * DAY and earlier < start and 0.9 < first / last < 1.1
        for (earlier, stop, _, last), (start, _, first, _) in pairwise(sorted(spans))
    )


def _compare_timeframe(frame: pd.DataFrame, name: str, settings: DataSettings) -> None:
    if settings.timeframe is None:
        return
    length, asked = bar_length(microseconds(frame.index)), parse_timeframe(settings.timeframe)
    if length in (0, asked):
        return
    differs = f"bars are {format_timeframe(length)} apart, but timeframe is {settings.timeframe!r}"
    # With an exchange, the timeframe is that of its candles. Longer steps may be only gaps.
    if length < asked and not settings.exchange:
        raise UserError(f"{name}: the {differs}; files are not resampled, so remove timeframe or resample them first")
    frame.attrs["notes"].append(f"The file's {differs}.")
