"""Every symbol's bars on one timeline. A step is a timestamp's place on it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.errors import UserError, did_you_mean
from engine.market.alignment import by_date, check_day_starts, common_bar_length, find_overlap
from engine.market.calendars import (
    NEVER,
    UTC_DAYS,
    Calendar,
    Sessions,
    cuts_sessions,
    periods_per_year,
    trades_through_weekends,
)
from engine.market.series import FIELDS, Bar, BarSeries, Column, as_datetime, datetimes, time_index
from engine.market.timeframes import DAY, MONTH, WEEK, bar_ends, off_midnight

_DELISTED_AFTER = 14 * DAY
_SET_A_CALENDAR = "set `calendar`, such as 'XNYS' or '24/7', or `day_start`, such as '17:00 America/New_York'"


class Tape:
    def __init__(
        self,
        series: list[BarSeries],
        bar_length: int | None = None,
        notes: list[str] | None = None,
        *,
        watch: Iterable[str] = (),
        calendar: Calendar = UTC_DAYS,
    ) -> None:
        self.series = series
        self.symbols = [one.symbol for one in series]
        unlike = [series[place] for place in _unlike([one.times for one in series])]
        self.bar_length = common_bar_length(unlike) if bar_length is None else bar_length
        self.notes = notes or []
        self.watched = frozenset(watch)  # seen, and never traded
        self.calendar = calendar
        self.joined_columns: frozenset[str] = frozenset()  # other series, each as it stood at the bar's close
        self._timeline = Column(_union([one.times for one in unlike]))
        self.times: NDArray[np.int64] = self._timeline.values
        self._pinned: dict[str, int] = {}  # when symbols were delisted, whatever later bars show
        self._by_step: dict[str, Column] = {}

    @classmethod
    def of(
        cls,
        frames: Mapping[str, pd.DataFrame],
        bar_length: int | None = None,
        *,
        watch: Iterable[str] | None = None,
        calendar: str | None = None,
        day_start: str | None = None,
    ) -> "Tape":
        """From checked frames. Give `bar_length`, in microseconds, if there may be too few bars to tell it."""
        notes = [
            f"{symbol}: {note}" if len(frames) > 1 else note
            for symbol, frame in frames.items()
            for note in frame.attrs.get("notes", ())
        ]
        zones = {frame.attrs.get("timezone") for frame in frames.values()}
        tape = cls(
            [BarSeries.of(symbol, frame) for symbol, frame in frames.items()],
            bar_length,
            notes,
            watch=checked_watch(watch, list(frames)),
            calendar=Calendar(calendar, day_start, (zones.pop() if len(zones) == 1 else None) or "UTC"),
        )
        tape.joined_columns = frozenset(name for frame in frames.values() for name in frame.attrs.get("joined", ()))
        offsets = [int(frame.attrs.get("day_offset", 0)) for frame in frames.values()]
        if tape.bar_length >= DAY and len(frames) > 1 and (any(offsets) or off_midnight(tape.times)):
            check_day_starts(tape.series, offsets, tape.bar_length, tape.watched)
        overlap = find_overlap(tape.series, tape.times, tape.bar_length)
        if overlap and tape.bar_length >= DAY:
            notes.append("The symbols' bars are stamped at different hours, and were matched by their dates.")
            tape.notes = notes
            tape = tape.with_series([BarSeries.of(*pair) for pair in by_date(frames).items()])
            overlap = find_overlap(tape.series, tape.times, tape.bar_length)
        if overlap:
            raise UserError(
                f"{overlap}, so a close would show before that open; give bars that start at the same times, "
                "such as shorter ones with `timeframe` on the strategy"
            )
        for one in tape.series:
            tape.calendar.check_bars(one.symbol, one.times, tape.bar_length, tape.times)
        return tape

    def with_series(self, series: list[BarSeries]) -> "Tape":
        """Other bars of the same market: its bar length, calendar, watched symbols, notes and pinned delistings."""
        watched = self.watched.intersection(one.symbol for one in series)
        tape = Tape(series, self.bar_length, self.notes, watch=watched, calendar=self.calendar)
        tape.joined_columns = self.joined_columns
        tape.pin_delistings(self._pinned)
        return tape

    def __len__(self) -> int:
        return len(self.times)

    def extend(self, columns: Mapping[str, Mapping[str, NDArray[Any]]]) -> None:
        """Add whole timestamps, later than all so far: for each symbol that has bars, `times` and the prices."""
        times = _union([new["times"] for new in columns.values()])
        if len(times) and len(self) and times[0] <= self.times[-1]:
            raise ValueError(f"bars at {as_datetime(times[0])} are not later than the last on the tape")
        for symbol, new in columns.items():
            self.calendar.check_bars(symbol, new["times"], self.bar_length, times)
        if "delisting_steps" in self.__dict__:  # an account may have acted on them
            self.pin_delistings(self.delistings)
        for series in self.series:
            if series.symbol in columns:
                series.extend(columns[series.symbol])
        self._timeline.extend(times)
        self.times = self._timeline.values
        for stale in ("index", "periods_per_year", "sessions", "auction_steps", "_never_closes"):
            self.__dict__.pop(stale, None)

    def between(self, first: int, until: int) -> "Tape":
        """The steps from `first` to before `until`. Nothing is copied, and nothing else can be reached."""
        spans = zip(self.series, self.rows_before(first), self.rows_before(until), strict=True)
        return self.with_series([BarSeries(one.symbol, one.columns(start, end)) for one, start, end in spans])

    def until(self, step: int) -> "Tape":
        return self if step >= len(self) else self.between(0, step)

    def time_at(self, step: int) -> datetime:
        return as_datetime(self.times[step])

    def step_at(self, time: Any) -> int:
        """The first step at or after `time`, which is in UTC unless it says otherwise."""
        try:
            stamp = pd.Timestamp(time)
        except (TypeError, ValueError):
            stamp = pd.NaT
        if pd.isna(stamp) or isinstance(time, int | float):
            raise UserError(f"{time!r} is not a date or a time, such as '2024-03-01'")
        if self.bar_length >= DAY:
            stamp = stamp.tz_localize(None)  # a daily bar keeps its calendar date in any time zone
        return int(self.times.searchsorted(stamp.to_datetime64().astype("M8[us]").view(np.int64)))

    def rows_before(self, step: int) -> list[int]:
        """How many bars each symbol has before `step`."""
        if step >= len(self):
            return [len(series) for series in self.series]
        return [series.rows_before(self.times[step]) for series in self.series]

    def bars(self, first: int, until: int) -> tuple[list[int], list[int], Iterator[Bar]]:
        """From step `first` to before `until`: each step's count of bars, then their slots and the bars in that order.

        Sorted beforehand, since reading a row of each of many symbols in turn would miss the processor's cache.
        """
        rows = list(map(slice, self.rows_before(first), self.rows_before(until)))
        times, *prices = (
            np.concatenate([getattr(series, name)[own] for series, own in zip(self.series, rows, strict=True)])
            for name in ("times", *FIELDS)
        )
        steps = self.times[first:until].searchsorted(times)
        order, counts = in_time_order(steps), np.bincount(steps).tolist()
        slots = np.repeat(np.arange(len(rows)), [own.stop - own.start for own in rows])[order].tolist()
        stamps = chain.from_iterable(map(repeat, datetimes(self.times[first:until]), counts))
        return (
            counts,
            slots,
            map(Bar, map(self.symbols.__getitem__, slots), stamps, *(one[order].data for one in prices)),
        )

    @cached_property
    def index(self) -> pd.DatetimeIndex:
        if len(self.series) == 1:
            return pd.DatetimeIndex(self.series[0].frame().index, name="time")
        return time_index(self.times)

    @cached_property
    def periods_per_year(self) -> float | None:
        return periods_per_year(self.times, self.bar_length)

    @cached_property
    def delisting_steps(self) -> NDArray[np.int64]:
        """By slot: the first step 14 days or more after the symbol's last bar closed, or -1."""
        lasts = np.array([one.times[-1] if len(one) else 0 for one in self.series], np.int64)
        due = bar_ends(lasts, self.bar_length) + _DELISTED_AFTER
        for slot, one in enumerate(self.series):
            due[slot] = self._pinned.get(one.symbol, due[slot] if len(one) else NEVER)
        steps = self.times.searchsorted(due)
        return np.where(steps < len(self), steps, -1)

    @property
    def delistings(self) -> dict[str, int]:
        """The time at which each delisted symbol was."""
        slots = np.flatnonzero(self.delisting_steps >= 0)
        return {self.symbols[slot]: int(self.times[self.delisting_steps[slot]]) for slot in slots}

    def pin_delistings(self, delistings: Mapping[str, int]) -> None:
        """Keep these even if the symbols' bars resume: a paper account could not know that they would."""
        self._pinned.update(delistings)
        self.__dict__.pop("delisting_steps", None)

    @cached_property
    def auction_steps(self) -> NDArray[np.int64]:
        """By slot: the steps from which and until which the market is taken to open with an auction."""
        spans = np.array(
            [self.calendar.auction_span(one.times, self.bar_length) for one in self.series], np.int64
        ).reshape(-1, 2)
        return np.where(spans == NEVER, NEVER, self.times.searchsorted(spans))

    def require_calendar(self, feature: str) -> None:
        """For what must know when the market closes. Without a calendar, only one that never does will serve."""
        if not (self.calendar.is_given or self._never_closes):
            raise UserError(f"{feature} needs to know when the market closes; {_SET_A_CALENDAR}")

    @cached_property
    def _never_closes(self) -> bool:
        return trades_through_weekends(self.times, self.bar_length)

    def check_day_cut(self) -> None:
        """For what counts days. Without a calendar they end at midnight, which must not fall within a session."""
        if self.calendar.is_given or not 0 < self.bar_length < DAY:
            return
        for one in self.series:
            if cuts_sessions(one.times, self.bar_length, self.sessions):
                raise UserError(
                    f"{one.symbol} trades through midnight {self.calendar.zone}, so days that end then would split "
                    f"its sessions; {_SET_A_CALENDAR}"
                )

    @cached_property
    def sessions(self) -> Sessions:
        return self.calendar.sessions(self.times, self.bar_length)

    @property
    def session_ends(self) -> NDArray[np.int64]:
        """By step: when its session closes."""
        if self.bar_length > DAY or (self.bar_length == DAY and not self.calendar.is_given):
            return self._for_each_step("session_ends", lambda times: bar_ends(times, self.bar_length))
        return self._for_each_step("session_ends", lambda times: self.sessions.closes[self.sessions.rows(times)])

    @property
    def ends_session(self) -> NDArray[np.bool_]:
        """By step: whether its bars are their session's last."""
        if self.bar_length >= DAY:
            return self._for_each_step("ends_session", lambda times: np.ones(len(times), np.bool_))
        return self._for_each_step(
            "ends_session", lambda times: times + self.bar_length >= self.session_ends[len(self) - len(times) :]
        )

    @property
    def ends_week(self) -> NDArray[np.bool_]:
        """By step: whether its session is the week's last."""
        return self._for_each_step("ends_week", lambda times: self._in_last_session(times, WEEK))

    @property
    def ends_month(self) -> NDArray[np.bool_]:
        """By step: whether its session is the month's last."""
        return self._for_each_step("ends_month", lambda times: self._in_last_session(times, MONTH))

    def _in_last_session(self, times: NDArray[np.int64], length: int) -> NDArray[np.bool_]:
        sessions = self.sessions
        if self.bar_length > DAY:  # whether the bar holds that session
            last = sessions.last_rows(times, length)
            return sessions.dates[last] < bar_ends(times, self.bar_length)
        is_last: NDArray[np.bool_] = sessions.last_rows(sessions.dates, length) == np.arange(len(sessions.dates))
        return is_last[sessions.rows(times)]

    def _for_each_step(self, name: str, compute: Callable[[NDArray[np.int64]], NDArray[Any]]) -> NDArray[Any]:
        """Values that are computed when first asked for, and from then on only for new steps."""
        if name not in self._by_step:
            self._by_step[name] = Column(compute(self.times))
        column = self._by_step[name]
        if len(column.values) < len(self):
            column.extend(compute(self.times[len(column.values) :]))
        return column.values


def checked_watch(watch: Iterable[str] | None, symbols: list[str]) -> frozenset[str]:
    if watch is None:
        return frozenset()
    names = list(watch) if isinstance(watch, Iterable) and not isinstance(watch, str) else [watch]
    for name in names:
        if name not in symbols:
            raise UserError(f"watch names {name!r}, which is not in the data; {did_you_mean(str(name), symbols)}")
    if names and set(names) == set(symbols):
        raise UserError("watch names every symbol, which leaves nothing to trade")
    return frozenset(map(str, names))


def in_time_order(steps: NDArray[np.intp]) -> NDArray[np.intp]:
    """A stable argsort. It is done in the narrowest type, since numpy sorts up to 16 bits by radix."""
    return steps.astype(np.min_scalar_type(steps.max(initial=0))).argsort(kind="stable")


def _unlike(times: list[NDArray[np.int64]]) -> list[int]:
    """The places of those that do not repeat the first of their length, as most of one market's symbols do."""
    firsts: dict[int, int] = {}
    return [
        place
        for place, one in enumerate(times)
        if (first := firsts.setdefault(len(one), place)) == place or (one != times[first]).any()
    ]


def _union(times: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    unlike = [times[place] for place in _unlike(times)]
    return unlike[0] if len(unlike) == 1 else np.unique(np.concatenate([np.empty(0, np.int64), *unlike]))
