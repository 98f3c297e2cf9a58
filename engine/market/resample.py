"""Longer bars from shorter ones. They follow the tape's calendar, or else the clock in UTC."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.errors import UserError
from engine.market.calendars import UTC_DAYS
from engine.market.series import BarSeries, Column
from engine.market.splits import in_new_shares, split_rows
from engine.market.tape import Tape
from engine.market.timeframes import DAY, MONTH, bar_ends, format_timeframe, period_start

_REDUCERS = {"high": np.maximum, "low": np.minimum, "volume": np.add}


def merge_bars(
    columns: dict[str, NDArray[Any]], length: int, starts: NDArray[np.int64] | None = None
) -> dict[str, NDArray[Any]]:
    """One bar for each period that holds any. `starts` has each bar's period, if that is not the clock's."""
    starts = period_start(columns["times"], length) if starts is None else starts
    firsts = np.flatnonzero(np.diff(starts, prepend=starts[0] - 1))
    lasts = np.append(firsts[1:], len(starts)) - 1
    if "split_ratio" in columns:
        columns = _in_last_shares(columns, firsts, lasts)
    merged = {name: values[lasts] for name, values in columns.items()}
    merged |= {name: reducer.reduceat(columns[name], firsts) for name, reducer in _REDUCERS.items()}
    for name in columns.keys() & {"funding", "cash_dividend"}:
        merged[name] = np.add.reduceat(np.nan_to_num(columns[name]), firsts)
    for name in columns.keys() & {"open", "mark", "split_ratio"}:
        merged[name] = columns[name][firsts]
    return merged | {"times": starts[firsts]}


def _in_last_shares(
    columns: dict[str, NDArray[Any]], firsts: NDArray[np.intp], lasts: NDArray[np.intp]
) -> dict[str, NDArray[Any]]:
    """The bars in the shares of their period's end. Each period's first bar gets the ratio of all its splits."""
    ratios = columns["split_ratio"]
    factors, whole = np.ones(len(ratios)), np.zeros(len(ratios))
    for row in split_rows(columns):
        first = firsts[lasts.searchsorted(row)]
        factors[first:row] *= ratios[row]
        whole[first] = (whole[first] or 1.0) * ratios[row]
    return in_new_shares(columns, factors) | {"split_ratio": whole}


class Aggregator:
    """Keeps `finished`, the tape of the periods that `source` has completed."""

    def __init__(self, source: Tape, length: int) -> None:
        base = source.bar_length
        if base and (length < base or (DAY if length % MONTH == 0 and base != MONTH else length) % base):
            raise UserError(
                f"timeframe {format_timeframe(length)} cannot be built from {format_timeframe(base)} bars; "
                "it must be a whole multiple of their length"
            )
        self.source = source
        self.length = length
        self._by_clock = source.calendar == UTC_DAYS or base > DAY or (base == DAY and not source.calendar.is_given)
        if not self._by_clock and length > DAY and length % DAY and length % MONTH:
            raise UserError(f"timeframe {format_timeframe(length)} is longer than a session; give it in whole days")
        empty = [BarSeries(series.symbol, series.columns(0, 0)) for series in source.series]
        self.finished = Tape(empty, length, watch=source.watched)
        self._last_steps = Column(np.empty(0, np.intp))
        self._prompt = Column(np.empty(0, np.bool_))
        self._used = 0  # steps
        self._checked = 0
        self.update()

    def update(self) -> None:
        """Take in what `source` has gained."""
        source = self.source
        times = source.times[self._used :]
        if not len(times):
            return
        if self.length >= DAY and len(source) >= 2 * self._checked:  # so that a growing tape pays little for it
            source.check_day_cut()
            self._checked = len(source)
        starts = self.period_of(times)
        if len(self.finished) and starts[0] <= self.finished.times[-1]:
            raise UserError(
                f"the bar of {source.time_at(self._used):%Y-%m-%d %H:%M} UTC came after its "
                f"{format_timeframe(self.length)} period had ended; for a market that is open on weekends, set "
                "calendar = '24/7' beside `day_start`"
            )
        lasts = np.append(np.flatnonzero(np.diff(starts)), len(times) - 1)
        prompt = self.closes(times[lasts]) >= self._period_ends(times[lasts])
        if not prompt[-1]:
            lasts, prompt = lasts[:-1], prompt[:-1]
        if not len(lasts):
            return
        first, self._used = self._used, self._used + int(lasts[-1]) + 1
        gained = {}
        for series, start, end in zip(
            source.series, source.rows_before(first), source.rows_before(self._used), strict=True
        ):
            if end > start:
                columns = series.columns(start, end)
                has_every_step = end - start == self._used - first
                own = starts[: end - start] if has_every_step else self.period_of(columns["times"])
                gained[series.symbol] = merge_bars(columns, self.length, own)
        self.finished.extend(gained)
        self._last_steps.extend(first + lasts)
        self._prompt.extend(prompt)

    def closes(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """When the source's bars that open at `times` close."""
        return bar_ends(times, self.source.bar_length)

    def last_steps(self, times: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """For the finished periods at `times`: the source's last step in each, and whether it closes the period.

        If it does not (bars are missing, or no calendar says when the market shuts), only the next timestamp shows
        that the period is over.
        """
        periods = self.finished.times.searchsorted(times)
        return self._last_steps.values[periods], self._prompt.values[periods]

    def period_of(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """The stamps of the periods that hold the source's bars at `times`: a date, or for shorter ones a time."""
        if self._by_clock:
            return period_start(times, self.length)
        sessions = self.source.sessions
        rows = sessions.rows(times)
        if self.length >= DAY:
            return period_start(sessions.dates, self.length)[rows]
        opens = sessions.opens[rows]
        elapsed: NDArray[np.int64] = np.maximum(times - opens, 0)  # a bar may straddle the open
        return opens + elapsed // self.length * self.length

    def _period_ends(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """When the market last trades in the periods that hold the source's bars at `times`."""
        if self._by_clock:
            return period_start(times, self.length, later=1)
        sessions = self.source.sessions
        rows = sessions.rows(times)
        if self.length >= DAY:
            return sessions.stamps[1][sessions.last_rows(sessions.dates[rows], self.length)]
        ends = np.minimum(self.period_of(times) + self.length, sessions.closes[rows])
        return np.where(ends <= sessions.break_ends[rows], np.minimum(ends, sessions.break_starts[rows]), ends)
