"""The questions that downloads and the live feed ask an exchange: its markets, its time, candles and funding."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from functools import partial
from typing import Any

import ccxt

from engine.core.feed import Candle
from engine.data.exchange_settings import ExchangeSettings
from engine.data.funding import LONGEST_INTERVAL
from engine.errors import UserError
from engine.market.timeframes import MILLISECOND

from .candles import LOOKS_AT_A_GAP, CandlePager, Page
from .connection import Connection, Unavailable, UnknownSymbol, backoff
from .markets import Market, check_supported, is_perpetual
from .timeframe import HOUR_MS, MINUTE_MS, Span, Timeframe

LONGEST_INTERVAL_MS = LONGEST_INTERVAL // MILLISECOND
_DATE_LIFETIME = 10.0  # seconds for which a reply's date stands in for a time endpoint
_FUNDING_PAGE = 200


class Client:
    """`markets`, `delisted`, `now_ms` and `next_funding_ms` make one attempt. Ask `markets` first."""

    def __init__(self, settings: ExchangeSettings, warn: Callable[..., None], expect_outages: bool = False) -> None:
        settings.require("exchange", "symbols", "timeframe")
        self.connection = Connection(settings, warn, expect_outages)
        check_supported(self.connection.name, settings.symbols)
        self.timeframe = Timeframe(str(settings.timeframe))
        self._settings = settings
        self._api = self.connection.api
        self._markets: dict[str, Market] | None = None
        self._pagers: dict[tuple[str, bool], CandlePager] = {}
        offered = _true_timeframes(self._api)
        if offered and settings.timeframe not in offered:
            raise UserError(f"{settings.exchange} has no {settings.timeframe!r} candles; it has {', '.join(offered)}")

    def markets(self) -> dict[str, Market]:
        """Those of the symbols that the exchange lists, as they were when first asked."""
        if self._markets is None:
            listed = self._by_symbol(self.connection.attempt(partial(self._api.load_markets, reload=True)).values())
            is_step = self._api.precisionMode == ccxt.TICK_SIZE
            symbols = [symbol for symbol in self._settings.symbols if symbol in listed]
            self._markets = {symbol: Market.from_ccxt(self._api, symbol, is_step) for symbol in symbols}
        return self._markets

    def check_listed(self, symbols: Iterable[str]) -> None:
        for symbol in symbols:
            if symbol not in self.markets():
                near = get_close_matches(symbol.upper(), self._by_symbol(self._api.markets.values()), n=1)
                hint = (
                    f"did you mean {near[0]!r}?" if near else "symbols are written like 'BTC/USDT' or 'BTC/USDT:USDT'"
                )
                raise UnknownSymbol(f"unknown symbol {symbol!r}: {self.connection.name} lists no such market; {hint}")

    def delisted(self) -> set[str]:
        """The symbols that the exchange does not list as trading now."""
        listed = self._by_symbol(self.connection.attempt(self._api.fetch_markets))
        return {symbol for symbol in self._settings.symbols if listed.get(symbol, {"active": False})["active"] is False}

    def now_ms(self) -> int:
        """The exchange's clock: its time endpoint, or else the date on its last reply."""
        if self._api.has.get("fetchTime"):
            now = self.connection.attempt(self._api.fetch_time)
            if not isinstance(now, int | float) or now <= 0:
                raise Unavailable(f"a time of {now!r}")
            return int(now)
        if time.monotonic() - self.connection.last_date[1] > _DATE_LIFETIME:  # more often would use up the rate limit
            self.connection.candles(next(iter(self.markets())), self.timeframe.text, None, 1)
        date_ms, seen_at = self.connection.last_date
        return date_ms + int((time.monotonic() - seen_at) * 1000)

    def pages(
        self, symbol: str, wanted: Span, now_ms: int, marks: bool = False, is_poll: bool = False
    ) -> Iterator[Page]:
        """See `CandlePager.pages`."""
        if (symbol, marks) not in self._pagers:
            grace = 0.0 if marks else self._settings.grace  # only a mark's open is used, and that does not change
            self._pagers[symbol, marks] = CandlePager(self.connection, self.timeframe, symbol, grace, marks)
        return self._pagers[symbol, marks].pages(wanted, now_ms, is_poll)

    def candles(self, symbol: str, wanted: Span, now_ms: int, known_ms: int | None = None) -> Iterator[Candle]:
        """With their mark prices. A poll gives `known_ms`, the last opening time that it needs no mark for."""
        is_poll = known_ms is not None
        for page in self.pages(symbol, wanted, now_ms, is_poll=is_poll):
            new = [row[0] for row in page.rows if row[0] > (known_ms or 0)]
            marks = {}
            if new and self.markets()[symbol].has_marks:
                pages = self.pages(symbol, Span(new[0], new[-1] + 1), now_ms, marks=True, is_poll=is_poll)
                marks = {row[0]: row[1] for mark_page in pages for row in mark_page.rows}
            yield from (Candle(symbol, *row, mark=marks.get(row[0])) for row in page.rows)

    def funding_rates(self, symbol: str, wanted: Span, is_poll: bool = False) -> list[tuple[int, float]]:
        """The times and rates of the payments within `wanted`, in order.

        Some exchanges fill a page from the oldest and some from the newest, so both sides of each page are asked for.
        """
        found: dict[int, float] = {}
        spans = [wanted]
        while spans:
            span = spans.pop()
            ask = partial(self._funding_page, symbol, span)
            for look in range(LOOKS_AT_A_GAP if span.end_ms - span.start_ms > LONGEST_INTERVAL_MS else 1):
                self.connection.wait(backoff(look) if look else 0)
                if page := ask() if is_poll else self.connection.retrying(ask):
                    found |= page
                    clear_ms = HOUR_MS - MINUTE_MS  # no two payments are nearer than an hour
                    sides = Span(span.start_ms, min(page) - clear_ms), Span(max(page) + clear_ms, span.end_ms)
                    spans += [side for side in sides if side.start_ms < side.end_ms]
                    break
        return sorted(found.items())

    def next_funding_ms(self, symbol: str) -> int | None:
        """When the exchange says that the next payment is due."""
        due_ms: int | None = self.connection.attempt(partial(self._api.fetch_funding_rate, symbol))["fundingTimestamp"]
        return due_ms

    def close(self) -> None:
        self._api.session.close()

    def _funding_page(self, symbol: str, span: Span) -> dict[int, float]:
        ask = partial(
            self._api.fetch_funding_rate_history, symbol, span.start_ms, _FUNDING_PAGE, {"until": span.end_ms}
        )
        page = {record["timestamp"]: record["fundingRate"] for record in self.connection.attempt(ask)}
        # A record with no rate is as good as missing, and is found to be.
        return {at: rate for at, rate in page.items() if at < span.end_ms and rate is not None and math.isfinite(rate)}

    def _by_symbol(self, markets: Iterable[Any]) -> dict[str, Any]:
        listed = {market["symbol"]: market for market in markets if market["spot"] or market["swap"]}
        if not set(map(is_perpetual, listed)) >= set(map(is_perpetual, self._settings.symbols)):
            raise Unavailable("an empty list of markets")
        return listed


def _true_timeframes(api: Any) -> list[str]:
    """Those that ccxt offers, less any that it maps to another number of seconds or minutes than the name says."""
    codes = api.timeframes or {}
    units = {
        text: api.parse_timeframe(text) / int(code)
        for text, code in codes.items()
        if str(code).isdecimal() and int(code) and text[-1] in "smhdw"
    }
    # Where most codes count no common unit, they are mere numbers in a list.
    usual = statistics.mode(units.values()) if units else None
    is_counted = 2 * list(units.values()).count(usual or 0) > len(units)
    return [text for text in codes if not is_counted or units.get(text, usual) == usual]
