"""A compiled strategy does what the same class does in Python."""

import inspect
import math
import os
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import structlog
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from engine import Strategy, UserError, load_strategy, run
from engine.compiled import api
from engine.core.settings import broker_settings
from engine.core.trader import Trader
from engine.market.series import columns_of
from engine.market.tape import Tape
from tests.core.helpers import FLAT, assert_same_ledger, candles, random_bars
from tests.core.random_runs import scenario

BARS = random_bars(1, 120)


def both_ways(kind, bars, params=None, **options):
    """Runs it in Python and compiled, checks that the ledgers are equal, and gives both instances."""
    plain, compiled = (kind(compiled=compiled, **params or {}) for compiled in (False, True))
    assert_same_ledger(run(bars, plain, **options).ledger, run(bars, compiled, **options).ledger)
    return plain, compiled


def near(close, draw):
    return close * (1 + 0.06 * (draw - 0.5))


class Dice(Strategy):
    """Its draws are its program: each picks a call, and that call's arguments."""

    seed: int = 0

    def on_start(self):
        self.draws = np.random.default_rng(self.seed).random(10_000)
        self.used = 0
        self.mean = self.indicator(lambda bars: bars["close"].rolling(3).mean())
        self.last = None
        self.heard = 0

    def draw(self):
        self.used += 1
        return self.draws[self.used]

    def on_bar(self, bar):
        choice, close, trade = self.draw(), bar.close, self.trade
        self.heard += self.equity + self.free_cash + self.history.low[-1] + len(self.orders)
        if choice < 0.05:
            self.cancel_all()
        elif choice < 0.1:
            self.cancel(self.last)
        elif choice < 0.2:
            self.target(weight=3 * self.draw() - 1, tag="target")
        elif choice < 0.3 and trade is not None and trade.bars > 0:
            self.protect(trail=0.02, trail_after=abs(trade.profit) + 0.001)
        elif choice < 0.4 and self.last is not None and self.last.limit is not None:
            self.amend(self.last, limit=near(close, self.draw()))
        elif choice < 0.6:
            self.last = self.buy(2.0, limit=near(close, self.draw()), stop_loss_frac=0.02, take_profit_frac=0.02)
        elif choice < 0.8:
            self.last = self.sell(weight=self.draw(), stop=near(close, self.draw()), good_for=2, oco=bar.symbol)
        elif close > self.mean[-1]:
            self.close()

    def on_bars(self, bars):
        if self.draw() < 0.1:
            for symbol, bar in bars.items():
                self.heard += bar.high + self.positions[symbol]
                self.target(1.0, symbol=symbol)

    def on_fill(self, fill):
        self.heard += fill.qty * fill.price + fill.fee + self.position
        if fill.side == "buy" and fill.tag == "target":
            self.close(tag="undo")

    def on_reject(self, rejection):
        self.heard += rejection.order_id + len(rejection.reason)


@settings(max_examples=60, deadline=None, derandomize=True, phases=[Phase.generate])
@given(seed=st.integers(0, 10**6), reserve=st.booleans(), warmup=st.integers(0, 3))
def test_random_strategies_trade_alike_both_ways(seed, reserve, warmup):
    bars, broker = scenario(seed, reserve=reserve)
    params = {"seed": seed, "warmup": warmup}
    plain, compiled = both_ways(Dice, bars, params, start=bars["S0"].index[seed % 5], **broker)
    assert (plain.heard, plain.used) == (compiled.heard, compiled.used)
    assert plain.used > 20


def test_bars_that_arrive_one_by_one_trade_like_one_tape():
    bars, broker = scenario(4)
    whole = run(bars, Dice(), **broker).ledger
    tape = Tape.of({key: frame.iloc[:0] for key, frame in bars.items()}, Tape.of(bars).bar_length)
    trader = Trader(Dice(compiled=True), tape, broker_settings(broker))
    trader.start()
    for time in bars["S0"].index:
        tape.extend({key: columns_of(frame[frame.index == time]) for key, frame in bars.items()})
        trader.advance()
    trader.stop()
    assert_same_ledger(trader.ledger(), whole)


@pytest.mark.parametrize("market_fill", ["next_open", "close"])
def test_longer_bars_trade_alike_both_ways(market_fill):
    bars = {"A": random_bars(1, 400, "6h"), "B": random_bars(2, 400, "6h").iloc[30:]}
    bars = {symbol: frame[frame.index.day_of_week != 2] for symbol, frame in bars.items()}  # so some periods end late
    params = {"timeframe": "2d", "step": 0.02}
    plain, _ = both_ways(type(load_strategy("grid")), bars, params, market_fill=market_fill, calendar="24/7")
    assert plain._broker.account.entry_count > 20


class Reader(Strategy):
    warmup = 3
    other: str = "B"

    def on_start(self):
        self.bands = self.indicator(lambda bars: pd.DataFrame({"upper": bars["high"] + 1, "lower": bars["low"] - 1}))
        self.weekly = self.indicator(lambda bars: bars["close"], timeframe="1w")
        self.times, self.seen, self.entries = [], np.zeros(4), {}
        self.day = None

    @property
    def width(self):
        return self.bands["upper"][-1] - self.bands.lower[-2] + self.bands[-1][0]

    def on_bar(self, bar):
        time = bar.time
        self.times.append(time.year * 1e8 + time.month * 1e6 + time.day * 1e4 + time.hour * 100 + time.weekday())
        self.seen[0] += self.width + self.histories[self.other].close[-3:].sum() + self.bands[self.other].upper[-1]
        self.seen[1] += 0.0 if math.isnan(self.weekly[-1]) else self.weekly[-1]
        self.seen[2] += self.window("close", 2).to_numpy()[-1, 0] + self.run_info.symbols.index(bar.symbol)
        self.seen[3] += np.array([self.weekly[symbol][-1] > 100 for symbol in self.listed]).sum()
        self.entries[bar.symbol] = self.entries.get(bar.symbol, 0.0) + bar.open
        if time.date() != self.day and self.session.is_month_end:
            self.day = time.date()
            self.buy(1, good_for="day", at="close", tag=f"month {time.month}")
            self.add_note("bought")
            self.log("month end", cash=self.cash, symbol=bar.symbol)


def test_every_read_gives_what_python_gives():
    bars = {name: random_bars(seed, 200, "12h", start="2023-12-25") for seed, name in enumerate("AB")}
    bars["B"]["split_ratio"] = np.where(np.arange(200) == 90, 2.0, 0.0)
    with structlog.testing.capture_logs() as logs:
        plain, compiled = both_ways(Reader, bars, calendar="24/7")

    assert compiled.times == plain.times
    assert compiled.seen == pytest.approx(plain.seen, rel=1e-13)
    assert (compiled.entries, compiled.day) == (plain.entries, datetime(2024, 3, 31, tzinfo=UTC).date())
    assert len(logs) == 8
    assert logs[:4] == logs[4:]


@pytest.mark.parametrize("name", ["sma_cross", "grid", "breakout", "buy_and_hold", "momentum_rotation"])
def test_the_shipped_strategies_compile(name):
    bars = {"A": random_bars(1, 300), "B": random_bars(2, 300).iloc[20:250]}
    plain, _ = both_ways(type(load_strategy(name)), bars)
    assert plain._broker.account.entry_count


class Buyer(Strategy):
    def on_bar(self, bar):
        self.order = self.buy(self.half(2.0), limit=bar.close * 0.99 if bar.close > bar.open else None, good_for=2)

    @staticmethod
    def half(units):
        return units / 2


class Careful(Buyer):
    """Tests values that may be None, as Python allows."""

    def on_start(self):
        self.order = self.side = None

    def on_bar(self, bar):
        if self.trade and self.side == "buy":
            self.close()
        elif not self.order or self.order.status != "open":
            super().on_bar(bar)

    def on_fill(self, fill):
        self.side = fill.side


def test_inherited_methods_and_values_that_may_be_none():
    plain, compiled = both_ways(Careful, BARS)
    assert (compiled.order.id, compiled.side) == (plain.order.id, plain.side)
    assert plain.order.id > 20


@pytest.mark.parametrize("name", api.METHODS)
def test_each_call_takes_pythons_keywords(name):
    assert [*inspect.signature(api.METHODS[name]).parameters] == [
        *inspect.signature(getattr(Strategy, name)).parameters
    ]


class Faulty(Strategy):
    compiled = True
    fault: int = 0

    def on_start(self):
        self.closes = self.indicator(lambda bars: bars["close"])

    def on_bar(self, bar):
        seen = len(self.history)
        if seen == 3:
            if self.fault == 0:
                self.value = self.history.close[seen]
            elif self.fault == 1:
                self.value = self.history.close[-seen - 1]
            elif self.fault == 2:
                self.value = self.closes[seen]
            elif self.fault == 3:
                self.buy(1, take_profit=0.05)
            elif self.fault == 4:
                self.buy(1, symbol="XYZ")
            else:
                self.value = 1 / self.position


@pytest.mark.parametrize(
    ("fault", "error", "text"),
    [
        (0, IndexError, "bounds"),
        (1, IndexError, "bounds"),
        (2, IndexError, "warmup"),
        (3, ValueError, "take_profit_frac"),
        (4, ValueError, "no symbol 'XYZ'"),
        (5, ZeroDivisionError, "zero"),
    ],
)
def test_an_exception_names_the_bar(fault, error, text):
    with pytest.raises(error, match=text) as caught:
        run(candles([FLAT] * 6), Faulty(fault=fault))
    assert "2024-01-03" in caught.value.__notes__[0]


def uses_pandas(self, bar):
    pd.Series([bar.close])


def uses_a_frame(self, bar):
    self.buy(self.table["size"])


def misspells(self, bar):
    self.buy(bar.closed)


def misnames(self, bar):
    self.buy(1, limt=99)


def edits_history(self, bar):
    self.history.close[-1] = 0


def changes_kind(self, bar):
    self.count = "many"


def calls_a_helper(self, bar):
    return opens_a_file()


def opens_a_file():
    open("prices.csv")  # noqa: PTH123, SIM115


@pytest.mark.parametrize(
    ("on_bar", "culprit", "cause"),
    [
        (uses_pandas, uses_pandas, "cannot use pandas.Series"),
        (uses_a_frame, uses_a_frame, "self.table is a DataFrame"),
        (misspells, misspells, "no `closed`"),
        (misnames, misnames, "no keyword `limt`"),
        (edits_history, edits_history, "read-only"),
        (changes_kind, changes_kind, "self.count starts as int64"),
        (calls_a_helper, opens_a_file, "cannot use `open`"),
    ],
)
def test_what_cannot_be_compiled_is_named_in_one_line(on_bar, culprit, cause):
    kind = type("Mine", (Strategy,), {"compiled": True, "on_bar": on_bar, "table": BARS, "count": 0})
    with pytest.raises(UserError) as caught:
        run(BARS, kind())
    message = str(caught.value)
    assert f"test_compiled.py, line {culprit.__code__.co_firstlineno + 1} " in message
    assert cause in message
    assert "remove compiled = True" in message
    assert "\n" not in message


SCRIPT = """
from engine import Strategy, load_bars, run
from engine.compiled import program
from sizes import size

class Mine(Strategy):
    compiled = True
    units: int = 1
    def on_bar(self, bar):
        if not self.position:
            self.buy(size(self.units))

bars = load_bars("bars.csv")
print([float(run(bars, Mine(units=units)).fills["qty"][0]) for units in (1, 2)], len(program._programs))
"""


def test_a_compilation_is_kept_until_the_code_that_it_calls_changes(tmp_path):
    BARS.to_csv(tmp_path / "bars.csv", index_label="time")
    (tmp_path / "mine.py").write_text(SCRIPT)

    def run_with(factor):
        (tmp_path / "sizes.py").write_text(f"def size(units):\n    return units * {factor}\n")
        environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
        command = [sys.executable, "-B", "mine.py"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stdout

    assert "[2.0, 4.0] 1" in run_with(2)
    assert "saved" not in run_with(2)
    assert "[3.0, 6.0] 1" in run_with(3)
