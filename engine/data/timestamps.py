"""Parses a column of times: typed, ISO 8601, epochs, spreadsheet serial numbers, or as people spell them."""

import re
from collections.abc import Callable
from datetime import UTC
from pathlib import PurePath
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.numbers import parse_numbers
from engine.data.settings import DataSettings
from engine.data.table import (
    GROUPED_EPOCH,
    MISSING,
    SAMPLED_ROWS,
    Cells,
    Floats,
    Ints,
    Mask,
    Table,
    as_text,
    distinct,
    is_text,
    looks_like_clock,
    normalized,
)
from engine.data.timezones import NO_TIME, find_zone, to_utc
from engine.errors import UserError
from engine.market.series import microseconds
from engine.market.timeframes import DAY, MILLISECOND, SECOND

_LIMIT = 9 * 10**15  # about what nanoseconds can hold, either side of 1970
_SERIAL_OF_1970 = 25_569
_EPOCH_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?|\d{6}|\d{4}(19|20)\d\d"

_ANY, DAY_FIRST, MONTH_FIRST, YEAR_FIRST, YEAR_MONTH = "", "day first", "month first", "year first", "year and month"
# The shape of a date, once its marks are spaces, and its format under each order of day, month and year.
_FORMATS = {
    r"\d{4} \d\d? \d\d?": {_ANY: "%Y %m %d"},
    r"\d\d? \d\d? \d{4}": {DAY_FIRST: "%d %m %Y", MONTH_FIRST: "%m %d %Y"},
    r"\d\d? \d\d? \d\d": {DAY_FIRST: "%d %m %y", MONTH_FIRST: "%m %d %y", YEAR_FIRST: "%y %m %d"},
    r"\d\d? [a-z]{3} \d{4}": {_ANY: "%d %b %Y"},
    r"\d\d? [a-z]{3} \d\d": {_ANY: "%d %b %y"},
    r"[a-z]{3} \d\d? \d{4}": {_ANY: "%b %d %Y"},
    r"[a-z]{3} \d\d? \d\d": {_ANY: "%b %d %y"},
    r"\d{4} [a-z]{3} \d\d?": {_ANY: "%Y %b %d"},
    r"(?:19|20)\d\d[01]\d{3}": {_ANY: "%Y%m%d"},
    r"\d{4}(?:19|20)\d\d": {DAY_FIRST: "%d%m%Y", MONTH_FIRST: "%m%d%Y"},
    r"\d{6}": {YEAR_FIRST: "%y%m%d", DAY_FIRST: "%d%m%y", MONTH_FIRST: "%m%d%y", YEAR_MONTH: "%Y%m"},
    r"\d{4} \d\d?": {_ANY: "%Y %m"},
    r"[a-z]{3} \d{4}": {_ANY: "%b %Y"},
}
_SHAPES = "|".join(f"({shape})" for shape in _FORMATS)
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_LAST_SHORT_YEAR = 2039  # "39" is 2039 and "40" is 1940

_COMPACT_SPLIT = r"^(?P<date>\d{8}|\d{6}|\d{4}-\d\d-\d\d)(?:\.0$|[ T_:-]*)(?P<clock>.*)$"
_SPLIT = r"^(?P<date>.{6,}?)(?:[ T_,-]+(?P<clock>\d\d?(?::\d\d.*|[ -]?[AaPp][Mm].*|\.\d\d(?:\.\d\d)?)))?$"
_CLOCK = (
    r"(\d\d?)(?:[:.]?([0-5]\d)(?:[:.]?([0-5]\d)(?:[.,:](\d+))?)?)?"
    r"(?:[\s-]?([AaPp])\.?[Mm]\.?)?\s*(.*?)(?: \(.*\))?"  # then AM or PM, and a zone
)


class AmbiguousDatesError(UserError):
    """More than one reading of the dates fits."""


class Stamps(msgspec.Struct, kw_only=True):
    wall: Ints  # as written; NO_TIME where a cell is blank or unreadable
    utc: Ints | None = None  # None when no zone is stated; the very same array as `wall` when it is UTC
    zone: str = ""  # its name, where the column has one for all its rows
    dates_only: bool = False
    spelling: str
    dayfirst: bool | None = None  # set when the spelling had a choice

    def span(self) -> tuple[int, int]:
        """The first and last times as written."""
        last = self.wall.max()
        return int(self.wall.min(where=self.wall != NO_TIME, initial=last)), int(last)

    def change(self, how: Callable[[Ints], Ints]) -> "Stamps":
        wall = how(self.wall)
        utc = wall if self.utc is self.wall else None if self.utc is None else how(self.utc)
        return msgspec.structs.replace(self, wall=wall, utc=utc)


class _Clocks(NamedTuple):
    """Times of day, and the zone written after each."""

    times: Ints
    absent: bool
    zones: list[str]
    which_zone: Ints


def parse_times(table: Table, time: int, clock: int | None, options: DataSettings) -> Stamps:
    column = table.columns[time]
    stamps = _read_time_of_day(table, time) or _read_typed(column) or _read_iso(column) or _read_numeric(table, time)
    if stamps is None:
        stamps = _read_spelled(table, time, clock, options.dayfirst)
    elif clock is not None and not _has_time_of_day(stamps.wall):
        clocks = _read_clocks(_padded(table.columns[clock]), required=True)
        stamps = _in_zones(_plus(stamps.wall, clocks.times), clocks, f"{stamps.spelling}, and a time of day")
    if not -_LIMIT < stamps.wall.min() <= stamps.wall.max() < _LIMIT:
        stamps = stamps.change(lambda times: np.where((times > -_LIMIT) & (times < _LIMIT), times, NO_TIME))
    says_utc = re.search(r"(?<![a-z])(utc|gmt)(?![a-z]| ?[+-])", f"{table.heading(time)} {table.title}".lower())
    if says_utc and stamps.utc is None and options.timezone is None:
        stamps.utc = stamps.wall
    return stamps


def _read_time_of_day(table: Table, time: int) -> Stamps | None:
    """A day's file may give its date only in its name, and times as 09:30, or in seconds or milliseconds."""
    cells = table.sample(time)
    if len(cells) > 1 and all(cell.isdecimal() and len(cell) <= 8 for cell in cells):
        counts = np.nan_to_num(parse_numbers(table.columns[time], "."), nan=-1, posinf=-1)
        unit, whole = (SECOND, 60) if counts.max() <= 86_400 else (MILLISECOND, 1000)
        if counts.max() * unit > DAY or (counts[counts >= 0] % whole).any():
            return None
        times = np.where(counts < 0, NO_TIME, counts.astype(np.int64) * unit)
    elif cells and all(looks_like_clock(cell) and not re.search(r"\d[-/]\d|\d{4}$", cell[:19]) for cell in cells):
        times = _read_clocks(_padded(table.columns[time]), required=True).times
    else:
        return None
    dates = set(re.findall(r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?!\d)", PurePath(table.name).name))
    day = pd.to_datetime(["".join(date) for date in dates], format="%Y%m%d", errors="coerce").dropna()
    if len(day) != 1:
        raise UserError(
            f"{table.place(0)}: {table.label(time)} holds times of day, such as {cells[0]!r}, with no date; add a "
            "column of dates, or put the date in the file's name, as in 20240131.csv"
        )
    return Stamps(wall=_plus(microseconds(day), times), spelling=f"times of day on {day[0]:%Y-%m-%d}, from the name")


def _read_typed(column: Cells) -> Stamps | None:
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
    return Stamps(wall=wall, utc=times, zone=column.type.tz, spelling=f"times in {column.type.tz}")


def _read_iso(column: Cells) -> Stamps | None:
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


def _cast(column: Cells, zone: str | None = None) -> Ints:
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
    # Small numbers are days around 1970 only if they fall on the half hour.
    if typical < 1e7 or (np.abs(values).max() < 1e8 and (values % 1800).any()):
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


def _read_spelled(table: Table, time: int, clock: int | None, dayfirst: bool | None) -> Stamps:
    """Each different date and time of day is parsed once."""
    text = normalized(as_text(table.columns[time]))
    first = next(filter(None, text[:SAMPLED_ROWS].to_pylist()), "")
    parts = pc.extract_regex(text, _COMPACT_SPLIT if re.match(r"\d{6}|\d{4}-\d\d-\d\d[ T]\d{4}", first) else _SPLIT)
    dates, which = distinct(pc.struct_field(parts, "date"))
    clocks = _read_clocks(pc.struct_field(parts, "clock"))
    if clock is not None and not _has_time_of_day(clocks.times):
        clocks = _read_clocks(_padded(table.columns[clock]), required=True)
    readings = {order: _plus(days[which], clocks.times) for order, days in _read_dates(table, dates).items()}
    order = _choose_order(table, time, readings, dayfirst)
    stamps = _in_zones(readings[order], clocks, f"like {table.cell(time, 0)!r}" + (f", {order}" if order else ""))
    stamps.dayfirst = {DAY_FIRST: True, MONTH_FIRST: False}.get(order)
    return stamps


def _padded(column: Cells) -> Cells:
    """A clock column as text, with the leading zeros that 930 or 93000 has lost."""
    if pa.types.is_duration(column.type):
        return as_text(column.cast(pa.duration("us")).cast(pa.int64()).cast(pa.time64("us")))
    text = normalized(as_text(column))
    if not pc.all(pc.match_substring_regex(text, r"^\d*$")).as_py():
        return text
    width = pc.max(pc.utf8_length(text)).as_py() or 0
    return pc.if_else(pc.equal(text, ""), text, pc.utf8_lpad(text, width + width % 2, "0"))


def _read_clocks(text: Cells, required: bool = False) -> _Clocks:
    texts, which = distinct(text)
    absent = all(text.lower() in MISSING for text in texts)
    blank = (NO_TIME if required and not absent else 0, "")  # spreadsheets leave midnight out of a full stamp
    times, zones = zip(*(blank if text.lower() in MISSING else _read_clock(text) for text in texts), strict=True)
    names, which_zone = np.unique(zones, return_inverse=True)
    return _Clocks(np.array(times, np.int64)[which], absent, names.tolist(), which_zone[which])


def _read_clock(text: str) -> tuple[int, str]:
    if not (match := re.fullmatch(_CLOCK, text)):
        return NO_TIME, ""
    hours, minutes, seconds, fraction, half, zone = match.groups(default="")
    hour = int(hours) % 12 + 12 * (half in "Pp") if half and int(hours) <= 12 else int(hours)
    time = (hour * 3600 + int(minutes or 0) * 60 + int(seconds or 0)) * SECOND + int(fraction.ljust(6, "0")[:6])
    return (time, zone) if time <= DAY else (NO_TIME, "")


def _in_zones(wall: Ints, clocks: _Clocks, spelling: str) -> Stamps:
    zones = {number: zone for number, name in enumerate(clocks.zones) if name and (zone := find_zone(name, True))}
    if not zones:
        # An abbreviation such as CST is left for the timezone option to settle; other endings are not zones.
        strays = [number for number, name in enumerate(clocks.zones) if not re.fullmatch("([A-Z]{1,4}T)?", name)]
        wall = np.where(np.isin(clocks.which_zone, strays), NO_TIME, wall)
        return Stamps(wall=wall, dates_only=clocks.absent, spelling=spelling)
    utc = np.full(len(wall), NO_TIME)
    for number, zone in zones.items():
        rows = clocks.which_zone == number
        utc[rows] = to_utc(wall[rows], zone)
    wall = utc if set(zones.values()) == {UTC} else np.where(utc == NO_TIME, NO_TIME, wall)
    return Stamps(wall=wall, utc=utc, spelling=spelling)


def _read_dates(table: Table, texts: list[str]) -> dict[str, Ints]:
    """The dates under each order of day, month and year that their shapes allow."""
    by_shape: dict[int, dict[int, str]] = {}
    for number, text in enumerate(texts):
        parts = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower()))
        bare = " ".join(part if part.isdecimal() else part[:3] for part in parts if part[:3] not in _WEEKDAYS)
        if (match := re.fullmatch(_SHAPES, bare)) and match.lastindex:
            by_shape.setdefault(match.lastindex - 1, {})[number] = bare
    formats = list(_FORMATS.values())
    orders = dict.fromkeys(order for shape in by_shape for order in formats[shape] if order) or [_ANY]
    readings = {order: np.full(len(texts), NO_TIME) for order in orders}
    for order, days in readings.items():
        for shape, members in by_shape.items():
            if pattern := formats[shape].get(order) or formats[shape].get(_ANY):
                days[list(members)] = _parse(table, list(members.values()), pattern)
    return readings


def _parse(table: Table, texts: list[str], pattern: str) -> Ints:
    dates = pd.to_datetime(texts, format=pattern, errors="coerce")
    if "%y" in pattern:
        if pattern.endswith("%y") and {_LAST_SHORT_YEAR, _LAST_SHORT_YEAR + 1} <= set(dates.year):
            raise UserError(f"{table.name}: two-digit years that reach before 1940 are unclear; save them with four")
        dates = dates.where(dates.year <= _LAST_SHORT_YEAR, dates - pd.DateOffset(years=100))
    return microseconds(dates)


def _plus(days: Ints, clocks: Ints) -> Ints:
    return np.where((days == NO_TIME) | (clocks == NO_TIME), NO_TIME, days + clocks)


def _has_time_of_day(times: Ints) -> bool:
    return bool((times[times != NO_TIME] % DAY).any())


def _choose_order(table: Table, time: int, readings: dict[str, Ints], dayfirst: bool | None) -> str:
    """Whether the day or the month comes first, decided once for the whole table."""
    if dayfirst is not None and DAY_FIRST in readings:
        readings = {order: times for order, times in readings.items() if (order == DAY_FIRST) == dayfirst}
    read = {order: times != NO_TIME for order, times in readings.items()}
    most = max(map(np.count_nonzero, read.values()))
    fitting = [order for order in readings if np.count_nonzero(read[order]) == most]
    if fitting[0] in (DAY_FIRST, MONTH_FIRST) and dayfirst is None:
        _refuse_a_mix(table, time, read[DAY_FIRST] & ~read[MONTH_FIRST], read[MONTH_FIRST] & ~read[DAY_FIRST])
    if all(np.array_equal(readings[order], readings[fitting[0]]) for order in fitting[1:]):
        return fitting[0]
    if best := _clearly_best({order: readings[order][read[order]] for order in fitting}):
        return best
    if dayfirst is not None:
        return fitting[0]
    rival = next(order for order in fitting if not np.array_equal(readings[order], readings[fitting[0]]))
    row = int(np.argmax(readings[fitting[0]] != readings[rival]))
    one, other = (f"{np.datetime64(int(readings[key][row]), 'us')}"[:10] + f" ({key})" for key in (fitting[0], rival))
    raise AmbiguousDatesError(
        f"{table.place(row)}: {table.cell(time, row)!r} could be {one} or {other}, and the other rows do not settle "
        "it; set dayfirst = true or dayfirst = false"
    )


def _refuse_a_mix(table: Table, time: int, *only_one_way: Mask) -> None:
    # One stray is a bad row. With more, the dates that fit both ways cannot be trusted either.
    if min(map(np.count_nonzero, only_one_way)) > 1:
        day, month = (int(np.argmax(rows)) for rows in only_one_way)
        raise UserError(
            f"{table.place(day)} puts the day first ({table.cell(time, day)!r}), but {table.place(month)} the month "
            f"({table.cell(time, month)!r}); export the file again, or choose with dayfirst"
        )


def _clearly_best(readings: dict[str, Ints]) -> str | None:
    """The only reading that keeps the rows in order, or else the one that leaves far fewer bars missing."""
    turns = {order: _turns(times) for order, times in readings.items()}
    missing = {order: _missing_bars(times) for order, times in readings.items()}
    ordered = [order for order in readings if turns[order] == 0]
    if len(ordered) == 1 and missing[ordered[0]] <= min(missing.values()) + 1:
        return ordered[0]
    best, second, *_ = sorted(readings, key=missing.__getitem__)
    clear = missing[second] > max(1, 2 * missing[best]) and turns[best] == min(turns.values())
    return best if clear else None


def _turns(times: Ints) -> int:
    steps = np.diff(times)
    return int(min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)))


def _missing_bars(times: Ints) -> int:
    """Days without a bar, weekends aside; or whole bars, where they are weeks or longer."""
    days = np.unique(times // DAY)
    gaps = np.diff(days)
    if len(gaps) and gaps.min() >= 5 and len(days) == len(np.unique(times)):
        length = 30.44 if 27 <= gaps.min() <= 31 else gaps.min()
        return int((np.rint(gaps / length) - 1).sum())
    dates = days.astype("M8[D]")
    trading_days = "1111100" if np.is_busday(dates).all() else "1111111"
    return int(np.busday_count(dates[0], dates[-1] + 1, weekmask=trading_days)) - len(days)
