"""Orders at the close and day orders. New York closes at 21:00 UTC, and on 2023-11-24 at 18:00."""

import pandas as pd
import pytest

from engine import Strategy, UserError, run
from tests.core.candle_tables import check
from tests.core.helpers import FLAT, candles


def test_on_daily_bars_the_close_is_the_next_bars():
    table = """
        100  101  99  100  |                           | buy(1, at="close", stop_loss=95)
        100  111  90  110  | buy 1 at 110 taker        | buy(1, limit=100, good_for="day")
        110  111  105 108  |                           | close(at="close"); assert len(orders) == 2
        108  109  96  104  | sell 1 at 104             |
    """
    check(table)


def test_a_target_for_the_close_counts_earlier_orders_for_it():
    check("""
        100  101  99  100  |                              | buy(1)
        100  101  99  100  | buy 1 at 100                 | buy(2, at="close"); close(at="close")
        100  111  99  110  | buy 2 at 110, sell 3 at 110  |
    """)


def test_an_early_close_ends_the_session():
    table = """
        time              open  high  low  close
        2023-11-24T16:30   100   101   99    100  |                | buy(1); close(at="close")
        2023-11-24T17:00   100   101   99    100  | buy 1 at 100   | buy(1, limit=90, good_for="day")
        2023-11-24T17:30   100   103   99    102  | sell 1 at 102  | assert session.is_last_bar and not orders
        2023-11-27T14:30   100   101   80    100  |                | assert not session.is_last_bar
    """
    check(table, calendar="XNYS")


def test_orders_placed_on_the_last_bar_belong_to_the_next_session():
    table = """
        time              open  high  low  close
        2023-11-29T20:00   100   101   99    100  |               | assert session.closes_at.hour == 21
        2023-11-29T20:30   100   101   99    100  |               | buy(1, at="close"); buy(2, limit=95, good_for="day")
        2023-11-30T14:30   100   101   94    100  | buy 2 at 95   | assert session.is_month_end
        2023-11-30T20:30   100   104   99    103  | buy 1 at 103  |
    """
    check(table, calendar="XNYS")


def test_without_the_last_bar_an_order_for_the_close_takes_the_next_open():
    table = """
        time              open  high  low  close
        2023-11-28T19:30   100   101   99    100  |              | buy(1, at="close"); buy(2, limit=95, good_for="day")
        2023-11-28T20:00   100   101   99    100  |              |
        2023-11-29T14:30    92    93   91     92  | buy 1 at 92  | assert not orders
    """
    check(table, calendar="XNYS")


def test_a_stop_out_leaves_nothing_for_the_close():
    table = """
        time              open  high  low  close
        2023-11-28T19:30   100   101   99    100  |               | buy(1, stop=102, stop_loss=98); close(at="close")
        2023-11-28T20:00   100   103   99    102  | buy 1 at 102  |
        2023-11-28T20:30   102   103   97     99  | sell 1 at 98  | assert not orders
    """
    check(table, calendar="XNYS", allow_short=True)


def sessions(days=8):
    """Half-hours of a market that closes."""
    opens = pd.bdate_range("2023-12-04 14:30", periods=days, normalize=False)
    return pd.concat([candles([FLAT] * 13, start, "30min") for start in opens])


def test_a_day_order_placed_on_a_finished_day_meets_the_next():
    class Daily(Strategy):
        timeframe = "1d"

        def on_bar(self, bar):
            self.buy(1, limit=99.75, good_for="day")

    assert list(run(sessions(), Daily()).orders["status"]) == ["filled"] * 7


@pytest.mark.parametrize("call", [lambda self: self.session, lambda self: self.buy(1, at="close")])
def test_a_market_that_closes_needs_a_calendar(call):
    class Closer(Strategy):
        def on_bar(self, bar):
            call(self)

    with pytest.raises(UserError, match="calendar"):
        run(sessions(), Closer())
