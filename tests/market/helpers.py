import pandas as pd

from tests.core.helpers import random_bars


def around_the_clock(first, last, freq, zone):
    """Bars from midnight of the first date to the end of the last, with their times in `zone`."""
    index = pd.date_range(first, pd.Timestamp(last) + pd.Timedelta(days=1), freq=freq, tz=zone, inclusive="left")
    return random_bars(0, len(index), volatility=0.001).set_axis(index)


def trading_hours(first, last, zone, opens, closes, freq="30min"):
    bars = around_the_clock(first, last, freq, zone).between_time(opens, closes, inclusive="left")
    return bars[bars.index.day_of_week < 5].tz_convert("UTC")


def new_york_hours(first, last, freq="30min"):
    """The exchange's real sessions, around Thanksgiving and Good Friday of 2024."""
    bars = trading_hours(first, last, "America/New_York", "09:30", "16:00", freq)
    days = bars.index.strftime("%Y-%m-%d")
    return bars[~days.isin(["2024-03-29", "2024-11-28"]) & ~((days == "2024-11-29") & (bars.index.hour >= 18))]


def currency_hours(first, last):
    """From 17:00 on Sunday to 17:00 on Friday in New York."""
    bars = around_the_clock(first, last, "1h", "America/New_York")
    return bars[(bars.index.tz_localize(None) + pd.Timedelta(hours=7)).day_of_week < 5].tz_convert("UTC")


def grow(whole):
    """One tape, after each timestamp of `whole` is added to it, as in paper trading."""
    tape = whole.between(0, 0)
    for step in range(len(whole)):
        tape.extend({series.symbol: series.columns() for series in whole.between(step, step + 1).series})
        yield tape
