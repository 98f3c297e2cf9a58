"""Symbols in one run must share a clock. Otherwise one's close would show before another's bar had opened."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.core.errors import UserError
from engine.core.series import BarSeries, as_datetime
from engine.core.timeframe import DAY, MONTH, WEEK, format_timeframe, infer_bar_length

_SHORTEST_MONTH = 28 * DAY


def common_bar_length(series: list[BarSeries]) -> int:
    lengths = [(infer_bar_length(one.times), one) for one in series if len(one) > 1]
    if not lengths:
        return 0
    shortest, finest = min(lengths, key=lambda pair: pair[0])
    for length, one in lengths:
        if length != shortest and not _is_only_sparse(one, length, shortest):
            raise UserError(
                f"{finest.symbol} has {format_timeframe(shortest)} bars and {one.symbol} has "
                f"{format_timeframe(length)} bars, so the longer bar's close would show early; give one bar length, "
                "and set `timeframe` on the strategy"
            )
    return shortest


def _is_only_sparse(series: BarSeries, length: int, shortest: int) -> bool:
    """A thinly traded symbol, or a few days around a weekend, looks coarser than it is."""
    gaps = np.diff(series.times)
    few_days = shortest == DAY and length < WEEK and len(series) < 10
    # Not the last gap: vendors end a weekly or monthly file with a row for today.
    return few_days or bool(np.count_nonzero(gaps[:-1] <= shortest) * 10 >= len(gaps))


def by_date(frames: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Daily bars from sources that stamp them at different hours, all at midnight."""
    dated = {symbol: frame.set_axis(pd.DatetimeIndex(frame.index).normalize()) for symbol, frame in frames.items()}
    return dated if all(frame.index.is_unique for frame in dated.values()) else dict(frames)


def find_overlap(series: list[BarSeries], timeline: NDArray[np.int64], bar_length: int) -> str | None:
    """Describes the first bar that opens while only other symbols' bars are under way, if there is one."""
    if len(series) < 2:
        return None
    early = np.flatnonzero(np.diff(timeline) < (_SHORTEST_MONTH if bar_length == MONTH else bar_length))
    for late in series if len(early) else ():
        intrudes = np.isin(timeline[early + 1], late.times) & ~np.isin(timeline[early], late.times)
        if intrudes.any():
            before, during = timeline[early[intrudes.argmax()] :][:2]
            other = next(one for one in series if before in one.times)
            return (
                f"{late.symbol}'s bar of {as_datetime(during):%Y-%m-%d %H:%M} opens during {other.symbol}'s "
                f"{format_timeframe(bar_length)} bar of {as_datetime(before):%Y-%m-%d %H:%M} UTC"
            )
    return None
