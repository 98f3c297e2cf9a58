"""Turns a feed's batches and the journal's rows into tapes, and tapes into messages."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core.feed import Batch
from engine.live.messages import BEFORE_ANY_BAR, BarMessage, ColumnKinds, Extra, Market
from engine.market.series import FIELDS, BarSeries
from engine.market.tape import Tape
from engine.market.timeframes import MILLISECOND

ROW = np.dtype([("slot", "i8"), ("time_ms", "i8"), *((name, "f8") for name in FIELDS)])

Columns = Mapping[str, NDArray[Any]]

_NEVER = np.iinfo(np.int64).max
_WHERE_ABSENT = {"cash_dividend": 0.0, "split_ratio": 0.0}  # any other column is NaN
_STEPS_AT_ONCE = 1024


def of_columns(columns: Mapping[str, Columns], market: Market) -> Tape:
    """No symbol is delisted until `delist` says so."""
    series = [BarSeries(symbol, own) for symbol, own in columns.items()]
    tape = Tape(series, market.bar_ms * MILLISECOND, watch=market.watch, calendar=market.calendar)
    tape.pin_delistings(dict.fromkeys(market.symbols, _NEVER))
    return tape


def of_batch(batch: Batch, market: Market) -> Tape:
    return of_columns(batch_columns(batch, market), market)


def of_messages(bars: Sequence[BarMessage], market: Market) -> Tape:
    return of_columns(row_columns(_rows(bars, market), [bar.extra for bar in bars], market), market)


def batch_columns(batch: Batch, market: Market) -> dict[str, Columns]:
    """By symbol: the market's columns, and no others."""
    if isinstance(batch, Tape):
        return {series.symbol: _fitted(series.columns(), series.symbol, market) for series in batch.series}
    candles = [candle for moment in batch for candle in moment.candles]
    extras: list[Extra | None] = [{"funding": one.funding, "mark": one.mark} for one in candles if market.columns]
    return row_columns(_rows(candles, market), extras, market)


def row_columns(rows: NDArray[np.void], extras: Sequence[Extra | None], market: Market) -> dict[str, Columns]:
    """`extras` are the rows' other columns, if the market has any."""
    columns = {}
    for symbol, places in zip(market.symbols, _by_slot(rows["slot"], len(market.symbols)), strict=True):
        found = {"times": rows["time_ms"][places] * MILLISECOND, **{name: rows[name][places] for name in FIELDS}}
        for name in market.columns.get(symbol, ()):
            values = [(extras[row] or {}).get(name, _WHERE_ABSENT.get(name)) for row in places.tolist()]
            found[name] = np.array(values, object)
        columns[symbol] = _fitted(found, symbol, market)
    return columns


def _by_slot(slots: NDArray[np.int64], count: int) -> list[NDArray[np.intp]]:
    if count == 1:
        return [np.arange(len(slots))]
    places = np.argsort(slots, kind="stable")
    return np.split(places, slots.searchsorted(np.arange(1, count), sorter=places))


def _fitted(columns: Columns, symbol: str, market: Market) -> Columns:
    taken = {name: columns[name] for name in ("times", *FIELDS)}
    for name, kind in market.columns.get(symbol, {}).items():
        values = columns[name] if name in columns else np.full(len(taken["times"]), _WHERE_ABSENT.get(name, np.nan))
        taken[name] = np.asarray(values, object if kind == "text" else float)
    return taken


def _rows(bars: Sequence[Any], market: Market) -> NDArray[np.void]:
    slots = {symbol: slot for slot, symbol in enumerate(market.symbols)}
    return np.array([(slots[b.symbol], b.time_ms, b.open, b.high, b.low, b.close, b.volume) for b in bars], ROW)


def columns_of(tape: Tape) -> dict[str, ColumnKinds]:
    """As `Market.columns` has them."""
    kinds: dict[str, ColumnKinds] = {}
    for series in tape.series:
        for name, values in series.columns().items():
            if name not in ("times", *FIELDS):
                kinds.setdefault(series.symbol, {})[name] = "text" if values.dtype == object else "number"
    return kinds


def append(tape: Tape, later: Tape) -> None:
    tape.extend({series.symbol: series.columns() for series in later.series})


def delist(tape: Tape, times_ms: Mapping[str, int]) -> None:
    tape.pin_delistings({symbol: time * MILLISECOND for symbol, time in times_ms.items()})


def delistings_from(tape: Tape, first: int) -> dict[str, int]:
    """The delistings that are due by the tape's end, judged by its bars alone. None is before step `first`."""
    if all(len(series) and series.times[-1] == tape.times[-1] for series in tape.series):
        return {}
    rows = zip(tape.series, tape.rows_before(first), strict=True)
    tails = Tape([BarSeries(series.symbol, series.columns(max(row - 1, 0))) for series, row in rows], tape.bar_length)
    return {symbol: max(time // MILLISECOND, time_ms(tape, first)) for symbol, time in tails.delistings.items()}


def time_ms(tape: Tape, step: int) -> int:
    return int(tape.times[step]) // MILLISECOND if step >= 0 else BEFORE_ANY_BAR


def step_after(tape: Tape, time_ms: int) -> int:
    return 0 if time_ms == BEFORE_ANY_BAR else int(tape.times.searchsorted(time_ms * MILLISECOND, "right"))


def timestamps(tape: Tape, first: int = 0) -> Iterator[list[tuple[Any, ...]]]:
    """Each step's bars from `first` on, for `bar_messages`."""
    for start in range(first, len(tape), _STEPS_AT_ONCE):
        steps: dict[int, list[tuple[Any, ...]]] = {
            time: [] for time in tape.times[start : start + _STEPS_AT_ONCE].tolist()
        }
        for series, *rows in zip(
            tape.series, tape.rows_before(start), tape.rows_before(start + _STEPS_AT_ONCE), strict=True
        ):
            columns = {name: values.tolist() for name, values in series.columns(*rows).items()}
            times, prices = columns.pop("times"), [columns.pop(name) for name in FIELDS]
            extras = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
            for bar in zip(times, repeat(series.symbol), *prices, extras if columns else repeat(None)):
                steps[bar[0]].append(bar)
        yield from steps.values()


def bar_messages(bars: list[tuple[Any, ...]], seqs: Iterator[int], warmup: bool, late: bool) -> list[BarMessage]:
    time, last = bars[0][0] // MILLISECOND, bars[-1]
    return [BarMessage(next(seqs), time, *bar[1:-1], warmup, late, bar is last, bar[-1]) for bar in bars]  # type: ignore
