"""Read-only views of the bars so far: one symbol's, or one column of all."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.bus import Cursor
from engine.errors import did_you_mean
from engine.market.series import time_index


class History:
    """One symbol's bars up to the current one, as read-only arrays: `history.close[-20:]`."""

    __slots__ = ("_columns_read", "_cursor")

    def __init__(self, cursor: Cursor, columns_read: set[str]) -> None:
        self._cursor = cursor
        self._columns_read = columns_read

    def __len__(self) -> int:
        return self._cursor.row + 1

    @property
    def time(self) -> NDArray[np.datetime64]:
        """When each bar opened, in UTC."""
        return self._cursor.series.times[: self._cursor.row + 1].view("M8[us]")

    @property
    def open(self) -> NDArray[np.float64]:
        return self._cursor.series.open[: self._cursor.row + 1]

    @property
    def high(self) -> NDArray[np.float64]:
        return self._cursor.series.high[: self._cursor.row + 1]

    @property
    def low(self) -> NDArray[np.float64]:
        return self._cursor.series.low[: self._cursor.row + 1]

    @property
    def close(self) -> NDArray[np.float64]:
        return self._cursor.series.close[: self._cursor.row + 1]

    @property
    def volume(self) -> NDArray[np.float64]:
        return self._cursor.series.volume[: self._cursor.row + 1]

    def frame(self) -> pd.DataFrame:
        frame = self._cursor.series.frame()
        self._columns_read.update(frame.columns.tolist())
        return frame.iloc[: self._cursor.row + 1]


def window(cursors: list[Cursor], column: str, times: NDArray[np.int64]) -> pd.DataFrame:
    """A column for each symbol at these times, with NaN where it has no bar."""
    values = np.full((len(cursors), len(times)), np.nan)
    for place, cursor in enumerate(cursors):
        recent = cursor.series.columns(max(cursor.row + 1 - len(times), 0), cursor.row + 1)
        if column not in recent:
            raise KeyError(
                f"{cursor.symbol} has no column {column!r}; {did_you_mean(column, recent.keys() - {'times'})}"
            )
        inside = recent["times"] >= times[0]
        values[place, times.searchsorted(recent["times"][inside])] = recent[column][inside]
    return pd.DataFrame(values.T, time_index(times), [cursor.symbol for cursor in cursors], copy=False)
