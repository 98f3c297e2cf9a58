"""Futures, perpetuals, commissions, interest, dividends, splits and delistings."""

import numpy as np
import pandas as pd
import pytest

from engine import Strategy, UserError, run
from tests.core.candle_tables import check, reasons
from tests.core.helpers import FLAT, FREE, candles, fills_of, play

COMMISSION = {"cash": 100_000, "fee_per_unit": 0.005, "min_fee": 1, "max_fee_share": 0.01}


def test_a_future_costs_only_its_fee_and_settles_in_cash():
    table = """
        5000  5000  5000  5000  |                          | buy(1.9)
        5000  5005  4995  5004  | buy 1 at 5000 fee 2.25   | close(); assert (cash, equity) == (19_997.75, 20_197.75)
        5010  5010  5010  5010  | sell 1 at 5010 fee 2.25  |
    """
    result = check(table, cash=20_000, kind="future", multiplier=50, fee_per_unit=2.25, leverage=20)
    assert result.final_equity == 20_495.5


def test_a_future_reverses_through_its_average_price():
    table = """
        100  100  100  100  |                | buy(1)
        100  100  100  100  | buy 1 at 100   | buy(1)
        110  110  110  110  | buy 1 at 110   | target(-1)
        120  120  120  120  | sell 3 at 120  | assert cash == 1060
        115  115  115  115  |                | assert (cash, equity) == (1060, 1070)
    """
    check(table, kind="future", multiplier=2)


@pytest.mark.parametrize(("qty", "price", "fee"), [(100, 50, 1), (1000, 50, 5), (1000, 0.2, 2), (100, 0.2, 0.2)])
def test_a_commission_has_a_floor_and_a_cap_which_wins(qty, price, fee):
    assert list(run_one_buy(qty, price, **COMMISSION).fills["fee"]) == pytest.approx([fee])


def run_one_buy(qty, price, **settings):
    class Buyer(Strategy):
        def on_start(self):
            self.buy(qty)

        def on_bar(self, bar):
            pass

    return run(candles([[price] * 4] * 2), Buyer(), **settings)


@pytest.mark.parametrize(("price", "qty"), [(50, 19.98), (2, 1000 / 2.005), (0.2, 1000 / 0.202)])
def test_spending_everything_leaves_exactly_the_commission(price, qty):
    result = run_one_buy(None, price, **COMMISSION | {"cash": 1000})
    assert (result.fills["qty"].item(), result.summary["final_cash"]) == (pytest.approx(qty), 0)


def test_the_floor_is_paid_once_for_an_order_that_fills_in_parts():
    table = """
        50  51  49  50  1000  |                        | buy(350)
        50  51  49  50  1000  | buy 100 at 50 fee 1    |
        50  51  49  50   500  | buy 50 at 50 fee 0     |
        50  51  49  50  9000  | buy 200 at 50 fee 0.75 |
    """
    check(table, max_volume_share=0.1, **COMMISSION)


def test_the_cap_grows_with_the_parts_until_the_floor_is_paid():
    table = """
        2  2.1  1.9  2  1000  |                        | buy(100)
        2  2.1  1.9  2   200  | buy 20 at 2 fee 0.4    |
        2  2.1  1.9  2  9000  | buy 80 at 2 fee 0.6    |
    """
    check(table, max_volume_share=0.1, **COMMISSION)


def test_a_part_that_fills_as_maker_refunds_no_taker_fee():
    table = """
        100  101   99  100  20  |                           | buy(4, limit=101)
        100  101   99  100  20  | buy 2 at 100 taker fee 2  |
        102  103  100  102  20  | buy 2 at 101 maker fee 0  |
    """
    check(table, max_volume_share=0.1, taker_fee=0.01, min_fee=1)


def test_a_perpetual_is_forced_out_at_half_a_percent():
    table = """
        open  high  low  close  funding
         100   100  100    100        0  |                    | buy(50)
         100   100  100    100        0  | buy 50 at 100      |
         100   100   70     90        0  | sell 50 at 80.402  |
    """
    check(table, kind="perpetual", leverage=5)


@pytest.mark.parametrize(("call", "received"), [("buy", -54.95), ("sell", 54.95)])
def test_funding_is_paid_at_the_mark_on_the_position_that_came_into_the_bar(call, received):
    table = f"""
         open   high    low  close     funding     mark
        66000  66000  66000  66000           0    66000  |                    | {call}(1)
        66000  66000  66000  66000        0.01    66000  | {call} 1 at 66000  |
        66200  66200  66200  66200  0.00082969  66223.7  |                    |
    """
    assert check(table, kind="perpetual", cash=100_000).summary["funding"] == pytest.approx(received, abs=0.005)


def test_funding_takes_the_open_without_a_mark_and_comes_before_the_exit():
    table = """
        open  high  low  close  funding
         100   100  100    100        0  |                | buy(5)
         100   100  100    100        0  | buy 5 at 100   | close()
         120   130  110    125     0.01  | sell 5 at 120  | assert cash == 1094
    """
    check(table, kind="perpetual")


@pytest.mark.parametrize(("call", "received"), [("buy", 10), ("sell", -10)])
def test_a_dividend_goes_to_the_position_that_came_into_the_bar(call, received):
    table = f"""
        open  high  low  close  cash_dividend
         100   100  100    100              0  |                  | {call}(5)
         100   100  100    100              3  | {call} 5 at 100  |
          98    98   98     98              2  |                  | assert equity == 1000
    """
    assert check(table, allow_short=True).summary["dividends"] == received


def test_idle_cash_earns_its_rate_by_the_calendar():
    table = """
        time        open  high  low  close
        2024-01-01   100   100  100    100  |               | buy(5)
        2024-01-02   100   100  100    100  | buy 5 at 100  | assert cash == approx(500.2)
        2024-01-05   100   100  100    100  |               | assert cash == approx(500.2 * 1.0006)
    """
    check(table, cash_rate=0.073)


def test_a_series_of_rates_applies_from_each_date_on():
    rates = pd.Series([0.365, np.nan, 0.73], pd.to_datetime(["2024-01-02", "2024-01-03", "2024-01-04"]))
    equity = play([FLAT] * 5, {}, cash_rate=rates).equity
    assert list(equity.pct_change()[1:]) == pytest.approx([0, 0.001, 0.001, 0.002])


def test_a_shorts_proceeds_earn_nothing():
    result = play([FLAT] * 2, {0: [("sell", {"qty": 5})]}, cash_rate=0.365, allow_short=True, market_fill="close")
    assert result.summary["interest_earned"] == pytest.approx(1)


def test_a_split_restates_the_position_and_its_orders():
    check("""
        open  high  low  close  split_ratio
         100   101   99    100  0  |                 | buy(2, stop_loss=80, take_profit=120)
         100   104   99    100  0  | buy 2 at 100    | buy(1); buy(1, limit=88, stop_loss=84)
          25    26   24     25  4  | buy 4 at 25     | assert (position, trade.entry_price, equity) == (12, 25, 1000)
          25    26   19     20  0  | buy 4 at 22, sell 4 at 21, sell 8 at 20
    """)


def test_a_trail_carries_over_a_reverse_split():
    check("""
        open  high  low  close  split_ratio
          10    10   10     10  0    |                | buy(50, trail=0.1)
          10    12   10     11  0    | buy 50 at 10   |
         110   115  109    110  0.1  |                | assert (orders[0].stop, trade.best_price) == approx((108, 120))
         110   111  100    101  0    | sell 5 at 108  |
    """)


class Reader(Strategy):
    def on_start(self):
        self.mean = self.indicator(lambda bars: bars["close"].rolling(3, min_periods=1).mean())
        self.weekly = self.indicator(lambda bars: bars["close"], timeframe="1w")
        self.seen = []

    def on_bar(self, bar):
        self.seen.append([self.history.close[0], self.mean[-1], self.weekly[-1], self.window("close", 3).iloc[0, 0]])


@pytest.mark.parametrize("split", [7, 9, 13])
def test_history_and_indicators_are_in_the_shares_of_the_day(split):
    prices = np.where(np.arange(17) < split, 100.0, 25.0)
    bars = candles([[price] * 4 for price in prices]).assign(split_ratio=4.0 * (np.arange(17) == split))
    reader = Reader()
    run(bars, reader)
    assert reader.seen[6:] == [[price] * 4 for price in prices[6:]]


@pytest.mark.parametrize(("recovery", "price"), [(1, 50), (0.3, 15), (0, 0)])
def test_a_delisting_closes_the_position_and_cancels_the_orders(recovery, price):
    bars = {"A": candles([FLAT] * 20), "B": candles([[50] * 4] * 3)}
    order = {"qty": 2, "symbol": "B"}
    calls = {0: [("buy", order | {"stop_loss": 40})], 21: [("buy", order)]}
    result = play(bars, calls, delist_recovery=recovery, taker_fee=0.01)

    assert fills_of(result) == [(1, "buy", 2, 50), (17, "sell", 2, price)]  # 14 days after the third bar closed
    assert result.final_equity == 899 + 2 * price
    assert list(result.orders["status"]) == ["filled", "cancelled", "filled", "rejected"]
    assert set(reasons(result)[1:]) == {"the symbol is delisted"}


def test_a_symbol_whose_bars_resume_was_only_halted():
    bars = {"A": candles([FLAT] * 30), "B": candles([FLAT] * 30).iloc[[0, 1, 29]]}
    assert fills_of(play(bars, {1: [("buy", {"qty": 2})]})) == [(1, "buy", 2, 100)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"multiplier": 50}, "multiplier does not fit .* spot"),
        ({"kind": "future", "borrow_rate": 0.05}, "a future pays no interest"),
        ({"kind": "perpetual"}, "no `funding` column"),
        ({"kind": "inverse"}, "inverse contracts are not supported"),
        ({"kind": "option"}, "options are not supported"),
        ({"margin_tiers": []}, "margin tiers are not supported"),
        ({"currency": "EUR"}, "a second cash currency is not supported"),
        ({"kind": "swap"}, "broker.kind"),
        ({"cash_rate": 5}, "broker.cash_rate"),
        ({"max_fee_share": 2}, "broker.max_fee_share"),
    ],
)
def test_a_setting_that_does_not_fit_gets_one_line(settings, message):
    with pytest.raises(UserError, match=message) as caught:
        play([FLAT] * 2, {}, **settings)
    assert "\n" not in str(caught.value)


def test_missing_funding_is_not_taken_as_zero():
    with pytest.raises(UserError, match="no funding rate for 2024-01-02"):
        run(candles([FLAT] * 3).assign(funding=[0, np.nan, 0]), Reader(), kind="perpetual", **FREE)
