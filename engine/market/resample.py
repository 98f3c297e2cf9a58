"""Longer bars from shorter ones, aligned to the clock in UTC. Weeks start on Monday."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.errors import UserError
from engine.market.series import BarSeries
from engine.market.tape import Tape
from engine.market.timeframes import DAY, MONTH, bar_ends, format_timeframe, period_start

_REDUCERS = {"high": np.maximum, "low": np.minimum, "volume": np.add}


def merge_bars(columns: dict[str, NDArray[Any]], length: int) -> dict[str, NDArray[Any]]:
    """One bar for each period of `length` that holds any."""
    starts = period_start(columns["times"], length)
    firsts = np.flatnonzero(np.diff(starts, prepend=starts[0] - 1))
    lasts = np.append(firsts[1:], len(starts)) - 1
    merged = {name: values[lasts] for name, values in columns.items()}
    merged |= {name: reducer.reduceat(columns[name], firsts) for name, reducer in _REDUCERS.items()}
    return merged | {"times": starts[firsts], "open": columns["open"][firsts]}


class Aggregator:
    """Keeps `finished`, the tape of the periods that `source` has completed."""

    def __init__(self, source: Tape, length: int) -> None:
        base = source.bar_length
        if base and (length < base or (DAY if length % MONTH == 0 and base != MONTH else length) % base):
            raise UserError(
                f"timeframe {format_timeframe(length)} cannot be built from {format_timeframe(base)} bars; "
                "it must be a whole multiple of their length"
            )
        self.source = source
        self.length = length
        self._used = [0] * len(source.series)
        empty = [BarSeries(series.symbol, series.columns(0, 0)) for series in source.series]
        self.finished = Tape(empty, length)
        self.update()

    def update(self) -> None:
        """Take in what `source` has gained."""
        if not len(self.source):
            return
        unfinished = int(period_start(self.closes(self.source.times[-1:]), self.length)[0])
        gained = {}
        for slot, series in enumerate(self.source.series):
            first, last = self._used[slot], series.rows_before(unfinished)
            if last > first:
                gained[series.symbol] = merge_bars(series.columns(first, last), self.length)
                self._used[slot] = last
        self.finished.extend(gained)

    def closes(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """When the source's bars that open at `times` close."""
        return bar_ends(times, self.source.bar_length)

    def last_steps(self, times: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """For the periods that open at `times`: the source's last step in each, and whether it closes the period.

        If it does not (the market shut, or bars are missing), only the next timestamp shows that the period is over.
        """
        ends = period_start(times, self.length, later=1)
        steps = self.source.times.searchsorted(ends) - 1
        return steps, self.closes(self.source.times[steps]) >= ends
