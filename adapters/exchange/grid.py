"""When candles open and close, in UTC epoch milliseconds."""

import numpy as np

from engine.market.timeframes import DAY, MILLISECOND, MONTH, parse_timeframe

DAY_MS = DAY // MILLISECOND


class Grid:
    """Steps by whole candles. It assumes no origin, since exchanges start their days and weeks differently."""

    def __init__(self, timeframe: str) -> None:
        length = parse_timeframe(timeframe)
        self.length_ms = length // MILLISECOND  # nominal for months
        self._months = length // MONTH if timeframe.endswith("M") else 0

    def shift(self, time_ms: int, candles: int) -> int:
        if not self._months:
            return time_ms + candles * self.length_ms
        # East of Greenwich a month opens on the last UTC day of the month before.
        month = np.datetime64(time_ms + DAY_MS, "ms").astype("datetime64[M]")
        offset = min(time_ms - _milliseconds(month), 27 * DAY_MS)
        return _milliseconds(month + candles * self._months) + offset

    def close_of(self, open_ms: int) -> int:
        return self.shift(open_ms, 1)


def show_time(time_ms: int) -> str:
    return str(np.datetime64(time_ms, "ms").astype("datetime64[s]")).replace("T", " ").removesuffix(" 00:00:00")


def _milliseconds(month: np.datetime64) -> int:
    return int(month.astype("datetime64[ms]").astype(np.int64))
