"""Pages through one market's candles, and keeps the finished, sound ones.

An empty reply speaks only for the window that the exchange looked at, and neither it nor ccxt says how long that is:
some answer for 100 candles, and some for one calendar day. So the pager steps over a gap by what replies have shown.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from engine.data.validation import WIDEN_LIMIT

from .connection import Connection, Unavailable, backoff
from .timeframe import DAY_MS, Span, Timeframe, show_time

Row = tuple[int, float, float, float, float, float]  # when it opened, then open, high, low, close and volume

LOOKS_AT_A_GAP = 4  # an empty reply may be a fault, which must not be recorded as a gap
_LARGEST_PAGE = 1000
_SMALLEST_WINDOW = 100  # candles
_SIGHTINGS_UNTIL_DROPPED = 8  # by then an impossible candle is the exchange's record, and not a garbled reply


class Page(NamedTuple):
    rows: list[Row]  # finished candles only
    through_ms: int  # every candle that opens before this time has now been given


class _Reply(NamedTuple):
    rows: list[Row]
    first_ms: int  # these two count candles that were dropped, and the first an unfinished one
    last_finished_ms: int | None


class CandlePager:
    """With `marks`, the candles are those of the mark price."""

    def __init__(self, connection: Connection, timeframe: Timeframe, symbol: str, grace: float, marks: bool) -> None:
        self._connection = connection
        self._timeframe = timeframe
        self._symbol = symbol
        self._grace_ms = grace * 1000
        self._marks = marks
        self._market = connection.api.market(symbol)
        stated = (((connection.api.features or {}).get("spot") or {}).get("fetchOHLCV") or {}).get("limit")
        self._page_size = min(stated or _SMALLEST_WINDOW, _LARGEST_PAGE)
        self._least_window = min(self._page_size, _SMALLEST_WINDOW) - 1
        self._window_ms = 0  # the furthest that a reply has reached past the time asked for
        self._crosses_midnight = False
        self._is_measured = False
        self._refused = Span(0, 0)  # dates that are too old for the exchange
        self._sightings: Counter[int] = Counter()
        self._now_ms, self._is_poll = 0, False

    def pages(self, wanted: Span, now_ms: int, is_poll: bool = False) -> Iterator[Page]:
        """The finished candles that open within `wanted`. `now_ms` must have been sampled before this call.

        A poll overlaps what is already known, and raises `Unavailable` where a download would retry.
        """
        self._now_ms, self._is_poll = now_ms, is_poll
        cursor, until_ms = wanted.start_ms, min(wanted.end_ms, now_ms)
        # Missing candles of the last day may yet appear. Older ones are a gap for good.
        settled_ms = self._timeframe.shift(now_ms - DAY_MS, -1)
        is_settled = until_ms < settled_ms
        while cursor < until_ms:
            reply = self._next_reply(cursor, until_ms, is_final=cursor < settled_ms)
            if reply is None or reply.last_finished_ms is None:
                if is_settled or (self._market["active"] is False and cursor < settled_ms):
                    yield Page([], min(until_ms, settled_ms))
                return
            rows = [row for row in reply.rows if row[0] < until_ms]
            next_open = self._timeframe.close_of(reply.last_finished_ms)
            if next_open >= until_ms or self._timeframe.close_of(next_open) > now_ms:
                yield Page(rows, until_ms if is_settled else min(next_open, until_ms))
                return
            cursor = reply.last_finished_ms + 1  # not `next_open`: some old candles open at odd times
            yield Page(rows, cursor)

    def _next_reply(self, cursor: int, until_ms: int, is_final: bool) -> _Reply | None:
        """The reply that holds the first candle from `cursor` on."""
        shift = self._timeframe.shift
        reply = self._ask(cursor, cursor) or self._across_gap(cursor, until_ms, is_final)
        # A window with more candles than a page holds can lose its oldest, so look just before a late start.
        while reply and not self._is_poll and reply.first_ms >= shift(cursor, 1):
            earlier = self._ask(max(shift(cursor, -1), shift(reply.first_ms, -self._least_window // 2)), cursor)
            if not earlier or earlier.first_ms >= reply.first_ms:
                break
            reply = earlier
        return reply

    def _across_gap(self, cursor: int, until_ms: int, is_final: bool) -> _Reply | None:
        reply, since = None, cursor
        while not reply and (since := self._next_window(since, until_ms)) < until_ms:
            reply = self._ask(since, cursor)
        if reply and reply.first_ms < self._timeframe.shift(cursor, 1):
            return reply
        for look in range(LOOKS_AT_A_GAP if reply or is_final else 1):
            self._connection.wait(backoff(look) if look else 0)
            if earlier := self._ask(cursor, cursor):
                return earlier
        return reply

    def _next_window(self, since_ms: int, until_ms: int) -> int:
        """Where to ask next, after an empty reply for `since_ms`."""
        latest_page = self._timeframe.shift(self._now_ms, -self._page_size)
        if not self._is_measured and since_ms < min(latest_page, until_ms - 5 * self._least_step_ms):
            self._is_measured = True
            self._ask(latest_page, latest_page)  # to learn how long a stride the gap allows
        since_ms = self._past_refused(since_ms)
        end_ms = max(since_ms + self._window_ms, self._timeframe.shift(since_ms, self._least_window))
        return end_ms if self._crosses_midnight else min(end_ms, (since_ms // DAY_MS + 1) * DAY_MS)

    @property
    def _least_step_ms(self) -> int:
        return min(self._least_window * self._timeframe.length_ms, DAY_MS)

    def _ask(self, since_ms: int, cursor: int) -> _Reply | None:
        """The candles from `cursor` on, of those that the exchange gives for `since_ms`; None if there are none."""

        def once() -> _Reply | None:
            try:
                raw = self._request(self._past_refused(since_ms))
            except Unavailable as fault:
                if not fault.doubtful:
                    raise
                raw = self._oldest_allowed(since_ms, fault)
            return self._checked([row for row in raw if row[0] >= cursor])

        return once() if self._is_poll else self._connection.retrying(once)

    def _request(self, since_ms: int) -> list[list[Any]]:
        since_ms, params = max(since_ms, 0), {"price": "mark"} if self._marks else {}
        raw = self._connection.candles(self._symbol, self._timeframe.text, since_ms, self._page_size, **params)
        if raw:
            self._window_ms = max(self._window_ms, raw[-1][0] - since_ms)
            self._crosses_midnight |= raw[-1][0] // DAY_MS > since_ms // DAY_MS
        return [[*row[:5], 0.0] for row in raw] if self._marks else raw

    def _past_refused(self, since_ms: int) -> int:
        return self._refused.end_ms if self._refused.start_ms <= since_ms < self._refused.end_ms else since_ms

    def _oldest_allowed(self, since_ms: int, refusal: Unavailable) -> list[list[Any]]:
        """If the exchange refuses this date but not today's, its history starts in between. Find where."""
        step_ms = min(self._timeframe.length_ms, DAY_MS)

        def ask(step: int) -> list[list[Any]] | None:
            try:
                return self._request(max(step * step_ms, since_ms))
            except Unavailable as fault:
                if fault.doubtful:
                    return None
                raise

        answer = cache(ask)
        first, newest = since_ms // step_ms, self._timeframe.shift(self._now_ms, -1) // step_ms
        if newest <= first or answer(newest) is None:
            raise refusal
        stride = 1  # doubling finds the nearest allowed date, should only a few days be refused
        while first + stride < newest and answer(first + stride) is None:
            stride *= 2
        low, high = first + stride // 2 + 1, min(first + stride, newest)
        allowed = bisect_left(range(high), True, low, key=lambda step: answer(step) is not None)
        if ask(allowed - 1) is not None:  # the refusal has passed, so it was not about the date
            raise refusal
        self._refused = Span(since_ms, allowed * step_ms)
        return answer(allowed) or []

    def _checked(self, raw: list[list[Any]]) -> _Reply | None:
        """Raises `Unavailable` for a reply that should be asked for again."""
        if not raw:
            return None
        times = sorted({row[0] for row in raw})
        self._timeframe.check_spacing(times, self._connection.name)
        finished = list(filter(partial(self._is_finished, times[-1]), raw))
        by_time: dict[int, Row] = {}
        impossible: dict[int, list[Any]] = {}
        contract_size = self._market["contractSize"] or 1.0
        for values in finished:
            row = _sound(values, contract_size)
            if row is None:
                impossible[values[0]] = values[1:6]
            elif row[0] not in by_time or row[5] > by_time[row[0]][5]:  # of two versions, the fuller has more volume
                by_time[row[0]] = row
        self._doubt(impossible)
        return _Reply(sorted(by_time.values()), times[0], max((row[0] for row in finished), default=None))

    def _is_finished(self, newest_ms: int, row: list[Any]) -> bool:
        # No row says whether it is finished, and an exchange may go on adding trades just after the close.
        return self._timeframe.close_of(row[0]) + (0 if row[0] < newest_ms else self._grace_ms) <= self._now_ms

    def _doubt(self, impossible: dict[int, list[Any]]) -> None:
        """Have impossible candles asked for again, until it is plain that they will not change."""
        self._sightings.update(impossible.keys())
        for time_ms, values in impossible.items():
            if self._sightings[time_ms] == _SIGHTINGS_UNTIL_DROPPED:
                facts = {"symbol": self._symbol, "time": show_time(time_ms), "values": values}
                self._connection.warn("impossible candle left out", **facts)
        for time_ms, values in impossible.items():
            if self._sightings[time_ms] < _SIGHTINGS_UNTIL_DROPPED:
                raise Unavailable(f"an impossible {self._symbol} candle at {show_time(time_ms)}: {values}")


def _sound(values: list[Any], contract_size: float) -> Row | None:
    """The row, widened if its range just misses its open or close; None if it cannot be a candle."""
    try:
        open_, high, low, close, volume = map(float, values[1:6])
    except (TypeError, ValueError):
        return None
    top, bottom = max(open_, high, close), min(open_, low, close)
    if not (math.isfinite(open_ + high + low + close + volume) and bottom > 0 and low <= high and volume >= 0):
        return None
    if top > high * (1 + WIDEN_LIMIT) or bottom < low * (1 - WIDEN_LIMIT):
        return None
    return int(values[0]), open_, top, bottom, close, volume / contract_size  # orders are counted in contracts
