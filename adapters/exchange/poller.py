"""Polls the exchange just after each close, for ever. It blocks, so the feed runs it on a thread of its own."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

import structlog
from msgspec.structs import replace

from engine.core.feed import FeedState, FeedStatus, Moment
from engine.data.exchange_settings import ExchangeSettings

from .assembler import Assembler
from .client import Client
from .clock import Clock
from .connection import Unavailable, UnknownSymbol
from .markets import Market, broker_defaults
from .timeframe import Span, show_time
from .warmup import Warmup

log = structlog.get_logger()

_AFTER_CLOSE = 0.05  # seconds
_QUICKEST_POLL = 0.2
_SLOWEST_POLL = 5.0
_STOPPED_CLOCK = 60.0
_LISTING_CHECK, _STALE_LISTING_CHECK = 3600.0, 300.0  # between looks at the list of markets, which is a large request
_FAILING_PATIENCES = 3  # a symbol whose own requests fail holds up the others this many times longer than a silent one
_CANDLES_FOR_A_TICK = 200


class Poller:
    def __init__(self, settings: ExchangeSettings) -> None:
        self.client = Client(settings, self._warn, expect_outages=True)
        self.clock = Clock()
        self.status = FeedStatus()
        self._settings = settings
        self._timeframe = self.client.timeframe
        self._retrying = self.client.connection.retrying
        self._warmup = Warmup(self.client, settings)
        self._notes: dict[str, None] = {}  # an ordered set
        self._failing_since: dict[str, float] = {}
        self._ended: set[str] = set()  # delisted, and with no more candles to give
        self._started_at, self._listing_checked_at = time.monotonic(), -math.inf
        self._problems: list[str] = []

    def broker_defaults(self) -> dict[str, object]:
        rules = {}
        for symbol, stated in self._retrying(self._open_markets).items():
            market = stated
            if stated.lacks_tick:
                now = self._retrying(self._sample_clock)
                pages = self.client.pages(symbol, Span(self._timeframe.shift(now, -_CANDLES_FOR_A_TICK), now), now)
                market = stated.with_tick_of([row[1:5] for page in pages for row in page.rows])
            rules[symbol] = market.rules
            self._notes |= dict.fromkeys(market.notes(self.client.connection.name, symbol, stated))
        self._show("live")
        return broker_defaults(rules)

    def history(self, count: int) -> list[Moment]:
        self._retrying(self._open_markets)
        moments = self._warmup.latest(count, self._retrying(self._sample_clock))
        self._show("live")
        return moments

    def stream(self, after_ms: int | None, last_open_ms: Mapping[str, int]) -> Iterator[list[Moment]]:
        assembler: Assembler | None = None
        failures = 0
        due_ms = 0  # when the next candle closes
        overdue_since = next_poll = time.monotonic()
        while True:
            try:
                if assembler is None:
                    self._open_markets(is_resuming=after_ms is not None)
                now = self._sample_clock()
                if assembler is None:
                    start = self._timeframe.shift(now, -1) if after_ms is None else after_ms
                    assembler = Assembler(self._settings, self.client, start, now, last_open_ms)
                if now < due_ms:
                    overdue_since = next_poll = time.monotonic()
                elif time.monotonic() >= next_poll or self.clock.is_unsteady:
                    self._poll(assembler, now)
                    if moments := assembler.release(now, self.status.delisted):
                        overdue_since = time.monotonic()
                        yield moments
                    due_ms = self._due_ms(assembler)
                    waited = time.monotonic() - overdue_since
                    next_poll = time.monotonic() + min(max(waited / 4, _QUICKEST_POLL), _SLOWEST_POLL)
            except Unavailable as fault:
                failures += 1
                self.client.connection.back_off(failures, fault)
                continue
            if failures:
                log.info("exchange answers again", failures=failures)
                failures = 0
            self._report_staleness(assembler, now)
            until_due = (due_ms - (self.clock.estimate_ms() or now)) / 1000
            pause = max(until_due, 0) + _AFTER_CLOSE if now < due_ms else next_poll - time.monotonic()
            self.client.connection.wait(min(pause, self.clock.longest_sleep))

    def _open_markets(self, is_resuming: bool = False) -> dict[str, Market]:
        """A run that resumes goes on with the symbols that are left, should the exchange have removed some."""
        markets = self.client.markets()
        if not (is_resuming and markets):
            self.client.check_listed(self._settings.symbols)
        fee_sources = sorted({market.fee_source for market in markets.values()})
        self.status = replace(self.status, fee_source=" and ".join(fee_sources))
        self._set_delisted({one for one in self._settings.symbols if one not in markets or markets[one].delisted})
        return markets

    def _sample_clock(self) -> int:
        now = self.client.now_ms()
        self.clock.record(now)
        return now

    def _due_ms(self, assembler: Assembler) -> int:
        """When the next poll is worth making: at once if a timestamp is waiting, or no candle has come yet."""
        newest = max(assembler.newest.values(), default=None)
        return 0 if newest is None or newest > assembler.committed_ms else self._timeframe.shift(newest, 2)

    def _poll(self, assembler: Assembler, now: int) -> None:
        """Bring every symbol up to `now`. Raises `Unavailable` unless those that fail are past waiting for."""
        faults: dict[str, Unavailable] = {}
        symbols = [symbol for symbol in self.client.markets() if symbol not in self._ended]
        for symbol in symbols:
            try:
                wanted = Span(assembler.since_ms(symbol), now)
                assembler.add(self.client.candles(symbol, wanted, now, assembler.committed_ms))
                if symbol in self.status.delisted and self._is_overdue(assembler, symbol, now):
                    self._ended.add(symbol)
            except UnknownSymbol:
                self._set_delisted(self.client.delisted())
                if symbol not in self.status.delisted:
                    raise
                self._ended.add(symbol)
            except Unavailable as fault:
                faults[symbol] = fault
                if self.client.connection.quiet_for:
                    self._failing_since = {}
                    raise
        is_outage = len(faults) == len(symbols)
        here = time.monotonic()
        self._failing_since = {} if is_outage else {symbol: self._failing_since.get(symbol, here) for symbol in faults}
        for symbol, reason in faults.items():
            if is_outage or here - self._failing_since[symbol] < _FAILING_PATIENCES * self._settings.patience:
                raise reason

    def _is_overdue(self, assembler: Assembler, symbol: str, now: int) -> bool:
        newest_ms = assembler.newest.get(symbol, assembler.committed_ms)
        return now >= self._timeframe.shift(newest_ms, 2) + self._settings.patience_ms

    def _check_listings(self, is_stale: bool) -> None:
        here = time.monotonic()
        last = self._listing_checked_at if is_stale else max(self._listing_checked_at, self._started_at)
        if here - last >= (_STALE_LISTING_CHECK if is_stale else _LISTING_CHECK):
            self._listing_checked_at = here
            with suppress(Unavailable):  # candles matter more, and there will be another look
                self._set_delisted(self.client.delisted())

    def _set_delisted(self, symbols: set[str]) -> None:
        for symbol in sorted(symbols.difference(self.status.delisted)):
            log.warning("market delisted or suspended", exchange=self._settings.exchange, symbol=symbol)
        self._ended &= symbols
        self.status = replace(self.status, delisted=tuple(sorted(symbols)))

    def _report_staleness(self, assembler: Assembler, now: int) -> None:
        symbols, closed_ms = self._settings.symbols, self._timeframe.shift(now - int(self._settings.patience_ms), -1)
        overdue = [one for one in symbols if self._is_overdue(assembler, one, now) or one in self._failing_since]
        unfunded = {symbol: open_ms for symbol, open_ms in assembler.unfunded.items() if open_ms <= closed_ms}
        self._check_listings(is_stale=bool(overdue or unfunded))
        overdue = [symbol for symbol in overdue if symbol not in self.status.delisted]
        problems = [f"no new candle for {', '.join(overdue)}"] if overdue else []
        problems += [f"{symbol} is delisted or suspended" for symbol in self.status.delisted]
        problems += [f"waiting for the funding rate of {one} at {show_time(at)}" for one, at in unfunded.items()]
        if self.clock.still_for > _STOPPED_CLOCK:
            problems.append("the exchange's clock stands still")
        if now < assembler.committed_ms:
            problems.append(f"the exchange's clock is behind the last bar, of {show_time(assembler.committed_ms)}")
        if problems and problems != self._problems:
            log.warning("stale data", detail="; ".join(problems), exchange_time=show_time(now))
        elif self._problems and not problems:
            log.info("data is fresh again", exchange_time=show_time(now))
        self._problems = problems
        self._show("stale" if problems else "live", "; ".join(problems))

    def _show(self, state: FeedState, detail: str = "") -> None:
        notes = (*self._notes, *self._warmup.notes.values())
        self.status = replace(self.status, state=state, detail=detail, notes=notes)

    def _warn(self, event: str, **facts: object) -> None:
        log.warning(event, exchange=self._settings.exchange, **facts)
        if event == "retrying":
            self._show("retrying", f"in {facts['seconds']} s, after {facts['reason']}")
