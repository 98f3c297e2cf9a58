"""Reads dates and times of day as people spell them. Each different text is parsed once."""

import re
from datetime import UTC

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from engine.data.day_order import DAY_FIRST, MONTH_FIRST, YEAR_FIRST, YEAR_MONTH, choose_order
from engine.data.stamps import Stamps
from engine.data.table import MISSING, SAMPLED_ROWS, Column, Ints, Table, as_text, distinct, normalized
from engine.data.zones import NO_TIME, find_zone, to_utc
from engine.errors import UserError
from engine.market.series import microseconds
from engine.market.timeframes import DAY, SECOND

_ANY = ""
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
    r"(19|20)\d\d[01]\d{3}": {_ANY: "%Y%m%d"},
    r"\d{4}(19|20)\d\d": {DAY_FIRST: "%d%m%Y", MONTH_FIRST: "%m%d%Y"},
    r"\d{6}": {YEAR_FIRST: "%y%m%d", DAY_FIRST: "%d%m%y", MONTH_FIRST: "%m%d%y", YEAR_MONTH: "%Y%m"},
    r"\d{4} \d\d?": {_ANY: "%Y %m"},
    r"[a-z]{3} \d{4}": {_ANY: "%b %Y"},
}
_SHAPES = re.compile("|".join(f"(?P<shape{number}>{shape})" for number, shape in enumerate(_FORMATS)))
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_LAST_SHORT_YEAR = 2039  # "39" is 2039 and "40" is 1940

_COMPACT_SPLIT = r"^(?P<date>\d{8}|\d{6}|\d{4}-\d\d-\d\d)(?:\.0$|[ T_:-]*)(?P<clock>.*)$"
_SPLIT = r"^(?P<date>.{6,}?)(?:[ T_,-]+(?P<clock>\d\d?(?::\d\d.*|[ -]?[AaPp][Mm].*|\.\d\d(?:\.\d\d)?)))?$"
_CLOCK = re.compile(
    r"(\d\d?)(?:[:.]?([0-5]\d)(?:[:.]?([0-5]\d)(?:[.,:](\d+))?)?)?(?:[\s-]?([AaPp])\.?[Mm]\.?)?\s*(.*?)(?: \(.*\))?"
)


def read_text_stamps(table: Table, time: int, clock: int | None, dayfirst: bool | None) -> Stamps:
    date_texts, clock_texts = _split(as_text(table.columns[time]))
    texts, which = distinct(date_texts)
    clocks = _read_clocks(clock_texts)
    if clock is not None and not _has_time_of_day(clocks.wall):
        clocks = _read_clocks(_padded(table.columns[clock]), required=True)
    readings = {order: _plus(days[which], clocks.wall) for order, days in _read_dates(table, texts).items()}
    order = choose_order(table, time, readings, dayfirst)
    stamps = _on_dates(readings[order], clocks)
    stamps.spelling = f"like {table.cell(time, 0)!r}" + (f", {order}" if order else "")
    stamps.dayfirst = {DAY_FIRST: True, MONTH_FIRST: False}.get(order)
    return stamps


def add_clock(stamps: Stamps, column: Column) -> Stamps:
    if _has_time_of_day(stamps.wall):
        return stamps
    clocks = _read_clocks(_padded(column), required=True)
    clocks.spelling = f"{stamps.spelling}, and a time of day"
    return _on_dates(_plus(stamps.wall, clocks.wall), clocks)


class Clocks(Stamps, kw_only=True):
    """Times of day, and the zone written after each."""

    zones: list[str]
    which_zone: Ints


def _split(text: Column) -> tuple[Column, Column]:
    text = normalized(text)
    first = next(filter(None, text[:SAMPLED_ROWS].to_pylist()), "")
    compact = re.match(r"\d{6}|\d{4}-\d\d-\d\d[ T]\d{4}", first)
    parts = pc.extract_regex(text, _COMPACT_SPLIT if compact else _SPLIT)
    return pc.struct_field(parts, "date"), pc.struct_field(parts, "clock")


def _padded(column: Column) -> Column:
    """A clock column as text, with the leading zeros that 930 or 93000 has lost."""
    if pa.types.is_duration(column.type):
        return as_text(column.cast(pa.duration("us")).cast(pa.int64()).cast(pa.time64("us")))
    text = normalized(as_text(column))
    if not pc.all(pc.match_substring_regex(text, r"^\d*$")).as_py():
        return text
    width = pc.max(pc.utf8_length(text)).as_py() or 0
    return pc.if_else(pc.equal(text, ""), text, pc.utf8_lpad(text, width + width % 2, "0"))


def _read_clocks(text: Column, required: bool = False) -> Clocks:
    texts, which = distinct(text)
    dates_only = all(text.lower() in MISSING for text in texts)
    blank = (NO_TIME if required and not dates_only else 0, "")  # spreadsheets leave midnight out of a full stamp
    parsed = [blank if text.lower() in MISSING else _read_clock(text) for text in texts]
    zones = {zone: number for number, zone in enumerate(dict.fromkeys(zone for _, zone in parsed))}
    return Clocks(
        wall=np.array([time for time, _ in parsed], dtype=np.int64)[which],
        dates_only=dates_only,
        spelling="",
        zones=list(zones),
        which_zone=np.array([zones[zone] for _, zone in parsed], dtype=np.int64)[which],
    )


def _read_clock(text: str) -> tuple[int, str]:
    if not (match := _CLOCK.fullmatch(text)):
        return NO_TIME, ""
    hours, minutes, seconds, fraction, half, zone = match.groups(default="")
    hour = int(hours) % 12 + 12 * (half in "Pp") if half and int(hours) <= 12 else int(hours)
    time = (hour * 3600 + int(minutes or 0) * 60 + int(seconds or 0)) * SECOND + int(fraction.ljust(6, "0")[:6])
    return (time, zone) if time <= DAY else (NO_TIME, "")


def _on_dates(wall: Ints, clocks: Clocks) -> Stamps:
    stamps = Stamps(wall=wall, dates_only=clocks.dates_only, spelling=clocks.spelling)
    zones = [find_zone(name, in_stamp=True) if name else None for name in clocks.zones]
    if any(zones):
        utc = np.full(len(wall), NO_TIME)
        for number, zone in enumerate(zones):
            if zone is not None:
                rows = clocks.which_zone == number
                utc[rows] = to_utc(wall[rows], zone)
        stamps.wall = np.where(utc == NO_TIME, NO_TIME, wall)
        stamps.utc = stamps.wall if all(zone in (UTC, None) for zone in zones) else utc
    else:
        # An abbreviation such as CST is left for the timezone option to settle; other endings are not zones.
        strays = [number for number, name in enumerate(clocks.zones) if not re.fullmatch("([A-Z]{1,4}T)?", name)]
        stamps.wall = np.where(np.isin(clocks.which_zone, strays), NO_TIME, wall)
    return stamps


def _read_dates(table: Table, texts: list[str]) -> dict[str, Ints]:
    """The dates under each order of day, month and year that their shapes allow."""
    by_shape: dict[str, dict[int, str]] = {}
    for number, text in enumerate(texts):
        parts = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower()))
        bare = " ".join(part if part.isdecimal() else part[:3] for part in parts if part[:3] not in _WEEKDAYS)
        if match := _SHAPES.fullmatch(bare):
            by_shape.setdefault(str(match.lastgroup), {})[number] = bare
    formats = {f"shape{number}": formats for number, formats in enumerate(_FORMATS.values())}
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
