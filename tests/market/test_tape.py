import pickle

import numpy as np
import pytest

from engine import Strategy, UserError, run
from engine.core import bus
from engine.market.tape import Tape
from tests.core.helpers import play, random_bars
from tests.market.helpers import currency_hours, grow, new_york_hours

DAYS = random_bars(0, 60)
ENDED = {"A": DAYS, "B": DAYS.iloc[:10]}
HALTED = {"A": DAYS, "B": DAYS.drop(DAYS.index[10:40])}


@pytest.mark.parametrize(
    ("watch", "message"),
    [(["BB"], "did you mean 'B'"), ("C", "watch names 'C'"), (3, "watch names 3"), (["A", "B"], "nothing to trade")],
)
def test_watch_must_name_some_of_the_symbols(watch, message):
    with pytest.raises(UserError, match=message):
        Tape.of(ENDED, watch=watch)


def test_a_cut_is_the_same_market():
    bars = new_york_hours("2024-01-02", "2024-01-10")
    tape = Tape.of({"A": bars, "B": bars}, watch="B", calendar="XNYS")
    shipped = pickle.loads(pickle.dumps(tape.between(0, 0))).with_series(tape.series)
    for cut, steps in ((tape.until(20), slice(20)), (tape.between(5, 30), slice(5, 30)), (shipped, slice(None))):
        assert cut.watched == {"B"}
        assert np.array_equal(cut.session_ends, tape.session_ends[steps])


def test_a_symbol_is_delisted_fourteen_days_after_its_last_bar_closed():
    tape = Tape.of(ENDED)
    assert list(tape.delisting_steps) == [-1, 24]
    assert list(tape.until(24).delisting_steps) == [-1, -1]
    assert list(tape.until(25).delisting_steps) == [-1, 24]


def test_a_symbol_whose_bars_resume_was_only_halted():
    assert list(Tape.of(HALTED).delisting_steps) == [-1, -1]


def test_a_delisting_that_a_growing_tape_gave_stands_and_can_be_pinned():
    whole = Tape.of(HALTED)
    for growing in grow(whole):
        assert growing.delisting_steps[1] == (24 if len(growing) > 24 else -1)
    whole.pin_delistings(growing.delistings)
    assert list(whole.delisting_steps) == list(whole.until(50).delisting_steps) == [-1, 24]


@pytest.mark.parametrize(
    ("bars", "calendar", "auction"),
    [
        (new_york_hours("2024-01-02", "2024-01-12"), None, range(13, 117)),
        (new_york_hours("2024-01-02", "2024-01-12"), "XNYS", range(117)),
        (random_bars(0, 200, "1h"), None, range(0)),
        (random_bars(0, 200, "1h").iloc[np.r_[:10, 15:150, 160:200]], None, range(10, 121)),
        (random_bars(0, 20, "1B"), None, range(20)),
        (random_bars(0, 20), None, range(5)),
        (random_bars(0, 20), "24/7", range(0)),
    ],
)
def test_later_bars_never_change_whether_a_bar_opened_in_an_auction(bars, calendar, auction):
    for growing in grow(Tape.of({"A": bars}, calendar=calendar)):
        first, until = growing.auction_steps[0]
        assert [step for step in range(len(growing)) if first <= step < until] == [
            step for step in auction if step < len(growing)
        ]


@pytest.mark.parametrize(
    "bars", [new_york_hours("2024-01-02", "2024-01-12"), currency_hours("2024-01-08", "2024-01-16")]
)
def test_more_bars_leave_the_fills_under_the_default_gap_fill_as_they_were(bars):
    """Each bar opens below the limit that was resting, so its fill shows which rule held."""
    falling = 1000.0 - 3 * np.arange(len(bars))
    bars = bars.assign(open=falling, high=falling + 1, low=falling, close=falling)
    calls = {number: [("buy", {"qty": 0.001, "limit": price - 4})] for number, price in enumerate(falling)}
    prices = list(play(bars, calls, gap_fill=None).fills["price"])
    assert prices[0] == 996  # as in a book that never closed
    assert prices[-1] == falling[-1]  # as in an opening auction
    for count in (5, 13, 14, 100):
        assert list(play(bars.iloc[:count], calls, gap_fill=None).fills["price"]) == prices[: count - 2]


@pytest.mark.parametrize("first", [0, 7])
def test_several_symbols_bars_arrive_in_time_order_across_blocks(monkeypatch, first):
    monkeypatch.setattr(bus, "_BLOCK_BARS", 1)
    monkeypatch.setattr(bus, "_BLOCK_MOMENTS", 3)
    frames = {"A": random_bars(0, 20).iloc[4:], "B": random_bars(1, 20).iloc[:9], "C": random_bars(2, 20)}
    frames["C"] = frames["C"].drop(frames["C"].index[[2, 9, 10, 11]])
    tape, seen = Tape.of(frames), []

    class Listener(Strategy):
        def on_bar(self, bar):
            assert self.history.close[-1] == bar.close
            seen.append((bar.time, bar.symbol, bar.open, bar.high, bar.low, bar.close, bar.volume))

    run(frames, Listener(), start=tape.time_at(first))
    rows = sorted((time, symbol, *row) for symbol, frame in frames.items() for time, *row in frame.itertuples())
    assert seen == [row for row in rows if row[0] >= tape.time_at(first)]
