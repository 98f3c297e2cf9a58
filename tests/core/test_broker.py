"""Rules beyond fill-cases.json, each with its answer worked out beforehand."""

import math

import pytest

from engine import Strategy, UserError, run
from tests.core.candle_tables import check
from tests.core.helpers import FLAT, FREE, candles, fills_of, play


def buy(**arguments):
    return ("buy", arguments)


def sell(**arguments):
    return ("sell", arguments)


def target(**arguments):
    return ("target", arguments)


def test_a_bid_that_the_worse_path_cannot_afford_waits_a_bar():
    result = check("""
        100  101  99  100  |                 | buy(10)
        100  101  99  100  | buy 10 at 100   | buy(5, limit=98); sell(10, limit=102)
        100  103  97  100  | sell 10 at 102  |
        100  103  97  100  | buy 5 at 98     |
    """)
    assert result.summary["ambiguous_bars"] == 1


def test_cash_that_one_symbol_frees_serves_another_from_the_next_bar():
    check("""
        symbol  open  high  low  close
        A        100   101   99    100  |                 | buy(10, take_profit=102)
        B        100   101   99    100  |                 |
        A        100   101   99    100  | buy 10 at 100   |
        B        100   101   99    100  |                 | buy(5, limit=98)
        A        100   103   99    100  | sell 10 at 102  |
        B        100   101   97    100  |                 |
        B        100   101   97    100  | buy 5 at 98     |
    """)


def test_the_older_order_gets_the_last_of_the_cash():
    check("""
        symbol  open  high  low  close
        A        100   101   99    100  |              | buy(8, limit=95, symbol="B"); buy(8, limit=98)
        B        100   101   99    100  |              |
        A        100   101   94    100  | rejected     |
        B        100   101   94    100  | buy 8 at 95  |
    """)


@pytest.mark.parametrize("order", [1, -1])
def test_units_bought_inside_the_range_wait_a_bar(order):
    wide = [100, 103, 97, 100]
    result = play([FLAT, wide, wide], {0: [buy(qty=1, limit=98), sell(qty=1, limit=102)][::order]})
    assert fills_of(result) == [(1, "buy", 1, 98), (2, "sell", 1, 102)]


def test_a_stop_beats_a_limit_when_one_bar_holds_both():
    result = check("""
        100  101  99  100  |                         | buy(1)
        100  101  99  100  | buy 1 at 100            | sell(1, limit=105); sell(1, stop=95)
        100  106  94  100  | sell 1 at 95, rejected  |
    """)
    assert result.summary["ambiguous_bars"] == 1


@pytest.mark.parametrize(
    ("bar", "ambiguous"), [([100, 106, 94, 100], 1), ([100, 104, 94, 100], 0), ([93, 106, 92, 99], 0)]
)
def test_only_a_bar_with_both_legs_inside_is_ambiguous(bar, ambiguous):
    result = play([FLAT, FLAT, bar], {0: [buy(qty=1, stop_loss=95, take_profit=105)]})
    assert result.summary["ambiguous_bars"] == ambiguous


def test_legs_mirror_for_a_short():
    calls = {0: [sell(qty=1, stop_loss=105, take_profit=95)]}
    assert fills_of(play([FLAT, FLAT, [100, 101, 94, 96]], calls, allow_short=True))[1] == (2, "buy", 1, 95)
    assert fills_of(play([FLAT, FLAT, [100, 106, 94, 96]], calls, allow_short=True))[1] == (2, "buy", 1, 105)


def test_a_short_trails_the_lowest_low():
    table = """
        100  101  99  100  |                | sell(1, trail=0.1)
        100  101  99  100  | sell 1 at 100  |
        100  100  80   85  |                |
         85   95  84   90  | buy 1 at 88    |
    """
    check(table, allow_short=True)


def test_a_trail_ignores_a_high_that_may_have_come_before_the_entry():
    check("""
        100  101  99  100  |                 | buy(1, limit=96, trail=0.1)
        100  120  95   97  | buy 1 at 96     |
         97   98  80   85  | sell 1 at 87.3  |
    """)


def test_an_entry_that_gaps_past_its_stop_is_out_at_the_same_open():
    check("""
        100  101  99  100  |                            | buy(1, stop_loss=95)
         90   99  89   98  | buy 1 at 90, sell 1 at 90  |
    """)


def test_legs_never_sell_more_than_is_left():
    table = """
        100  101  99  100  |                | buy(4, stop_loss=95)
        100  101  99  100  | buy 4 at 100   | sell(3)
        100  101  99  100  | sell 3 at 100  |
        100  100  90   91  | sell 1 at 95   |
    """
    check(table, allow_short=True)


def test_a_capped_stop_finishes_at_the_next_open():
    table = """
        100  101  99  100  100  |               | buy(5, stop_loss=95, take_profit=105)
        100  101  99  100  100  | buy 5 at 100  |
        100  100  90   96   20  | sell 2 at 95  |
         97  106  96   99  100  | sell 3 at 97  |
    """
    check(table, max_volume_share=0.1)


def test_a_capped_weight_spends_its_money_over_several_bars():
    table = """
        100  101  99  100  1000  |               | buy(weight=0.5)
        100  101  99  100    20  | buy 2 at 100  |
         50   50  50   50  1000  | buy 6 at 50   |
    """
    check(table, max_volume_share=0.1)


def test_a_price_on_the_tick_is_not_nudged_into_a_fill():
    bars = [[0.6, 0.6, 0.6, 0.6], [0.6, 0.6, 0.57, 0.6]]  # 57 × 0.01 is above 0.57 in floating point
    assert fills_of(play(bars, {0: [buy(qty=1, limit=0.575)]}, tick=0.01)) == []


def test_a_bid_under_one_tick_is_not_a_market_order():
    assert fills_of(play([FLAT, FLAT], {0: [buy(qty=1, limit=0.4)]}, tick=1)) == []


def test_a_capped_order_says_so():
    result = play([FLAT, FLAT], {0: [buy(weight=1.5)]})
    assert list(result.orders.loc[0, ["status", "qty", "reason"]]) == ["filled", 10, "capped at what could be afforded"]


def test_selling_all_the_equity_leaves_nothing():
    assert play([FLAT] * 3, {0: [buy()], 1: [sell(weight=1)]}, taker_fee=0.001).positions.iloc[-1, 0] == 0


@pytest.mark.parametrize(
    ("calls", "position"),
    [
        ([buy(qty=2), target(qty=8)], 8),
        ([buy(qty=4), target(qty=3)], 3),
        ([sell(qty=2), target(qty=5)], 5),
        ([target(qty=8), target(qty=8)], 8),
        ([target(qty=8), target(qty=5)], 5),
        ([target(qty=8), sell(qty=2)], 6),
        ([("close", {}), buy(qty=2)], 2),
        ([buy(qty=2), ("close", {})], 0),
        ([buy(qty=2), target(weight=0.3)], 3),
    ],
)
@pytest.mark.parametrize("market_fill", ["next_open", "close"])
def test_a_target_counts_pending_market_orders(calls, position, market_fill):
    result = play([FLAT] * 4, {0: [buy(qty=5)], 1: calls}, market_fill=market_fill)
    assert result.positions.iloc[-1, 0] == position
    assert result.summary["rejected"] == 0


def test_repeating_a_target_under_the_volume_cap_does_not_overshoot():
    result = play([[*FLAT, 20]] * 6, {bar: [target(qty=5)] for bar in range(6)}, max_volume_share=0.1)
    assert list(result.fills["qty"]) == [2, 2, 1]
    assert len(result.orders) == 1


def test_leverage_limits_gross_exposure():
    assert fills_of(play([FLAT, FLAT], {0: [buy(qty=20)]}, leverage=2)) == [(1, "buy", 20, 100)]
    assert play([FLAT, FLAT], {0: [buy(qty=20.1)]}, leverage=2).summary["rejected"] == 1
    assert fills_of(play([FLAT, FLAT], {0: [buy()]}, leverage=2)) == [(1, "buy", 10, 100)]


@pytest.mark.parametrize(("order", "borrowed"), [(buy(qty=15), 500), (sell(qty=8), 800), (buy(qty=10), 0)])
def test_interest_runs_by_the_calendar_on_what_is_borrowed(order, borrowed):
    bars = candles([FLAT] * 5).iloc[[0, 1, 4]]
    result = play(bars, {0: [order]}, leverage=2, allow_short=True, borrow_rate=0.073)
    assert result.summary["interest"] == pytest.approx(borrowed * 0.073 * 3 / 365)
    assert result.equity.iloc[-1] == pytest.approx(1000 - result.summary["interest"])


@pytest.mark.parametrize(
    ("order", "bar", "price"),
    [
        (buy(qty=20), [100, 100, 60, 90], 200 / 3),  # 20p - 1000 = 0.25 × 20p
        (buy(qty=20), [60, 95, 58, 90], 60),
        (sell(qty=20), [100, 130, 99, 101], 120),  # 3000 - 20p = 0.25 × 20p
        (buy(qty=20, stop_loss=80), [100, 100, 60, 90], 80),
        (buy(qty=20, stop_loss=62), [100, 100, 60, 90], 200 / 3),
        (buy(qty=20, take_profit=105), [100, 110, 60, 90], 200 / 3),
    ],
)
def test_the_forced_exit_comes_where_equity_meets_the_margin(order, bar, price):
    result = play([FLAT, FLAT, bar, FLAT], {0: [order]}, leverage=2, allow_short=True)
    assert [(fill[0], fill[3]) for fill in fills_of(result)] == [(1, 100), (2, pytest.approx(price))]
    assert result.summary["wiped_out"] is None


def test_an_entry_inside_the_range_can_be_forced_out_on_its_own_bar():
    table = """
        100  101  99  100  |                                    | buy(20, limit=100)
        110  110  60   90  | buy 20 at 100, sell 20 at 66.6667  |
    """
    check(table, leverage=2)


def test_a_wiped_out_account_stops_and_says_when():
    calls = {0: [buy(qty=20), buy(qty=1, limit=1)], 2: [buy(qty=1)], 3: [target(weight=1)]}
    result = play([FLAT, FLAT, [40, 45, 39, 44], FLAT, FLAT], calls, leverage=2, borrow_rate=1e-9)
    assert fills_of(result) == [(1, "buy", 20, 100), (2, "sell", 20, 40)]
    assert result.summary["wiped_out"] == "2024-01-03T00:00:00+00:00"
    assert list(result.equity[2:]) == pytest.approx([-200] * 3)
    assert (result.orders["reason"] == "the account is wiped out").sum() == 3
    assert result.summary["cagr"] is None


def test_an_order_waits_for_its_own_symbols_next_bar():
    late = candles([[50, 50, 50, 50]] * 2, start="2024-01-04")
    result = play({"A": candles([FLAT] * 5), "B": late}, {0: [buy(qty=1, symbol="B", good_for=1)]})
    assert fills_of(result) == [(3, "buy", 1, 50)]


def rotate(a, b, first=(), **broker):
    """All in A, then all into B."""
    calls = {0: [target(weight=1)], 2: [*first, target(weight=1, symbol="B"), target(weight=0)]}
    result = play({"A": a, "B": b}, calls, **broker)
    assert result.summary["rejected"] == 0
    return result.positions.iloc[-1].to_dict(), result


def test_a_rotation_waits_for_a_sale_on_holiday():
    held, result = rotate(candles([FLAT] * 5).drop("2024-01-03"), candles([FLAT] * 5))
    assert held == {"A": 0, "B": 10}
    assert fills_of(result)[1:] == [(3, "sell", 10, 100), (3, "buy", 10, 100)]


def test_a_rotation_keeps_pace_with_a_capped_sale():
    thin = candles([[*FLAT, 100]] * 2 + [[*FLAT, 20]] * 6)
    assert rotate(thin, candles([FLAT] * 8), max_volume_share=0.1)[0] == {"A": 0, "B": 10}


def test_a_rotation_is_funded_by_a_sale_queued_behind_another():
    held, _ = rotate(candles([FLAT] * 3), candles([FLAT] * 3), first=[sell(qty=2)])
    assert held == {"A": 0, "B": 10}


def test_the_volume_cap_does_not_carry_a_wiped_out_account_to_a_recovery():
    table = """
        100  101   99  100  200  |                              | buy(20)
        100  101   99  100  200  | buy 20 at 100                |
         40   45   39   44   10  | sell 1 at 40, sell 19 at 44  |
        150  150  150  150  200  |                              | assert equity == -124
    """
    check(table, leverage=2, max_volume_share=0.1)


def test_a_stopped_out_entry_buys_no_more():
    table = """
        100  101  99  100  20  |                | buy(9, limit=99.6, stop_loss=95)
        100  101  99  100  20  | buy 2 at 99.6  |
        100  100  90   91  20  | buy 2 at 99.6  |
        100  101  99  100  20  | sell 2 at 100  |
        100  101  99  100  20  | sell 2 at 100  |
        100  101  99  100  20  |                |
    """
    check(table, max_volume_share=0.1)


def test_settings_may_differ_by_symbol():
    bars = {"A": candles([FLAT] * 2), "B": candles([FLAT] * 2)}
    result = play(bars, {0: [buy(qty=1.55)], 1: [buy(qty=1.55)]}, lot={"A": 1}, taker_fee={"A": 0.01, "B": 0})
    assert list(zip(result.fills["qty"], result.fills["fee"], strict=True)) == [(1, 1), (1.55, 0)]
    with pytest.raises(UserError, match=r"broker\.lot names 'C'"):
        play(bars, {}, lot={"C": 1})


@pytest.mark.parametrize("value", [math.nan, math.inf, 0, -1])
@pytest.mark.parametrize("name", ["qty", "weight", "limit", "stop", "stop_loss", "take_profit", "trail"])
def test_a_senseless_number_raises_at_the_call(name, value):
    with pytest.raises(ValueError, match=name) as caught:
        play([FLAT] * 3, {1: [buy(**{name: value})]})
    assert "2024-01-02" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"taker_fees": 0}, "did you mean 'taker_fee'"),
        ({"cash": math.nan}, "broker.cash"),
        ({"cash": "lots"}, "broker.cash"),
        ({"slippage": -0.1}, "broker.slippage"),
        ({"gap_fill": "best"}, "broker.gap_fill"),
        ({"leverage": 4, "maintenance_margin": 0.5}, "maintenance_margin"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        play([FLAT], {}, **settings)


def test_fills_and_rejections_arrive_before_the_bar():
    class Listener(Strategy):
        def on_start(self):
            self.heard = []

        def on_bar(self, bar):
            self.heard.append("bar")
            if len(self.history) == 1:
                self.buy(1, tag="small")
                self.buy(99, tag="large")

        def on_fill(self, fill):
            self.heard.append((fill.tag, fill.qty, fill.price, self.position))

        def on_reject(self, rejection):
            self.heard.append((rejection.tag, rejection.reason[:17]))

    listener = Listener()
    run(candles([FLAT] * 2), listener, **FREE)
    assert listener.heard == ["bar", ("small", 1, 100, 1), ("large", "insufficient cash"), "bar"]


@pytest.mark.parametrize("good_for", [0, -1, 10**30])
def test_good_for_is_a_sensible_count(good_for):
    with pytest.raises(ValueError, match="good_for"):
        play([FLAT], {0: [buy(good_for=good_for)]})


def test_any_tag_can_be_stored():
    assert list(play([FLAT] * 2, {0: [buy(qty=1, tag="\udc80"), target(qty=2, tag=7)]}).fills["tag"]) == [
        "\\udc80",
        "7",
    ]
