"""Amending, protecting, grouping and reserving; and the calls that cannot mean what they say."""

import pytest

from engine import Strategy, run
from tests.core.candle_tables import check, reasons
from tests.core.helpers import random_bars


def test_an_amended_order_keeps_its_id_and_its_legs():
    result = check("""
        100  101  99  100  |                    | bid = buy(1, limit=90, stop_loss=85)
        100  101  96  100  |                    | amend(bid, limit=97, qty=2)
        100  101  98  100  |                    | assert (bid.id, bid.limit, bid.qty) == (1, 97, 2)
        100  101  96   97  | buy 2 at 97 maker  | amend(bid, limit=50); assert bid.limit == 97
         97   98  80   81  | sell 2 at 85       |
    """)
    assert list(result.fills["order_id"]) == [1, 2]


def test_an_amended_limit_is_new_at_its_price():
    table = """
        100  101  99  100  |                     | bid = buy(1, limit=90)
        100  101  99  100  |                     | amend(bid, limit=105)
        100  101  99  100  | buy 1 at 100 taker  |
    """
    check(table, gap_fill="book")


def test_an_amended_leg_still_cancels_the_other():
    result = check("""
        100  101  99  100  |               | buy(1, stop_loss=90, take_profit=110)
        100  101  99  100  | buy 1 at 100  | amend(orders[0], stop=98)
        100  101  97  100  | sell 1 at 98  | assert not orders
    """)
    assert reasons(result)[2] == "the other protective leg filled"


@pytest.mark.parametrize("exits", ["", "protect(stop_loss=90, take_profit=105);"])
def test_taking_part_of_the_profit_leaves_a_stop_on_the_rest(exits):
    check(f"""
        100  101  99  100  |                | buy(4, stop_loss=90, take_profit=105)
        100  101  99  100  | buy 4 at 100   | {exits} amend(orders[1], qty=1)
        100  106  99  100  | sell 1 at 105  | assert [(one.stop, one.qty) for one in orders] == [(90, 3)]
        100  101  89   90  | sell 3 at 90   |
    """)


def test_protect_replaces_the_legs_and_follows_the_size():
    result = check("""
        100  101  99  100  |               | buy(1, stop_loss=98)
        100  101  99  100  | buy 1 at 100  | protect(stop_loss=95, take_profit=110); buy(3)
        100  101  96  100  | buy 3 at 100  | sell(2); assert [order.qty for order in orders] == [4, 4, 2]
        100  101  94  100  | sell 2 at 100, sell 2 at 95
    """)
    assert reasons(result)[1] == "replaced by protect"


def test_protect_again_moves_its_legs_and_with_nothing_removes_them():
    check("""
        100  101  99  100  |               | buy(1)
        100  101  99  100  | buy 1 at 100  | protect(stop_loss=90); stop = orders[0]
        100  101  99  100  |               | protect(stop_loss=95); assert orders == [stop] and stop.stop == 95
        100  101  99  100  |               | protect()
        100  101  80  100  |               | assert not orders
    """)


def test_a_trail_waits_for_its_profit():
    check("""
        100  101   99  100  |                 | buy(1)
        100  101   99  100  | buy 1 at 100    | protect(trail=0.05, trail_after=0.1)
        100  109   90  100  |                 | assert orders[0].stop is None
        100  110   99  108  |                 | assert orders[0].stop == approx(104.5)
        108  120  105  118  |                 |
        118  119  100  101  | sell 1 at 114   |
    """)


def test_a_shorts_trail_waits_behind_its_stop_loss():
    table = """
        100  101  99  100  |                | sell(1)
        100  101  99  100  | sell 1 at 100  | protect(stop_loss=105, trail=0.05, trail_after=0.1)
        100  104  91  100  |                | assert orders[0].stop == 105
        100  101  80   82  |                |
         82   90  81   89  | buy 1 at 84    |
    """
    assert list(check(table, allow_short=True).round_trips["exit_reason"]) == ["trail"]


def test_a_trail_added_to_a_stop_that_has_long_stood_starts_on_time():
    quiet = "100  101  99  100\n" * 8
    check(f"""
        100  101   99  100  |                | buy(1)
        100  101   99  100  | buy 1 at 100   | protect(stop_loss=80)
        {quiet}\
        100  101   99  100  |                | protect(stop_loss=80, trail=0.05, trail_after=0.1)
        100  120   99  118  |                |
        118  119  100  101  | sell 1 at 114  |
    """)


def test_trade_describes_the_open_position():
    check("""
        100  101   99  100  |                | buy(1, limit=96); assert trade is None
        100  120   95   97  | buy 1 at 96    | buy(3); assert (trade.best_price, trade.profit) == (97, 97 / 96 - 1)
        104  112  103  110  | buy 3 at 104   | sell(2); assert (trade.entry_price, trade.entry_time.day) == (102, 2)
        110  111   99  102  | sell 2 at 110  | close(); assert (trade.bars, trade.best_price) == (2, 112)
        102  103  101  102  | sell 2 at 102  | assert trade is None
    """)


def test_reduce_only_trades_no_more_than_is_held_and_ends_with_the_position():
    table = """
        100  101  99  100  |                | buy(2)
        100  101  99  100  | buy 2 at 100   | sell(5, limit=103, reduce_only=True); sell(1, limit=105, reduce_only=True)
        100  106  99  100  | sell 2 at 103  | sell(1, reduce_only=True); assert len(orders) == 1
        100  101  99  100  | rejected       |
    """
    assert reasons(check(table, allow_short=True))[2:] == ["the position was closed", "no position to reduce"]


def test_post_only_is_rejected_only_on_its_first_bar():
    result = check("""
        100  101  99  100  |                    | buy(1, limit=99.5, post_only=True); buy(2, limit=95, post_only=True)
         99  100  98   99  | rejected           |
         90   91  89   90  | buy 2 at 90 maker  |
    """)
    assert reasons(result)[0] == "post_only, and it would have taken liquidity"


def test_an_oco_pair_fills_once_on_the_worse_path():
    table = """
        100  101  99  100  |               | buy(1, stop=103, oco="range"); sell(1, stop=97, oco="range")
        100  104  96  102  | sell 1 at 97  | buy(1, limit=99, oco="range")
        100  104  96  102  | buy 1 at 99   |
    """
    assert reasons(check(table, allow_short=True))[0] == "another order of its oco group filled"


def test_an_oco_name_is_one_group_for_the_whole_account():
    check("""
        symbol  open  high  low  close
        A        100   101   99    100  |              | buy(1, limit=95, oco="dip")
        B         50    51   49     50  |              | buy(1, limit=45, oco="dip"); buy(1, limit=40, oco="other")
        A        100   101   94    100  | buy 1 at 95  | assert [one.limit for one in all_orders] == [40]
        B         50    51   44     50  |              |
    """)


def test_all_orders_are_every_symbols_oldest_first():
    check("""
        symbol  open  high  low  close
        A        100   101   99    100  |  | buy(1, limit=40, symbol="B"); buy(1, limit=90)
        B         50    51   49     50  |  | buy(1, limit=41); assert [one.limit for one in all_orders] == [40, 90, 41]
    """)


def test_fractions_are_measured_from_the_fill_price():
    table = """
        100  101   99  100  |                | buy(1, stop_loss_frac=0.05, take_profit_frac=0.1)
        120  121  119  120  | buy 1 at 120   | assert (orders[0].stop, orders[1].limit) == approx((114, 132))
        120  133  119  120  | sell 1 at 132  | sell(1, stop_loss_frac=0.05, take_profit_frac=0.1)
        200  201  199  200  | sell 1 at 200  | assert (orders[0].stop, orders[1].limit) == approx((210, 180))
    """
    check(table, allow_short=True)


def test_a_resting_order_reserves_its_cost_and_its_fee():
    table = """
        100  101  99  100  |                    | bid = buy(5, limit=90); assert (cash, free_cash) == (1000, 545.5)
        100  101  99  100  | rejected           | assert buy(7, limit=80).status == "rejected"
        100  101  99  100  |                    | amend(bid, qty=10); buy(); assert free_cash == 91
        100  101  99  100  | buy 0.91 at 100    | sell(0.91, limit=200); assert free_cash == approx(0)
        100  101  89  100  | buy 10 at 90       | assert (cash, free_cash) == approx((0, 0))
    """
    assert reasons(check(table, reserve=True, maker_fee=0.01))[1] == "insufficient free cash to reserve its cost"


def test_an_order_that_ends_frees_what_it_reserved():
    table = """
        100  101  99  100  |  | bid = buy(5, limit=90); buy(5, limit=80, good_for=1); assert free_cash == 150
        100  101  99  100  |  | assert free_cash == 550; cancel(bid); assert free_cash == 1000
    """
    check(table, reserve=True)


def test_min_qty_stops_a_small_order_but_not_a_whole_exit():
    table = """
        100  101  99  100  |                          | buy(1.5); buy(2.5)
        100  101  99  100  | rejected, buy 2.5 at 100 | sell(2); sell()
        100  101  99  100  | sell 2 at 100, sell 0.5 at 100
    """
    assert reasons(check(table, min_qty=2))[0] == "below the minimum quantity"


def test_weights_beyond_the_leverage_shrink_alike():
    result = check("""
        symbol  open  high  low  close
        A        100   101   99    100  |                 | rebalance({"A": 1.2, "B": 0.4})
        B         50    51   49     50  |                 |
        A        100   101   99    100  | buy 7.5 at 100  |
        B         50    51   49     50  | buy 5 at 50     |
    """)
    assert all(reason.startswith("scaled down") for reason in reasons(result))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("buy(1, take_profit=0.05)", "take_profit_frac=0.05"),
        ("buy(1, stop_loss=0.05)", "stop_loss_frac=0.05"),
        ("protect(stop_loss=0.05)", "is a price"),
        ("amend(orders[0], stop=0.05)", "are prices"),
        ("sell(position, trail=0.05)", "call protect"),
        ("sell(stop_loss=90)", "call protect"),
        ("sell(1, limit=110, reduce_only=True, take_profit=90)", "call protect"),
        ("buy(1, stop_loss=90, stop_loss_frac=0.1)", "not both"),
        ("buy(1, stop_loss=110, take_profit=105)", "must be below take_profit"),
        ("protect(stop_loss=110, take_profit=105)", "must be below take_profit"),
        ("buy(1, trail=5)", "fractions of the price"),
        ("buy(1, stop_loss_frac=5)", "fractions of the price"),
        ("buy(1, weight=0.5)", "qty or weight"),
        ("target()", "either qty or weight"),
        ("target(weight=float('nan'))", "finite number"),
        ("buy(1, post_only=True)", "post_only needs a limit"),
        ("buy(1, limit=99, at='close')", "for market orders"),
        ("buy(1, at='open')", 'can be "close"'),
        ("buy(1, good_for='week')", 'can be "day"'),
        ("buy('some')", "qty must be a number"),
        ("buy(1, trail=0.1, trail_after=0.1)", "give it to protect"),
        ("protect(trail_after=0.1)", "with trail"),
        ("protect(stop_loss=40, symbol='B')", "no position in B"),
        ("buy(1, symbol='B')", "`watch`"),
        ("rebalance({'B': 1})", "`watch`"),
        ("buy(1, symbol='C')", "no symbol 'C'"),
        ("amend(orders[0], limit=95)", "that the order has"),
        ("amend(target(5), qty=3)", "on a target"),
        ("orders[0].stop = 95", "call self.amend"),
        ("buy(1, stoploss=90)", "did you mean 'stop_loss'"),
    ],
)
def test_a_call_that_cannot_mean_what_it_says_raises(call, message):
    table = f"""
        symbol  open  high  low  close
        A        100   101   99    100  |               | buy(2, stop_loss=90)
        B         50    51   49     50  |               |
        A        100   101   99    100  | buy 2 at 100  | {call}
    """
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        check(table, watch=["B"])


def test_a_refused_call_leaves_nothing_behind():
    check("""
        100  101  99  100  |               | import pytest; pytest.raises(ValueError, buy, 3, limit=90, trail=5); buy(1)
        100  101  80  100  | buy 1 at 100  | assert not orders
    """)


def test_the_rest_of_a_triggered_stop_can_be_amended():
    table = """
        100  101  99  100  20  |               | entry = buy(5, stop=102)
        100  103  99  100  20  | buy 2 at 102  | amend(entry, qty=3)
        100  101  99  100  20  | buy 1 at 100  |
    """
    check(table, reserve=True, max_volume_share=0.1)


def test_an_open_order_stays_the_same_object_through_thousands_of_others():
    class Busy(Strategy):
        standing = None

        def on_bar(self, bar):
            self.standing = self.standing or self.buy(1, limit=bar.close / 100)
            self.buy(1, limit=bar.close / 50, good_for=1)

        def on_stop(self):
            self.oldest = self.orders[0]

    strategy = Busy()
    run(random_bars(0, 3000, volatility=0.001), strategy)

    assert strategy.oldest is strategy.standing
