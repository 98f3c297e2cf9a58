"""Whole runs on perpetuals, raw stock prices and a changing universe, against sums made without the engine."""

import numpy as np
import pandas as pd
from pytest import approx

from engine import Strategy, load_bars, run
from tests.core.helpers import candles, random_bars

FREE = {"maker_fee": 0, "taker_fee": 0}


class Invested(Strategy):
    def on_bar(self, bar):
        self.target(weight=1)


def test_a_held_perpetual_pays_the_sum_of_its_funding(shared_data):
    class Long(Strategy):
        def on_bar(self, bar):
            self.target(0.5)

    files = {name: shared_data / f"market/perpetual/BTCUSDT_{name}.csv.gz" for name in ("1h", "funding", "mark_1h")}
    bars = load_bars(files["1h"], funding=files["funding"], mark=files["mark_1h"])
    result = run(bars, Long, kind="perpetual", end="2024-07-01")

    rates, marks = (pd.read_csv(files[name], index_col=0, parse_dates=True) for name in ("funding", "mark_1h"))
    due = (0.5 * rates["funding_rate"] * marks["open"]).dropna()
    due = due[(due.index > result.fills["time"][0]) & (due.index < "2024-07-01")]
    assert len(due) > 600
    assert result.summary["funding"] == approx(-due.sum(), abs=0.005)
    assert result.round_trips["carry"].sum() == approx(-due.sum(), abs=0.005)


def test_raw_prices_with_their_events_end_where_adjusted_ones_do(tmp_path):
    # Bars with no range, so that a dividend is reinvested at the price by which it is adjusted.
    random = np.random.default_rng(0)
    dividends, splits = np.zeros(300), np.ones(300)
    dividends[30::60], splits[[100, 200]] = 0.5, (4, 0.5)
    raw = 100 * np.exp(np.cumsum(random.normal(0, 0.01, 300))) / np.cumprod(splits)
    adjusted = np.cumprod(np.append(1, ((raw * splits + dividends)[1:] / raw[:-1])))
    file = candles(np.column_stack([raw] * 4).tolist()).assign(divCash=dividends, splitFactor=splits)
    file.assign(adjClose=adjusted * raw[-1] / adjusted[-1]).to_csv(tmp_path / "stock.csv", index_label="date")

    on_raw = run(load_bars(tmp_path / "stock.csv", adjust=False), Invested, **FREE)
    on_adjusted = run(load_bars(tmp_path / "stock.csv"), Invested, **FREE)
    assert on_raw.summary["dividends"] > 0 == on_adjusted.summary["dividends"]
    assert on_raw.final_equity == approx(100_000 * adjusted[-1] / adjusted[1])
    assert list(on_raw.equity) == approx(list(on_adjusted.equity))


def test_a_month_end_portfolio_with_commissions():
    weights = {"A": 0.5, "B": 0.3, "C": 0.15}
    bars = {symbol: random_bars(seed, 200) for seed, symbol in enumerate(weights)}

    class Monthly(Strategy):
        def on_bars(self, latest):
            if pd.Timestamp(latest["A"].time).is_month_end:
                self.rebalance(weights)

    opens, closes = (pd.DataFrame({name: one[column] for name, one in bars.items()}) for column in ("open", "close"))
    cash, shares, curve = 100_000.0, pd.Series(0.0, list(weights)), []
    for time, prices in opens.iterrows():
        if time.is_month_start and curve:
            change = np.trunc(pd.Series(weights) * (cash + shares @ prices) / prices) - shares
            cash -= change @ prices + np.maximum(0.005 * change[change != 0].abs(), 1).sum()
            shares += change
        curve.append(cash + shares @ closes.loc[time])
    assert list(run(bars, Monthly, fee_per_unit=0.005, min_fee=1, lot=1).equity) == approx(curve)


def test_no_capital_is_trapped_in_delisted_symbols():
    class Everything(Strategy):
        def on_bars(self, bars):
            if next(iter(bars.values())).time.day == 1:
                self.rebalance(dict.fromkeys(self.listed, 1 / len(self.listed)))

    bars = {f"S{seed:02}": random_bars(seed, 10 + 2 * seed if seed < 20 else 100) for seed in range(50)}
    result = run(bars, Everything)
    for account in (result, result.holding):
        last = account.weights.iloc[-1]
        assert (last[:20].abs().sum(), last[20:].sum()) == approx((0, 1), abs=0.01)
        assert (account.round_trips["exit_reason"] == "delisting").sum() == 20
    assert any(note.startswith("Delisted, after 14 days with no bar: 20 symbols") for note in result.summary["notes"])
