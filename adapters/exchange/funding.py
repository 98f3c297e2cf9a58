"""The funding of a perpetual's live candles. It is NaN until every rate that is due at a candle is published."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from engine.data.funding import missing_payments, on_the_minute, sum_funding
from engine.errors import UserError
from engine.market.timeframes import MILLISECOND

from .client import LONGEST_INTERVAL_MS, Client
from .connection import Unavailable
from .timeframe import DAY_MS, HOUR_MS, MINUTE_MS, Span, show_time

_SCHEDULE_LIFETIME_MS = 10 * MINUTE_MS


class Funding:
    """For the candles of one symbol that follow the one which opened at `last_open_ms`."""

    def __init__(self, client: Client, symbol: str, last_open_ms: int) -> None:
        self._client = client
        self._symbol = symbol
        self._last_open_ms = last_open_ms
        self._paid_through_ms = last_open_ms  # so that a rate published after its candle goes into the next
        self._due_ms = np.zeros(0, np.int64)
        self._schedule: deque[tuple[int, int]] = deque(maxlen=100)  # when we asked, and the next payment announced

    def follow_schedule(self, now_ms: int) -> None:
        """Note when the next payment is due, since exchanges change the interval."""
        if self._schedule and now_ms < min(self._schedule[-1][0] + _SCHEDULE_LIFETIME_MS, self._schedule[-1][1]):
            return
        try:
            announced_ms = self._client.next_funding_ms(self._symbol)
        except Unavailable:
            return  # the last interval serves meanwhile
        if announced_ms and now_ms < announced_ms <= now_ms + LONGEST_INTERVAL_MS + MINUTE_MS:
            self._schedule.append((now_ms, announced_ms))

    def amounts(self, opens_ms: list[int], now_ms: int, is_poll: bool = False) -> NDArray[np.float64]:
        if not opens_ms or opens_ms[-1] // HOUR_MS == self._last_open_ms // HOUR_MS:  # payments fall on the hour
            return np.zeros(len(opens_ms))
        wanted = Span(self._last_open_ms - DAY_MS, now_ms + 1)  # the day before shows the interval
        if not (payments := self._client.funding_rates(self._symbol, wanted, is_poll)):
            self._due_ms = self._due_ms[:0]
            return np.full(len(opens_ms), np.nan)
        times, rates = map(np.array, zip(*payments, strict=True))
        due, opens = on_the_minute(times * MILLISECOND), np.array(opens_ms) * MILLISECOND
        self._due_ms = due // MILLISECOND
        amounts = sum_funding(opens, self._paid_through_ms * MILLISECOND, due, rates)
        before = np.append(self._last_open_ms * MILLISECOND, opens[:-1])
        for first, last in self._missing(due):
            amounts[(first <= opens) & (last > before)] = np.nan
        return amounts

    def check_may_come(self, open_ms: int) -> None:
        """Refuse to wait for the funding at a candle once the exchange has published two later rates."""
        if np.count_nonzero(self._due_ms > open_ms) >= 2:
            raise UserError(
                f"{self._client.connection.name} lacks a funding rate of {self._symbol} that was due by "
                f"{show_time(open_ms)}, and it cannot be taken as zero; start a new run with another --out"
            )

    def delivered(self, open_ms: int) -> None:
        self._last_open_ms = open_ms
        self._paid_through_ms = int(self._due_ms[self._due_ms <= open_ms].max(initial=self._paid_through_ms))

    def _missing(self, due: NDArray[np.int64]) -> list[tuple[int, float]]:
        """The first and last times of each stretch of payments that are not published, in microseconds."""
        following = int(missing_payments(due)[0][-1])
        for asked_ms, announced_ms in self._schedule:
            # What was announced after a payment fell due says nothing of that payment.
            if due[-1] <= asked_ms * MILLISECOND < following - MINUTE_MS * MILLISECOND:
                following = announced_ms * MILLISECOND
        earlier = zip(*missing_payments(np.append(due, following)), strict=True)
        return [*((first, last) for first, last in earlier if first < due[-1]), (following, np.inf)]
