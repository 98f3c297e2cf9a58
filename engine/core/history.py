"""Read-only views of the past: a symbol's bars, and indicators of them."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.lane import Lane
from engine.core.lookahead import BarFunction, Effort, check_extension, check_look_ahead, evaluate
from engine.errors import did_you_mean
from engine.market.series import BarSeries

_NOW = -1
_NOT_A_VALUE = "an indicator is a series; its current value is indicator[-1]"


class History:
    """One symbol's bars up to the current one, as read-only arrays: `history.close[-20:]`."""

    __slots__ = ("_lane", "_series")

    def __init__(self, series: BarSeries, lane: Lane) -> None:
        self._series = series
        self._lane = lane

    def __len__(self) -> int:
        return self._lane.row + 1

    @property
    def time(self) -> NDArray[np.datetime64]:
        """When each bar opened, in UTC."""
        return self._series.times[: self._lane.row + 1].view("M8[us]")

    @property
    def open(self) -> NDArray[np.float64]:
        return self._series.open[: self._lane.row + 1]

    @property
    def high(self) -> NDArray[np.float64]:
        return self._series.high[: self._lane.row + 1]

    @property
    def low(self) -> NDArray[np.float64]:
        return self._series.low[: self._lane.row + 1]

    @property
    def close(self) -> NDArray[np.float64]:
        return self._series.close[: self._lane.row + 1]

    @property
    def volume(self) -> NDArray[np.float64]:
        return self._series.volume[: self._lane.row + 1]

    def frame(self) -> pd.DataFrame:
        return self._series.frame().iloc[: self._lane.row + 1]


class Focus:
    """Which symbol a strategy is being told about."""

    __slots__ = ("lane",)

    def __init__(self, lane: Lane) -> None:
        self.lane = lane


class IndicatorValues:
    """One function's output for every symbol, over all the bars known so far."""

    def __init__(self, function: BarFunction, series: list[BarSeries], lanes: list[Lane], effort: Effort) -> None:
        self.function = function
        self.series = series
        self.lanes = {lane.symbol: lane for lane in lanes}
        self.effort = effort
        self.arrays: list[NDArray[Any]] = [np.empty(0)] * len(series)
        self.readers: list[Any] = list(self.arrays)
        self.update()

    def update(self) -> None:
        for slot, series in enumerate(self.series):
            old = self.arrays[slot]
            if len(series) == len(old):
                continue
            frame = series.frame()
            values = evaluate(self.function, frame)
            check_extension(self.function, frame, old, values)
            if len(values) > len(old) + 1:
                check_look_ahead(self.function, frame, values, len(old), slot, self.effort)
            self.arrays[slot] = values
            # A memoryview hands out Python numbers, several times faster than numpy's.
            self.readers[slot] = values.data if values.ndim == 1 else values


class Indicator:
    """Indexed like `history`: `[-1]` is the current bar's value, `[-20:]` an array, `["AAPL"]` another symbol's."""

    __slots__ = ("_focus", "_readers", "_values")

    def __init__(self, values: IndicatorValues, focus: Focus) -> None:
        self._values = values
        self._readers = values.readers
        self._focus = focus

    def __getitem__(self, key: Any) -> Any:
        lane = self._focus.lane
        if key is _NOW and lane.row >= 0:  # most reads; any -1 that is not this very object takes the next branch
            return self._readers[lane.slot][lane.row]
        if type(key) is int and key < 0:
            row = lane.row + 1 + key
            if row >= 0:
                return self._readers[lane.slot][row]
            raise IndexError(
                f"[{key}] reaches before the first bar, with {lane.seen} seen; set `warmup` to wait for more"
            )
        if type(key) is str:
            if key not in self._values.lanes:
                raise KeyError(f"no symbol {key!r}; {did_you_mean(key, self._values.lanes)}")
            return Indicator(self._values, Focus(self._values.lanes[key]))
        return self._so_far()[key]

    def __len__(self) -> int:
        return self._focus.lane.seen

    def __iter__(self) -> Iterator[Any]:
        return iter(self._so_far())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._so_far(), dtype, copy=copy)

    def __bool__(self) -> bool:
        raise TypeError(_NOT_A_VALUE)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Number):
            raise TypeError(_NOT_A_VALUE)
        return self is other

    __hash__ = object.__hash__

    def _so_far(self) -> NDArray[Any]:
        lane = self._focus.lane
        return self._values.arrays[lane.slot][: lane.row + 1]
