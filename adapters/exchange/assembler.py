"""Joins each symbol's candles and funding into complete timestamps, and gives each out once and in order."""

import math
import time
from collections.abc import Collection, Iterable, Mapping

import structlog
from msgspec.structs import replace

from engine.core.feed import Candle, Moment
from engine.data.exchange_settings import ExchangeSettings

from .client import Client
from .funding import Funding
from .markets import is_perpetual
from .timeframe import show_time

log = structlog.get_logger()

_WATCHED_CANDLES = 10  # how far back each poll looks for revisions and latecomers
_SECOND_LOOK = 2.0  # seconds; a candle that is missing at first sight is asked for again, however overdue
_LONG_BACKFILL = 200  # candles
_LATE_AFTER_MS = 60_000


class Assembler:
    def __init__(
        self,
        settings: ExchangeSettings,
        client: Client,
        after_ms: int,
        started_ms: int,
        last_open_ms: Mapping[str, int],
    ) -> None:
        self.committed_ms = after_ms
        self.newest: dict[str, int] = {}  # the opening time of each symbol's latest candle
        self.unfunded: dict[str, int] = {}  # and of its first that waits for a funding rate
        self._symbols = settings.symbols
        self._timeframe = client.timeframe
        perpetuals = filter(is_perpetual, client.markets())
        self._funding = {symbol: Funding(client, symbol, last_open_ms.get(symbol, after_ms)) for symbol in perpetuals}
        self._after_ms = after_ms
        self._started_ms = started_ms
        self._grace_ms = settings.grace * 1000
        self._patience_ms = settings.patience_ms
        self._second_look = min(settings.patience, _SECOND_LOOK)
        self._pending: dict[int, dict[str, Candle]] = {}
        self._first_seen: dict[int, float] = {}
        self._watched: dict[tuple[str, int], Candle] = {}

    def since_ms(self, symbol: str) -> int:
        """Where a symbol's next request starts: before all that is uncommitted, except in a long backfill."""
        newest = self.newest.get(symbol, 0)
        is_backfill = newest > self._timeframe.shift(self.committed_ms, _LONG_BACKFILL)
        return self._timeframe.shift(newest if is_backfill else self.committed_ms, -_WATCHED_CANDLES)

    def add(self, candles: Iterable[Candle]) -> None:
        for candle in candles:
            self.newest[candle.symbol] = max(candle.time_ms, self.newest.get(candle.symbol, 0))
            if candle.time_ms > self.committed_ms:
                self._pending.setdefault(candle.time_ms, {})[candle.symbol] = candle
                self._first_seen.setdefault(candle.time_ms, time.monotonic())
            else:
                self._review(candle)

    def release(self, now_ms: int, delisted: Collection[str]) -> list[Moment]:
        """The timestamps that are complete, or have waited long enough. Each symbol must just have been polled."""
        self.unfunded = {}
        for symbol in self._funding:
            self._add_funding(symbol, now_ms, symbol in delisted)
        awaited = set(self._symbols).difference(delisted)
        moments: list[Moment] = []
        for time_ms in sorted(self._pending):
            if unfunded := [symbol for symbol, open_ms in self.unfunded.items() if open_ms == time_ms]:
                if not moments:
                    self._funding[unfunded[0]].check_may_come(time_ms)
                break
            found = self._pending[time_ms]
            follows_gap = time_ms >= self._timeframe.shift(self.committed_ms, 2)
            is_new = time.monotonic() - self._first_seen[time_ms] < self._second_look
            is_recent = now_ms < self._timeframe.close_of(time_ms) + self._patience_ms
            if (follows_gap and is_new) or (awaited - found.keys() and (is_new or is_recent)):
                break
            candles = tuple(found[symbol] for symbol in self._symbols if symbol in found)
            moments.append(Moment(time_ms, candles, self._is_late(time_ms, now_ms)))
            del self._pending[time_ms], self._first_seen[time_ms]
            if follows_gap:
                log.warning("gap in the exchange's candles", after=show_time(self.committed_ms), to=show_time(time_ms))
            self.committed_ms = time_ms
            for symbol in self._funding.keys() & found.keys():
                self._funding[symbol].delivered(time_ms)
        if moments:
            self._watch(moments)
        return moments

    def _add_funding(self, symbol: str, now_ms: int, is_delisted: bool) -> None:
        funding = self._funding[symbol]
        if not is_delisted:
            funding.follow_schedule(now_ms)
        opens = sorted(time_ms for time_ms, found in self._pending.items() if symbol in found)
        for time_ms, amount in zip(opens, funding.amounts(opens, now_ms, is_poll=True).tolist(), strict=True):
            found = self._pending[time_ms]
            if not math.isnan(amount):
                found[symbol] = replace(found[symbol], funding=amount)
            elif not is_delisted:
                self.unfunded.setdefault(symbol, time_ms)
            elif len(found) > 1:  # its rate will never come, and the other symbols must go on
                del found[symbol]
            else:
                del self._pending[time_ms], self._first_seen[time_ms]

    def _is_late(self, time_ms: int, now_ms: int) -> bool:
        final_ms = self._timeframe.close_of(time_ms) + self._grace_ms
        return final_ms < self._started_ms or now_ms >= final_ms + min(self._timeframe.length_ms, _LATE_AFTER_MS)

    def _watch(self, moments: list[Moment]) -> None:
        for moment in moments[-_WATCHED_CANDLES - 1 :]:
            self._watched.update(((candle.symbol, candle.time_ms), candle) for candle in moment.candles)
        oldest = self._timeframe.shift(self.committed_ms, -_WATCHED_CANDLES)
        self._watched = {key: candle for key, candle in self._watched.items() if candle.time_ms >= oldest}

    def _review(self, candle: Candle) -> None:
        known = self._watched.get((candle.symbol, candle.time_ms))
        self._watched[candle.symbol, candle.time_ms] = candle
        facts = {"symbol": candle.symbol, "time": show_time(candle.time_ms), "ohlcv": _values(candle)}
        if known is not None and _values(known) != _values(candle):
            log.warning("candle revised, not traded again", **facts, was=_values(known))
        elif known is None and candle.time_ms > self._after_ms:
            log.warning("late candle, not traded", **facts)


def _values(candle: Candle) -> tuple[float, ...]:
    return candle.open, candle.high, candle.low, candle.close, candle.volume
