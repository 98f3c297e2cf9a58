import numpy as np
import pandas as pd
import pytest

from engine.data.funding import add_funding, sum_funding
from engine.errors import UserError
from tests.data.samples import make_bars, notes

HOURS = make_bars(72, "h", "2024-01-01")


def rates_at(hours, late="0ms"):
    """The rate due `n` hours into 2024 is n + 1 millionths."""
    times = HOURS.index[0] + pd.to_timedelta(list(hours), "h") + pd.Timedelta(late)
    return pd.Series([(hour + 1) / 1e6 for hour in hours], times)


def paid(bars):
    return {f"{time:%d %H}": round(rate * 1e6) for time, rate in bars["funding"].items() if rate}


@pytest.mark.parametrize("late", ["0ms", "47ms", "-3ms"])
def test_a_rate_belongs_to_the_bar_that_opens_when_it_is_due(late):
    bars = add_funding(HOURS[:24], rates_at(range(-16, 99, 8), late))
    assert paid(bars) == {"01 00": 1, "01 08": 9, "01 16": 17}
    assert not notes(bars)
    assert "funding" not in HOURS


def test_long_bars_and_bars_after_a_gap_take_every_rate_since_the_bar_before():
    rates = rates_at(range(0, 72, 8))
    assert paid(add_funding(HOURS[::24], rates)) == {"01 00": 1, "02 00": 9 + 17 + 25, "03 00": 33 + 41 + 49}
    assert paid(add_funding(HOURS[1:20].drop(HOURS.index[7:18]), rates)) == {"01 18": 9 + 17}


def test_a_rate_listed_twice_is_paid_once():
    rates = rates_at(range(0, 72, 8))
    assert paid(add_funding(HOURS[1:9], pd.concat([rates[::-1], rates_at([8], "50ms")]))) == {"01 08": 9}


def test_bars_beyond_the_rates_are_left_out():
    bars = add_funding(HOURS, rates_at([24, 32, 40]))
    assert [f"{time:%d %H}" for time in bars.index[[0, -1]]] == ["01 17", "02 23"]
    assert "Left out 41 bars whose funding is unknown" in notes(bars)
    with pytest.raises(UserError, match="run from 2024-01-05 04:00"):
        add_funding(HOURS, rates_at([100, 108]))


@pytest.mark.parametrize("hours", [[0, 8, 24, 32], [0, 4, 8, 16, 20, 24], [0, 8, 24, 40, 48, 56, 64]])
def test_a_hole_in_the_rates_is_refused_unless_the_bars_avoid_it(hours):
    with pytest.raises(UserError, match="missing between 2024-01-01 08:00 and"):
        add_funding(HOURS, rates_at(hours))
    assert len(add_funding(HOURS[:12], rates_at(hours))) == 12


def test_a_blank_rate_is_a_hole():
    rates = rates_at(range(0, 72, 8))
    with pytest.raises(UserError, match="missing between"):
        add_funding(HOURS, rates.mask(rates.index == HOURS.index[24]))


def test_the_interval_may_change():
    hours = [0, 8, 16, 17, 18, 19, 20, 24, 28, 32, 40, 48, 56, 64]
    assert len(paid(add_funding(HOURS, rates_at(hours)))) == len(hours)


def test_the_open_stands_in_for_a_missing_mark_price():
    bars = add_funding(HOURS, rates_at(range(0, 72, 8)), (HOURS["open"] + 1).drop(HOURS.index[8:10]))
    assert (bars["mark"] - bars["open"]).round().tolist() == [1] * 8 + [0, 0] + [1] * 62
    assert "no mark price at 1 of" in notes(bars)


def test_a_feed_sums_from_its_last_bar():
    hours = np.array([0, 8, 16, 24]) * 3_600_000_000
    assert sum_funding(hours[2:3], hours[0], hours + 40_000, np.array([1.0, 2, 4, 8])).tolist() == [6]
    assert sum_funding(hours[2:], hours[0], hours[:0], np.empty(0)).tolist() == [0, 0]
