"""Restates bars from before a stock split in the shares that it left."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.market.series import BarSeries

_PER_SHARE = ("open", "high", "low", "close", "cash_dividend")
_NO_ROWS = np.empty(0, np.intp)


def split_rows(columns: Mapping[str, NDArray[Any]]) -> NDArray[np.intp]:
    if "split_ratio" not in columns:
        return _NO_ROWS
    ratios = np.asarray(columns["split_ratio"], np.float64)
    return np.flatnonzero((ratios > 0) & (ratios != 1))


def in_new_shares(columns: dict[str, NDArray[Any]], factors: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
    """`factors` tell how many shares one of each bar's has become."""
    per_share = {name: columns[name] / factors for name in _PER_SHARE if name in columns}
    return columns | per_share | {"volume": columns["volume"] * factors}


def restated(series: BarSeries, last_row: int, later: float = 1.0) -> BarSeries:
    """With the bars before each split, up to that of `last_row`, in the shares that it left.

    `later` is the ratio of any splits since that these bars do not show yet.
    """
    columns = series.columns()
    rows = split_rows(columns)
    rows = rows[rows <= last_row]
    if not len(rows) and later == 1:
        return series
    factors = np.full(len(series), later)
    for row in rows:
        factors[:row] *= columns["split_ratio"][row]
    return BarSeries(series.symbol, in_new_shares(columns, factors))
