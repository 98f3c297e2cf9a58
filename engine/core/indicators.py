"""Functions of the bars, computed ahead and read one bar at a time."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Number
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.bus import BarBus, Cursor, Focus
from engine.core.lookahead import BarFunction, Effort, as_values, check_extension, check_look_ahead, needs_probes
from engine.errors import did_you_mean
from engine.market.series import BarSeries
from engine.market.splits import restated

_NOW = -1
_NOT_A_VALUE = "an indicator is a series; its current value is indicator[-1]"


class IndicatorValues:
    """One function's output, with a value for each of the strategy's bars of each symbol.

    It is computed on the bars of `source`, which may be longer than those of `bus`: each symbol's own, or with `slot`
    one symbol's for all.
    """

    def __init__(
        self,
        function: BarFunction,
        bus: BarBus,
        cursors: list[Cursor],
        effort: Effort,
        source: BarBus,
        slot: int | None = None,
        plot: str | None = None,
    ) -> None:
        self.function, self.bus, self.effort, self.source, self.slot, self.plot = (
            function,
            bus,
            effort,
            source,
            slot,
            plot,
        )
        self.cursors = {cursor.symbol: cursor for cursor in cursors}
        self.columns: list[str] = []  # the names, if the function gives a DataFrame
        self._slots = range(len(cursors)) if slot is None else [slot]
        self.series = [source.shown.series[one] for one in self._slots]  # what it was last computed on
        self._outputs: dict[int, NDArray[Any]] = {one: np.empty(0) for one in self._slots}
        self._splits = dict.fromkeys(self._slots, (-1, 1.0))  # what the bars are restated for
        self.arrays: list[NDArray[Any]] = [np.empty(0)] * len(cursors)
        self.readers: list[Any] = list(self.arrays)

    def update(self, step: int) -> None:
        """Take in new bars, and the splits whose bars are delivered by `step`."""
        self.source.update()
        changed = {slot for place, slot in enumerate(self._slots) if self._compute(place, slot, step)}
        for slot, shown in enumerate(self.bus.shown.series):
            origin = slot if self.slot is None else self.slot
            if origin in changed or len(shown) != len(self.arrays[slot]):
                values = self._outputs[origin]
                if self.source.shown.series[origin] is not shown:
                    values = self._latest_known(values, self.source.shown.series[origin], shown)
                self.arrays[slot] = values
                # A memoryview hands out Python numbers, several times faster than numpy's.
                self.readers[slot] = values.data if values.ndim == 1 else self._rows(values)

    def reader(self, focus: Focus) -> Indicator:
        may_have_columns = self.columns or not any(map(len, self.series))  # with no bars yet, nothing is known
        return (TableIndicator if may_have_columns else Indicator)(self, focus)

    def _compute(self, place: int, slot: int, step: int) -> bool:
        series, old = self.source.shown.series[slot], self._outputs[slot]
        split, shares = self.source.splits_through(slot, step)
        # Longer bars are put into the strategy's shares before the one that holds the split has finished.
        splits = split, self.bus.splits_through(slot, step)[1] / shares
        if len(series) == len(old) and splits == self._splits[slot]:
            return False
        self.series[place] = restated(series, *splits)
        frame = self.series[place].frame()
        output = self.function(frame.copy(deep=False))  # it may add columns to its copy
        values = as_values(self.function, output, frame.index)
        if isinstance(output, pd.DataFrame):
            self.columns = [str(name) for name in output.columns]
        if splits == self._splits[slot]:
            check_extension(self.function, frame, old, values)
        if len(values) > len(old) + 1 and needs_probes(values, self.series[place], place, self.effort):
            check_look_ahead(self.function, frame, values, len(old), place, self.effort)
        self._outputs[slot], self._splits[slot] = values, splits
        return True

    def _latest_known(self, values: NDArray[Any], origin: BarSeries, shown: BarSeries) -> NDArray[Any]:
        """At each shown bar, the value of the last bar that had been delivered by then. Before any, NaN or False."""
        known_at, asked_at = self.source.deliveries(origin.times), self.bus.deliveries(shown.times)
        blank = np.full((1, *values.shape[1:]), False if values.dtype == np.bool_ else np.nan)
        aligned: NDArray[Any] = np.concatenate([blank, values])[known_at.searchsorted(asked_at, "right")]
        aligned.flags.writeable = False
        return aligned

    def _rows(self, values: NDArray[Any]) -> NDArray[Any]:
        if not self.columns:
            return values
        rows = values.view(Row)
        rows.columns = self.columns
        return rows


class Plot(NamedTuple):
    """What a result keeps of an indicator that is drawn in the report."""

    name: str
    columns: list[str]
    arrays: list[NDArray[Any]]  # by slot, with a row for each of the bars that `bus` shows
    bus: BarBus


class Row(np.ndarray[Any, Any]):
    """One bar's values of a DataFrame: `row[0]`, `row["upper"]` or `row.upper`."""

    columns: list[str]

    def __array_finalize__(self, source: Any) -> None:
        self.columns = getattr(source, "columns", [])

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        return self.view(np.ndarray)[..., _column(self.columns, key)][()]

    def __getattr__(self, name: str) -> Any:
        if name == "columns" or name not in self.columns:
            raise AttributeError(name)
        return self[name]


def _column(columns: list[str], name: str) -> int:
    if name not in columns:
        raise KeyError(f"no column {name!r}; {did_you_mean(name, columns)}")
    return columns.index(name)


class _Column:
    """One column of each symbol's table, whichever table is the latest."""

    def __init__(self, arrays: list[NDArray[Any]], column: int) -> None:
        self._arrays, self._column = arrays, column

    def __getitem__(self, slot: int) -> NDArray[Any]:
        return self._arrays[slot][:, self._column]


class Indicator:
    """Indexed like `history`: `[-1]` is now. `["AAPL"]` picks a symbol, and `["upper"]` a column."""

    __slots__ = ("_column", "_focus", "_readers", "_values")

    def __init__(self, values: IndicatorValues, focus: Focus, column: int | None = None) -> None:
        self._values, self._focus, self._column = values, focus, column
        self._readers = values.readers if column is None else _Column(values.arrays, column)

    def __getitem__(self, key: Any) -> Any:
        cursor = self._focus.cursor
        if key is _NOW and cursor.row >= 0:  # most reads; any -1 that is not this very object takes the next branch
            return self._readers[cursor.slot][cursor.row]
        if type(key) is int and key < 0:
            row = cursor.row + 1 + key
            if row >= 0:
                return self._readers[cursor.slot][row]
            raise IndexError(
                f"[{key}] reaches before the first bar, with {len(self)} seen; set `warmup` to wait for more"
            )
        if type(key) is not str:
            return self._so_far()[key]
        values = self._values
        if key in values.cursors:
            return type(self)(values, Focus([values.cursors[key]]), self._column)
        if key in values.columns:
            return Indicator(values, self._focus, values.columns.index(key))
        raise KeyError(f"no symbol or column {key!r}; {did_you_mean(key, [*values.cursors, *values.columns])}")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Indicator: ...

    def __len__(self) -> int:
        return self._focus.cursor.row + 1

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
        cursor = self._focus.cursor
        values = self._values.arrays[cursor.slot][: cursor.row + 1]
        return values if self._column is None else values[:, self._column]


class TableIndicator(Indicator):
    """Has its columns as attributes too. It is a class apart because `__getattr__` slows the reading of any other."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Indicator:
        if name.startswith("_") or name not in self._values.columns:
            raise AttributeError(f"the indicator has no column {name!r}")
        return Indicator(self._values, self._focus, self._values.columns.index(name))
