"""Evaluates a function of the bars, and checks that no value depends on a later bar.

The check cuts the bars short and computes again: an honest function gives the same values on what is left.
"""

from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.errors import LookAheadError, UserError

BarFunction = Callable[[pd.DataFrame], Any]

_TOLERANCE = 1e-9
_COMPARED_ROWS = 2048  # before each cut, where a leak shows
_CHEAP_ROWS = 4096  # up to here, a cut costs little more than the call
_CHEAP_CUTS = 3  # of each kind
_THOROUGH_SYMBOLS = 3  # one function serves all symbols, so the rest get fewer cuts


def evaluate(function: BarFunction, bars: pd.DataFrame) -> NDArray[Any]:
    """One value, or one row of values, per bar: read-only, and floats unless they are booleans or integers."""
    return _as_values(function, function(bars.copy(deep=False)), bars.index)  # it may add columns to its copy


def _as_values(function: BarFunction, output: Any, index: pd.Index) -> NDArray[Any]:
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
    every_bar: bool = False,
) -> None:
    """Raise LookAheadError if `values`, from row `first` on, change when later bars are taken away."""
    cuts = range(first + 1, len(bars)) if every_bar else _choose_cuts(values, first, slot)
    failure = None
    for cut in cuts:
        try:
            start = bars.iloc[:cut]
            index = start.index
            shorter = _as_values(function, function(start), index)
        except Exception as error:  # many functions cannot work on fewer bars than their window
            failure = error
            continue
        failure = None
        _compare(function, bars, shorter, values, 0 if every_bar else max(cut - _COMPARED_ROWS, 0))
    if failure and len(bars) > _CHEAP_ROWS // 8:
        raise UserError(f"{_name(function)} cannot be checked for look-ahead, since it fails on fewer bars: {failure}")


def check_extension(function: BarFunction, bars: pd.DataFrame, old: NDArray[Any], new: NDArray[Any]) -> None:
    """Raise LookAheadError if new bars changed the values of the earlier ones."""
    if len(old):
        _compare(function, bars, old, new, max(len(old) - _COMPARED_ROWS, 0))


def _choose_cuts(values: NDArray[Any], first: int, slot: int) -> list[int]:
    """Counts of bars to keep: early, at random, and ending on the rows where the output does something unusual."""
    count = len(values)
    random = Random(count + slot)
    thorough = slot < _THOROUGH_SYMBOLS
    table = values.reshape(count, -1)[first:]
    rows = [random.randrange(len(table) // 2, len(table))]
    if thorough:
        rows += [0, 4, random.randrange(min(len(table), _CHEAP_ROWS))]
    for column in random.sample(range(table.shape[1]), min(table.shape[1], 8 if thorough else 1)):
        series = table[:, column]
        changes = changes_of(series)
        if thorough and table.shape[1] == 1:
            rows += _telling_rows(series[:_CHEAP_ROWS], changes[: changes.searchsorted(_CHEAP_ROWS)], _CHEAP_CUTS)
            rows += random.choices(changes[: _CHEAP_ROWS // 32].tolist(), k=_CHEAP_CUTS) if len(changes) else []
        rows += _telling_rows(series, changes, 1)
    return sorted({first + row + 1 for row in rows if first + row + 1 < count})


def changes_of(series: NDArray[Any]) -> NDArray[np.intp]:
    """The rows whose value is not the previous row's. NaN after NaN is no change."""
    changes = np.flatnonzero(series[1:] != series[:-1]) + 1
    if series.dtype.kind == "f" and (missing := np.isnan(series[changes])).any():
        changes = changes[~(missing & np.isnan(series[changes - 1]))]
    return changes


def _telling_rows(series: NDArray[Any], changes: NDArray[np.intp], each: int) -> list[int]:
    """A rare signal shows as a large jump or a short-lived value; a back-fill, as a long-lived one."""
    if not len(changes):
        return []
    if series.dtype.kind == "b":
        jumps = np.ones(min(each, len(changes)))  # all alike, so the first will do
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            jumps = np.abs(series[changes].astype(np.float64) - series[changes - 1])
    lives = np.append(changes[1:], len(series)) - changes
    rows = [changes[0]]
    if (undefined := np.isnan(jumps)).any():
        rows += list(changes[undefined][:each])
        jumps[undefined] = 0.0
    if each == 1:
        return [int(row) for row in (*rows, changes[jumps.argmax()], changes[lives.argmin()])]
    for score in (jumps, -lives, lives):
        rows += list(changes[np.argsort(-score, kind="stable")[:each]])
    return [int(row) for row in (*rows, max(changes[0] - 2, 0))]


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
