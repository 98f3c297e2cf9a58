"""Gives a perpetual's bars their `funding` and `mark` columns, from files and from exchanges alike."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.errors import UserError
from engine.market.series import as_datetime, microseconds
from engine.market.timeframes import HOUR, MINUTE, infer_bar_length

LONGEST_INTERVAL = 8 * HOUR  # between two payments, at any of the large exchanges


def sum_funding(
    opens: NDArray[np.int64], previous_open: int, due: NDArray[np.int64], rates: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For each bar, the sum of the rates due after the bar before it opened, up to and at its own open.

    Times are in microseconds, and `opens` ascend. A rate that is listed twice counts once.
    """
    due, rates = _payments(due, rates)
    bars = np.append(previous_open, opens).searchsorted(due)
    return np.bincount(bars, rates, len(opens) + 2)[1:-1].astype(np.float64)


def add_funding(bars: pd.DataFrame, rates: "pd.Series[float]", mark: "pd.Series[float] | None" = None) -> pd.DataFrame:
    """The bars with a `funding` column, from the rates by the time each was due, and `mark` from the mark prices.

    Missing funding is never taken as zero. Bars before or after the rates are left out, with a note, and a hole in
    the rates is an error.
    """
    symbol, opens = bars.attrs.get("symbol", "the bars"), _times(bars, "bars")
    due, values = _payments(_times(rates, "funding rates"), rates.to_numpy(np.float64, na_value=np.nan))
    if not len(due):
        raise UserError(f"there are no funding rates for {symbol}")
    before = np.append(opens[0] - (infer_bar_length(opens) or 1), opens[:-1])
    gaps = np.diff(due) if len(due) > 1 else np.array([LONGEST_INTERVAL])
    usual = max(LONGEST_INTERVAL, int(np.median(gaps)))
    known = (before >= due[0] - min(gaps[0], usual)) & (opens < due[-1] + min(gaps[-1], usual))
    known[0] |= len(opens) > 1 and known[1]  # no position comes into the first bar
    listed = f"the funding rates of {symbol} run from {_show(due[0])} to {_show(due[-1])}"
    if not known.any():
        raise UserError(f"{listed}, but its bars from {_show(opens[0])} to {_show(opens[-1])}")
    notes = list(bars.attrs.get("notes", ()))
    if not known.all():
        notes.append(f"Left out {np.count_nonzero(~known):,} bars whose funding is unknown: {listed}.")
        bars, opens, before = bars[known], opens[known], before[known]
    _refuse_holes(symbol, due, usual, opens)
    bars = bars.assign(funding=sum_funding(opens, before[0], due, values))
    if mark is not None:
        prices = pd.Series(mark.to_numpy(np.float64, na_value=np.nan), _times(mark, "mark prices"))
        prices = prices[prices > 0].groupby(level=0).first().reindex(opens).to_numpy()
        if unmarked := np.count_nonzero(np.isnan(prices) & (bars["funding"].to_numpy() != 0)):
            notes.append(f"There is no mark price at {unmarked:,} of the funding times, so the bar's open was used.")
        bars["mark"] = np.where(np.isnan(prices), bars["open"], prices)
    bars.attrs["notes"] = notes
    return bars


def _payments(due: NDArray[np.int64], rates: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """In order, and on the minute: exchanges stamp a payment a moment after the hour."""
    given = np.isfinite(rates)
    due, first = np.unique((due[given] + MINUTE // 2) // MINUTE * MINUTE, return_index=True)
    return due, rates[given][first]


def _refuse_holes(symbol: str, due: NDArray[np.int64], usual: int, opens: NDArray[np.int64]) -> None:
    """Exchanges change the interval, so a gap is a hole only if it is longer than any interval or both neighbours."""
    gaps = np.diff(due)
    if len(gaps) < 2:
        return
    around = np.pad(gaps, 1, "reflect")
    interval = np.minimum(np.maximum(around[:-2], around[2:]), usual)
    holes = (gaps > 1.5 * interval) & (due[1:] - interval > opens[0]) & (due[:-1] + interval <= opens[-1])
    if holes.any():
        last, following = due[holes.argmax() :][:2]
        raise UserError(
            f"the funding rates of {symbol} are missing between {_show(last)} and {_show(following)}; add them "
            "(as 0 if none was due), or set start or end to leave that time out"
        )


def _times(values: "pd.DataFrame | pd.Series[float]", what: str) -> NDArray[np.int64]:
    if not isinstance(values.index, pd.DatetimeIndex):
        raise UserError(f"the {what} must be indexed by time, not by a {type(values.index).__name__}")
    return microseconds(values.index)


def _show(time: np.int64) -> str:
    return f"{as_datetime(time):%Y-%m-%d %H:%M}"
