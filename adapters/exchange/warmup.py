"""The latest candles before a live run starts, paged back as far as is asked, or as the exchange has."""

import numpy as np
from msgspec.structs import replace

from engine.core.feed import Candle, Moment
from engine.data.exchange_settings import ExchangeSettings

from .client import Client
from .funding import Funding
from .markets import is_perpetual
from .timeframe import Span, show_time

_SHORTEST_STRETCH, _LONGEST_STRETCH = 200, 10_000  # candles to ask for at a time
_OVERLAP = 10
_LONGEST_GAP = 5000  # this many candles of nothing are taken for the time before the listing


class Warmup:
    """It keeps what it has fetched, so that asking for more costs only the difference."""

    def __init__(self, client: Client, settings: ExchangeSettings) -> None:
        self.notes: dict[str, str] = {}  # by symbol
        self._client = client
        self._settings = settings
        self._timeframe = client.timeframe
        self._found: dict[int, dict[str, Candle]] = {}
        self._since_ms: int | None = None

    def latest(self, count: int, now_ms: int) -> list[Moment]:
        if self._since_ms is None:
            self._since_ms = now_ms
        elif self._found:  # time has passed, and a slow symbol may have caught up
            self._fetch(Span(self._timeframe.shift(max(self._found), -_OVERLAP), now_ms), now_ms)
        wanted = count
        while True:
            self._reach_back(wanted, now_ms)
            moments, held_back = self._moments(now_ms)
            if len(moments) >= count or count + held_back <= wanted:
                return moments[max(0, len(moments) - count) :]
            wanted = count + held_back

    def _reach_back(self, count: int, now_ms: int) -> None:
        while len(self._found) < count and self._since_ms:
            empty = (min(self._found, default=now_ms) - self._since_ms) // self._timeframe.length_ms
            if empty >= _LONGEST_GAP:
                return
            stretch = min(max(count - len(self._found) + 3, 4 * empty, _SHORTEST_STRETCH), _LONGEST_STRETCH)
            since_ms = max(self._timeframe.shift(self._since_ms, -stretch), 0)
            self._fetch(Span(since_ms, self._since_ms), now_ms)
            self._since_ms = since_ms

    def _fetch(self, wanted: Span, now_ms: int) -> None:
        for symbol in self._client.markets():
            for candle in self._client.candles(symbol, wanted, now_ms):
                self._found.setdefault(candle.time_ms, {})[symbol] = candle

    def _moments(self, now_ms: int) -> tuple[list[Moment], int]:
        """The complete timestamps, and how many later ones are left to the stream, which waits for what they lack."""
        symbols, times = self._settings.symbols, sorted(self._found)
        rows = [dict(self._found[time_ms]) for time_ms in times]
        end = len(rows)
        while end and len(rows[end - 1]) < len(symbols):
            if self._timeframe.close_of(times[end - 1]) + self._settings.patience_ms < now_ms:
                break
            end -= 1
        for symbol in filter(is_perpetual, symbols):
            end = min(end, self._add_funding(symbol, rows, now_ms))
        moments = [
            Moment(time_ms, tuple(row[symbol] for symbol in symbols if symbol in row))
            for time_ms, row in zip(times[:end], rows, strict=False)
            if row
        ]
        return moments, len(rows) - end

    def _add_funding(self, symbol: str, rows: list[dict[str, Candle]], now_ms: int) -> int:
        """Keep the symbol's last unbroken run of candles whose funding is known. Gives the rows that need not wait."""
        if not (places := [place for place, row in enumerate(rows) if symbol in row]):
            return len(rows)
        candles = [rows[place].pop(symbol) for place in places]
        funding = Funding(self._client, symbol, self._timeframe.shift(candles[0].time_ms, -1))
        amounts = funding.amounts([candle.time_ms for candle in candles], now_ms)
        end = int(np.flatnonzero(~np.isnan(amounts)).max(initial=-1)) + 1
        start = int(np.flatnonzero(np.isnan(amounts[:end])).max(initial=-1)) + 1
        for index in range(start, end):
            rows[places[index]][symbol] = replace(candles[index], funding=float(amounts[index]))
        if start or not end:
            since = show_time(candles[start if end else -1].time_ms)
            self.notes[symbol] = f"{symbol} has no warm-up bars before {since}, because their funding is unknown."
        is_waiting = 0 < end < len(places) and not self._client.markets()[symbol].delisted
        return places[end] if is_waiting else len(rows)
