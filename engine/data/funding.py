"""Gives a perpetual's bars their `funding` and `mark` columns, from files and from exchanges alike."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.errors import UserError
from engine.market.series import as_datetime, microseconds
from engine.market.timeframes import HOUR, MINUTE, infer_bar_length

LONGEST_INTERVAL = 8 * HOUR  # between two payments, at any of the large exchanges
_LARGEST_RATE = 0.2  # exchanges cap one at a few percent
_FOR_EVER = 2**62


def sum_funding(
    opens: NDArray[np.int64], previous_open: int, due: NDArray[np.int64], rates: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For each bar, the sum of the rates due after the bar before it opened, up to and at its own open.

    Times are in microseconds, and `opens` ascend. A rate that is listed twice counts once.
    """
    due, rates = _payments(due, rates)
    bars = np.append(previous_open, opens).searchsorted(due)
    return np.bincount(bars, rates, len(opens) + 2)[1:-1].astype(np.float64)


def missing_payments(due: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The first and last times of each stretch of payments that `due` lacks: before it, in its holes, and after it.

    Exchanges change the interval, so a gap is a hole only if it is longer than any interval or both neighbours.
    `due` ascends, and is not empty.
    """
    gaps = np.diff(due) if len(due) > 1 else np.array([LONGEST_INTERVAL])
    around = np.pad(gaps, 1, "reflect")
    usual = max(LONGEST_INTERVAL, int(np.median(gaps)))
    interval = np.minimum(np.maximum(around[:-2], around[2:]), usual)
    holes = np.flatnonzero(gaps > 1.5 * interval)
    first = np.concatenate([[-_FOR_EVER], due[holes] + interval[holes], [due[-1] + min(gaps[-1], usual)]])
    last = np.concatenate([[due[0] - min(gaps[0], usual)], due[holes + 1] - interval[holes], [_FOR_EVER]])
    return first, last


def on_the_minute(due: NDArray[np.int64]) -> NDArray[np.int64]:
    """Exchanges stamp a payment a moment after the hour."""
    return (due + MINUTE // 2) // MINUTE * MINUTE


def add_funding(bars: pd.DataFrame, rates: "pd.Series[float]", mark: "pd.Series[float] | None" = None) -> pd.DataFrame:
    """The bars with a `funding` column, from the rates by the time each was due, and `mark` from the mark prices.

    Missing funding is never taken as zero. Bars before or after the rates are left out, with a note, and a hole in
    the rates is an error.
    """
    symbol, opens = bars.attrs.get("symbol", "the bars"), _times(bars, "bars")
    due, values = _payments(_times(rates, "funding rates"), np.asarray(rates, np.float64))
    if not len(due):
        raise UserError(f"there are no funding rates for {symbol}")
    if (largest := np.abs(values).max()) > _LARGEST_RATE:
        raise UserError(f"a funding rate of {symbol} is {largest:g}, but rates are fractions, such as 0.0001 for 0.01%")
    before = np.append(opens[0] - (infer_bar_length(opens) or 1), opens[:-1])
    first, last = missing_payments(due)
    known = (before >= last[0]) & (opens < first[-1])
    known[0] |= len(opens) > 1 and known[1]  # no position comes into the first bar
    listed = f"the funding rates of {symbol} run from {_show(due[0])} to {_show(due[-1])}"
    if not known.any():
        raise UserError(f"{listed}, but its bars from {_show(opens[0])} to {_show(opens[-1])}")
    notes = list(bars.attrs.get("notes", ()))
    if not known.all():
        notes.append(f"Left out {np.count_nonzero(~known):,} bars whose funding is unknown: {listed}.")
        bars, opens, before = bars[known], opens[known], before[known]
    if (holes := (last[1:-1] > opens[0]) & (first[1:-1] <= opens[-1])).any():
        after = due.searchsorted(first[1:-1][holes][0])
        raise UserError(
            f"the funding rates of {symbol} are missing between {_show(due[after - 1])} and {_show(due[after])}; "
            "add them (as 0 if none was due), or set start or end to leave that time out"
        )
    bars = bars.assign(funding=sum_funding(opens, before[0], due, values))
    bars.attrs["notes"] = notes
    return bars if mark is None else add_mark(bars, mark)


def add_mark(bars: pd.DataFrame, prices: "pd.Series[float]") -> pd.DataFrame:
    """The bars with a `mark` column: the mark price at the moment each opens, or else its open."""
    symbol, opens = bars.attrs.get("symbol", "the bars"), bars["open"].to_numpy()
    by_time = pd.Series(np.asarray(prices, np.float64), _times(prices, "mark prices"))
    marks = by_time[by_time > 0].groupby(level=0).first().reindex(_times(bars, "bars")).to_numpy()
    missing = np.isnan(marks)
    if not missing.all() and not 0.9 < np.nanmedian(marks / opens) < 1.1:
        raise UserError(f"the mark prices of {symbol} are far from its bars' prices; are they another symbol's?")
    bars = bars.assign(mark=np.where(missing, opens, marks))
    if unmarked := np.count_nonzero(missing & (bars.get("funding", 0) != 0)):
        note = f"There is no mark price at {unmarked:,} of the funding times, so the bar's open was used."
        bars.attrs["notes"] = [*bars.attrs.get("notes", ()), note]
    return bars


def _payments(due: NDArray[np.int64], rates: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """In order, and each once."""
    given = np.isfinite(rates)
    due, first = np.unique(on_the_minute(due[given]), return_index=True)
    return due, rates[given][first]


def _times(values: "pd.DataFrame | pd.Series[float]", what: str) -> NDArray[np.int64]:
    if not isinstance(values.index, pd.DatetimeIndex):
        raise UserError(f"the {what} must be indexed by time, not by a {type(values.index).__name__}")
    return microseconds(values.index)


def _show(time: np.int64) -> str:
    return f"{as_datetime(time):%Y-%m-%d %H:%M}"
