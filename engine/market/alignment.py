"""Whether several symbols' bars share one clock. If not, one's close would show before another's bar had opened."""

from collections.abc import Collection, Mapping
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from engine.errors import UserError
from engine.market.calendars import trades_through_weekends
from engine.market.series import BarSeries, as_datetime
from engine.market.timeframes import DAY, HOUR, MONTH, WEEK, format_timeframe, infer_bar_length

Hours = tuple[int, int]  # the earliest and the latest time after midnight UTC; summer time sets the two apart

_SHORTEST_MONTH = 28 * DAY
# A stock's daily bar does not tell its hours. America has closed by 21:00 UTC, and Asia opens from midnight on.
_STOCKS_CLOSE: Hours = (-3 * HOUR, -3 * HOUR)
_STOCKS_OPEN: Hours = (0, 0)
_CURRENCY_DAY_STARTS = (-3 * HOUR, -2 * HOUR)  # 17:00 in New York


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


def check_day_starts(series: list[BarSeries], offsets: list[int], bar_length: int, watched: Collection[str]) -> None:
    """Refuse daily bars that, matched by date, would let an order fill at an open from before a close already seen.

    `offsets` tell how far the true start of each symbol's days is from the stamps that the loader gave them.
    """
    # One symbol for each pair of the hours that its bars are stamped at, and those that one date ends or begins at.
    closes: dict[tuple[Hours, Hours], str] = {}
    opens: dict[tuple[Hours, Hours], str] = {}
    for one, offset in zip(series, offsets, strict=True):
        if len(one) > 1:
            stamps = one.times % DAY + offset
            hours = int(stamps.min()), int(stamps.max())
            never_closes = _trades_round_the_clock(one, offset, bar_length)
            closes[hours, hours if never_closes else _STOCKS_CLOSE] = one.symbol
            if one.symbol not in watched:
                opens[hours, hours if never_closes else _STOCKS_OPEN] = one.symbol
    for ((seen_hours, close), seen), ((traded_hours, start), traded) in product(closes.items(), opens.items()):
        if seen_hours != traded_hours and close[0] > start[0] and close[1] > start[1]:
            raise UserError(
                f"{seen}'s {format_timeframe(bar_length)} bars start at {as_datetime(seen_hours[0]):%H:%M} UTC and "
                f"{traded}'s at {as_datetime(traded_hours[0]):%H:%M}, so an order in {traded} could fill at an open "
                f"from before {seen}'s close that led to it; give bars that start at the same hour, or shorter ones "
                "with `timeframe` on the strategy"
            )


def _trades_round_the_clock(series: BarSeries, offset: int, bar_length: int) -> bool:
    """Coins trade on weekends. Currencies do not, but each of their days opens where the last one closed."""
    if trades_through_weekends(series.times, bar_length):
        return True
    if (offset and offset not in _CURRENCY_DAY_STARTS) or (series.times % HOUR).any():
        return False  # stamped with an exchange's own date or its opening bell
    gaps, ranges = np.abs(series.open[1:] - series.close[:-1]), series.high - series.low
    return bool(np.median(gaps) <= 0.02 * np.median(ranges))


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
