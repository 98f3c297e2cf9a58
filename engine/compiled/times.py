"""What a compiled strategy can do with a `datetime`. A time holds microseconds since 1970, in UTC."""

import operator
from typing import Any

from engine.compiled.functions import attribute, helper, method, operation
from engine.compiled.handles import Handle, maker
from engine.market.timeframes import DAY, HOUR, MINUTE, SECOND


class Time(Handle): ...


class Duration(Handle): ...


new_time, _new_duration = maker(Time()), maker(Duration())

attribute(Time, "hour")(lambda time: time._a // HOUR % 24)
attribute(Time, "minute")(lambda time: time._a // MINUTE % 60)
attribute(Time, "second")(lambda time: time._a // SECOND % 60)
attribute(Time, "year")(lambda time: _date(time._a // DAY)[0])
attribute(Time, "month")(lambda time: _date(time._a // DAY)[1])
attribute(Time, "day")(lambda time: _date(time._a // DAY)[2])
method(Time, "weekday")(lambda time: (time._a // DAY + 3) % 7)  # 1970 began on a Thursday
method(Time, "isoweekday")(lambda time: time.weekday() + 1)
method(Time, "timestamp")(lambda time: time._a / SECOND)
method(Time, "date")(lambda time: new_time(time._run, time._a // DAY * DAY, 1))
operation(operator.sub, Time, Time)(lambda later, earlier: _new_duration(later._run, later._a - earlier._a, 0))
attribute(Duration, "days")(lambda duration: duration._a // DAY)
method(Duration, "total_seconds")(lambda duration: duration._a / SECOND)


@helper
def _days_before(year: int) -> int:
    past = year - 1
    return 365 * (year - 1970) + past // 4 - past // 100 + past // 400 - 477  # the leap days before 1970


@helper
def _date(days: int) -> tuple[int, int, int]:
    year = 1971 + int(days // 365.2425)
    while _days_before(year) > days:
        year -= 1
    february = _days_before(year + 1) - _days_before(year) - 337
    day, month = days - _days_before(year), 1
    for length in (31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30):
        if day < length:
            break
        day -= length
        month += 1
    return year, month, day + 1


def _compare(comparison: Any) -> None:
    operation(comparison, Time, Time)(lambda left, right: comparison(left._a, right._a))


for _comparison in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
    _compare(_comparison)
operation(bool, Time)(lambda time: True)
