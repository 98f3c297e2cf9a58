"""What the bars' own times say about their market."""

import numpy as np
from numpy.typing import NDArray

from engine.market.timeframes import DAY, HOUR, MONTH, WEEK, YEAR

TRADING_DAYS = 252
_FIRST_SATURDAY = 2 * DAY  # of 1970


def trades_through_weekends(times: NDArray[np.int64], bar_length: int) -> bool:
    if len(times) < 2 or bar_length > DAY:
        return False
    # Friday's last session runs into Saturday in UTC, so the small hours prove nothing.
    opens = 0 if bar_length == DAY else 6 * HOUR
    first = (int(times[0]) - _FIRST_SATURDAY - DAY) // WEEK + 1
    saturdays = np.arange(_FIRST_SATURDAY + first * WEEK + opens, int(times[-1]) + 1, WEEK)
    if len(saturdays):
        traded = times.searchsorted(saturdays + (DAY - opens)) > times.searchsorted(saturdays)
        return bool(traded.mean() > 0.5)
    # With no weekend to look at, a market that never pauses for the night is taken not to close.
    return bar_length < DAY and int(np.diff(times).max()) <= max(bar_length, HOUR // 2)


def periods_per_year(times: NDArray[np.int64], bar_length: int) -> float | None:
    """Bars in a year of this market: the usual figure, unless a long record shows another."""
    if len(times) < 2:
        return None
    if bar_length > DAY:
        return 12 * MONTH / bar_length if bar_length % MONTH == 0 else YEAR / bar_length
    span = int(times[-1] - times[0])
    measured = (len(times) - 1) * YEAR / span
    if trades_through_weekends(times, bar_length):
        usual = YEAR / bar_length
    else:
        midnights = np.arange(int(times[0]) // DAY * DAY, int(times[-1]) + DAY + 1, DAY)
        per_day = np.diff(times.searchsorted(midnights))
        usual = TRADING_DAYS * float(np.quantile(per_day[per_day > 0], 0.5, method="higher"))
        if span < YEAR // 2:
            return usual
    return usual if abs(measured / usual - 1) < 0.03 else measured
