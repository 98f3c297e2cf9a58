"""The questions we ask an exchange, with checked answers, retries and paging. Downloads and the live feed share it."""

import math
import time
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import partial
from typing import NamedTuple, TypeVar

import ccxt

from engine.data.exchange_settings import ExchangeSettings
from engine.errors import UserError

from .connection import Connection, Unavailable
from .grid import DAY_MS, Grid
from .rules import Rules, market_rules
from .sieve import Reply, Row, Sieve

T = TypeVar("T")

FIRST_BACKOFF = 0.2  # seconds
_LONGEST_BACKOFF = 15.0
_LONGEST_PAUSE = 600.0  # a download or a start-up ends rather than sit out a longer ban
_DOUBTFUL_RETRIES = 5
_LOOKS_AT_A_GAP = 4
_LARGEST_PAGE = 1000


class Page(NamedTuple):
    rows: list[Row]  # finished candles only
    through_ms: int  # every candle that opens before this time has now been given


class ExchangeDown(UserError):
    """The retries ran out."""


def backoff(failures: int) -> float:
    return min(FIRST_BACKOFF * 1.5 ** min(failures - 1, 100), _LONGEST_BACKOFF)


class Client:
    """`warn(event, **facts)` hears of each retry and each candle left out."""

    def __init__(self, settings: ExchangeSettings, warn: Callable[..., None], expect_outages: bool = False) -> None:
        settings.require("exchange", "symbols", "timeframe")
        self.settings = settings
        self.connection = Connection(str(settings.exchange), settings.ccxt)
        self._timeframe = str(settings.timeframe)
        self.grid = Grid(self._timeframe)
        self._api = self.connection.api
        self._warn = warn
        self._expect_outages = expect_outages
        self._sieve = Sieve(self.grid, settings.grace, warn)
        stated_limit = (((self._api.features or {}).get("spot") or {}).get("fetchOHLCV") or {}).get("limit")
        self._page_size = min(stated_limit or 100, _LARGEST_PAGE)
        # ccxt's "2w" at Kraken lasts 15 days, so we would take its last day for finished.
        offered = [text for text in self._api.timeframes or () if (settings.exchange, text) != ("kraken", "2w")]
        if offered and settings.timeframe not in offered:
            raise UserError(f"{settings.exchange} has no {settings.timeframe!r} candles; it has {', '.join(offered)}")

    def retrying(self, question: Callable[[], T]) -> T:
        """Ask until there is an answer, or `settings.retries` have failed."""
        failures = 0
        while True:
            try:
                return question()
            except Unavailable as fault:
                failures += 1
                offline = not (self.connection.answered or self._expect_outages)
                allowed = min(self.settings.retries, _DOUBTFUL_RETRIES if fault.doubtful or offline else math.inf)
                if failures > allowed:
                    raise ExchangeDown(
                        f"{self.connection.name} failed {failures} times in a row ({fault}); "
                        "check the network and [data.ccxt], then run again"
                    ) from None
                if self.connection.quiet_for > _LONGEST_PAUSE:
                    minutes = self.connection.quiet_for / 60
                    raise ExchangeDown(
                        f"{self.connection.name} allows no request for {minutes:.0f} minutes ({fault}); run again then"
                    ) from None
                self.back_off(failures, fault)

    def back_off(self, failures: int, fault: Unavailable) -> None:
        seconds = max(backoff(failures), self.connection.quiet_for)
        self._warn("retrying", seconds=round(seconds, 1), reason=str(fault))
        self.connection.wait(seconds)

    def rules(self) -> dict[str, Rules]:
        """Each symbol's rules. It loads the markets, so ask it first."""
        if not self._api.markets:
            self.connection.attempt(partial(self._api.load_markets, reload=True))
        spot = {symbol: market for symbol, market in (self._api.markets or {}).items() if market["spot"]}
        if not self._api.markets:
            raise Unavailable("an empty list of markets")
        for symbol in self.settings.symbols:
            if symbol not in spot:
                near = get_close_matches(symbol.upper(), spot, n=1)
                hint = f"did you mean {near[0]!r}?" if near else "symbols are written like 'BTC/USDT'"
                raise UserError(f"unknown symbol {symbol!r}: {self.connection.name} has no such spot market; {hint}")
        is_step = self._api.precisionMode == ccxt.TICK_SIZE
        return {symbol: market_rules(spot[symbol], is_step) for symbol in self.settings.symbols}

    def now_ms(self) -> int:
        """The exchange's clock: its time endpoint, or else the date on a reply, or else ours."""
        if not self._api.has.get("fetchTime"):
            self.connection.candles(self.settings.symbols[0], self._timeframe, None, 1)
            return self.connection.reply_time_ms or int(time.time() * 1000)
        now = self.connection.attempt(self._api.fetch_time)
        if not isinstance(now, int | float) or now <= 0:
            raise Unavailable(f"a time of {now!r}")
        return int(now)

    def pages(self, symbol: str, since_ms: int, until_ms: int, now_ms: int, retry: bool = True) -> Iterator[Page]:
        """The finished candles that open in [since, until). `now_ms` must have been sampled before this call."""

        def ask(cursor: int) -> Reply | None:
            def once() -> Reply | None:
                rows = self.connection.candles(symbol, self._timeframe, max(cursor, 0), self._page_size)
                return self._sieve.sift(symbol, [row for row in rows if row[0] >= cursor], now_ms)

            return self.retrying(once) if retry else once()

        until_ms = min(until_ms, now_ms)
        # Missing candles of the last day may yet appear. Older ones are a gap for good.
        settled = self.grid.close_of(until_ms) < now_ms - DAY_MS
        cursor = since_ms
        while cursor < until_ms:
            reply = self._next_reply(ask, cursor, until_ms, settled)
            if reply is None or reply.last_finished_ms is None:
                if settled:
                    yield Page([], until_ms)
                return
            rows = [row for row in reply.rows if row[0] < until_ms]
            next_open = self.grid.close_of(reply.last_finished_ms)
            if next_open >= until_ms or self.grid.close_of(next_open) > now_ms:
                yield Page(rows, until_ms if settled else min(next_open, until_ms))
                return
            cursor = reply.last_finished_ms + 1  # not `next_open`: some old candles are off the grid
            yield Page(rows, cursor)

    def close(self) -> None:
        self._api.session.close()

    def _next_reply(
        self, ask: Callable[[int], Reply | None], cursor: int, until_ms: int, settled: bool
    ) -> Reply | None:
        """The first reply with candles. Some exchanges answer for a fixed window, so an empty one is not the end."""
        if reply := ask(cursor):
            return reply
        window = cursor
        while not reply and (window := self.grid.shift(window, self._page_size - 1)) < until_ms:
            reply = ask(window)
        # The first empty reply may have been a fault, which must not be recorded as a gap.
        for look in range(_LOOKS_AT_A_GAP if reply or settled else 1):
            self.connection.wait(backoff(look) if look else 0)
            if earlier := ask(cursor):
                return earlier
        return reply
