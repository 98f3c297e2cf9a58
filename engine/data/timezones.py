"""Time zones, as options and files spell them."""

import re
from collections.abc import Iterator
from datetime import UTC, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from engine.data.table import Ints
from engine.market.series import as_datetime, microseconds

NO_TIME = np.iinfo(np.int64).min  # NaT

# Only abbreviations with one meaning: CST, IST and BST each have several.
_HOURS = {"EST": -5, "EDT": -4, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_HOURS |= {"MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}
_MARKETS = "America/New_York America/Chicago Europe/London Europe/Paris Europe/Athens Australia/Sydney"


def find_zone(text: str, in_stamp: bool = False) -> tzinfo | None:
    """The zone that `text` names. Beside a time, CET is winter time; as an option it is the region."""
    if text.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if match := re.fullmatch(r"(?:UTC|GMT)? ?([+-])([01]?\d)(?::?([0-5]\d))?", text):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(offset if match[1] == "+" else -offset)
    if in_stamp and text in _HOURS:
        return timezone(timedelta(hours=_HOURS[text]))
    try:
        return ZoneInfo(text)
    except (KeyError, ValueError, OSError):
        return None


def zone_of(offsets: dict[int, int]) -> str:
    """The name of a zone that had these offsets from UTC at these times, or else the first of them, as "+05:30"."""
    shifts = {as_datetime(time): timedelta(microseconds=offset) for time, offset in offsets.items()}
    if len(set(shifts.values())) > 1:
        for zone in map(ZoneInfo, _zone_names()):
            if all(time.astimezone(zone).utcoffset() == shift for time, shift in shifts.items()):
                return zone.key
    return zone_name(timezone(shifts[min(shifts)]))


def _zone_names() -> Iterator[str]:
    yield from _MARKETS.split()  # first, since listing them all is slow
    yield from sorted(available_timezones())


def zone_name(zone: tzinfo) -> str:
    """As pandas takes it; "" for UTC."""
    return str(zone).removeprefix("UTC")


def to_wall(utc: Ints, zone: tzinfo) -> Ints:
    """What the clocks in `zone` showed. Both are in microseconds."""
    return microseconds(pd.DatetimeIndex(utc.view("M8[us]"), tz=UTC).tz_convert(zone).tz_localize(None))


def to_utc(wall: Ints, zone: tzinfo) -> Ints:
    """NO_TIME where the clocks skipped a time. The order of the rows settles an hour that they showed twice."""
    step = -1 if np.count_nonzero(wall[1:] < wall[:-1]) > np.count_nonzero(wall[1:] > wall[:-1]) else 1
    forward = wall[::step]
    first_pass = np.ones(len(wall), dtype=bool)
    first_pass[1:] = forward[1:] > np.maximum.accumulate(forward)[:-1]
    index = pd.DatetimeIndex(wall.view("M8[us]"))
    return microseconds(index.tz_localize(zone, ambiguous=first_pass[::step], nonexistent="NaT"))
