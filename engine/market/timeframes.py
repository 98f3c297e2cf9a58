"""Bar lengths as text, such as "15m", and in the engine's unit of time: whole microseconds, as in pandas."""

import re

import numpy as np
from numpy.typing import NDArray

from engine.errors import UserError

MILLISECOND = 1000
SECOND = 1000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 2_629_800 * SECOND  # the mean, which stands for calendar months, and cannot be taken for a count of days
YEAR = 365 * DAY

_UNITS = {"M": MONTH, "w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_SAMPLED_GAPS = 20_000


def parse_timeframe(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)([Mwdhms])", text)
    if not match:
        raise UserError(f"timeframe {text!r} is not a count and a unit (s, m, h, d, w or M), such as '15m' or '1d'")
    return int(match[1]) * _UNITS[match[2]]


def format_timeframe(length: int) -> str:
    for unit, size in _UNITS.items():
        if length >= size and length % size == 0:
            return f"{length // size}{unit}"
    return f"{length / SECOND:g}s"


def infer_bar_length(times: NDArray[np.int64]) -> int:
    """The length of the bars that open at `times` (ascending); 0 if there are fewer than two."""
    gaps = np.diff(times[: _SAMPLED_GAPS + 1])
    if not len(gaps):
        return 0
    # Missing bars only lengthen gaps, so take the shortest one that is not a stray.
    length = int(gaps.min())
    if np.count_nonzero(gaps == length) * 4 < len(gaps):
        gaps, counts = np.unique(gaps, return_counts=True)
        length = int(gaps[counts * 4 >= counts.max()][0])
    if 27 * DAY <= length <= 32 * DAY:
        return MONTH
    # Summer time moves a daily or weekly stamp by an hour.
    return round(length / DAY) * DAY if length >= 23 * HOUR else length
