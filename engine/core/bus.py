"""The bar bus: routes a tape's bars to the strategy, on its own timeframe, and tells the broker's step at each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from engine.kernel.state import Position
from engine.market.resample import Aggregator
from engine.market.series import Bar, BarSeries
from engine.market.splits import split_rows
from engine.market.tape import Tape
from engine.market.timeframes import parse_timeframe

# Several symbols' bars are made in blocks, of at least this many bars and this many moments.
_BLOCK_BARS, _BLOCK_MOMENTS = 16_384, 128
_NO_BAR = Bar("", datetime.fromtimestamp(0, UTC), 0.0, 0.0, 0.0, 0.0, 0.0)


@dataclass(slots=True)
class Cursor:
    """How far the strategy has come in one symbol's bars."""

    slot: int
    symbol: str
    position: Position
    series: BarSeries  # restated for the splits so far
    row: int
    bar: Bar = _NO_BAR


class Focus:
    """The cursors, and which symbol the strategy is being told about."""

    __slots__ = ("calls_on_bars", "cursor", "cursors", "next_moment", "warmup")

    next_moment: Callable[[], Sequence[Cursor]]

    def __init__(self, cursors: list[Cursor]) -> None:
        self.cursors, self.cursor = cursors, cursors[0]
        self.warmup, self.calls_on_bars = 0, False

    def bars(self, cursors: Sequence[Cursor]) -> dict[str, Bar]:
        """For `on_bars`, which speaks of the first of them."""
        warm = [cursor for cursor in cursors if cursor.row >= self.warmup]
        self.cursor = warm[0] if warm else self.cursor
        return {cursor.symbol: cursor.bar for cursor in warm}


class BarBus:
    """`shown` is the tape of the strategy's bars. A moment is a timestamp's place on that, as a step is on `tape`."""

    def __init__(self, tape: Tape, timeframe: str | None) -> None:
        self.tape = tape
        length = parse_timeframe(timeframe) if timeframe else tape.bar_length
        self.aggregator = Aggregator(tape, length) if length != tape.bar_length else None
        self.shown = self.aggregator.finished if self.aggregator else tape

    def update(self) -> None:
        """Take in what the tape has gained."""
        if self.aggregator:
            self.aggregator.update()

    def deliveries(self, times: NDArray[np.int64]) -> NDArray[np.intp]:
        """When the shown bars of these times are delivered: twice the step of their last bar, plus 1 if they are late.

        A period is late if that bar does not complete it, because the market shut or bars are missing. It then waits
        until the next timestamp proves that it is over, and comes just before that one is matched.
        """
        if not self.aggregator:
            return 2 * self.tape.times.searchsorted(times)
        last_steps, prompt = self.aggregator.last_steps(times)
        return 2 * last_steps + ~prompt

    def moments_before(self, step: int) -> int:
        """How many moments are over when the timestamps before `step` are."""
        return int(self.deliveries(self.shown.times).searchsorted(2 * step - 1)) if self.aggregator else step

    def first_traded_row(self, slot: int, step: int) -> int:
        """The first of a symbol's bars that the strategy is called on, in a run that starts at `step`."""
        if not step:
            return 0
        series, time = self.shown.series[slot], self.tape.times[step : step + 1]
        if not len(time):
            return len(series)
        return series.rows_before(self.aggregator.period_of(time)[0] if self.aggregator else time[0])

    def decision_steps(self, slot: int, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """The steps after which the strategy gets these of a symbol's bars."""
        series = self.shown.series[slot]
        if not self.aggregator and len(series) == len(self.tape):
            return rows
        return self.deliveries(series.times[rows]) // 2

    def splits_through(self, slot: int, step: int) -> tuple[int, float]:
        """Of the splits whose bars are delivered by `step`: the last one's row or -1, and their ratios' product."""
        columns = self.shown.series[slot].columns()
        if "split_ratio" not in columns:
            return -1, 1.0
        rows = split_rows(columns)
        rows = rows[self.decision_steps(slot, rows) <= step]
        return int(rows.max(initial=-1)), float(columns["split_ratio"][rows].prod())

    def route(self, cursors: list[Cursor], moment: int) -> Callable[[], Sequence[Cursor]]:
        """Each call moves the cursors of the symbols that have a bar at a moment, from this one on, and gives those."""
        if len(cursors) > 1:
            return self._route_several(cursors, moment).__next__
        cursor = cursors[0]
        bars = self.shown.series[0].bars(cursor.row + 1)

        def next_moment() -> Sequence[Cursor]:  # Python enters a function sooner than it resumes a generator
            cursor.bar = next(bars)
            cursor.row += 1
            return cursors

        return next_moment

    def _route_several(self, cursors: list[Cursor], moment: int) -> Iterator[Sequence[Cursor]]:
        span = max(_BLOCK_BARS // len(cursors), _BLOCK_MOMENTS)
        for first in range(moment, len(self.shown), span):
            counts, slots, bars = self.shown.bars(first, first + span)
            in_turn = list(map(cursors.__getitem__, slots))
            for start, end in pairwise(accumulate(counts, initial=0)):
                moved = in_turn[start:end]
                for cursor in moved:
                    cursor.bar = next(bars)
                    cursor.row += 1
                yield moved
