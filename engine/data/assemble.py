"""Joins the bars of any number of tables into one frame for each symbol, in order of time and without duplicates."""

from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
import pandas as pd

from engine.data.adjustments import apply_events
from engine.data.names import PRICES
from engine.data.reading import Reading
from engine.data.settings import DataSettings
from engine.data.symbols import bare_symbol, select, symbols_of_files
from engine.data.table import Floats, Ints, Table, show_time
from engine.data.timestamps import AmbiguousDatesError
from engine.data.timezones import zone_of
from engine.data.validation import Events, Findings, Piece
from engine.errors import UserError
from engine.market.series import FIELDS, time_index

_COLUMNS = pd.Index(FIELDS)


class Loaded(msgspec.Struct):
    frames: dict[str, pd.DataFrame] = {}
    findings: dict[str, Findings] = {}
    facts: dict[str, dict[str, str]] = {}  # how each table was read


def assemble(
    tables: Iterable[Table], settings: DataSettings, name: str, one_symbol: str | None = None, unnamed: str = ""
) -> Loaded:
    """With `one_symbol`, the tables hold that symbol. Others that state none hold `unnamed`, or else their file's."""
    loaded, wanted = Loaded(), [one_symbol] if one_symbol else settings.symbols
    bare_wanted = set(map(bare_symbol, wanted))
    found: dict[tuple[str, str], list[Piece]] = {}  # by table and stated symbol
    spans: dict[str, tuple[int, int]] = {}
    for reading in _readings(tables, settings):
        spans[reading.table.name] = reading.stamps.span()
        loaded.facts[reading.table.name] = reading.facts()
        symbols = list(reading.symbols())
        for symbol, fields, rows in symbols:
            # Faults in a symbol that nobody asked for do not matter.
            skip = len(symbols) > 1 and wanted and bare_symbol(symbol) not in bare_wanted
            found[reading.table.name, symbol] = [] if skip else [reading.piece(symbol, fields, rows)]
    by_file, kept_apart = symbols_of_files(spans)
    pieces: dict[str, list[Piece]] = {}
    for (file, symbol), own in found.items():
        if not (symbol or one_symbol) and file in kept_apart:
            own[0].findings.notes.append(kept_apart[file])
        pieces.setdefault(symbol or one_symbol or unnamed or by_file[file], []).extend(own)
    stated = {symbol for _, symbol in found if symbol and not (one_symbol and len(pieces) == 1)}
    for symbol, label in select(pieces, wanted, name, stated).items():
        loaded.frames[label], loaded.findings[label] = _join(label, pieces[symbol], settings)
    loaded.frames = _without_empty(loaded.frames, name, settings)
    return loaded


def _readings(tables: Iterable[Table], settings: DataSettings) -> Iterator[Reading]:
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


def _join(symbol: str, pieces: list[Piece], settings: DataSettings) -> tuple[pd.DataFrame, Findings]:
    findings, events = Findings(settings.on_bad_rows == "drop"), Events()
    for piece in pieces:
        findings.add(piece.findings)
        events.add(piece.events)
    times = np.concatenate([piece.times for piece in pieces])
    values = np.empty((len(FIELDS), len(times)))
    for field, column in zip(FIELDS, values, strict=True):
        np.concatenate([piece.values[field] for piece in pieces], out=column)
    order: Ints | slice = slice(None)
    if not (times[1:] > times[:-1]).all():
        if any((steps := np.diff(piece.times)).max(initial=0) > 0 > steps.min(initial=0) for piece in pieces):
            findings.notes.append("The rows were out of order and were sorted by time.")
        order = _without_duplicates(times, values, pieces, findings)
        times, values = times[order], values.take(order, axis=1)
    frame = pd.DataFrame(values.T, time_index(times), _COLUMNS.view(), copy=False)
    if any(piece.kept for piece in pieces):
        kept = (pd.DataFrame({key: all_.take(one.rows) for key, all_ in one.kept.items()}, one.rows) for one in pieces)
        frame = pd.concat([frame, pd.concat(kept).iloc[order].set_axis(frame.index)], axis=1)
    prices = dict(zip(PRICES, values, strict=False))
    for name, column in apply_events(times, prices, events, settings.adjust, findings.notes).items():
        frame[name] = column
    clock = {
        "timezone": findings.zone or (findings.offsets and zone_of(findings.offsets)),
        "day_offset": findings.day_offset,
    }
    frame.attrs = {"symbol": symbol, "notes": findings.sentences()} | {key: clock[key] for key in clock if clock[key]}
    return frame, findings


def _without_duplicates(times: Ints, values: Floats, pieces: list[Piece], findings: Findings) -> Ints:
    """The positions to keep, in order of time."""
    order = np.argsort(times, kind="stable")
    repeats = np.flatnonzero(times[order[1:]] == times[order[:-1]]) + 1
    if not len(repeats):
        return order
    rows, ends = np.concatenate([piece.rows for piece in pieces]), np.cumsum([len(piece.rows) for piece in pieces])

    def place(at: int) -> str:
        return pieces[int(np.searchsorted(ends, order[at], side="right"))].place(int(rows[order[at]]))

    def describe(at: int) -> str:
        return (
            f"{place(at)}: a duplicate of the bar for {show_time(times[order[at]])} at {place(at - 1)}, with other "
            "values (for two symbols, see the columns and path options; for a change of the clocks, timezone)"
        )

    conflicts = repeats[(values[:, order[repeats]] != values[:, order[repeats - 1]]).any(axis=0)]
    findings.reject(conflicts, describe)
    # Nothing tells which version is right, so none is kept.
    disputed = np.isin(times[order], times[order[conflicts]])
    findings.counts["bad"] += int(np.count_nonzero(disputed)) - len(conflicts)
    findings.counts["duplicate"] += int(np.count_nonzero(~disputed[repeats]))
    keep = ~disputed
    keep[repeats] = False
    return order[keep]


def _without_empty(frames: dict[str, pd.DataFrame], name: str, settings: DataSettings) -> dict[str, pd.DataFrame]:
    """Leaves out symbols that have no bars, and says so. It is an error if one was asked for, or none is left."""
    kept = {symbol: frame for symbol, frame in frames.items() if len(frame)}
    empty = [symbol for symbol in frames if symbol not in kept]
    if empty and (settings.symbols or not kept):
        span = "".join(f" {word} {at}" for word, at in (("from", settings.start), ("before", settings.end)) if at)
        notes = [note for note in frames[empty[0]].attrs["notes"] if note.startswith("Dropped")]
        of = f" of {empty[0]!r}" if len(frames) > 1 else ""
        raise UserError(" ".join([f"{name}: there are no bars{of}{span}.", *notes]).removesuffix("."))
    if empty:
        next(iter(kept.values())).attrs["notes"].append(f"Left out for having no bars: {', '.join(empty[:20])}.")
    return kept
