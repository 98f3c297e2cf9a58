"""One symbol's bars as columns that can grow."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import accumulate, chain, repeat
from operator import add, itemgetter
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.internals import create_dataframe_from_blocks  # type: ignore[import-not-found]

FIELDS = ("open", "high", "low", "close", "volume")
EVENTS = ("funding", "mark", "cash_dividend", "split_ratio")  # the other columns that the broker reads
EPOCH = datetime.fromtimestamp(0, UTC)
_CHUNK = 8192
_TIMES_AND_FIELDS = itemgetter("times", *FIELDS)
_TIME = pd.DatetimeTZDtype("us", UTC)


class Bar(msgspec.Struct, frozen=True, gc=False):
    symbol: str
    time: datetime  # when it opened, in UTC
    open: float
    high: float
    low: float
    close: float
    volume: float


class Column:
    """A read-only array that grows at the end, in amortised constant time."""

    def __init__(self, values: NDArray[Any]) -> None:
        self._buffer = self.values = read_only(values)

    def extend(self, values: NDArray[Any]) -> None:
        if not len(values):
            return
        used, needed = len(self.values), len(self.values) + len(values)
        if needed > len(self._buffer):
            self._buffer = np.empty(needed + needed // 4 + 64, self._buffer.dtype)
            self._buffer[:used] = self.values
        self._buffer[used:needed] = values
        self.values = read_only(self._buffer[:needed])


class BarSeries:
    """`times` are microseconds since 1970, at each bar's open."""

    times: NDArray[np.int64]
    open: NDArray[np.float64]
    high: NDArray[np.float64]
    low: NDArray[np.float64]
    close: NDArray[np.float64]
    volume: NDArray[np.float64]

    def __init__(self, symbol: str, columns: Mapping[str, NDArray[Any]], frame: pd.DataFrame | None = None) -> None:
        self.symbol = symbol
        self._growing: dict[str, Column] = {}  # made when it is first extended
        self._frame = frame
        self._publish({name: read_only(values) for name, values in columns.items()})

    @classmethod
    def of(cls, symbol: str, frame: pd.DataFrame) -> "BarSeries":
        """From a checked frame, without a copy of its prices."""
        frame = frame.copy(deep=False)  # pandas now copies before the user's later edits can reach these arrays
        return cls(symbol, columns_of(frame), frame)

    def __len__(self) -> int:
        return len(self.times)

    def columns(self, first: int = 0, last: int | None = None) -> dict[str, NDArray[Any]]:
        if not first and last is None:
            return self._columns.copy()
        return {name: values[first:last] for name, values in self._columns.items()}

    def extend(self, columns: Mapping[str, NDArray[Any]]) -> None:
        self._growing = self._growing or {name: Column(values) for name, values in self._columns.items()}
        for name, column in self._growing.items():
            column.extend(columns[name])
        self._frame = None
        self._publish({name: column.values for name, column in self._growing.items()})

    def frame(self) -> pd.DataFrame:
        """The bars as `indicator` functions get them, with any columns of the user's own."""
        if self._frame is None:
            columns = self.columns()
            index = time_index(columns.pop("times"))
            # A live run makes one at each bar, and this takes a sixth of the constructor's time.
            blocks = [(values[None], np.array([place])) for place, values in enumerate(columns.values())]
            self._frame = create_dataframe_from_blocks(blocks, index, _column_index(tuple(columns)).view())
        return self._frame

    def rows_before(self, time: int) -> int:
        return int(self.times.searchsorted(time))

    def bar(self, row: int) -> Bar:
        time = as_datetime(self.times[row])
        return Bar(self.symbol, time, *(getattr(self, name).item(row) for name in FIELDS))

    def bars(self, first: int) -> Iterator[Bar]:
        """The bars from row `first` to the present end, each made as it is asked for."""
        if first >= len(self) - 1:  # as at each bar of a live run
            return map(self.bar, range(first, len(self)))
        prices = (getattr(self, name)[first:].data for name in FIELDS)
        return map(Bar, repeat(self.symbol), datetimes(self.times[first:]), *prices)

    def _publish(self, columns: dict[str, NDArray[Any]]) -> None:
        self._columns = columns
        self.times, self.open, self.high, self.low, self.close, self.volume = _TIMES_AND_FIELDS(columns)


def read_only(values: NDArray[Any]) -> NDArray[Any]:
    values = values.view() if values.flags.aligned else values.copy()  # as a memoryview needs
    values.setflags(write=False)
    return values


@lru_cache(maxsize=32)
def _column_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names, dtype=object)  # pandas finds a column sooner among these than among Arrow's strings


def datetimes(times: NDArray[np.int64]) -> Iterator[datetime]:
    """Of at least one time. Adding a timedelta is the cheapest way to make an aware datetime."""
    gaps = (_gaps(times[row : row + _CHUNK + 1]) for row in range(0, len(times) - 1, _CHUNK))
    return accumulate(chain.from_iterable(gaps), add, initial=as_datetime(times[0]))


def _gaps(times: NDArray[np.int64]) -> Iterable[timedelta]:
    gaps = times[1:] - times[:-1]
    if (gaps == gaps[0]).all():
        return repeat(timedelta(microseconds=int(gaps[0])), len(gaps))
    return gaps.view("m8[us]").tolist()  # type: ignore[no-any-return]


def columns_of(frame: pd.DataFrame) -> dict[str, NDArray[Any]]:
    columns: dict[str, NDArray[Any]] = {"times": microseconds(frame.index)}
    for name, values in zip(frame.columns.tolist(), arrays_of(frame), strict=True):
        if name != "times":
            columns[str(name)] = values if isinstance(values, np.ndarray) else values.to_numpy()
    return columns


def arrays_of(frame: pd.DataFrame) -> Iterator[Any]:
    """Each column as pandas holds it, only to be read. Making a Series of each would take twenty times as long."""
    return frame._iter_column_arrays()  # type: ignore[operator, no-any-return]


def microseconds(index: pd.Index) -> NDArray[np.int64]:
    """Since 1970, in UTC; with no copy if the index is in microseconds."""
    if isinstance(index, pd.DatetimeIndex) and index.unit == "us":
        return index.asi8
    return index.to_numpy("M8[us]").view(np.int64)


def time_index(times: NDArray[np.int64]) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(times, dtype=_TIME, name="time", copy=False)


def as_datetime(time: int | np.int64) -> datetime:
    return EPOCH + timedelta(microseconds=int(time))
