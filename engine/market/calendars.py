"""When a market trades: its sessions from a calendar, and what the bars' own times say when there is none."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.errors import UserError, did_you_mean
from engine.market.series import as_datetime, microseconds
from engine.market.timeframes import DAY, HOUR, MINUTE, MONTH, WEEK, YEAR, on_weekend, period_start

TRADING_DAYS = 252
NEVER = np.iinfo(np.int64).max
_FIRST_SATURDAY = 2 * DAY  # of 1970
_LONGEST_LULL = 30 * MINUTE  # between the bars of an open market
_SHORTEST_NIGHT = 3 * HOUR


@dataclass(frozen=True)
class Sessions:
    """A market's trading days, one to a row."""

    dates: NDArray[np.int64]  # as midnight in UTC
    opens: NDArray[np.int64]
    closes: NDArray[np.int64]
    break_starts: NDArray[np.int64]  # both are the close, on a day with no lunch break
    break_ends: NDArray[np.int64]
    by_date: bool = False  # daily bars are stamped with their date, and shorter ones with a time

    @property
    def stamps(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The range of times that each session's bars are stamped with."""
        return (self.dates, self.dates + DAY) if self.by_date else (self.opens, self.closes)

    def rows(self, times: NDArray[np.int64]) -> NDArray[np.intp]:
        """The session of each bar, or the next if the market is closed."""
        return self.stamps[1].searchsorted(times, "right")

    def last_rows(self, dates: NDArray[np.int64], length: int) -> NDArray[np.intp]:
        """The last session of the period, such as a week, that each date is in."""
        return self.dates.searchsorted(period_start(dates, length, later=1)) - 1

    def only(self, kept: NDArray[np.bool_]) -> "Sessions":
        columns = (self.dates, self.opens, self.closes, self.break_starts, self.break_ends)
        dates, opens, closes, break_starts, break_ends = (column[kept] for column in columns)
        return Sessions(dates, opens, closes, break_starts, break_ends, self.by_date)


class Calendar(msgspec.Struct, frozen=True):
    """How time is cut into sessions. With both, `name` gives the dates and `day_start` the hours."""

    name: str | None = None  # of an `exchange_calendars` calendar, such as "XNYS"
    day_start: str | None = None  # such as "17:00 America/New_York"
    zone: str = "UTC"  # the bars' own: with neither of the above, days are cut at its midnight

    def __post_init__(self) -> None:
        if self.day_start is not None:
            _parse_day_start(self.day_start)
        if self.name is not None:
            _exchange_name(self.name)

    @property
    def is_given(self) -> bool:
        return bool(self.name or self.day_start)

    def sessions(self, times: NDArray[np.int64], bar_length: int) -> Sessions:
        """Those of the bars that open at `times`, and enough later ones to tell where a week or a month ends."""
        first, last = times[[0, -1]].tolist() if len(times) else (0, 0)
        sessions = _sessions(self, as_datetime(first - WEEK).year, as_datetime(last + 2 * MONTH).year)
        sessions = replace(sessions, by_date=bar_length >= DAY)
        if self.day_start and not self.name:
            # Currencies and futures end their week on Friday, and coins do not.
            weekend = on_weekend(sessions.dates)
            starts, ends = (times.searchsorted(edge[weekend]) for edge in sessions.stamps)
            if np.array_equal(starts, ends):
                return sessions.only(~weekend)
        return sessions

    def check_bars(self, symbol: str, times: NDArray[np.int64], bar_length: int, timeline: NDArray[np.int64]) -> None:
        """Refuse bars from when the market was closed. `timeline` has every symbol's times."""
        if not self.name or not len(times) or not 0 < bar_length <= DAY:
            return
        sessions = self.sessions(timeline, bar_length)
        starts, ends = sessions.stamps
        rows = np.minimum(sessions.rows(times), len(starts) - 1)
        closes = times + (1 if sessions.by_date else bar_length)
        outside = (closes <= starts[rows]) | (times >= ends[rows])
        if not sessions.by_date:
            outside |= (times >= sessions.break_starts[rows]) & (closes <= sessions.break_ends[rows])
        if outside.any():
            first = as_datetime(times[outside.argmax()])
            when = f"{first:%Y-%m-%d}" if sessions.by_date else f"{first:%Y-%m-%d %H:%M} UTC"
            advice = "" if sessions.by_date else "check the bars' time zone, use `day_start` for extended hours, or "
            raise UserError(
                f"{symbol} has {np.count_nonzero(outside):,} of its {len(times):,} bars outside the sessions of "
                f"calendar {self.name!r}, the first on {when}; {advice}drop them, or name their own market's calendar"
            )

    def auction_span(self, times: NDArray[np.int64], bar_length: int) -> tuple[int, int]:
        """From when until when a symbol's market is taken to be one that closes, and so reopens with an auction.

        Later bars never change the answer for earlier ones. Without a named calendar, the first weekend settles it.
        Until then, daily bars are taken to be a stock's, and shorter ones are from their first pause on.
        """
        if self.name:
            return NEVER if self.name == "24/7" else -NEVER, NEVER
        if not len(times) or bar_length > DAY:
            return -NEVER, NEVER
        saturday = int(_saturdays(times, bar_length, int(times[0]) + 2 * WEEK)[0])
        week = times[: times.searchsorted(saturday) + 1]
        until = int(week[-1]) if saturday <= week[-1] < (saturday // DAY + 1) * DAY else NEVER
        if bar_length == DAY:
            return -NEVER, until
        pauses = np.flatnonzero(np.diff(week) > max(bar_length, _LONGEST_LULL))
        return int(week[pauses[0] + 1]) if len(pauses) else NEVER, until


UTC_DAYS = Calendar()


@lru_cache(maxsize=32)
def _sessions(calendar: Calendar, first_year: int, last_year: int) -> Sessions:
    if calendar.name:
        sessions = _exchange_sessions(calendar.name, first_year, last_year)
        if not calendar.day_start:
            return sessions
        dates = sessions.dates
    else:
        dates = np.arange(f"{first_year:04}", f"{last_year + 1:04}", dtype="M8[D]").astype("M8[us]").view(np.int64)
    start, zone = _parse_day_start(calendar.day_start) if calendar.day_start else (0, calendar.zone)
    opens, closes = (_from_wall_clock(dates + start + later, zone) for later in (0, DAY))
    return Sessions(dates, opens, closes, closes, closes)


def _exchange_sessions(name: str, first_year: int, last_year: int) -> Sessions:
    import exchange_calendars

    start, end = pd.Timestamp(first_year, 1, 1), pd.Timestamp(last_year, 12, 31)
    try:
        schedule = exchange_calendars.get_calendar(_exchange_name(name), start, end).schedule
    except ValueError:  # some know their holidays only for certain years
        known = exchange_calendars.get_calendar(_exchange_name(name))
        start, end = max(start, known.bound_min() or start), min(end, known.bound_max() or end)
        if start >= end:
            raise UserError(
                f"calendar {name!r} has no sessions from {first_year} to {last_year}; use `day_start` in its place"
            ) from None
        schedule = exchange_calendars.get_calendar(known.name, start, end).schedule
    columns = (schedule[key].fillna(schedule["close"]) for key in ("open", "close", "break_start", "break_end"))
    opens, closes, break_starts, break_ends = (microseconds(pd.Index(column)) for column in columns)
    return Sessions(microseconds(schedule.index), opens, closes, break_starts, break_ends)


def _exchange_name(name: Any) -> str:
    import exchange_calendars

    names = {known.upper(): known for known in exchange_calendars.get_calendar_names()}
    if str(name).upper() not in names:
        hint = did_you_mean(str(name).upper(), names)
        raise UserError(
            f"there is no calendar {name!r}; "
            f"{hint if hint.endswith('?') else 'give a code from exchange_calendars, such as XNYS, XLON or CMES'}"
        )
    return str(names[str(name).upper()])


def _parse_day_start(text: Any) -> tuple[int, str]:
    """How long after its date's midnight a session starts, and in which zone."""
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?: +(\S+))?", text) if isinstance(text, str) else None
    if not match:
        raise UserError(f"day_start {text!r} is not a time and a time zone, such as '17:00 America/New_York'")
    zone = match[3] or "UTC"
    try:
        pd.Timestamp(0, tz=zone)
    except (KeyError, ValueError, OSError):
        raise UserError(f"day_start has the unknown time zone {zone!r}; use a name such as America/New_York") from None
    start = int(match[1]) * HOUR + int(match[2]) * MINUTE
    return start - DAY if start >= DAY // 2 else start, zone  # Sunday evening opens Monday's session


def _from_wall_clock(times: NDArray[np.int64], zone: str) -> NDArray[np.int64]:
    wall = pd.DatetimeIndex(times.view("M8[us]"))
    return microseconds(wall.tz_localize(zone, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward"))


def trades_through_weekends(times: NDArray[np.int64], bar_length: int) -> bool:
    if len(times) < 2 or bar_length > DAY:
        return False
    saturdays = _saturdays(times, bar_length, int(times[-1]))
    if len(saturdays):
        traded = times.searchsorted((saturdays // DAY + 1) * DAY) > times.searchsorted(saturdays)
        return bool(traded.mean() > 0.5)
    # With no weekend to look at, a market that never pauses for the night is taken not to close.
    return bar_length < DAY and int(np.diff(times).max()) <= max(bar_length, _LONGEST_LULL)


def periods_per_year(times: NDArray[np.int64], bar_length: int) -> float | None:
    """Bars in a year of this market: the usual figure, unless a long record shows another."""
    if len(times) < 2:
        return None
    if bar_length > DAY:
        return 12 * MONTH / bar_length if bar_length % MONTH == 0 else YEAR / bar_length
    span = int(times[-1] - times[0])
    measured = (len(times) - 1) * YEAR / span
    if trades_through_weekends(times, bar_length):
        usual = YEAR / bar_length
    else:
        midnights = np.arange(int(times[0]) // DAY * DAY, int(times[-1]) + DAY + 1, DAY)
        per_day = np.diff(times.searchsorted(midnights))
        usual = TRADING_DAYS * float(np.quantile(per_day[per_day > 0], 0.5, method="higher"))
        if span < YEAR // 2:
            return usual
    return usual if abs(measured / usual - 1) < 0.03 else measured


def cuts_sessions(times: NDArray[np.int64], bar_length: int, sessions: Sessions) -> bool:
    """Whether a market that closes is trading when these `sessions`, cut at midnight, end."""
    gaps = np.diff(times)
    rows = sessions.rows(times)
    if not (np.diff(rows)[gaps <= max(bar_length, _LONGEST_LULL)]).any() or trades_through_weekends(times, bar_length):
        return False
    nights = np.count_nonzero(gaps >= bar_length + _SHORTEST_NIGHT)
    if nights >= max(int(np.count_nonzero(np.diff(rows))) // 2, 2):
        return True
    # Open all week: right if its weeks start and end at midnight, as many currency brokers' do.
    weekend = on_weekend(sessions.dates[rows])
    reopenings = np.flatnonzero(gaps > DAY) + 1
    return bool((weekend[reopenings] | weekend[reopenings - 1]).sum() * 3 > len(reopenings))


def _saturdays(times: NDArray[np.int64], bar_length: int, until: int) -> NDArray[np.int64]:
    # Friday's last session runs into Saturday in UTC, so the small hours prove nothing.
    opens = 0 if bar_length == DAY else 6 * HOUR
    first = (int(times[0]) - _FIRST_SATURDAY - DAY) // WEEK + 1
    return np.arange(_FIRST_SATURDAY + first * WEEK + opens, until + 1, WEEK)
