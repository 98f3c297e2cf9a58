"""Evaluates a function of the bars, and checks that no value depends on a later bar.

The check cuts the bars short and computes again: an honest function gives the same values on what is left.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.errors import LookAheadError, UserError

BarFunction = Callable[[pd.DataFrame], Any]

_TOLERANCE = 1e-9
_COMPARED_ROWS = 2048  # before each cut, where a leak shows
_CHEAP_ROWS = 4096  # up to here, a cut costs little more than the call
_CHEAP_CUTS = 4  # of each kind
_THOROUGH_SYMBOLS = 3  # one function serves all symbols, so the rest get fewer cuts


def evaluate(function: BarFunction, bars: pd.DataFrame) -> NDArray[Any]:
    """One value, or one row of values, per bar: read-only, and floats unless they are booleans or integers."""
    output = function(bars.copy(deep=False))  # so that a function which adds columns leaves ours alone
    if isinstance(output, pd.Series | pd.DataFrame):
        if isinstance(output.index, pd.DatetimeIndex) and not _same_times(output.index, bars.index):
            raise UserError(
                f"{_name(function)} must give one value per bar, but its {len(output)} times are not those of the "
                f"{len(bars)} bars; keep the NaN rows, or use .reindex(bars.index)"
            )
        output = output.to_numpy()
    values = np.asarray(output)
    if values.ndim not in (1, 2) or len(values) != len(bars):
        raise UserError(
            f"{_name(function)} must give one value per bar, but gave shape {values.shape} for {len(bars)} bars"
        )
    if values.dtype not in (np.bool_, np.int64, np.float32, np.float64):
        try:
            values = np.where(pd.isna(values), np.nan, values).astype(np.float64)
        except (TypeError, ValueError):
            raise UserError(f"{_name(function)} must give numbers or booleans, not {values.flat[-1]!r}") from None
    values = np.require(values, requirements="A").view()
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
            shorter = evaluate(function, bars.iloc[:cut])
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
    random = np.random.default_rng([count, slot])
    thorough = slot < _THOROUGH_SYMBOLS
    table = values.reshape(count, -1)[first:]
    rows: list[int] = []
    for column in random.permutation(table.shape[1])[: 8 if thorough else 1]:
        series = table[:, column]
        share = _CHEAP_CUTS if thorough and table.shape[1] == 1 else 1
        rows += _telling_rows(series[:_CHEAP_ROWS], share, random)
        if len(series) > _CHEAP_ROWS:
            rows += _telling_rows(series, 1, random)
    if thorough:
        rows += [0, 1, 4, *random.integers(min(len(table), _CHEAP_ROWS), size=_CHEAP_CUTS).tolist()]
    rows.append(int(random.integers(len(table) // 2, len(table))))
    return sorted({first + row + 1 for row in rows if first + row + 1 < count})


def _telling_rows(series: NDArray[Any], each: int, random: np.random.Generator) -> list[int]:
    changed = series[1:] != series[:-1]
    rows = []
    if series.dtype.kind == "f" and (missing := np.isnan(series)).any():
        changed &= ~(missing[1:] & missing[:-1])
        rows += (np.flatnonzero(missing[1:] != missing[:-1])[:each] + 1).tolist()
    changes = np.flatnonzero(changed) + 1
    if not len(changes):
        return rows
    rows += [int(changes[0]), *random.choice(changes, each).tolist()]
    if each > 1:
        rows.append(max(int(changes[0]) - 2, 0))  # inside a back-filled start
    # A rare signal shows as a large jump or a short-lived value; a back-fill, as a long-lived one.
    with np.errstate(invalid="ignore", over="ignore"):
        jumps = np.nan_to_num(np.abs(series[changes].astype(np.float64) - series[changes - 1]))
    lives = np.diff(changes, append=len(series))
    for score in (jumps, -lives, lives)[: 3 if each > 1 else 2]:
        best = np.argsort(-score, kind="stable")[:each] if each > 1 else [score.argmax()]
        rows += changes[best].tolist()
    return rows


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
    return len(left) == len(right) and (
        left.is_(right) or bool(np.array_equal(_ends(left), _ends(right)))
    )


def _ends(index: pd.Index) -> NDArray[np.datetime64]:
    return index[[0, -1][: len(index)]].to_numpy("M8[us]")


def _name(function: BarFunction) -> str:
    code = getattr(function, "__code__", None)
    name = getattr(function, "__qualname__", "the function").replace(".<locals>", "")
    return f"{name} ({code.co_filename}, line {code.co_firstlineno})" if code else name
