"""Keeps the finished, sound candles of one reply."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from engine.data.validation import WIDEN_LIMIT

from .connection import Unavailable
from .grid import Grid, show_time

Row = tuple[int, float, float, float, float, float]  # when it opened, then open, high, low, close and volume

_SIGHTINGS_UNTIL_DROPPED = 8  # by then an impossible candle is the exchange's record, and not a garbled reply


class Reply(NamedTuple):
    rows: list[Row]
    last_finished_ms: int | None  # counting a candle that was dropped


class Sieve:
    def __init__(self, grid: Grid, grace: float, warn: Callable[..., None]) -> None:
        self._grid = grid
        self._grace_ms = grace * 1000
        self._warn = warn
        self._sightings: Counter[tuple[str, int]] = Counter()

    def sift(self, symbol: str, raw: list[list[Any]], now_ms: int) -> Reply | None:
        """None for an empty reply. Raises `Unavailable` for one that should be asked for again."""
        if not raw:
            return None
        newest = max(row[0] for row in raw)
        finished = [row for row in raw if self._is_finished(row[0], newest, now_ms)]
        by_time: dict[int, Row] = {}
        impossible: dict[int, list[Any]] = {}
        for values in finished:
            row = _sound(values)
            if row is None:
                impossible[values[0]] = values
            elif row[0] not in by_time or row[5] > by_time[row[0]][5]:  # of two versions, the fuller has more volume
                by_time[row[0]] = row
        self._doubt(symbol, impossible)
        last_finished = max((row[0] for row in finished), default=None)
        return Reply(sorted(by_time.values()), last_finished)

    def _is_finished(self, open_ms: int, newest_ms: int, now_ms: int) -> bool:
        # No row says whether it is finished, and an exchange may go on adding trades just after the close.
        return self._grid.close_of(open_ms) + (0 if open_ms < newest_ms else self._grace_ms) <= now_ms

    def _doubt(self, symbol: str, impossible: dict[int, list[Any]]) -> None:
        """Have impossible candles asked for again, until it is plain that they will not change."""
        self._sightings.update((symbol, time_ms) for time_ms in impossible)
        for time_ms, values in impossible.items():
            if self._sightings[symbol, time_ms] == _SIGHTINGS_UNTIL_DROPPED:
                self._warn("impossible candle left out", symbol=symbol, time=show_time(time_ms), values=values[1:6])
        for time_ms, values in impossible.items():
            if self._sightings[symbol, time_ms] < _SIGHTINGS_UNTIL_DROPPED:
                raise Unavailable(f"an impossible {symbol} candle at {show_time(time_ms)}: {values[1:6]}")


def _sound(values: list[Any]) -> Row | None:
    """The row, widened if its range just misses its open or close; None if it cannot be a candle."""
    try:
        open_, high, low, close, volume = map(float, values[1:6])
    except (TypeError, ValueError):
        return None
    top, bottom = max(open_, high, close), min(open_, low, close)
    if not (math.isfinite(open_ + high + low + close + volume) and bottom > 0 and low <= high and volume >= 0):
        return None
    if top > high * (1 + WIDEN_LIMIT) or bottom < low * (1 - WIDEN_LIMIT):
        return None
    return int(values[0]), open_, top, bottom, close, volume
