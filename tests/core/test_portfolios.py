"""The names for several symbols and longer bars, and strategies that already use those names for something else."""

import numpy as np
import pandas as pd
import pytest

from engine import Strategy, VectorStrategy, run
from tests.core.candle_tables import check
from tests.core.helpers import FLAT, FREE, candles, fills_of, random_bars


def seen_by(bars, read, start=lambda self: None, **options):
    """What `read(self, bars)` gives at each timestamp."""

    class Reader(Strategy):
        def on_start(self):
            self.values, self.seen = start(self), []

        def on_bars(self, bars):
            self.seen.append(read(self, bars))

    reader = Reader()
    run(bars, reader, **options)
    return reader.seen


def test_on_bars_has_the_symbols_with_a_bar_and_listed_those_that_can_be_traded():
    days = candles([FLAT] * 20)
    bars = {"gappy": days.drop(days.index[2]), "ended": days[:2], "late": days[1:], "index": days}
    seen = seen_by(bars, lambda self, bars: (list(bars), self.listed), watch=["index"])

    assert seen[0] == (["gappy", "ended", "index"], ["gappy", "ended"])
    assert seen[2] == (["late", "index"], ["gappy", "ended", "late"])
    assert [len(listed) for _, listed in seen[15:18]] == [3, 2, 2]


def test_a_window_lines_up_by_time():
    whole = random_bars(1, 30)
    windows = seen_by({"A": whole, "B": whole.drop(whole.index[25])}, lambda self, bars: self.window("close", 10))

    assert [len(window) for window in windows[8:11]] == [9, 10, 10]
    assert list(windows[-1].index) == list(whole.index[-10:])
    assert list(windows[-1]["B"].isna()) == [False] * 5 + [True] + [False] * 4
    assert windows[-1].corr().iloc[0, 1] == pytest.approx(1)


def test_rebalance_closes_what_it_leaves_out():
    table = """
        symbol  open  high  low  close
        A        100   101   99    100  |                | rebalance({"A": 0.5, "B": 0.5, "C": 0})
        B         50    51   49     50  |                |
        C         20    21   19     20  |                |
        A        100   101   99    100  | buy 5 at 100   | rebalance({"B": 1})
        B         50    51   49     50  | buy 10 at 50   |
        A        120   121   99    100  | sell 5 at 120  |
        B         50    51   49     50  | buy 12 at 50   |
    """
    check(table, watch=["C"])


def test_an_indicator_on_another_symbols_weeks_gives_finished_ones_by_column():
    def extremes(bars):
        return pd.DataFrame({"top": bars["high"], "bottom": bars["low"]})

    other = random_bars(2, 21)
    seen = seen_by(
        {"A": random_bars(1, 21), "B": other},
        lambda self, bars: (self.values["top"][-1], self.values.bottom[-1], self.values[-1]["top"]),
        lambda self: self.indicator(extremes, timeframe="1w", symbol="B"),
    )

    weeks = other.resample("W").agg({"high": "max", "low": "min"}).reindex(other.index, method="ffill")
    np.testing.assert_array_equal(seen, weeks[["high", "low", "high"]])
    assert np.isnan(seen[5][0]) and not np.isnan(seen[6][0])


@pytest.mark.parametrize(("weights", "sales"), [([0.5, 0.5, 0.5], []), ([0.5, np.nan, 0.5], [(3, "sell", 1.25, 200)])])
def test_a_vector_weight_rebalances_after_a_nan(weights, sales):
    class Given(VectorStrategy):
        sizing = "weight"

        def targets(self, bars):
            return bars["weight"]

    bars = candles([FLAT, FLAT, [200] * 4, [200] * 4]).assign(weight=[*weights, np.nan])
    assert fills_of(run(bars, Given(), **FREE)) == [(1, "buy", 5, 100), *sales]


NEW_NAMES = "amend protect trade free_cash all_orders on_bars rebalance listed window session log compiled"


@pytest.mark.parametrize("name", NEW_NAMES.split())
@pytest.mark.parametrize("kind", ["attribute", "parameter", "method"])
def test_a_strategys_own_name_wins(name, kind):
    own = {
        "attribute": f"def on_start(self): self.{name} = 3",
        "parameter": f"{name}: int = 3",
        "method": f"def {name}(self): return 3",
    }
    source = f"""class Own(Strategy):
        {own[kind]}
        def on_bar(self, bar): self.target(self.{name}{"()" * (kind == "method")})"""
    names = {"Strategy": Strategy}
    exec(source, names)

    assert fills_of(run(candles([FLAT] * 3), names["Own"](), **FREE)) == [(1, "buy", 3, 100)]
