"""Decides, once for a whole file, whether its dates put the day or the month first."""

import numpy as np

from engine.data.table import Ints, Mask, Table
from engine.data.zones import NO_TIME
from engine.errors import UserError
from engine.market.timeframes import DAY

DAY_FIRST, MONTH_FIRST, YEAR_FIRST, YEAR_MONTH = "day first", "month first", "year first", "year and month"


class AmbiguousDatesError(UserError):
    """More than one reading of the dates fits."""


def choose_order(table: Table, time: int, readings: dict[str, Ints], dayfirst: bool | None) -> str:
    """The key of the reading to take."""
    if dayfirst is not None and DAY_FIRST in readings:
        readings = {order: times for order, times in readings.items() if (order == DAY_FIRST) == dayfirst}
    read = {order: times != NO_TIME for order, times in readings.items()}
    most = max(map(np.count_nonzero, read.values()))
    fitting = [order for order in readings if np.count_nonzero(read[order]) == most]
    if fitting[0] in (DAY_FIRST, MONTH_FIRST) and dayfirst is None:
        _refuse_a_mix(table, time, read[DAY_FIRST] & ~read[MONTH_FIRST], read[MONTH_FIRST] & ~read[DAY_FIRST])
    if all(np.array_equal(readings[order], readings[fitting[0]]) for order in fitting[1:]):
        return fitting[0]
    if best := _clearly_best({order: readings[order][read[order]] for order in fitting}):
        return best
    if dayfirst is not None:
        return fitting[0]
    rival = next(order for order in fitting if not np.array_equal(readings[order], readings[fitting[0]]))
    row = int(np.argmax(readings[fitting[0]] != readings[rival]))
    one, other = (f"{np.datetime64(int(readings[key][row]), 'us')}"[:10] + f" ({key})" for key in (fitting[0], rival))
    raise AmbiguousDatesError(
        f"{table.place(row)}: {table.cell(time, row)!r} could be {one} or {other}, and the other rows do not settle "
        "it; set dayfirst = true or dayfirst = false"
    )


def _refuse_a_mix(table: Table, time: int, *only_one_way: Mask) -> None:
    # One stray is a bad row. With more, the dates that fit both ways cannot be trusted either.
    if min(map(np.count_nonzero, only_one_way)) > 1:
        day, month = (int(np.argmax(rows)) for rows in only_one_way)
        raise UserError(
            f"{table.place(day)} puts the day first ({table.cell(time, day)!r}), but {table.place(month)} the month "
            f"({table.cell(time, month)!r}); export the file again, or choose with dayfirst"
        )


def _clearly_best(readings: dict[str, Ints]) -> str | None:
    """The only reading that keeps the rows in order, or else the one that leaves far fewer bars missing."""
    turns = {order: _turns(times) for order, times in readings.items()}
    missing = {order: _missing_bars(times) for order, times in readings.items()}
    ordered = [order for order in readings if turns[order] == 0]
    if len(ordered) == 1 and missing[ordered[0]] <= min(missing.values()) + 1:
        return ordered[0]
    best, second, *_ = sorted(readings, key=missing.__getitem__)
    clear = missing[second] > max(1, 2 * missing[best]) and turns[best] == min(turns.values())
    return best if clear else None


def _turns(times: Ints) -> int:
    steps = np.diff(times)
    return int(min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)))


def _missing_bars(times: Ints) -> int:
    """Days without a bar, weekends aside; or whole bars, where they are weeks or longer."""
    days = np.unique(times // DAY)
    gaps = np.diff(days)
    if len(gaps) and gaps.min() >= 5 and len(days) == len(np.unique(times)):
        length = 30.44 if 27 <= gaps.min() <= 31 else gaps.min()
        return int((np.rint(gaps / length) - 1).sum())
    dates = days.astype("M8[D]")
    trading_days = "1111100" if np.is_busday(dates).all() else "1111111"
    return int(np.busday_count(dates[0], dates[-1] + 1, weekmask=trading_days)) - len(days)
