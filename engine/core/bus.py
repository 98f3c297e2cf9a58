"""The bar bus: routes a tape's bars to the broker and, on its own timeframe, to the strategy."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat

import numpy as np
from numpy.typing import NDArray

from engine.core.aggregate import Aggregator
from engine.core.events import Bar
from engine.core.tape import Tape
from engine.core.timeframe import parse_timeframe

Bars = Sequence[Bar]  # one timestamp's, in the order of the symbols


class BarBus:
    def __init__(self, tape: Tape, timeframe: str | None) -> None:
        self.tape = tape
        length = parse_timeframe(timeframe) if timeframe else tape.bar_length
        self.aggregator = Aggregator(tape, length) if length != tape.bar_length else None
        self.shown = self.aggregator.finished if self.aggregator else tape  # the strategy's bars

    def update(self) -> None:
        """Take in what the tape has gained."""
        if self.aggregator:
            self.aggregator.update()

    def shown_before(self, step: int) -> int:
        """How many of the strategy's timestamps are history to a run that starts at `step`."""
        if not self.aggregator:
            return step
        last_steps, prompt = self.aggregator.last_steps(self.shown.times)
        return int(np.count_nonzero(last_steps + ~prompt < step))

    def decision_steps(self, slot: int, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """The steps after which the strategy gets these of a symbol's bars."""
        series = self.shown.series[slot]
        if not self.aggregator and len(series) == len(self.tape):
            return rows
        times = series.times[rows]
        return self.aggregator.last_steps(times)[0] if self.aggregator else self.tape.times.searchsorted(times)

    def routes(self, step: int, shown: int) -> tuple[Iterator[Bars], Iterator[Bars] | None]:
        """The broker's bars from `step` on and, if it has others, the strategy's from its timestamp `shown` on.

        The two run side by side. Either may be empty at a moment: the strategy's while a period is unfinished, and
        the broker's when a period turns out to have ended in a gap, just before the next timestamp is matched.
        """
        if not self.aggregator:
            return timestamps(self.tape, step), None
        last_steps, prompt = self.aggregator.last_steps(self.shown.times[shown:])
        # Counted in moments from `step`; each late period adds one.
        moments = last_steps - step + np.cumsum(~prompt)
        return (
            _with_pauses(timestamps(self.tape, step), moments[~prompt].tolist()),
            _spread(timestamps(self.shown, shown), moments.tolist()),
        )


def timestamps(tape: Tape, first: int) -> Iterator[Bars]:
    """The bars of each timestamp from step `first` to the tape's present end."""
    rows = tape.rows_before(first)
    streams = [series.bars(row) for series, row in zip(tape.series, rows, strict=True)]
    count = len(tape) - first
    if all(len(series) - row == count for series, row in zip(tape.series, rows, strict=True)):
        return zip(*streams, strict=False)
    steps = [tape.times.searchsorted(series.times[row:]) for series, row in zip(tape.series, rows, strict=True)]
    every_step = np.concatenate(steps)
    slots = np.repeat(np.arange(len(steps)), [len(one) for one in steps])[np.argsort(every_step, kind="stable")]
    merged = map(next, map(streams.__getitem__, slots.data))
    return (tuple(islice(merged, size)) for size in np.bincount(every_step - first).data)


def _with_pauses(bars: Iterator[Bars], pauses: list[int]) -> Iterator[Bars]:
    def runs() -> Iterator[Iterator[Bars]]:
        done = 0
        for moment in pauses:
            yield islice(bars, moment - done)
            yield iter([()])
            done = moment + 1
        yield bars

    return chain.from_iterable(runs())


def _spread(bars: Iterator[Bars], moments: list[int]) -> Iterator[Bars]:
    def runs() -> Iterator[Iterator[Bars]]:
        done = 0
        for moment in moments:
            yield repeat((), moment - done)
            yield islice(bars, 1)
            done = moment + 1
        yield repeat(())

    return chain.from_iterable(runs())
