"""A feed of the candles that another paper run has journaled, so that many runs share one exchange connection."""

import threading
import time
from collections.abc import Iterator
from typing import Any

import structlog
from msgspec.structs import replace

from engine.core.feed import Batch, Candle, FeedStatus, FeedStopped, Moment
from engine.data.exchange_settings import ExchangeSettings
from engine.data.symbols import select
from engine.errors import UserError
from engine.live import tapes
from engine.live.addresses import Locator
from engine.live.messages import REPLAY, BarMessage, Market
from engine.market.timeframes import MILLISECOND, format_timeframe, parse_timeframe

from .subscriber import Subscriber

log = structlog.get_logger()

_POLL = 0.1  # seconds
_HISTORY_REACH = 4  # times the bars wanted, since gaps leave fewer in a stretch of time
_BARS_IN_BATCH = 50_000  # while catching up, since each batch recomputes the indicators


class FollowerFeed:
    """Implements `engine.core.feed.Feed`. It follows a live run from now on, and a replay from its first traded bar."""

    def __init__(self, locate: Locator, wanted: ExchangeSettings, stop: threading.Event) -> None:
        self.status = FeedStatus()
        self._subscriber = subscriber = Subscriber(locate, "bar")
        self._stop = stop
        self._unfinished: list[BarMessage] = []
        self._started_at = time.monotonic()
        try:
            while not (subscriber.board and subscriber.board.segment):
                self._check_stop()
                subscriber.listen(_POLL)
            self._leader = subscriber.board.segment
            self.market = _market_within(self._leader.market, wanted)
        except BaseException:
            self.close()
            raise
        self.symbols = self.market.symbols
        self.status = FeedStatus(fee_source=self._leader.fee_source)
        self.timeframe = format_timeframe(self.market.bar_ms * MILLISECOND)
        self._on_time_from = subscriber.latest  # what was journaled before is late

    def now_ms(self) -> int | None:
        board, since = self._subscriber.board, time.monotonic() - self._subscriber.heard_at
        return None if board is None or board.now_ms is None else board.now_ms + int(since * 1000)

    def broker_defaults(self) -> dict[str, object]:
        return {
            key: {symbol: one for symbol, one in value.items() if symbol in self.symbols}
            if isinstance(value, dict)
            else value
            for key, value in self._leader.rules.items()
        }

    def history(self, count: int) -> Batch:
        subscriber, is_replay = self._subscriber, self.market.source == REPLAY
        last_ms = subscriber.board.last_ms if subscriber.board else None
        self._rewind(None if is_replay or last_ms is None else last_ms - _HISTORY_REACH * count * self.market.bar_ms)
        bars: list[BarMessage] = []
        while subscriber.cursor < self._on_time_from and not (is_replay and bars and not bars[-1].warmup):
            self._check_stop()
            bars += self._receive()
        if is_replay:
            return self._batch(self._timestamps([bar for bar in bars if bar.warmup]))
        timestamps = self._timestamps([bar for bar in bars if bar.seq <= self._on_time_from])
        return self._batch(timestamps[max(len(timestamps) - count, 0) :])

    def stream(self, after_ms: int | None) -> Iterator[Batch]:
        subscriber = self._subscriber
        if after_ms is None and self.market.source != REPLAY and subscriber.board:
            after_ms = subscriber.board.last_ms
        self._rewind(after_ms)
        while not self._stop.is_set():
            bars = self._receive()
            while bars and subscriber.cursor < subscriber.latest and len(bars) < _BARS_IN_BATCH:
                if self._stop.is_set() or self.status.state == "stale":
                    break
                bars += self._receive()
            timestamps = self._timestamps([bar for bar in bars if after_ms is None or bar.time_ms > after_ms])
            if timestamps:
                subscriber.after_ms = after_ms = timestamps[-1][0].time_ms
            yield self._batch(timestamps)
            if subscriber.has_ended and subscriber.board and subscriber.board.state == "finished":
                return

    def close(self) -> None:
        self._subscriber.close()

    def _rewind(self, after_ms: int | None) -> None:
        self._unfinished.clear()
        self._subscriber.rewind(after_ms)

    def _receive(self) -> list[BarMessage]:
        subscriber, run = self._subscriber, self._subscriber.run
        messages = subscriber.receive(_POLL)
        board = subscriber.board
        if subscriber.run != run or subscriber.is_silent:
            self._on_time_from = subscriber.latest
        if not (board and board.segment and _offers(board.segment.market, self.market)):
            self._report(FeedStatus("stale", "the run at that address is now on another market"))
            self._rewind(subscriber.after_ms)
            time.sleep(_POLL)
            return []
        if subscriber.is_silent or board.state == "stopped":
            self._report(FeedStatus("stale", "the followed run is not running"))
        elif board.state == "stale" or board.state == "retrying":
            self._report(FeedStatus(board.state, board.detail))
        else:
            self._report(FeedStatus())
        return [message for message in messages if isinstance(message, BarMessage)]

    def _timestamps(self, bars: list[BarMessage]) -> list[list[BarMessage]]:
        """Those that `bars` complete, each later than the one before: a new segment may journal its history again."""
        whole: list[list[BarMessage]] = []
        for bar in bars:
            if self._unfinished and self._unfinished[0].time_ms != bar.time_ms:
                self._unfinished = []  # it was of a journal that is gone
            if bar.symbol in self.symbols and not (whole and bar.time_ms <= whole[-1][0].time_ms):
                self._unfinished.append(bar)
            if bar.last and self._unfinished:
                whole.append(self._unfinished)
                self._unfinished = []
        return whole

    def _batch(self, timestamps: list[list[BarMessage]]) -> Batch:
        if self.market.source == REPLAY:  # whose bars may have any columns
            return tapes.of_messages([bar for bars in timestamps for bar in bars], self.market)
        return [Moment(bars[0].time_ms, tuple(map(_candle, bars)), self._is_late(bars[-1])) for bars in timestamps]

    def _is_late(self, bar: BarMessage) -> bool:
        board = self._subscriber.board
        is_overtaken = bool(board and board.last_ms is not None and board.last_ms > bar.time_ms)
        return bar.late or bar.warmup or is_overtaken or bar.seq <= self._on_time_from

    def _report(self, status: FeedStatus) -> None:
        if status.state != self.status.state and status.state != "retrying":
            if status.state == "stale":
                log.warning("stale data", detail=status.detail)
            else:
                log.info("data is fresh again")
        self.status = replace(self.status, state=status.state, detail=status.detail)

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise FeedStopped
        if self._subscriber.is_silent and time.monotonic() - self._started_at > 3:
            self._report(FeedStatus("stale", "waiting for the followed run to answer"))


def _candle(bar: BarMessage) -> Candle:
    perpetual: dict[str, Any] = bar.extra or {}
    return Candle(bar.symbol, bar.time_ms, bar.open, bar.high, bar.low, bar.close, bar.volume, **perpetual)


def _market_within(offered: Market, wanted: ExchangeSettings) -> Market:
    """The part of the followed run's market that the config asks for; what it leaves open is taken as offered."""
    other_exchange = wanted.exchange and offered.source not in (wanted.exchange.lower(), REPLAY)
    other_length = wanted.timeframe and parse_timeframe(wanted.timeframe) != offered.bar_ms * MILLISECOND
    if other_exchange or other_length:
        asked = " ".join(filter(None, [wanted.exchange, wanted.timeframe]))
        raise UserError(f"the followed run is on {offered}, but this one asks for {asked}; make the two agree")
    symbols = select(offered.symbols, wanted.symbols, "the followed run", stated=offered.symbols)
    columns = {symbol: own for symbol, own in offered.columns.items() if symbol in symbols}
    return replace(offered, symbols=tuple(symbols), columns=columns, watch=())


def _offers(offered: Market, market: Market) -> bool:
    return (offered.source, offered.bar_ms) == (market.source, market.bar_ms) and {*market.symbols} <= {
        *offered.symbols
    }
