"""A crowded book meets one bar: its fills are those of the worse of the bar's two paths."""

from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import run
from engine.kernel import path, step
from tests.core.helpers import assert_same_ledger, kernel, play
from tests.core.random_runs import SEEDS, RandomOrders, examples, scenario

FEE = 0.001
STILL = [100, 100, 100, 100]
# Limits and stops never share a price: finer bars would always give the touch before the trade through it.
LIMITS = st.integers(95, 105)
STOPS = LIMITS.map(lambda price: price + 0.5)
PRICES = st.integers(188, 212).map(lambda halves: halves / 2)


@st.composite
def orders(draw):
    side = draw(st.sampled_from([1, -1]))
    away = draw(st.integers(-1, 5))
    order = draw(st.sampled_from([{"limit": 100 - side * away}, {"stop": 100.5 + side * away}]))
    order = order | {"qty": draw(st.integers(1, 4)), "oco": draw(st.sampled_from([None, None, None, "group"]))}
    legs = draw(st.fixed_dictionaries({}, optional={"stop_loss": STOPS, "take_profit": LIMITS}))
    if len(legs) == 2 and side * (legs["take_profit"] - legs["stop_loss"]) < 0:
        legs = {"stop_loss": legs["take_profit"] - side / 2, "take_profit": legs["stop_loss"] + side / 2}
    return "buy" if side > 0 else "sell", order | legs


def finer_bars(*turns):
    """Each moves by a quarter, too little to reach one order and come back for another."""
    prices = [
        price for start, end in pairwise(turns) for price in np.arange(start, end, 0.25 * np.sign(end - start) or 1)
    ]
    prices = [turns[0], *prices, turns[-1]]
    return [[start, max(start, end), min(start, end), end] for start, end in pairwise(prices)]


@examples(120)
@given(
    st.lists(orders(), min_size=2, max_size=8),
    st.integers(-3, 3),
    st.tuples(st.sampled_from([100, 100, 98, 101.5]), PRICES, PRICES, PRICES),
    st.sampled_from(["open", "book"]),
    st.booleans(),
)
def test_a_bar_fills_like_the_worse_of_its_paths_in_finer_bars(book, held, prices, gap_fill, rested):
    first, close, high, low = prices[0], prices[1], max(prices), min(prices)
    calls = {0: [("target", {"qty": held})], 1 if rested else 2: book}

    def outcome(bars):
        settings = {"cash": 10_000, "allow_short": True, "taker_fee": FEE, "gap_fill": gap_fill}
        ledger = play([STILL] * 3 + bars, calls, **settings).ledger
        equity = ledger.final_equity - abs(ledger.fills["qty"].sum()) * close * FEE
        return ledger.fills[["qty", "price", "maker"]].tolist(), equity, ledger.ambiguous_bars

    fills, _, ambiguous = outcome([[first, high, low, close]])
    low_fills, low_equity, _ = outcome(finer_bars(first, low, high, close))
    high_fills, high_equity, _ = outcome(finer_bars(first, high, low, close))

    if sorted(low_fills) == sorted(high_fills):
        assert fills in (low_fills, high_fills)
    else:
        assert fills == (high_fills if high_equity < low_equity - 1e-7 else low_fills)
    assert ambiguous or low_equity == pytest.approx(high_equity, abs=1e-7)
    assert not ambiguous or low_fills != high_fills


@examples(25)
@given(SEEDS)
def test_walking_one_path_where_that_is_enough_equals_trying_both(seed):
    def always_both(state, asset, forces):
        (*_, low_first), (*_, high_first) = (path._try_path(state, asset, way, forces) for way in (path.DOWN, path.UP))
        asset.path.first = path.UP if high_first < low_first - 1e-8 else path.DOWN
        asset.path.move, asset.path.moves = 0, 3

    def ledger():
        return run(bars, RandomOrders(seed=seed, rate=2), **settings).ledger

    bars, settings = scenario(seed, count=50)
    with kernel("interpreted"):
        quick = ledger()
        with mock.patch.object(path, "_choose_path", side_effect=always_both) as tried:
            thorough = ledger()

    assert tried.called
    assert_same_ledger(quick, thorough, ambiguity=False)


@examples(20)
@given(SEEDS, st.sampled_from([None, "3d"]))
def test_skipping_quiet_bars_equals_matching_each(seed, timeframe):
    def ledger():
        return run(bars, RandomOrders(seed=seed, rate=0.2, timeframe=timeframe), **settings).ledger

    bars, settings = scenario(seed, count=200, leverage=1)
    with kernel("interpreted"):
        quick = ledger()
        with mock.patch.object(step, "next_busy_step", lambda state: state.account.step + 1):
            assert_same_ledger(quick, ledger())
