import pickle

import numpy as np
import pandas as pd
import pytest

from engine import LookAheadError, Strategy, UserError, run
from engine.core.lookahead import FullCheck, check_look_ahead, evaluate
from engine.market.tape import Tape
from tests.core.helpers import random_bars

BARS = random_bars(3, 3000)
RETURNS = BARS["close"].pct_change()


def trend(bars):
    return bars["close"] > bars["close"].rolling(50).mean()


def next_return(bars, ahead=1):
    return bars["close"].pct_change().shift(-ahead)


def with_gaps(bars):
    return bars["close"].mask(np.arange(len(bars)) % 1300 == 1299)


def quick_check(function, bars=BARS):
    check_look_ahead(function, bars, evaluate(function, bars))


def full_check(function, **frames):
    tape = Tape.of(frames or {"A": BARS})
    return FullCheck([(function, tape.series)], tape)


@pytest.mark.parametrize(
    "function",
    [
        lambda bars: trend(bars) & ~(next_return(bars) < -0.05),
        lambda bars: trend(bars) & ~(next_return(bars, 12) < -0.05),
        lambda bars: trend(bars) & ~((bars["close"] / bars["open"]).shift(-1) < 0.95),
        lambda bars: trend(bars) | (bars["high"].rolling(5).max().shift(-5) > bars["close"] * 1.15),
        lambda bars: with_gaps(bars).interpolate(),
        lambda bars: trend(bars.assign(close=with_gaps(bars).interpolate().rolling(20).mean())),
        lambda bars: with_gaps(bars).bfill().rolling(100).mean(),
    ],
)
def test_every_run_catches_a_rare_peek(function):
    with pytest.raises(LookAheadError, match=r"look-ahead in .*test_look_ahead.py, line"):
        quick_check(function)


def filled_by_numpy(bars):
    known = with_gaps(bars).notna().to_numpy()
    return np.interp(np.arange(len(bars)), np.flatnonzero(known), bars["close"][known])


@pytest.mark.parametrize(
    "function",
    [
        lambda bars: (bars["close"].diff() > 0) & ~next_return(bars).between(*RETURNS.quantile([0.004, 0.008])),
        lambda bars: trend(bars) & ~((next_return(bars) < -0.03) & (bars.index.day == 17)),
        filled_by_numpy,
    ],
)
def test_the_full_check_catches_what_a_quick_one_can_miss(function):
    check = full_check(function)
    for _ in range(2):
        with pytest.raises(LookAheadError):
            check.finish()


def test_the_full_check_finds_gaps_in_any_symbol():
    frames = {
        f"S{number}": BARS.iloc[: 600 - number].assign(rate=1.0 + np.arange(600 - number) ** 2) for number in range(5)
    }
    frames["S4"].iloc[300, -1] = np.nan
    with pytest.raises(LookAheadError):
        full_check(lambda bars: bars["rate"].interpolate(), **frames).finish()


@pytest.mark.parametrize(
    "function",
    [
        lambda bars: bars["close"].rolling(20).kurt(),
        lambda bars: (with_gaps(bars).ffill().ewm(span=30).mean(), bars["close"].cummax()),
        lambda bars: bars["close"].shift(3).interpolate(limit_area="outside"),
        lambda bars: np.tanh(bars.diff().fillna(0).to_numpy(np.float32) @ np.ones((5, 3), np.float32) / 50),
        lambda bars: bars.index.day_of_week,
        lambda bars: np.zeros(len(bars)),
    ],
)
def test_an_honest_function_passes_with_no_remark(function):
    bars = BARS.iloc[:1500]
    quick_check(function, bars)
    assert full_check(function, A=bars).finish() == []


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_few_bars_are_enough(count):
    bars = BARS.iloc[:count]
    quick_check(lambda bars: bars["close"].diff(), bars)
    assert full_check(lambda bars: bars["close"].diff(), A=bars).finish() == []


def test_a_function_that_needs_all_the_bars_is_refused():
    weights = np.ones(len(BARS))
    with pytest.raises(UserError, match="fails on fewer bars"):
        quick_check(lambda bars: bars["close"] * weights)


def test_the_users_columns_that_were_read_are_named():
    bars = BARS.iloc[:300].assign(pred=RETURNS.shift(-1), unused="text", funding=0.0, vix=20.0, regime=1)
    bars.attrs["joined"] = ["vix"]
    check = full_check(lambda bars: bars["pred"] * bars.get("regime", 2) + bars["funding"] + bars["vix"], A=bars)
    expected = ["Unchecked for look-ahead: your columns 'pred', 'regime' were computed before the run."]
    assert pickle.loads(pickle.dumps(check)).finish() == check.finish() == expected


@pytest.mark.parametrize(
    "function",
    [
        lambda bars: trend(bars) & (RETURNS.shift(-1).reindex(bars.index) > 0),
        lambda bars: RETURNS.to_numpy()[: len(bars)],
    ],
)
def test_values_from_outside_the_bars_are_named(function):
    [note] = full_check(function, A=BARS.iloc[:300]).finish()
    assert "reads values from outside the bars" in note


def test_a_probe_keeps_the_kinds_of_the_users_columns():
    bars = BARS.assign(name="x", flag=True, when=pd.Timestamp("2024-01-01"))[[*BARS.columns, "name", "flag", "when"]]
    kinds = []
    quick_check(lambda bars: kinds.append(bars.dtypes) or trend(bars), bars)
    assert len(kinds) > 4
    assert all(one.equals(bars.dtypes) for one in kinds)


def test_a_function_that_broke_after_its_run_is_named_and_the_result_can_still_be_read():
    settings = {"window": 5}
    check = full_check(lambda bars: bars["close"].rolling(settings["window"]).mean())
    settings.clear()
    [note] = check.finish()
    assert note.startswith("Only partly checked")


@pytest.mark.parametrize(
    "read",
    [
        lambda strategy: strategy.forecast[-1],
        lambda strategy: strategy.history.frame()["pred"].iloc[-1],
        lambda strategy: strategy.window("pred", 1).iloc[-1, 0],
    ],
)
def test_a_result_names_the_column_however_the_strategy_read_it(read):
    class Follower(Strategy):
        def on_start(self):
            if "forecast" in read.__code__.co_names:
                self.forecast = self.indicator(lambda bars: bars["pred"])

        def on_bar(self, bar):
            self.target(int(read(self) > 0))

    result = run(BARS.iloc[:60].assign(pred=RETURNS.shift(-1)), Follower)
    assert "your column 'pred' was computed before the run" in " ".join(str(result).split())
