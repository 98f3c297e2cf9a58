"""Series in files of their own, joined to the bars: funding rates, mark prices and `[data.extra]`."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from engine.data.bar_times import bar_length, opening_times
from engine.data.columns import find_series_columns
from engine.data.funding import add_funding, add_mark
from engine.data.header import find_tables
from engine.data.names import EVENTS, role_of
from engine.data.numbers import find_decimal, parse_values
from engine.data.settings import DataSettings, Paths, SeriesSettings, as_written
from engine.data.symbols import select
from engine.data.table import Ints, Table, show_time
from engine.data.timestamps import parse_times
from engine.data.timezones import NO_TIME
from engine.data.validation import Findings
from engine.errors import UserError
from engine.market.series import microseconds, time_index
from engine.market.timeframes import DAY, WEEK, bar_ends, format_timeframe
from engine.schema import convert

# The names of the column to take, the surest first. Freqtrade saves funding rates as the opens of candles.
_FUNDING = ("funding rate", "last funding rate", "funding", "rate", "open")
_MARK = ("open", "mark", "mark price", "close")
_VALUE = ("adj_close", "close", "value")


def load_series(path: str | os.PathLike[str], **options: Any) -> "pd.Series[float]":
    """The values in a file by time, ascending and without blanks. The options are the keys of `SeriesSettings`."""
    return _read(convert(as_written({"path": path, **options}), SeriesSettings), Path(), _VALUE)


def join_series(frames: dict[str, pd.DataFrame], settings: DataSettings, base: Path) -> dict[str, pd.DataFrame]:
    """The frames with the series that the settings name, whose paths start at `base`."""
    frames = dict(frames)
    shared = {key: getattr(settings, key) for key in ("dayfirst", "timezone", "encoding")}
    for key, names, add in (("funding", _FUNDING, add_funding), ("mark", _MARK, add_mark)):
        for symbol, path in _by_symbol(getattr(settings, key), key, frames, settings).items():
            frames[symbol] = add(frames[symbol], _read(SeriesSettings(path=path, **shared), base, names))
    for name, extra in settings.extra.items():
        if name in ("funding", "mark", "times") or role_of(name)[0] in ("adj_close", "symbol", *EVENTS):
            instead = f'set {name} = "{extra.path}" in [data]' if name in ("funding", "mark") else "choose another"
            raise UserError(f"extra.{name}: that name has a meaning of its own among the bars' columns; {instead}")
        series = _read(extra, base, (name, *_VALUE))
        known = _known_from(series, extra)
        frames = {symbol: _as_of_close(bars, name, series, known, extra) for symbol, bars in frames.items()}
        next(iter(frames.values())).attrs["notes"] += [f"{name}: {note}" for note in series.attrs["notes"]]
    return frames


def _by_symbol(paths: Paths, key: str, frames: dict[str, pd.DataFrame], settings: DataSettings) -> dict[str, str]:
    if not isinstance(paths, dict):
        if paths and len(frames) > 1:
            raise UserError(f'there are several symbols, so say whose {key} it is: {key} = {{"SYMBOL" = "FILE"}}')
        return dict.fromkeys(frames, paths) if paths else {}
    # `symbols` may have left out some of those that the table names.
    found = select(frames, list(paths), f"{key}: the data", frames, missing_ok=bool(settings.symbols))
    return {symbol: paths[written] for symbol, written in found.items()}


def _read(settings: SeriesSettings, base: Path, names: tuple[str, ...]) -> "pd.Series[float]":
    options = {key: getattr(settings, key) for key in ("dayfirst", "timezone", "decimal", "encoding")}
    reading, findings = DataSettings(stamp="open", **options), Findings(drop=False)
    path = base / Path(settings.path).expanduser()
    parts = [_read_table(table, settings.column, names, reading, findings) for table in find_tables(path, reading)]
    pairs = pd.concat(parts).drop_duplicates().sort_values("time")
    times = pairs["time"].to_numpy()
    if not len(times):
        raise UserError(f"{path}: there are no values in it")
    if len(repeats := times[1:][np.diff(times) == 0]):
        raise UserError(f"{path}: there are different values for {show_time(repeats[0])}; keep one series to a file")
    series = pd.Series(pairs["value"].to_numpy(), time_index(times))
    series.attrs = {"notes": findings.sentences(), "day_offset": findings.day_offset}
    return series


def _read_table(
    table: Table, column: str | int | None, names: tuple[str, ...], settings: DataSettings, findings: Findings
) -> pd.DataFrame:
    time, clock, column = find_series_columns(table, column, names)
    stamps = parse_times(table, time, clock, settings)
    values = parse_values(table.columns[column], settings.decimal or find_decimal(table, [column], stamps.dayfirst))
    given = ~np.isnan(values)
    ragged = np.isin(
        np.arange(len(table)), [row for row, cells in table.ragged.items() if any(cells[len(table.columns) :])]
    )
    faults = (
        (ragged, column, "is followed by more cells than the other rows have"),
        (np.isinf(values), column, "is not a number"),
        (stamps.wall == NO_TIME, time, "is not a date or a time"),
    )
    for bad, where, fault in faults:
        if (bad & given).any():
            row = int((bad & given).argmax())
            raise UserError(f"{table.place(row)}: {table.cell(where, row)[:60]!r} {fault}")
    times = np.arange(0)
    if given.any():
        times = opening_times(stamps.change(lambda times: times[given]), settings, table.name, False, findings)
    return pd.DataFrame({"time": times[times != NO_TIME], "value": values[given][times != NO_TIME]})


def _known_from(series: "pd.Series[float]", settings: SeriesSettings) -> Ints:
    """A value in a regular series sums up the period that starts at its time, as a bar does, and is known after it."""
    times = microseconds(series.index)
    length = bar_length(times)
    regular = np.count_nonzero(np.abs(np.diff(times) - length) <= length // 10) * 2 >= len(times)
    if not regular or settings.stamp == "close":
        return times + DAY * (not (times % DAY).any()) + settings.delay
    if length > DAY:
        series.attrs["notes"].append(
            f"Each value is used only after the {format_timeframe(length)} that its date starts; "
            'set stamp = "close" if the date is the day on which it was known.'
        )
    ends = times + length + 2 * DAY * (length > WEEK)  # months and quarters differ in length
    return np.minimum(ends, np.append(times[1:], ends[-1])) + settings.delay


def _as_of_close(
    bars: pd.DataFrame, name: str, series: "pd.Series[float]", known: Ints, settings: SeriesSettings
) -> pd.DataFrame:
    if name in bars:
        raise UserError(f"extra.{name}: the bars have a column of that name already; choose another")
    opens, times = microseconds(bars.index), microseconds(series.index)
    closes = bar_ends(opens, length := bar_length(opens))
    if min(length, bar_length(times)) < DAY:  # days are matched by date, but otherwise the true hours count
        closes = closes + min(bars.attrs.get("day_offset", 0), 0) - max(series.attrs["day_offset"], 0)
    latest = known.searchsorted(closes, "right")
    values = pd.Series(np.append(np.nan, series)[latest], bars.index)
    joined = bars.assign(**{name: values.shift(settings.lag) if isinstance(settings.lag, int) else values})
    notes = list(bars.attrs.get("notes", ()))
    if not latest[-1]:
        notes.append(f"{name} starts on {show_time(times[0])}, after the last bar, so it is NaN throughout.")
    elif opens[-1] - known[-1] > max(WEEK, 2 * np.diff(times).max(initial=0)):
        notes.append(f"{name} ends on {show_time(times[-1])}, and its last value is repeated from there on.")
    joined.attrs |= {"notes": notes, "joined": [*bars.attrs.get("joined", ()), name]}
    return joined
