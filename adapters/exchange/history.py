"""A range of history: from the cache where it is there, and from the exchange where it is not."""

import contextlib
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from engine.data.exchange_settings import ExchangeSettings
from engine.errors import UserError

from .cache import DamagedFile, Shelf, Span
from .grid import Grid, show_time
from .progress import Progress
from .rules import Rules

if TYPE_CHECKING:
    from .client import Client

_FOR_EVER_MS = 2**62


def read_history(settings: ExchangeSettings) -> tuple[dict[str, pd.DataFrame], dict[str, Rules]]:
    settings.require("exchange", "symbols", "timeframe", "start")
    wanted = Span(settings.start_ms or 0, _FOR_EVER_MS if settings.end_ms is None else settings.end_ms)
    frames, rules = {}, {}
    with contextlib.closing(_Fetcher(settings)) as fetcher:
        for symbol in settings.symbols:
            try:
                frames[symbol], rules[symbol] = _read_symbol(fetcher, symbol, wanted)
            except DamagedFile:
                frames[symbol], rules[symbol] = _read_symbol(fetcher, symbol, wanted)
    return frames, rules


class _Fetcher:
    """Fills a shelf's holes. It imports ccxt and connects only when there is one."""

    def __init__(self, settings: ExchangeSettings) -> None:
        self.settings = settings
        self.progress = Progress()
        self._client: Client | None = None

    def fill(self, shelf: Shelf, symbol: str, holes: list[Span]) -> tuple[Rules, int]:
        """The symbol's current rules, and the number of candles fetched."""
        from .client import Client, ExchangeDown

        client = self._client = self._client or Client(self.settings, self.progress.warn)
        try:
            rules = client.retrying(client.rules)[symbol]
            shelf.save_rules(rules)
            return rules, self._fetch(client, shelf, symbol, holes)
        except ExchangeDown as error:
            left = shelf.missing(Span(holes[0].start_ms, holes[-1].end_ms)) if holes else []
            if left and left[0].start_ms > (self.settings.start_ms or 0):
                cached = show_time(left[0].start_ms)
                raise UserError(f'{error}. {symbol} is cached up to {cached}: end = "{cached}" works offline') from None
            raise

    def _fetch(self, client: "Client", shelf: Shelf, symbol: str, holes: list[Span]) -> int:
        now = client.retrying(client.now_ms)
        total_ms = sum(max(0, min(hole.end_ms, now) - hole.start_ms) for hole in holes)
        fetched = 0
        with self.progress.bar(f"{symbol} {self.settings.timeframe}", total_ms) as advance:
            for cursor, end in holes:
                for page in client.pages(symbol, cursor, end, now):
                    shelf.add(Span(cursor, page.through_ms), page.rows)
                    fetched += len(page.rows)
                    advance(page.through_ms - cursor, fetched)
                    cursor = page.through_ms
        return fetched

    def close(self) -> None:
        if self._client:
            self._client.close()


def _read_symbol(fetcher: _Fetcher, symbol: str, wanted: Span) -> tuple[pd.DataFrame, Rules]:
    settings = fetcher.settings
    shelf = Shelf(settings, symbol)
    with shelf.locked(on_wait=lambda: fetcher.progress.warn("waiting for another download", symbol=symbol)):
        rules, fetched = shelf.rules(), 0
        holes = shelf.missing(wanted)
        if holes or rules is None:
            rules, fetched = fetcher.fill(shelf, symbol, holes)
        shelf.merge()
        table, path = shelf.read(wanted)
    if not len(table):
        until = "on" if settings.end_ms is None else f"to {show_time(settings.end_ms)}"
        raise UserError(
            f"{settings.exchange} has no finished {symbol} {settings.timeframe} candles from "
            f"{show_time(wanted.start_ms)} {until}; it may keep only recent ones, so try other start and end dates"
        )
    times = table["time"].to_numpy()
    frame: pd.DataFrame = table.drop_columns("time").to_pandas()
    frame.index = pd.DatetimeIndex(times.astype("datetime64[us]"), name="time").tz_localize("UTC")
    notes = _notes(settings, symbol, times.view(np.int64))
    frame.attrs = {"symbol": symbol, "notes": notes, "fetched": fetched, "file": str(path)}
    return frame, rules


def _notes(settings: ExchangeSettings, symbol: str, times: "np.typing.NDArray[np.int64]") -> list[str]:
    grid = Grid(str(settings.timeframe))
    first, end = int(times[0]), grid.close_of(int(times[-1]))
    less = f"{settings.exchange} has less history than asked for: {symbol}"
    notes = []
    if settings.start_ms is not None and grid.shift(first, -1) >= settings.start_ms:
        notes.append(f"{less} starts at {show_time(first)}, not {show_time(settings.start_ms)}.")
    if settings.end_ms is not None and end < settings.end_ms:
        notes.append(f"{less} ends at {show_time(end)}, not {show_time(settings.end_ms)}.")
    absent = np.maximum(np.rint(np.diff(times) / grid.length_ms).astype(np.int64) - 1, 0)
    if absent.any():
        longest = int(absent.argmax())
        notes.append(
            f"{symbol} lacks {absent.sum():,} of its candles (gaps: {np.count_nonzero(absent):,}); the longest gap "
            f"is {absent[longest]:,} from {show_time(grid.close_of(int(times[longest])))}."
        )
    return notes
