"""Gaps and suspect bars: legal, but worth a look before a backtest is trusted."""

import numpy as np
import pandas as pd

from engine.data.table import Floats, Ints, Mask, show_time
from engine.market.timeframes import DAY

_LISTED = 5
_USUAL_MOVES = 25  # a move this many times the typical one is suspect
_SMALLEST_SUSPECT_MOVE = 0.1  # as a log


def describe_gaps(times: Ints, length: int) -> list[str]:
    if not length:
        return []
    days = (times // DAY).astype("M8[D]")
    weekdays_only = length == DAY and np.is_busday(days).all()
    missing = (np.busday_count(days[:-1], days[1:]) if weekdays_only else np.rint(np.diff(times) / length)) - 1
    gaps = np.flatnonzero(missing > 0)
    if not len(gaps):
        return []
    aside = " (weekends aside, holidays included)" if weekdays_only else " (closed hours included)"
    longest = gaps[np.argsort(-missing[gaps], kind="stable")[:_LISTED]]
    return [
        f"{len(gaps):,}, where {_bars(int(missing[gaps].sum()))} would fit{aside}; the longest:",
        *(f"{_bars(int(missing[at]))} between {show_time(times[at])} and {show_time(times[at + 1])}" for at in longest),
    ]


def describe_suspects(frame: pd.DataFrame, times: Ints, length: int) -> list[str]:
    first, high, low, last, volume = (frame[field].to_numpy() for field in frame.columns)
    moves = np.diff(np.log(last), prepend=np.log(last[0]))
    sizes = np.abs(moves[moves != 0])
    limit = np.clip(_USUAL_MOVES * np.median(sizes) if len(sizes) else 0, _SMALLEST_SUSPECT_MOVE, np.log(1.8))
    wicks = np.maximum(np.log(high / np.maximum(first, last)), np.log(np.minimum(first, last) / low))
    lines = _largest(times, moves, limit, "the close moves {:+.0%}, which may be a split or a bad price")
    lines += _largest(times, wicks, limit, "the high or low lies {:.0%} beyond the open and close")
    repeats = np.append(False, (np.diff(frame.to_numpy(), axis=0) == 0).all(axis=1)) & (high > low)
    lines += _counted(times, repeats, "repeating the bar before")
    if (high > low).any():
        lines += _counted(times, high == low, "flat, at one price")
    if volume.any():
        lines += _counted(times, volume == 0, "with no volume")
    if length:
        lines += _counted(times, np.append(False, np.diff(times) < 0.75 * length), "sooner than the timeframe allows")
    return lines


def _largest(times: Ints, logs: Floats, limit: float, text: str) -> list[str]:
    rows = np.flatnonzero(np.abs(logs) > limit)
    listed = np.sort(rows[np.argsort(-np.abs(logs[rows]))[:_LISTED]])
    lines = [f"{show_time(times[at])}: {text.format(np.expm1(logs[at]))}" for at in listed]
    return lines + [f"and {len(rows) - _LISTED:,} more like those"] * (len(rows) > _LISTED)


def _counted(times: Ints, rows: Mask, text: str) -> list[str]:
    return [f"{_bars(int(rows.sum()))} {text}, the first at {show_time(times[rows][0])}"] if rows.any() else []


def _bars(count: int) -> str:
    return f"{count:,} bar{'s' * (count != 1)}"
