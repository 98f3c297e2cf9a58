"""When candles open and close, in UTC epoch milliseconds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engine.errors import UserError
from engine.market.timeframes import DAY, HOUR, MILLISECOND, MINUTE, MONTH, format_timeframe, parse_timeframe

MINUTE_MS, HOUR_MS, DAY_MS = (length // MILLISECOND for length in (MINUTE, HOUR, DAY))


class Span(NamedTuple):
    start_ms: int
    end_ms: int  # exclusive

    def overlaps(self, other: "Span") -> bool:
        return self.start_ms < other.end_ms and other.start_ms < self.end_ms


class Timeframe:
    """Steps by whole candles. It assumes no origin, since exchanges start their days and weeks differently."""

    def __init__(self, text: str) -> None:
        length = parse_timeframe(text)
        self.text = text
        self.length_ms = length // MILLISECOND  # nominal for months
        self._months = length // MONTH if text.endswith("M") else 0

    def shift(self, time_ms: int, candles: int) -> int:
        if not self._months:
            return time_ms + candles * self.length_ms
        # East of Greenwich a month opens on the last UTC day of the month before.
        month = np.datetime64(time_ms + DAY_MS, "ms").astype("datetime64[M]")
        offset = min(time_ms - _milliseconds(month), 27 * DAY_MS)
        return _milliseconds(month + candles * self._months) + offset

    def close_of(self, open_ms: int) -> int:
        return self.shift(open_ms, 1)

    def check_spacing(self, opens_ms: ArrayLike, exchange: str) -> None:
        """Refuse candles of another length. Missing candles, summer time and a few stray times are in order."""
        gaps = np.diff(opens_ms)
        candles = gaps / self.length_ms
        is_off = np.abs(candles - np.maximum(np.rint(candles), 1)) > 0.1
        if is_off.sum() > max(2, len(gaps) / 2):
            found = format_timeframe(int(np.median(gaps[is_off])) * MILLISECOND)
            raise UserError(
                f"{exchange}'s {self.text!r} candles are {found} apart, so they are not what their name says; "
                "choose another timeframe"
            )


def show_time(time_ms: int) -> str:
    return str(np.datetime64(time_ms, "ms").astype("datetime64[s]")).replace("T", " ").removesuffix(" 00:00:00")


def _milliseconds(month: np.datetime64) -> int:
    return int(month.astype("datetime64[ms]").astype(np.int64))
