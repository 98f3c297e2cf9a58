"""The bar bus: routes a tape's bars to the broker and, on its own timeframe, to the strategy."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise, repeat
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from engine.core.lane import Lane, Lanes
from engine.market.resample import Aggregator
from engine.market.series import Bar
from engine.market.tape import Tape
from engine.market.timeframes import parse_timeframe, period_start

T = TypeVar("T")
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

    def first_traded_row(self, slot: int, step: int) -> int:
        """The first of a symbol's bars that the strategy is called on, in a run that starts at `step`."""
        series, time = self.shown.series[slot], self.tape.times[step : step + 1]
        if not len(time):
            return len(series)
        return series.rows_before(period_start(time, self.shown.bar_length)[0] if self.aggregator else time[0])

    def decision_steps(self, slot: int, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """The steps after which the strategy gets these of a symbol's bars."""
        series = self.shown.series[slot]
        if not self.aggregator and len(series) == len(self.tape):
            return rows
        times = series.times[rows]
        return self.aggregator.last_steps(times)[0] if self.aggregator else self.tape.times.searchsorted(times)

    def routes(self, lanes: list[Lane], step: int, shown: int) -> tuple[Iterator[Lanes], Iterator[Lanes] | None]:
        """Queue each lane's bars from `step` on, and tell which lanes have one at each moment.

        If the strategy has bars of its own, a second route does the same for those, from its timestamp `shown` on.
        Either may be empty at a moment: the strategy's while a period is unfinished, and the broker's when a period
        turns out to have ended in a gap, just before the next timestamp is matched.
        """
        for lane, series, row in zip(lanes, self.tape.series, self.tape.rows_before(step), strict=True):
            lane.coming = series.bars(row)
            lane.in_step = not self.aggregator and len(series) == len(self.tape)
        if not self.aggregator:
            return _by_step(lanes, self.tape, step), None
        for lane, series, row in zip(lanes, self.shown.series, self.shown.rows_before(shown), strict=True):
            lane.coming_periods = series.bars(row)
        last_steps, prompt = self.aggregator.last_steps(self.shown.times[shown:])
        moments = last_steps - step + np.cumsum(~prompt)  # each late period adds one
        return (
            chain.from_iterable(_with_pauses(_by_step(lanes, self.tape, step), moments[~prompt].tolist())),
            chain.from_iterable(_spread(_by_step(lanes, self.shown, shown), moments.tolist())),
        )


def timestamps(tape: Tape, first: int) -> Iterator[Bars]:
    """The bars of each timestamp from step `first` to the tape's present end."""
    streams = [series.bars(row) for series, row in zip(tape.series, tape.rows_before(first), strict=True)]
    return (tuple(map(next, group)) for group in _by_step(streams, tape, first))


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


def _with_pauses(route: Iterator[Lanes], pauses: list[int]) -> Iterator[Iterable[Lanes]]:
    """Runs of `route`, with an empty moment at each of `pauses`."""
    for previous, moment in pairwise([-1, *pauses]):
        yield islice(route, moment - previous - 1)
        yield [()]
    yield route


def _spread(route: Iterator[Lanes], moments: list[int]) -> Iterator[Iterable[Lanes]]:
    """Runs of empty moments, with the next of `route` at each of `moments`."""
    for previous, moment in pairwise([-1, *moments]):
        yield repeat((), moment - previous - 1)
        yield islice(route, 1)
    yield repeat(())
