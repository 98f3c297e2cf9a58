"""Polls the exchange just after each close, for ever. It blocks, so the feed runs it on a thread of its own."""

import time
from collections import defaultdict
from collections.abc import Iterator

import structlog

from engine.core.feed import Candle, FeedStatus, Moment
from engine.data.exchange_settings import ExchangeSettings

from .assembler import Assembler
from .client import Client
from .clock import Clock
from .connection import Unavailable
from .grid import show_time
from .rules import Rules

log = structlog.get_logger()

_AFTER_CLOSE = 0.05  # seconds
_QUICKEST_POLL = 0.2
_SLOWEST_POLL = 5.0
_STOPPED_CLOCK = 60.0
_FAILING_PATIENCES = 3  # a symbol whose own requests fail holds up the others this many times longer than a silent one


class Poller:
    def __init__(self, settings: ExchangeSettings) -> None:
        self.client = Client(settings, self._warn, expect_outages=True)
        self.clock = Clock()
        self.status = FeedStatus()
        self._settings = settings
        self._grid = self.client.grid
        self._failing_since: dict[str, float] = {}
        self._problems: list[str] = []

    def rules(self) -> dict[str, Rules]:
        rules = self.client.retrying(self.client.rules)
        self.status = FeedStatus()
        return rules

    def history(self, count: int) -> list[Moment]:
        self.rules()
        now = self.client.retrying(self._sample_clock)
        found: defaultdict[int, list[Candle]] = defaultdict(list)
        until = now
        for reach in (1, 4, 16):  # gaps may leave too few candles in the first stretch
            since = self._grid.shift(now, -reach * (count + 2))
            for symbol in self._settings.symbols:
                for page in self.client.pages(symbol, since, until, now):
                    for row in page.rows:
                        found[row[0]].append(Candle(symbol, *row))
            until = since
            # The stream waits for a recent timestamp that lacks a symbol, so leave those to it.
            while found and len(found[newest := max(found)]) < len(self._settings.symbols):
                if self._grid.close_of(newest) + max(self._settings.patience, self._settings.grace) * 1000 < now:
                    break
                del found[newest]
            if len(found) >= count:
                break
        self.status = FeedStatus()
        return [Moment(time_ms, tuple(found[time_ms])) for time_ms in sorted(found)[max(0, len(found) - count) :]]

    def stream(self, after_ms: int | None) -> Iterator[list[Moment]]:
        assembler: Assembler | None = None
        failures = 0
        due_ms = 0  # when the next candle closes
        overdue_since = next_poll = time.monotonic()
        while True:
            try:
                if assembler is None:
                    self.client.rules()
                now = self._sample_clock()
                if assembler is None:
                    start = self._grid.shift(now, -1) if after_ms is None else after_ms
                    assembler = Assembler(self._settings, self._grid, start, now)
                if now < due_ms:
                    overdue_since = next_poll = time.monotonic()
                elif time.monotonic() >= next_poll or self.clock.is_unsteady:
                    self._poll(assembler, now)
                    if moments := assembler.release(now):
                        overdue_since = time.monotonic()
                        yield moments
                    due_ms = self._due_ms(assembler)
                    waited = time.monotonic() - overdue_since
                    next_poll = time.monotonic() + min(max(waited / 4, _QUICKEST_POLL), _SLOWEST_POLL)
            except Unavailable as fault:
                failures += 1
                self.client.back_off(failures, fault)
                continue
            if failures:
                log.info("exchange answers again", failures=failures)
                failures = 0
            self._report_staleness(assembler, now)
            until_due = (due_ms - (self.clock.estimate_ms() or now)) / 1000
            pause = max(until_due, 0) + _AFTER_CLOSE if now < due_ms else next_poll - time.monotonic()
            self.client.connection.wait(min(pause, self.clock.longest_sleep))

    def _sample_clock(self) -> int:
        now = self.client.now_ms()
        self.clock.record(now)
        return now

    def _due_ms(self, assembler: Assembler) -> int:
        """When the next poll is worth making: at once if a timestamp is waiting, or no candle has shown the grid."""
        newest = max(assembler.newest.values(), default=None)
        return 0 if newest is None or newest > assembler.committed_ms else self._grid.shift(newest, 2)

    def _poll(self, assembler: Assembler, now: int) -> None:
        """Bring every symbol up to `now`. Raises `Unavailable` unless those that fail are past waiting for."""
        faults: dict[str, Unavailable] = {}
        for symbol in self._settings.symbols:
            try:
                for page in self.client.pages(symbol, assembler.since_ms(symbol), now, now, retry=False):
                    assembler.add(Candle(symbol, *row) for row in page.rows)
            except Unavailable as fault:
                faults[symbol] = fault
                if self.client.connection.quiet_for:
                    self._failing_since = {}
                    raise
        is_outage = len(faults) == len(self._settings.symbols)
        here = time.monotonic()
        self._failing_since = {} if is_outage else {symbol: self._failing_since.get(symbol, here) for symbol in faults}
        for symbol, reason in faults.items():
            if is_outage or here - self._failing_since[symbol] < _FAILING_PATIENCES * self._settings.patience:
                raise reason

    def _report_staleness(self, assembler: Assembler, now: int) -> None:
        overdue = [
            symbol
            for symbol in self._settings.symbols
            if now >= self._grid.shift(assembler.newest.get(symbol, assembler.committed_ms), 2) + assembler.patience_ms
            or symbol in self._failing_since
        ]
        problems = [f"no new candle for {', '.join(overdue)}"] if overdue else []
        if self.clock.still_for > _STOPPED_CLOCK:
            problems.append("the exchange's clock stands still")
        if now < assembler.committed_ms:
            problems.append(f"the exchange's clock is behind the last bar, of {show_time(assembler.committed_ms)}")
        if problems and problems != self._problems:
            log.warning("stale data", detail="; ".join(problems), exchange_time=show_time(now))
        elif self._problems and not problems:
            log.info("data is fresh again", exchange_time=show_time(now))
        self._problems = problems
        self.status = FeedStatus("stale", "; ".join(problems)) if problems else FeedStatus()

    def _warn(self, event: str, **facts: object) -> None:
        log.warning(event, exchange=self._settings.exchange, **facts)
        if event == "retrying":
            self.status = FeedStatus("retrying", f"in {facts['seconds']} s, after {facts['reason']}")
