"""A range of history: from the cache where it is there, and from the exchange where it is not."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import starmap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from engine import terminal
from engine.data.exchange_settings import ExchangeSettings
from engine.data.funding import add_funding
from engine.errors import UserError
from engine.market.series import time_index
from engine.market.timeframes import MILLISECOND

from .cache import CachedSeries, DamagedFile, Manifest, SymbolCache, times_ms
from .markets import check_supported, is_perpetual
from .timeframe import DAY_MS, Span, Timeframe, show_time

if TYPE_CHECKING:
    from .candles import Page
    from .client import Client

_FOR_EVER_MS = 2**62


def read_history(settings: ExchangeSettings) -> dict[str, pd.DataFrame]:
    settings.require("exchange", "symbols", "timeframe", "start")
    check_supported(str(settings.exchange), settings.symbols)
    frames = {}
    with closing(_Downloader(settings)) as downloader:
        for symbol in settings.symbols:
            try:
                frames[symbol] = downloader.bars(symbol)
            except DamagedFile:
                frames[symbol] = downloader.bars(symbol)
    return frames


class _Downloader:
    """It imports ccxt and connects only when the cache lacks something."""

    def __init__(self, settings: ExchangeSettings) -> None:
        self._settings = settings
        self._exchange = str(settings.exchange)
        self._timeframe = Timeframe(str(settings.timeframe))
        self._wanted = Span(settings.start_ms or 0, _FOR_EVER_MS if settings.end_ms is None else settings.end_ms)
        self._caches = {symbol: SymbolCache(settings, symbol) for symbol in settings.symbols}
        self._client: Client | None = None
        self._is_online: bool | None = None

    def bars(self, symbol: str) -> pd.DataFrame:
        cache = self._caches[symbol]
        with _locked(cache.candles, symbol):
            manifest, fetched = self._update_candles(symbol, cache)
            table, path = cache.candles.read(self._wanted)
        if not (len(table) and manifest.market):
            until = "on" if self._settings.end_ms is None else f"to {show_time(self._wanted.end_ms)}"
            why = "it is delisted" if manifest.market and manifest.market.delisted else "it may keep only recent ones"
            raise UserError(
                f"{self._exchange} has no finished {symbol} {self._timeframe.text} candles from "
                f"{show_time(self._wanted.start_ms)} {until}; {why}, so try other start and end dates"
            )
        opens, frame, stated = times_ms(table), _frame(table), manifest.market
        self._timeframe.check_spacing(opens, self._exchange)
        market = stated.with_tick_of(frame[["open", "high", "low", "close"]]) if stated.lacks_tick else stated
        notes = [*market.notes(self._exchange, symbol, stated), *self._range_notes(symbol, opens)]
        if any(map(self._wanted.overlaps, manifest.doubtful)):
            notes.append(f"An earlier version may have skipped {symbol}'s missing candles; run online to ask again.")
        frame.attrs = {"symbol": symbol, "notes": notes, "fetched": fetched, "file": str(path)}
        frame.attrs |= {"rules": market.rules, "fee_source": market.fee_source}
        if is_perpetual(symbol):
            span = Span(int(opens[0]), int(opens[-1]) + 1)
            marks = self._marks(symbol, cache.marks, span) if market.has_marks else None
            frame = add_funding(frame, self._funding_rates(symbol, cache.funding, span), marks)
        return frame

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _connect(self, symbol: str, is_needed: bool) -> "Client | None":
        """The client, if the exchange lists the symbol. Where the cache will do, one failed request means offline."""
        if self._is_online is False and not is_needed:
            return None
        from .client import Client
        from .connection import Unavailable

        client = self._client = self._client or Client(self._settings, _warn)
        try:
            markets = client.connection.retrying(client.markets) if is_needed else client.markets()
        except (Unavailable, UserError):
            if is_needed:
                raise
            self._is_online = False
            return None
        self._is_online = True
        # A symbol that has been cached is no typing mistake, but a market that has since been removed.
        client.check_listed(name for name, cache in self._caches.items() if not cache.manifest_path.exists())
        return client if symbol in markets else None

    def _update_candles(self, symbol: str, cache: SymbolCache) -> tuple[Manifest, int]:
        """The manifest afterwards, and the number of candles that were new."""
        manifest, holes = cache.manifest(), cache.candles.missing(self._wanted)
        doubtful = list(filter(self._wanted.overlaps, manifest.doubtful))
        if not (holes or doubtful or manifest.is_outdated):
            return manifest, 0
        with self._naming_what_is_cached(symbol, cache.candles):
            client = self._connect(symbol, is_needed=bool(holes) or not manifest.market)
            if not client:
                if self._is_online and manifest.market:
                    cache.save(manifest := Manifest(market=replace(manifest.market, delisted=True)))
                return manifest, 0
            cache.save(manifest := Manifest(market=client.markets()[symbol], doubtful=manifest.doubtful))
            fetched = 0
            if doubtful:
                pages = self._pages(client, symbol, doubtful, "rechecked")
                fetched += cache.candles.insert([row for _, page in pages for row in page.rows])
                left = tuple(span for span in manifest.doubtful if span not in doubtful)
                cache.save(manifest := replace(manifest, doubtful=left))
            for span, page in self._pages(client, symbol, holes, "candles"):
                cache.candles.add(span, page.rows)
                fetched += len(page.rows)
        return manifest, fetched

    def _marks(self, symbol: str, series: CachedSeries, bars: Span) -> "pd.Series[float]":
        def fetch(client: "Client", holes: list[Span]) -> None:
            for span, page in self._pages(client, symbol, holes, "mark prices", marks=True):
                series.add(span, page.rows)

        return self._beside_bars(symbol, series, bars, bars, fetch)

    def _funding_rates(self, symbol: str, series: CachedSeries, bars: Span) -> "pd.Series[float]":
        def fetch(client: "Client", holes: list[Span]) -> None:
            now_ms = client.connection.retrying(client.now_ms)
            for hole in holes:
                rates = client.funding_rates(symbol, Span(hole.start_ms, min(hole.end_ms, now_ms + 1)))
                # Within the last day, a rate after the last one published may still come.
                end_ms = min(hole.end_ms, max(now_ms - DAY_MS, rates[-1][0] + 1 if rates else 0))
                if end_ms > hole.start_ms:
                    series.add(Span(hole.start_ms, end_ms), rates)

        # The rates of a day on either side show the interval, and so whether any is missing.
        wanted = Span(self._timeframe.shift(bars.start_ms, -1) - DAY_MS, bars.end_ms + DAY_MS)
        return self._beside_bars(symbol, series, wanted, bars, fetch)

    def _beside_bars(
        self, symbol: str, series: CachedSeries, wanted: Span, bars: Span, fetch: Callable[["Client", list[Span]], None]
    ) -> "pd.Series[float]":
        """Its last day may have been unfinished when the bars were cached, so that day alone needs no network."""
        with _locked(series, symbol):
            holes = series.missing(wanted)
            if holes and (client := self._connect(symbol, is_needed=holes[0].start_ms < bars.end_ms - DAY_MS - 1)):
                fetch(client, holes)
            return _frame(series.read(wanted)[0]).iloc[:, 0]

    def _pages(
        self, client: "Client", symbol: str, spans: list[Span], unit: str, marks: bool = False
    ) -> Iterator[tuple[Span, "Page"]]:
        """Each page with the span that it settles, under a progress bar."""
        now_ms = client.connection.retrying(client.now_ms)
        closed_ms = self._timeframe.shift(now_ms, -1) + 1

        def slots(start_ms: int, end_ms: int) -> int:
            return max(0, math.ceil((min(end_ms, closed_ms) - start_ms) / self._timeframe.length_ms))

        total, done, received = sum(starmap(slots, spans)), 0, 0
        with terminal.progress(f"{symbol} {self._timeframe.text}", total, unit, shown=total > 0) as advance:
            for start_ms, end_ms in spans:
                cursor = start_ms
                for page in client.pages(symbol, Span(start_ms, end_ms), now_ms, marks):
                    yield Span(cursor, page.through_ms), page
                    step = slots(start_ms, page.through_ms) - slots(start_ms, cursor)
                    cursor, done, received = page.through_ms, done + step, received + len(page.rows)
                    advance(step)
            advance(total - done, f"({received:,} exist)" * (received < total))

    @contextmanager
    def _naming_what_is_cached(self, symbol: str, candles: CachedSeries) -> Iterator[None]:
        from .connection import ExchangeDown

        try:
            yield
        except ExchangeDown as error:
            left = candles.missing(self._wanted)
            if left and left[0].start_ms > self._wanted.start_ms:
                cached = show_time(left[0].start_ms)
                raise UserError(f'{error}. {symbol} is cached up to {cached}: end = "{cached}" works offline') from None
            raise

    def _range_notes(self, symbol: str, opens: NDArray[np.int64]) -> Iterator[str]:
        timeframe, (start_ms, end_ms) = self._timeframe, self._wanted
        first, end = int(opens[0]), timeframe.close_of(int(opens[-1]))
        less = f"{self._exchange} has less history than asked for: {symbol}"
        if timeframe.shift(first, -1) >= start_ms:
            yield f"{less} starts at {show_time(first)}, not {show_time(start_ms)}."
        if end < end_ms < _FOR_EVER_MS:
            yield f"{less} ends at {show_time(end)}, not {show_time(end_ms)}."
        absent = np.maximum(np.rint(np.diff(opens) / timeframe.length_ms).astype(np.int64) - 1, 0)
        if absent.any():
            longest = int(absent.argmax())
            yield (
                f"{symbol} lacks {absent.sum():,} of its candles (gaps: {np.count_nonzero(absent):,}); the longest gap "
                f"is {absent[longest]:,} from {show_time(timeframe.close_of(int(opens[longest])))}."
            )


def _frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.drop_columns("time").to_pandas()
    return frame.set_axis(time_index(times_ms(table) * MILLISECOND))


def _locked(series: CachedSeries, symbol: str) -> AbstractContextManager[None]:
    return series.locked(on_wait=lambda: _warn("waiting for another download", symbol=symbol))


def _warn(event: str, **facts: object) -> None:
    terminal.warn(" ".join([event, *(f"{key}={value}" for key, value in facts.items())]))
