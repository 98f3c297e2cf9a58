"""The maintenance margin with several positions, and halts."""

import pytest

from tests.core.candle_tables import check

MARGIN = {"leverage": 4, "allow_short": True}  # the maintenance margin is 12.5%


def test_a_hedge_is_not_closed_by_force():
    table = """
        symbol  open  high  low  close
        A        100   100  100    100  |                 | buy(20)
        B        100   100  100    100  |                 | sell(20)
        A        100   100  100    100  | buy 20 at 100   |
        B        100   100  100    100  | sell 20 at 100  |
        A        100   115   85    100  |                 |
        B        100   115   85    100  |                 |
    """
    result = check(table, **MARGIN)
    assert (result.final_equity, result.summary["ambiguous_bars"]) == (1000, 1)


def test_two_longs_are_closed_where_they_meet_the_margin_together():
    # 40p - 3000 = 0.125 × 40p
    table = """
        symbol  open  high  low  close
        A        100   100  100    100  |                     | buy(20)
        B        100   100  100    100  |                     | buy(20)
        A        100   100  100    100  | buy 20 at 100       |
        B        100   100  100    100  | buy 20 at 100       |
        A        100   101   80     99  | sell 20 at 85.7143  |
        B        100   101   80     99  | sell 20 at 85.7143  |
    """
    assert check(table, **MARGIN).final_equity == pytest.approx(3000 / 7)


def test_a_stop_on_the_way_down_saves_the_other_position():
    table = """
        symbol  open  high  low  close
        A        100   100  100    100  |                | buy(20, stop_loss=95)
        B        100   100  100    100  |                | buy(20)
        A        100   100  100    100  | buy 20 at 100  |
        B        100   100  100    100  | buy 20 at 100  |
        A        100   101   80     99  | sell 20 at 95  |
        B        100   101   80     99  |                |
    """
    check(table, **MARGIN)


def test_a_gap_through_the_margin_closes_everything_at_the_open():
    table = """
        symbol  open  high  low  close
        A        100   100  100    100  |                 | buy(20)
        B        100   100  100    100  |                 | sell(20)
        A        100   100  100    100  | buy 20 at 100   |
        B        100   100  100    100  | sell 20 at 100  |
        A         80   101   79     99  | sell 20 at 80   |
        B        110   111   99     99  | buy 20 at 110   |
    """
    assert check(table, **MARGIN).summary["forced_exits"] == 2


def test_each_symbol_takes_the_margin_of_its_own_leverage():
    table = """
        symbol  open  high  low  close
        A        100   100  100    100  |                | buy(25)
        B        100   100  100    100  |                | buy(6); buy(5)
        A        100   100  100    100  | buy 25 at 100  |
        B        100   100  100    100  | rejected, buy 5 at 100
    """
    check(table, leverage={"A": 5})


def test_nothing_fills_in_a_halt():
    check("""
        100  101  99  100  50  |                           | buy(1, stop_loss=95)
        100  101  99  100  50  | buy 1 at 100              | buy(2)
         90   90  90   90   0  |                           |
         80   81  79   80  50  | sell 1 at 80, buy 2 at 80 |
    """)


def test_a_forced_exit_waits_out_a_halt():
    table = """
        100  101  99  100  50  |                | buy(40)
        100  101  99  100  50  | buy 40 at 100  |
         84   84  84   84   0  |                |
         82   83  81   82  50  | sell 40 at 82  |
    """
    check(table, **MARGIN)


@pytest.mark.parametrize(("before", "bar"), [(0, "100  100  100  100  0"), (50, "100  101  99  100  0")])
def test_a_bar_is_no_halt_if_it_has_a_range_or_volume_was_never_shown(before, bar):
    check(f"""
        100  101  99  100  {before}  |               | buy(1)
        {bar}                        | buy 1 at 100  |
        100  101  99  100  50        |               |
    """)
