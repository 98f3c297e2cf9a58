"""The settings of a run besides its broker's: which bars it has, and what its result is compared with."""

from collections.abc import Mapping
from datetime import date
from numbers import Real
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.errors import UserError, did_you_mean
from engine.market.series import as_datetime, microseconds
from engine.market.tape import Tape
from engine.market.timeframes import DAY
from engine.schema import convert

HOLDING, CASH = "holding", "cash"
_LONG_WEEKEND = 4 * DAY


class DatedValues(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A series of numbers by time, in a form that can be hashed, stored and sent to a worker."""

    name: str
    packed_times: bytes
    packed_values: bytes

    @classmethod
    def of(cls, series: "pd.Series[float] | Mapping[Any, float]", key: str) -> Self:
        series = pd.Series(series)
        try:
            if pd.api.types.is_numeric_dtype(series.index):
                raise ValueError("its index holds numbers")
            series = series.astype(float).set_axis(pd.DatetimeIndex(series.index)).dropna().sort_index()
        except (TypeError, ValueError) as error:
            raise UserError(f"{key} must be a series of numbers by date: {error}") from None
        index = pd.DatetimeIndex(series.index)
        if not len(index) or index.hasnans or not index.is_unique or not np.isfinite(series).all():
            raise UserError(f"{key} must have one finite number for each of its dates, and at least one date")
        if index.is_normalized:
            index = index.tz_localize(None)  # a date is the same in any time zone, as a daily bar's is
        name = series.name if isinstance(series.name, str) else ""
        return cls(name, microseconds(index).astype("<i8").tobytes(), series.to_numpy("<f8").tobytes())

    @property
    def times(self) -> NDArray[np.int64]:
        return np.frombuffer(self.packed_times, "<i8")

    @property
    def values(self) -> NDArray[np.float64]:
        return np.frombuffer(self.packed_values, "<f8")

    def at(self, times: NDArray[np.int64]) -> NDArray[np.float64]:
        """The latest value at or before each time, or else the first."""
        return self.values[np.maximum(self.times.searchsorted(times, "right") - 1, 0)]

    def __repr__(self) -> str:
        first, last = (f"{as_datetime(time):%Y-%m-%d}" for time in self.times[[0, -1]])
        return f"{self.name or 'a series'}, {first} to {last}"


class RunSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """`docs/results.md` explains each. They are keywords of `run`, and keys at the top of a config."""

    benchmark: str | DatedValues = HOLDING
    risk_free: float | DatedValues = 0.0
    watch: tuple[str, ...] = ()
    end: str | None = None
    calendar: str | None = None
    day_start: str | None = None

    def __post_init__(self) -> None:
        rates = self.risk_free.values if isinstance(self.risk_free, DatedValues) else np.array([self.risk_free])
        if not (np.abs(rates) < 1).all():
            raise ValueError(f"risk_free is a yearly share, so 0.05 is 5%; it cannot be {max(rates, key=abs):g}")
        if isinstance(self.benchmark, DatedValues) and self.benchmark.values.min() <= 0:
            raise ValueError("benchmark must be a series of prices above zero, not of returns")

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From the values that `run` takes. None means the default."""
        return convert({key: _plain(key, value) for key, value in given.items() if value is not None}, cls)

    def tape(self, frames: Mapping[str, pd.DataFrame], bar_length: int | None = None) -> Tape:
        tape = Tape.of(frames, bar_length, watch=self.watch, calendar=self.calendar, day_start=self.day_start)
        if self.end is not None and len(tape):
            if not (step := tape.step_at(self.end)):
                raise UserError(f"end={self.end} leaves no bars: the first is at {tape.time_at(0)}")
            tape = tape.until(step)
        known = [HOLDING, CASH, *tape.symbols]
        if isinstance(self.benchmark, str) and self.benchmark not in known:
            raise UserError(f"benchmark {self.benchmark!r} is not in the data; {did_you_mean(self.benchmark, known)}")
        return tape

    def check_begun(self, time: int) -> None:
        """Refuse a series that begins after `time`, the first scored bar's."""
        for key, series in (("benchmark", self.benchmark), ("risk_free", self.risk_free)):
            if isinstance(series, DatedValues) and series.times[0] > time + _LONG_WEEKEND:
                raise UserError(
                    f"{key} begins on {as_datetime(series.times[0]):%Y-%m-%d}, after the first scored bar of "
                    f"{as_datetime(time):%Y-%m-%d}; give earlier values, or start later"
                )


DEFAULT_RUN = RunSettings()


def _plain(key: str, value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        if "close" not in (columns := {str(name).lower(): name for name in value}) and len(columns) != 1:
            raise UserError(f"{key} must be one series; choose one of its {len(value.columns)} columns")
        value = value[columns.get("close", value.columns[0])].rename(value.attrs.get("symbol"))
    if key == "benchmark" and not isinstance(value, str | pd.Series | Mapping):
        raise UserError(f'benchmark must be "holding", "cash", a symbol or a Series of prices, not {value!r:.60}')
    if key == "watch":
        return (value,) if isinstance(value, str) else tuple(value) if np.iterable(value) else value
    if isinstance(value, pd.Series | Mapping):
        return DatedValues.of(value, key)
    if isinstance(value, date | np.datetime64):
        return str(value)
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else value
