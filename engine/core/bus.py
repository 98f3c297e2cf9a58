"""The bar bus: routes a tape's bars to the strategy, on its own timeframe, and tells the broker's step at each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice, repeat
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from engine.kernel.state import Position
from engine.market.resample import Aggregator
from engine.market.series import Bar, BarSeries
from engine.market.tape import Tape
from engine.market.timeframes import parse_timeframe

T = TypeVar("T")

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
    coming: Iterator[Bar] = field(default_factory=lambda: iter(()))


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

    def deliveries(self, times: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """The step after which the shown bars of these times are delivered, and whether that step completes them.

        If it does not, because the market shut or bars are missing, they wait until the next timestamp proves it.
        """
        if self.aggregator:
            return self.aggregator.last_steps(times)
        return self.tape.times.searchsorted(times), np.ones(len(times), np.bool_)

    def moments_before(self, step: int) -> int:
        """How many moments are over when the timestamps before `step` are."""
        if not self.aggregator:
            return step
        last_steps, prompt = self.deliveries(self.shown.times)
        return int(np.count_nonzero(last_steps + ~prompt < step))

    def first_traded_row(self, slot: int, step: int) -> int:
        """The first of a symbol's bars that the strategy is called on, in a run that starts at `step`."""
        series, time = self.shown.series[slot], self.tape.times[step : step + 1]
        if not len(time):
            return len(series)
        return series.rows_before(self.aggregator.period_of(time)[0] if self.aggregator else time[0])

    def decision_steps(self, slot: int, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """The steps after which the strategy gets these of a symbol's bars."""
        series = self.shown.series[slot]
        if not self.aggregator and len(series) == len(self.tape):
            return rows
        return self.deliveries(series.times[rows])[0]

    def route(self, cursors: list[Cursor], moment: int) -> Iterator[tuple[Cursor, ...]]:
        """Queue each cursor's bars, and give those that have one at each moment from this one on."""
        for cursor in cursors:
            cursor.coming = self.shown.series[cursor.slot].bars(cursor.row + 1)
        return _by_step(cursors, self.shown, moment)


def _by_step(items: list[T], tape: Tape, first: int) -> Iterator[tuple[T, ...]]:
    """For each step from `first`, those of the symbols' `items` whose symbol has a bar there."""
    times = [series.times[row:] for series, row in zip(tape.series, tape.rows_before(first), strict=True)]
    count = len(tape) - first
    if all(len(own) == count for own in times):
        return repeat(tuple(items), count)
    steps = tape.times.searchsorted(np.concatenate(times))
    slots = np.repeat(np.arange(len(items)), [len(own) for own in times])[np.argsort(steps, kind="stable")]
    merged = map(items.__getitem__, slots.data)
    return (tuple(islice(merged, size)) for size in np.bincount(steps - first).data)
