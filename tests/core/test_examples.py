"""The shipped strategies do what their first lines say."""

import numpy as np
import pandas as pd
import pytest

from engine import UserError, load_strategy, run
from tests.core.helpers import FLAT, FREE, assert_same_ledger, candles, random_bars


def both_ways(name, bars, params, **options):
    plain, compiled = (run(bars, load_strategy(name, compiled=one, **params), **options) for one in (False, True))
    assert_same_ledger(plain.ledger, compiled.ledger)
    return plain


def test_buy_and_hold_is_the_holding_benchmark():
    bars = {name: random_bars(seed, 90) for seed, name in enumerate(["whole", "ended", "heir", "late", "index"])}
    # The heir lists on the day that the other is delisted, so their count stays the same.
    bars |= {"ended": bars["ended"][:20], "heir": bars["heir"][34:], "late": bars["late"][60:]}
    result = run(bars, load_strategy("buy_and_hold"), watch=["index"])

    assert result.fills["time"].nunique() == 4
    assert result.summary["total_return"] == pytest.approx(result.summary["buy_and_hold_return"], rel=1e-12)


def test_the_grid_sells_each_rung_one_step_higher_and_bids_again():
    bars = candles([FLAT, [100, 100, 80, 80], [80, 90, 80, 90], [90, 90, 80, 80]])
    fills = run(bars, load_strategy("grid", rungs=2, step=0.1), **FREE).fills
    assert list(fills["price"]) == pytest.approx([90, 81, 89.1, 81])


def test_the_breakout_moves_its_stop_to_break_even():
    bars = candles([FLAT] * 3 + [[100, 104, 100, 103], [103, 103, 90, 91]])
    assert list(run(bars, load_strategy("breakout", lookback=2), **FREE).fills["price"]) == [100.5, 100.5]


def test_month_end_trades_at_the_start_and_at_each_months_first_open():
    days = pd.bdate_range("2023-09-25", "2023-11-10", tz="UTC")
    bars = {name: random_bars(seed, len(days)).set_axis(days) for seed, name in enumerate("AB")}
    result = both_ways("month_end", bars, {"invested": 0.8}, calendar="XNYS", **FREE)

    assert list(result.fills["time"].dt.strftime("%m-%d").unique()) == ["09-26", "10-02", "11-01"]
    values = [result.positions[name].iloc[-1] * bars[name]["open"]["2023-11-01"] for name in "AB"]
    assert values == pytest.approx([2 * result.summary["final_cash"]] * 2)


def test_the_opening_range_is_flat_by_every_close():
    lengths = {"11-20": 13, "11-21": 13, "11-22": 13, "11-24": 7, "11-27": 13}  # with an early close
    days = [
        random_bars(seed, count, "30min", 0.002, f"2023-{day} 14:30")
        for seed, (day, count) in enumerate(lengths.items())
    ]
    bars = pd.concat(days)
    result = both_ways("opening_range", bars, {"opening_bars": 2}, calendar="XNYS")

    assert not result.positions.groupby(bars.index.date).last().to_numpy().any()
    entries = result.fills[result.fills["side"] == "buy"]
    broke_out = [day for day in days if day["high"][2:].max() >= day["high"][:2].max()]
    assert len(entries) == len(broke_out) > 1
    assert all(price >= day["high"][:2].max() for price, day in zip(entries["price"], broke_out, strict=True))


def test_the_carry_earns_the_funding_whatever_the_price_does():
    spot = random_bars(1, 60)
    bars = {"coin": spot, "perp": spot.assign(funding=np.where(np.arange(60) < 40, 0.001, -0.001))}
    result = both_ways("funding_carry", bars, {}, kind={"perp": "perpetual"}, **FREE)

    assert result.summary["funding"] > 10
    assert result.final_equity == pytest.approx(1000 + result.summary["funding"])
    assert not result.positions.iloc[-1].any()


def test_the_carry_closes_one_side_when_the_other_is_delisted():
    bars = {"coin": random_bars(1, 20), "perp": random_bars(1, 60).assign(funding=0.001)}
    positions = run(bars, load_strategy("funding_carry"), kind={"perp": "perpetual"}).positions
    assert positions.iloc[19].all() and not positions.iloc[-1].any()


def test_the_carry_says_what_it_needs():
    with pytest.raises(UserError, match="a coin, and one whose"):
        run(random_bars(1), load_strategy("funding_carry"))
