"""Turns a feed's batches and the journal's rows into tapes, and cuts and joins those."""

import numpy as np
from numpy.typing import NDArray

from engine.core.feed import Batch
from engine.live.messages import Market
from engine.market.series import FIELDS, BarSeries
from engine.market.tape import Tape
from engine.market.timeframes import MILLISECOND

ROW = np.dtype([("slot", "i8"), ("time_ms", "i8"), *((name, "f8") for name in FIELDS)])


def of_rows(rows: NDArray[np.void], market: Market) -> Tape:
    series = []
    for slot, symbol in enumerate(market.symbols):
        own = rows[rows["slot"] == slot] if len(market.symbols) > 1 else rows
        prices = {name: np.ascontiguousarray(own[name]) for name in FIELDS}
        series.append(BarSeries(symbol, {"times": own["time_ms"] * MILLISECOND, **prices}))
    return Tape(series, market.bar_ms * MILLISECOND)


def of_batch(batch: Batch, market: Market) -> Tape:
    if isinstance(batch, Tape):
        return batch
    slots = {symbol: slot for slot, symbol in enumerate(market.symbols)}
    rows = [
        (slots[one.symbol], moment.time_ms, one.open, one.high, one.low, one.close, one.volume)
        for moment in batch
        for one in moment.candles
    ]
    return of_rows(np.array(rows, ROW), market)


def cut(tape: Tape, first: int, until: int) -> Tape:
    """The steps from `first` to before `until`, as a tape of its own. Nothing is copied."""
    spans = zip(tape.series, tape.rows_before(first), tape.rows_before(until), strict=True)
    return Tape([BarSeries(one.symbol, one.columns(start, end)) for one, start, end in spans], tape.bar_length)


def append(tape: Tape, later: Tape) -> None:
    tape.extend({series.symbol: series.columns() for series in later.series})


def time_ms(tape: Tape, step: int) -> int:
    return int(tape.times[step]) // MILLISECOND
