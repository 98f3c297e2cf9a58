"""Turns one symbol's stamps into the UTC times at which its bars opened."""

import msgspec
import numpy as np

from engine.data.settings import DataSettings
from engine.data.table import Ints
from engine.data.timestamps import Stamps
from engine.data.timezones import NO_TIME, find_zone, to_utc, to_wall, zone_name
from engine.data.validation import Findings
from engine.errors import UserError
from engine.market import timeframes
from engine.market.timeframes import DAY, SECOND

_SAMPLED = 20_000


def opening_times(stamps: Stamps, settings: DataSettings, name: str, at_close: bool, findings: Findings) -> Ints:
    """NO_TIME marks a stamp that the clocks skipped. `stamps` are all readable; `findings` is added to."""
    notes = findings.notes
    wall, utc = stamps.wall, stamps.utc
    zone = find_zone(settings.timezone) if settings.timezone is not None else None
    if settings.timezone is not None and zone is None:
        raise UserError(f"timezone {settings.timezone!r} is unknown; write it like 'America/New_York' or '+02:00'")
    length = bar_length(wall if utc is None else utc)
    daily = length >= DAY or (not length and not (wall % DAY).any())
    if settings.stamp is not None:
        at_close = settings.stamp == "close"
    elif at_close or _end_just_short(wall):
        at_close = True
        notes.append("The times mark each bar's close, so they were moved back to its open.")
    if at_close and settings.timeframe:
        length = timeframes.parse_timeframe(settings.timeframe)
    if daily:
        if zone and utc is not None and (wall % DAY).any():
            wall = to_wall(utc, zone)
        days = _daily_times(msgspec.structs.replace(stamps, wall=wall), length, at_close, zone is not None, notes)
        instants = utc if utc is not None else to_utc(wall, zone) if zone else wall
        if instants is not days and not (at_close and stamps.dates_only):
            moved = np.sort((instants - days)[instants != NO_TIME])
            findings.day_offset = int(moved[len(moved) // 2]) - at_close * max(length, DAY) if len(moved) else 0
        return days
    if named := zone or (stamps.zone and find_zone(stamps.zone)):
        findings.zone = zone_name(named)
    elif utc is not None and utc is not wall:
        changes = np.flatnonzero(np.diff(wall - utc))
        findings.offsets |= {int(utc[at]): int(wall[at] - utc[at]) for at in (0, *changes, *(changes + 1), -1)}
    if utc is None and zone is None:
        notes.append("The times state no zone and were read as UTC; set timezone if they are local.")
    if utc is None:
        utc = to_utc(wall, zone) if zone else wall
    if not at_close:
        return utc
    if not length:
        raise UserError(f"{name}: one bar does not show how long before its close it opened; set timeframe")
    return np.where(utc == NO_TIME, NO_TIME, _round_up(utc, min(length, 60 * SECOND)) - length)


def bar_length(times: Ints) -> int:
    """In microseconds, of bars in any order."""
    return timeframes.infer_bar_length(np.unique(times[:_SAMPLED]))


def starts_the_evening_before(times: Ints) -> bool:
    """Whether daily stamps run from Sunday to Thursday evening, as midnights east of Greenwich do in UTC."""
    late = times % DAY >= 10 * 3600 * SECOND
    weekday = (times // DAY + 3) % 7  # Monday is 0
    return len(times) > 5 and bool((late & (weekday == 6)).any()) and bool(((weekday + late) % 7 < 5).all())


def _daily_times(stamps: Stamps, length: int, at_close: bool, zoned: bool, notes: list[str]) -> Ints:
    wall, utc = stamps.wall, stamps.utc
    if utc is not None and not (utc % DAY).any():
        wall = utc  # UTC days, shown on someone's own clock
    if at_close:
        last_day = (wall if stamps.dates_only else wall - 1) // DAY * DAY
        if length == timeframes.MONTH:
            return last_day.view("M8[us]").astype("M8[M]").astype("M8[us]").view(np.int64)
        return last_day + DAY - max(length, DAY)
    if length == DAY and starts_the_evening_before(wall):
        notes.append("Daily bars stamped on Sunday to Thursday evenings were given the dates Monday to Friday.")
        return (wall + 14 * 3600 * SECOND) // DAY * DAY
    if zoned or (utc is not None and utc is not wall):
        dates = wall // DAY * DAY
        # Bars a day or more apart may still be a sparse sample of shorter ones.
        return dates if utc is None or len(np.unique(dates)) == len(np.unique(utc)) else utc
    return wall


def _end_just_short(times: Ints) -> bool:
    """Whether every stamp is like 09:59:59 or 09:30:04.999."""
    for period, least in ((60 * SECOND, 59 * SECOND), (SECOND, 999_000)):
        if len(times) > 1 and times[0] % period >= least and (times % period >= least).all():
            return True
    return False


def _round_up(times: Ints, step: int) -> Ints:
    """09:59:59 and 09:59:59.999 both mean the bar that ends at 10:00."""
    short = -times % step
    return np.where(short <= SECOND, times + short, times)
