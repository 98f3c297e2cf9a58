"""Evaluates a function of the bars, and checks that no value depends on a later bar.

The check cuts the bars short and computes again: an honest function gives the same values on what is left.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.cuts import choose_cuts
from engine.errors import LookAheadError, UserError

BarFunction = Callable[[pd.DataFrame], Any]
Effort = Literal["light", "thorough", "every_bar"]

_TOLERANCE = 1e-9
_COMPARED_ROWS = 2048  # before each cut, where a leak shows
_ENOUGH_ROWS = 512  # for any usual window
_THOROUGH_SYMBOLS = 3  # one function serves all symbols, so the rest get fewer cuts


def evaluate(function: BarFunction, bars: pd.DataFrame) -> NDArray[Any]:
    """One value, or one row of values, per bar: read-only, and floats unless they are booleans or integers."""
    return _as_values(function, function(bars.copy(deep=False)), bars.index)  # it may add columns to its copy


def _as_values(function: BarFunction, output: Any, index: pd.Index) -> NDArray[Any]:
    if isinstance(output, tuple) and all(np.shape(line) == (len(index),) for line in output):
        output = np.column_stack(output)  # several lines, as TA-Lib gives them
    if isinstance(output, pd.Series | pd.DataFrame):
        if isinstance(output.index, pd.DatetimeIndex) and not _same_times(output.index, index):
            raise UserError(
                f"{_name(function)} must give one value per bar, but its {len(output)} times are not those of the "
                f"{len(index)} bars; keep the NaN rows, or use .reindex(bars.index)"
            )
        output = output.to_numpy()
    values = np.asarray(output)
    if values.ndim not in (1, 2) or len(values) != len(index):
        raise UserError(
            f"{_name(function)} must give one value per bar, but gave shape {values.shape} for {len(index)} bars"
        )
    if values.dtype not in (np.bool_, np.int64, np.float32, np.float64):
        try:
            values = np.where(pd.isna(values), np.nan, values).astype(np.float64)
        except (TypeError, ValueError):
            raise UserError(f"{_name(function)} must give numbers or booleans, not {values.flat[-1]!r}") from None
    values = values.view() if values.flags.aligned else values.copy()
    values.flags.writeable = False
    return values


def check_look_ahead(
    function: BarFunction,
    bars: pd.DataFrame,
    values: NDArray[Any],
    first: int = 0,
    slot: int = 0,
    effort: Effort = "thorough",
) -> None:
    """Raise LookAheadError if `values`, from row `first` on, change when later bars are taken away."""
    failure = None
    for cut in _cuts(bars, values, first, slot, effort):
        try:
            start = bars.iloc[:cut]
            index = start.index
            shorter = _as_values(function, function(start), index)
        except Exception as error:  # many functions cannot work on fewer bars than their window
            failure = error
            continue
        failure = None
        _compare(function, bars, shorter, values, 0 if effort == "every_bar" else max(cut - _COMPARED_ROWS, 0))
        if effort != "every_bar" and np.may_share_memory(shorter, values):
            return  # it hands over values made beforehand, which no cut can change
    if failure and len(bars) > _ENOUGH_ROWS:
        raise UserError(f"{_name(function)} cannot be checked for look-ahead, since it fails on fewer bars: {failure}")


def _cuts(bars: pd.DataFrame, values: NDArray[Any], first: int, slot: int, effort: Effort) -> Iterator[int]:
    if effort == "every_bar":
        yield from range(first + 1, len(bars))
        return
    # Before the search for better ones, which ready-made values do not need.
    yield min((first + len(bars) + 1) // 2, first + 2 * _ENOUGH_ROWS)
    thorough = effort == "thorough" and slot < _THOROUGH_SYMBOLS
    yield from choose_cuts(values, bars["close"].to_numpy(), first, thorough, slot)


def check_extension(function: BarFunction, bars: pd.DataFrame, old: NDArray[Any], new: NDArray[Any]) -> None:
    """Raise LookAheadError if new bars changed the values of the earlier ones."""
    if len(old):
        _compare(function, bars, old, new, max(len(old) - _COMPARED_ROWS, 0))


def _compare(function: BarFunction, bars: pd.DataFrame, shorter: NDArray[Any], full: NDArray[Any], first: int) -> None:
    then, now = shorter[first:], full[first : len(shorter)]
    if then.shape != now.shape:
        raise LookAheadError(f"look-ahead in {_name(function)}: its number of columns depends on later bars")
    if then.dtype == now.dtype and then.tobytes() == now.tobytes():
        return
    then, now = then.astype(np.float64), now.astype(np.float64)
    scale = np.abs(now, where=np.isfinite(now), out=np.zeros_like(now)).mean(axis=0)
    differs = ~np.isclose(then, now, rtol=_TOLERANCE, atol=_TOLERANCE * scale, equal_nan=True)
    if differs.any():
        where = tuple(np.argwhere(differs)[-1])
        raise LookAheadError(
            f"look-ahead in {_name(function)}: its value for {bars.index[first + where[0]]} is {now[where]:.10g} with "
            f"later bars, but {then[where]:.10g} from the bars up to {bars.index[len(shorter) - 1]}; "
            "look for shift(-n), center=True, bfill, or a statistic of the whole column"
        )


def _same_times(left: pd.Index, right: pd.Index) -> bool:
    """Compares the ends only: a result of the right length was dropped or reordered if they differ."""
    return len(left) == len(right) and (left.is_(right) or bool(np.array_equal(_ends(left), _ends(right))))


def _ends(index: pd.Index) -> NDArray[np.datetime64]:
    return index[[0, -1][: len(index)]].to_numpy("M8[us]")


def _name(function: BarFunction) -> str:
    code = getattr(function, "__code__", None)
    name = getattr(function, "__qualname__", "the function").replace(".<locals>", "")
    return f"{name} ({code.co_filename}, line {code.co_firstlineno})" if code else name
