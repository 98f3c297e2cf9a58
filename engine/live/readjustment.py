"""Holds a replayed file against the journal that it is to continue.

A vendor such as Yahoo rescales all earlier prices after each dividend and split. The journal keeps the prices as they
were, so the change of scale is booked as that dividend or split, on the first new bar.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.errors import UserError
from engine.market.series import FIELDS, BarSeries
from engine.market.timeframes import DAY

_PRICES = ("open", "high", "low", "close")
_JITTER = 1e-5  # Yahoo's adjusted prices differ this much between two downloads
_HALF_CENT = 0.005
_LARGEST_DIVIDEND = 1.1  # as a ratio of prices. Taken for a split, a larger one leaves the account the same value
_RECENT_BARS = 20


def continuing_columns(new: BarSeries, old: BarSeries, bar_length: int) -> dict[str, NDArray[Any]]:
    """The columns of `new`, with any event that its scale shows. Raises `UserError` if it contradicts `old`."""
    columns = new.columns()
    _, in_new, in_old = np.intersect1d(new.times, old.times, assume_unique=True, return_indices=True)
    if not len(in_new):
        if len(new) and len(old) and new.times[0] < old.times[-1]:
            raise UserError("it starts before the journal ends, and shares no bar with it")
        return columns
    # Vendors also revise a day's volume, and rescale it after a split.
    names = _PRICES if bar_length >= DAY else FIELDS
    now, then = (np.array([getattr(one, name)[rows] for name in names]) for one, rows in ((new, in_new), (old, in_old)))
    ratio, differs = 1.0, (now != then).any(axis=0)
    if bar_length >= DAY and differs.any():
        ratio, differs = _change_of_scale(now, then, _event_counts(old)[in_old])
    if differs.any():
        time = old.bar(in_old[differs.argmax()]).time
        raise UserError(f"its {new.symbol} bar of {time:%Y-%m-%d %H:%M:%S} UTC differs from the journal's")

    first_new = new.rows_before(old.times[-1] + 1)
    if ratio != 1.0 and first_new < len(new):
        for name, value in _events(ratio, float(old.close[-1])).items():
            columns[name] = np.nan_to_num(columns.get(name, np.zeros(len(new))))
            earlier = columns[name][first_new]
            columns[name][first_new] = value * (earlier or 1.0) if name == "split_ratio" else value + earlier
    return columns


def _change_of_scale(
    now: NDArray[np.float64], then: NDArray[np.float64], periods: NDArray[np.int64]
) -> tuple[float, NDArray[np.bool_]]:
    """The journal's latest prices over the file's, and the bars that no scale explains.

    Each of the journal's `periods`, from one event to the next, has a scale of its own.
    """
    ratio, differs = 1.0, np.zeros(len(periods), np.bool_)
    for period in np.unique(periods):
        rows = np.flatnonzero(periods == period)
        ratio = float(np.median(then[:, rows[-_RECENT_BARS:]] / now[:, rows[-_RECENT_BARS:]]))
        is_rescaled = abs(ratio - 1) > _JITTER
        ratio = ratio if is_rescaled else 1.0
        in_cents = is_rescaled and np.allclose(now, now.round(2), rtol=0, atol=1e-9)
        slack = 2 * _HALF_CENT * (1 + ratio) * in_cents
        differs[rows] = ~np.isclose(now[:, rows] * ratio, then[:, rows], rtol=10 * _JITTER, atol=slack).all(axis=0)
    return ratio, differs


def _event_counts(series: BarSeries) -> NDArray[np.int64]:
    columns, none = series.columns(), np.zeros(len(series))
    return np.cumsum((columns.get("cash_dividend", none) > 0) | (columns.get("split_ratio", none) > 0))


def _events(ratio: float, last_close: float) -> dict[str, float]:
    if 1 < ratio < _LARGEST_DIVIDEND:
        return {"cash_dividend": last_close * (1 - 1 / ratio)}
    larger = max(ratio, 1 / ratio)
    split = min((Fraction(round(larger * held), held) for held in (1, 2, 3, 4)), key=lambda one: abs(one - larger))
    split = split if ratio > 1 else 1 / split
    return {"split_ratio": float(split) if abs(split / ratio - 1) < 0.001 else ratio}
