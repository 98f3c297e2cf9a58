"""Every symbol's bars on one timeline. A step is a timestamp's place on it.

The symbols must share a clock. Otherwise one's close would show before another's bar had opened.
"""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.errors import UserError
from engine.market.calendars import periods_per_year
from engine.market.series import BarSeries, Column, as_datetime, time_index
from engine.market.timeframes import DAY, MONTH, WEEK, format_timeframe, infer_bar_length

_SHORTEST_MONTH = 28 * DAY


class Tape:
    def __init__(self, series: list[BarSeries], bar_length: int | None = None, notes: list[str] | None = None) -> None:
        self.series = series
        self.symbols = [one.symbol for one in series]
        self.bar_length = common_bar_length(series) if bar_length is None else bar_length
        self.notes = notes or []
        self._timeline = Column(_union([one.times for one in series]))
        self.times: NDArray[np.int64] = self._timeline.values

    @classmethod
    def of(cls, frames: Mapping[str, pd.DataFrame], bar_length: int | None = None) -> "Tape":
        """From checked frames. Give `bar_length`, in microseconds, if there may be too few bars to tell it."""
        notes = [
            f"{symbol}: {note}" if len(frames) > 1 else note
            for symbol, frame in frames.items()
            for note in frame.attrs.get("notes", ())
        ]
        tape = cls([BarSeries.of(symbol, frame) for symbol, frame in frames.items()], bar_length, notes)
        overlap = find_overlap(tape.series, tape.times, tape.bar_length)
        if overlap and tape.bar_length >= DAY:
            notes = [*notes, "The symbols' bars are stamped at different hours, and were matched by their dates."]
            tape = cls([BarSeries.of(*pair) for pair in by_date(frames).items()], tape.bar_length, notes)
            overlap = find_overlap(tape.series, tape.times, tape.bar_length)
        if overlap:
            raise UserError(
                f"{overlap}, so a close would show before that open; give bars that start at the same times, "
                "such as shorter ones with `timeframe` on the strategy"
            )
        return tape

    def __len__(self) -> int:
        return len(self.times)

    def extend(self, columns: Mapping[str, Mapping[str, NDArray[Any]]]) -> None:
        """Add whole timestamps, later than all so far: for each symbol that has bars, `times` and the prices."""
        times = _union([new["times"] for new in columns.values()])
        if len(times) and len(self) and times[0] <= self.times[-1]:
            raise ValueError(f"bars at {as_datetime(times[0])} are not later than the last on the tape")
        for series in self.series:
            if series.symbol in columns:
                series.extend(columns[series.symbol])
        self._timeline.extend(times)
        self.times = self._timeline.values
        for stale in ("index", "periods_per_year"):
            self.__dict__.pop(stale, None)

    def until(self, step: int) -> "Tape":
        """The timestamps before `step`. Nothing is copied, and nothing later can be reached."""
        if step >= len(self):
            return self
        ends = self.rows_before(step)
        series = [BarSeries(one.symbol, one.columns(0, end)) for one, end in zip(self.series, ends, strict=True)]
        return Tape(series, self.bar_length, self.notes)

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

    @cached_property
    def index(self) -> pd.DatetimeIndex:
        if len(self.series) == 1:
            return pd.DatetimeIndex(self.series[0].frame().index, name="time")
        return time_index(self.times)

    @cached_property
    def periods_per_year(self) -> float | None:
        return periods_per_year(self.times, self.bar_length)


def _union(times: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    if not times:
        return np.empty(0, np.int64)
    longest = max(times, key=len)
    others = [one for one in times if one is not longest and not np.array_equal(one, longest)]
    return np.unique(np.concatenate([longest, *others])) if others else longest


def common_bar_length(series: list[BarSeries]) -> int:
    lengths = [(infer_bar_length(one.times), one) for one in series if len(one) > 1]
    if not lengths:
        return 0
    shortest, finest = min(lengths, key=lambda pair: pair[0])
    for length, one in lengths:
        if length != shortest and not _is_only_sparse(one, length, shortest):
            raise UserError(
                f"{finest.symbol} has {format_timeframe(shortest)} bars and {one.symbol} has "
                f"{format_timeframe(length)} bars, so the longer bar's close would show early; give one bar length, "
                "and set `timeframe` on the strategy"
            )
    return shortest


def _is_only_sparse(series: BarSeries, length: int, shortest: int) -> bool:
    """A thinly traded symbol, or a few days around a weekend, looks coarser than it is."""
    gaps = np.diff(series.times)
    few_days = shortest == DAY and length < WEEK and len(series) < 10
    # Not the last gap: vendors end a weekly or monthly file with a row for today.
    return few_days or bool(np.count_nonzero(gaps[:-1] <= shortest) * 10 >= len(gaps))


def by_date(frames: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Daily bars from sources that stamp them at different hours, all at midnight."""
    dated = {symbol: frame.set_axis(pd.DatetimeIndex(frame.index).normalize()) for symbol, frame in frames.items()}
    return dated if all(frame.index.is_unique for frame in dated.values()) else dict(frames)


def find_overlap(series: list[BarSeries], timeline: NDArray[np.int64], bar_length: int) -> str | None:
    """Describes the first bar that opens while only other symbols' bars are under way, if there is one."""
    if len(series) < 2:
        return None
    early = np.flatnonzero(np.diff(timeline) < (_SHORTEST_MONTH if bar_length == MONTH else bar_length))
    for late in series if len(early) else ():
        intrudes = np.isin(timeline[early + 1], late.times) & ~np.isin(timeline[early], late.times)
        if intrudes.any():
            before, during = timeline[early[intrudes.argmax()] :][:2]
            other = next(one for one in series if before in one.times)
            return (
                f"{late.symbol}'s bar of {as_datetime(during):%Y-%m-%d %H:%M} opens during {other.symbol}'s "
                f"{format_timeframe(bar_length)} bar of {as_datetime(before):%Y-%m-%d %H:%M} UTC"
            )
    return None
