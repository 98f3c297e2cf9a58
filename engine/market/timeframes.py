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
_LONGEST = 1200 * MONTH
_FIRST_MONDAY = 4 * DAY  # of 1970
_SAMPLED_GAPS = 20_000


def parse_timeframe(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d{0,30})([Mwdhms])", text) if isinstance(text, str) else None
    if not match:
        raise UserError(f"timeframe {text!r} is not a count and a unit (s, m, h, d, w or M), such as '15m' or '1d'")
    length = int(match[1]) * _UNITS[match[2]]
    if length > _LONGEST:
        raise UserError(f"timeframe {text!r} is longer than 100 years")
    return length


def format_timeframe(length: int) -> str:
    for unit, size in _UNITS.items():
        if length >= size and length % size == 0:
            return f"{length // size}{unit}"
    return f"{length / SECOND:g}s"


def period_start(times: NDArray[np.int64], length: int, later: int = 0) -> NDArray[np.int64]:
    """When the period that holds each time opens, or the one `later` periods on, in UTC. Weeks start on Monday."""
    if length % MONTH == 0:
        count = length // MONTH
        months = times.view("M8[us]").astype("M8[M]").view(np.int64)
        return ((months // count + later) * count).view("M8[M]").astype("M8[us]").view(np.int64)
    origin = _FIRST_MONDAY if length % WEEK == 0 else 0
    return ((times - origin) // length + later) * length + origin


def bar_ends(times: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """When the bars that open at `times` close, by the clock."""
    return period_start(times, length, later=1) if length == MONTH else times + length


def off_midnight(times: NDArray[np.int64]) -> bool:
    """Whether any is not at midnight in UTC."""
    return bool((times // DAY * DAY != times).any())  # numpy divides by a constant quicker than it takes a remainder


def on_weekend(times: NDArray[np.int64]) -> NDArray[np.bool_]:
    return (times - _FIRST_MONDAY) % WEEK >= 5 * DAY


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
