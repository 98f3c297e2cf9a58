"""Where to cut the bars short, so that a few cuts are likely to expose a function that looks ahead."""

from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHEAP_ROWS = 4096  # up to here, a cut costs little more than the call
_FEW_VALUES = 8  # as a signal has, unlike an average


def choose_cuts(values: NDArray[Any], close: NDArray[np.float64], first: int, thorough: bool, seed: int) -> list[int]:
    """Counts of bars to keep: early, at random, and ending on the rows where the output does something unusual."""
    count = len(values)
    random = Random(count + seed)
    table, close = values.reshape(count, -1)[first:], close[first:]
    rows = [random.randrange(len(table) // 2, len(table))]
    if thorough:
        rows.append(0)
    for column in random.sample(range(table.shape[1]), min(table.shape[1], 8 if thorough else 1)):
        series = table[:, column]
        changes = changes_of(series)
        if not len(changes):
            continue
        is_signal = len(set(series[changes[:64]].tolist())) <= _FEW_VALUES
        rows += _telling_rows(series, changes, 1) + (_best_timed(close, changes, 1) if is_signal else [])
        early = changes[: changes.searchsorted(_CHEAP_ROWS)]
        if thorough and table.shape[1] == 1 and len(early):
            rows += _cheap_rows(series[:_CHEAP_ROWS], close, early, is_signal, random)
    return sorted({first + row + 1 for row in rows if first + row + 1 < count})


def _cheap_rows(
    series: NDArray[Any], close: NDArray[np.float64], changes: NDArray[np.intp], is_signal: bool, random: Random
) -> list[int]:
    rows = _telling_rows(series, changes, 2) + random.choices(changes[: _CHEAP_ROWS // 32].tolist(), k=2)
    unchanged = np.delete(np.arange(len(series)), np.append(changes, np.arange(changes[0])))
    if not is_signal:
        return rows + _best_timed(close, changes, 1) + _best_timed(close, unchanged, 1)
    # In a signal that often changes anyway, a peek looks like any other change, or hides one.
    rises = series[changes] > series[changes - 1]
    for group, each in ((changes[rises], 3), (changes[~rises], 3), (unchanged, 1)):
        rows += _best_timed(close, group, each)
    return rows


def _best_timed(close: NDArray[np.float64], rows: NDArray[np.intp], each: int) -> list[int]:
    """Those of `rows` that come just before the largest rises and the largest falls, where a peek would pay most."""
    if not len(rows):
        return []
    moves = close.take(rows + 1, mode="clip") / close[rows]
    ranked = np.argsort(moves) if each > 1 else np.array([moves.argmin(), moves.argmax()])
    return [*rows[ranked[:each]].tolist(), *rows[ranked[-each:]].tolist()]


def changes_of(series: NDArray[Any]) -> NDArray[np.intp]:
    """The rows whose value is not the previous row's. NaN after NaN is no change."""
    changes = np.flatnonzero(series[1:] != series[:-1]) + 1
    if series.dtype.kind == "f" and (missing := np.isnan(series[changes])).any():
        changes = changes[~(missing & np.isnan(series[changes - 1]))]
    return changes


def _telling_rows(series: NDArray[Any], changes: NDArray[np.intp], each: int) -> list[int]:
    """A rare signal shows as a large jump or a short-lived value; a back-fill, as a long-lived one."""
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
