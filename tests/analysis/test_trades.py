"""Round trips and lots, with every kind of instrument and event."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from engine import Strategy, run
from tests.core.helpers import FLAT, candles, play, random_bars

BUY, SELL = ("buy", {"qty": 1}), ("sell", {"qty": 1})


def at(*prices, **columns):
    """Bars with no range."""
    return candles([[price] * 4 for price in prices]).assign(**columns)


def rows(table, *columns):
    return table[list(columns)].round(8).to_numpy().tolist()


def test_a_position_closed_in_parts_is_one_trade():
    calls = {0: [("buy", {"qty": 4})]} | {bar: [SELL] for bar in range(1, 5)}
    result = play(at(100, 100, 101, 102, 103, 30), calls)
    assert [result.summary[key] for key in ("trades", "win_rate", "profit_factor")] == [1, 0, 0]
    assert rows(result.round_trips, "qty", "entry_price", "exit_price", "pnl", "bars") == [[4, 100, 84, -64, 4]]
    assert list(result.trades["pnl"]) == [1, 2, 3, -70]


def test_a_reversal_ends_one_trip_and_opens_another():
    calls = {0: [BUY], 1: [("sell", {"qty": 3, "tag": "flip"})]}
    result = play(at(100, 100, 110, 90), calls, allow_short=True, taker_fee=0.01)
    assert rows(result.round_trips, "side", "qty", "fees", "pnl", "tag", "exit_reason", "exit_tag", "open") == [
        ["long", 1, 2.1, 7.9, "", "signal", "flip", False],
        ["short", 2, 2.2, 37.8, "flip", "", "", True],
    ]
    assert list(result.round_trips["exit_time"].isna()) == [False, True]
    assert result.summary["trades"] == 1


def test_an_entry_that_its_own_legs_close_is_a_trip_of_its_own():
    calls = {
        0: [("buy", {"qty": 1, "tag": "core"})],
        1: [("buy", {"qty": 2, "stop_loss": 90, "tag": "a"}), ("buy", {"qty": 3, "take_profit": 110, "tag": "b"})],
        4: [("close", {})],
    }
    result = play([FLAT, FLAT, FLAT, [100, 111, 100, 100], [100, 100, 89, 95], [95] * 4], calls)
    assert rows(result.round_trips, "tag", "pnl", "exit_reason") == [
        ["b", 30, "take-profit"],
        ["a", -20, "stop-loss"],
        ["core", -5, "signal"],
    ]


@pytest.mark.parametrize(
    ("bars", "order", "broker", "reason"),
    [
        (at(100, 100, 120, 100), {"qty": 1, "trail": 0.1}, {}, "trail"),
        (at(100, 100, 85, 85), {"qty": 50}, {"leverage": 5}, "forced exit"),
        ({"A": at(100, 100), "B": at(*[100] * 20)}, {"qty": 1}, {}, "delisting"),
    ],
)
def test_exit_reasons(bars, order, broker, reason):
    assert list(play(bars, {0: [("buy", order)]}, **broker).round_trips["exit_reason"]) == [reason]


def test_a_future_counts_its_multiplier():
    broker = {"kind": "future", "multiplier": 50, "fee_per_unit": 2.25, "cash": 500_000}
    result = play(at(5000, 5000, 5004, 5010), {0: [BUY], 2: [SELL]}, **broker)
    assert list(result.equity - 500_000) == [0, -2.25, 197.75, 495.5]
    for table in (result.trades, result.round_trips):
        assert rows(table, "pnl", "return") == [[495.5, round(495.5 / 250_000, 8)]]
    assert result.weights.iloc[1, 0] == approx(0.5, abs=1e-4)


def test_holding_a_future_is_fully_invested_though_a_contract_is_too_large():
    assert play(at(5000, 5000, 5500), {}, kind="future", multiplier=50).holding.total_return == approx(0.1)


def test_a_trade_across_a_split_is_given_in_the_new_shares():
    bars = at(400, 400, 400, 100, 110, split_ratio=[0, 0, 0, 4, 0], cash_dividend=[0, 0, 8, 0, 1])
    result = play(bars, {0: [BUY], 3: [("sell", {"qty": 4})]})
    assert list(result.equity) == [1000, 1000, 1008, 1008, 1052]
    assert rows(result.trades, "qty", "entry_price", "exit_price", "pnl") == [[4, 100, 110, 40]]
    assert rows(result.round_trips, "qty", "entry_price", "carry", "pnl") == [[4, 100, 12, 52]]
    assert [result.summary[key] for key in ("dividends", "realized_pnl", "notes")] == [12, 52, []]


class Chance(Strategy):
    seed: int = 0

    def on_start(self):
        self.random = np.random.default_rng(self.seed)

    def on_bar(self, bar):
        choice, qty = self.random.integers(8), float(self.random.integers(1, 5))
        if choice < 2:
            (self.buy, self.sell)[choice](qty)
        elif choice == 2 and self.position >= 0 and not self.orders:
            self.buy(qty, stop_loss_frac=0.02, take_profit_frac=0.02)
        elif choice == 3:
            self.close()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_the_books_balance_with_every_kind_and_event(seed):
    random = np.random.default_rng(seed)
    stock = random_bars(seed, 40).assign(cash_dividend=random.choice([0, 0, 0.5], 40))
    stock["split_ratio"] = random.choice([0, 2, 0.5, 3], 40, p=[0.85, 0.05, 0.05, 0.05])
    prices = ["open", "high", "low", "close"]
    stock[prices] = stock[prices].div(stock["split_ratio"].replace(0, 1).cumprod(), axis=0)
    bars = {
        "FUTURE": random_bars(seed + 1, 40),
        "GONE": random_bars(seed + 2, 15),
        "PERP": random_bars(seed + 3, 40).assign(funding=random.normal(0, 0.01, 40)),
        "STOCK": stock,
    }
    broker = {"kind": {"FUTURE": "future", "PERP": "perpetual"}, "multiplier": {"FUTURE": 5, "PERP": 0.1}}
    broker |= {"allow_short": True, "leverage": 3, "borrow_rate": 0.1, "cash_rate": 0.05, "delist_recovery": 0.5}
    result = run(bars, Chance(seed=seed), cash=3000, **broker)

    summary, trips = result.summary, result.round_trips
    profit = result.final_equity - 3000
    carry, interest = summary["funding"] + summary["dividends"], summary["interest_earned"] - summary["interest"]
    assert result.equity.iloc[-1] == result.final_equity
    assert summary["realized_pnl"] + summary["unrealized_pnl"] == approx(profit)
    assert result.trades["pnl"].sum() + carry + interest == approx(summary["realized_pnl"])
    assert trips["pnl"].sum() + interest == approx(profit)
    assert (trips["carry"].sum(), trips["fees"].sum()) == approx((carry, summary["fees"]))
    points = (trips["exit_price"] - trips["entry_price"]) * trips["qty"] * np.where(trips["side"] == "long", 1, -1)
    multipliers = trips["symbol"].map(broker["multiplier"]).fillna(1).astype(float)
    assert list(points * multipliers - trips["fees"] + trips["carry"]) == approx(list(trips["pnl"]), abs=1e-8)
    assert summary["trades"] == (~trips["open"]).sum() > 0
    assert pd.Index(trips["exit_time"].dropna()).is_monotonic_increasing
