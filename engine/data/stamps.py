"""Reads a column of time stamps: typed, ISO 8601, epochs or spreadsheet serials. dates.py has the other spellings."""

import re

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.numbers import parse_numbers
from engine.data.table import GROUPED_EPOCH, SAMPLED_ROWS, Column, Floats, Ints, Table, is_text
from engine.data.zones import NO_TIME
from engine.errors import UserError
from engine.market.series import microseconds
from engine.market.timeframes import DAY, SECOND

_LIMIT = 9 * 10**15  # about what nanoseconds can hold, either side of 1970
_SERIAL_OF_1970 = 25_569
_EPOCH_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?|\d{6}|\d{4}(19|20)\d\d"


class Stamps(msgspec.Struct, kw_only=True):
    wall: Ints  # as written; NO_TIME where a cell is blank or unreadable
    utc: Ints | None = None  # None when no zone is stated; the very same array as `wall` when it is UTC
    dates_only: bool = False
    spelling: str
    dayfirst: bool | None = None  # set when the spelling had a choice


def read_stamps(table: Table, time: int, clock: int | None, dayfirst: bool | None) -> Stamps:
    column = table.columns[time]
    stamps = _read_typed(column) or _read_iso(column) or _read_numeric(table, time)
    if stamps is None or clock is not None:
        from engine.data import dates

        if stamps is None:
            stamps = dates.read_text_stamps(table, time, clock, dayfirst)
        elif clock is not None:
            stamps = dates.add_clock(stamps, table.columns[clock])
    if len(stamps.wall) and not -_LIMIT < stamps.wall.min() <= stamps.wall.max() < _LIMIT:
        wall = np.where((stamps.wall > -_LIMIT) & (stamps.wall < _LIMIT), stamps.wall, NO_TIME)
        stamps.wall, stamps.utc = wall, wall if stamps.utc is stamps.wall else stamps.utc
    return stamps


def _read_typed(column: Column) -> Stamps | None:
    if pa.types.is_date(column.type):
        return Stamps(wall=_cast(column), dates_only=True, spelling="dates")
    if not pa.types.is_timestamp(column.type):
        return None
    times = _cast(column, column.type.tz)
    if column.type.tz is None:
        return Stamps(wall=times, spelling="times with no zone")
    if column.type.tz == "UTC":
        return Stamps(wall=times, utc=times, spelling="times in UTC")
    wall = microseconds(pd.DatetimeIndex(column.to_pandas()).tz_localize(None))
    return Stamps(wall=wall, utc=times, spelling=f"times in {column.type.tz}")


def _read_iso(column: Column) -> Stamps | None:
    first = (column[0].as_py() or "") if is_text(column) else ""
    match = re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?(Z|[+-]\d\d:\d\d)?", first)
    if not match:
        return None
    if pc.min(pc.binary_length(column)).as_py() == 0:
        column = pc.if_else(pc.equal(column, ""), None, column)
    try:
        times = _cast(column, "UTC" if match[2] else None)
        if not match[2]:
            dates_only = not match[1] and not (times % DAY).any()
            return Stamps(wall=times, dates_only=dates_only, spelling="ISO dates" if dates_only else "ISO, no zone")
        in_utc = match[2] in ("Z", "+00:00") and pc.all(pc.ends_with(column, match[2])).as_py()
        if not in_utc and pc.any(pc.ends_with(column, "Z")).as_py():
            return None
        wall = times if in_utc else _cast(pc.utf8_slice_codeunits(column, 0, -len("+00:00")))
    except pa.ArrowInvalid:
        return None
    return Stamps(wall=wall, utc=times, spelling="ISO, in UTC" if in_utc else "ISO, with offsets")


def _cast(column: Column, zone: str | None = None) -> Ints:
    times = column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    return np.asarray((times.fill_null(NO_TIME) if times.null_count else times).to_numpy())


def _read_numeric(table: Table, time: int) -> Stamps | None:
    cells, column = table.sample(time), table.columns[time]
    if cells and re.fullmatch(GROUPED_EPOCH, cells[0]):
        column = pc.replace_substring_regex(column, r"[,.\pZ]", "")
        cells = [re.sub(r"[,.\s]", "", cell) for cell in cells]
    numeric = [cell for cell in cells if re.fullmatch(r"-?\d+([.,]\d+)?([eE]\+?\d+)?", cell)]
    compact = [cell for cell in numeric if re.fullmatch(rf"({_COMPACT})(\.0)?", cell)]
    if len(numeric) * 2 <= len(cells) or len(compact) > 0.9 * len(numeric):
        return None
    decimal = "," if any("," in cell for cell in numeric) else "."
    values = parse_numbers(column, decimal)
    readable = np.isfinite(values)
    values = np.where(readable, values, values[readable][0] if readable.any() else 0)
    typical = np.quantile(np.abs(values[:: max(1, len(values) // SAMPLED_ROWS)]), 0.9, method="lower")
    if 10_000 <= typical < 80_000 and values.min() >= 367:
        seconds = np.rint((np.minimum(values, 1e6) - _SERIAL_OF_1970) * 86_400).astype(np.int64)
        wall = np.where(readable, seconds * SECOND, NO_TIME)
        return Stamps(wall=wall, dates_only=not (seconds % 86_400).any(), spelling="spreadsheet serial numbers")
    if typical < 1e7:
        raise UserError(
            f"{table.place(0)}: {table.label(time)} holds {numeric[0]}, which is neither a date nor an epoch; "
            'name the right column with columns = {time = "..."}'
        )
    times, unit = _from_epochs(values, typical)
    if all(re.fullmatch(r"\d[.,]?\d{0,5}E\+\d+", cell) for cell in numeric) and (times % (60 * SECOND)).any():
        raise UserError(
            f"{table.place(0)}: a spreadsheet has rounded the time to {numeric[0]}; use the file as it was downloaded"
        )
    times[~readable] = NO_TIME
    return Stamps(wall=times, utc=times, spelling=f"epoch {unit}")


def _from_epochs(values: Floats, typical: float) -> tuple[Ints, str]:
    bounds, scales = np.array([1e11, 1e14, 1e17]), np.array([1e6, 1e3, 1, 1e-3])
    unit = int(np.searchsorted(bounds, typical))
    times, name = values * scales[unit], _EPOCH_UNITS[unit]
    if values.min() < typical / 100 or values.max() > typical * 100:
        # Vendors have changed the unit in mid-file. But a small value may also be a time near 1970, or a stray 0.
        each, size = values * scales[np.searchsorted(bounds, values)], np.abs(values) / typical
        if each.min() > 20 * 365 * DAY and each.max() < 130 * 365 * DAY:
            times, name = each, "in mixed units"
        elif not ((size > 0.01) & (size < 0.2)).any():
            times[size <= 0.01] = _LIMIT
    return np.rint(np.clip(times, -_LIMIT, _LIMIT)).astype(np.int64), name
