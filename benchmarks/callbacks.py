"""The callback workloads beside raptorbt and backtesting.py, each timed through to its summary.

python -m benchmarks.callbacks [BARS]
"""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from io import StringIO

os.environ["RAPTORBT_NO_VERSION_CHECK"] = "1"  # or importing it makes a network request

import backtesting
import pandas as pd
import raptorbt
from raptorbt.strategy import orders

from benchmarks.harness import Comparison, check_alike, cpu_seconds, race, report, seeded_bars
from engine import Bar, Strategy, run
from engine.core import runtime

BARS = 100_000
CASH, FEE, OFFSET = 100_000.0, 0.0005, 0.0005
TOLERANCE = 0.01  # in the number of trades: peers start a bar later, or close the last position themselves


def sma_spread(close: pd.Series) -> pd.Series:
    return close.rolling(10).mean() - close.rolling(30).mean()


class Idle(Strategy):
    def on_bar(self, bar: Bar) -> None:
        self.last = bar.close


class Cross(Strategy):
    def on_start(self) -> None:
        self.spread = self.indicator(lambda bars: sma_spread(bars["close"]))

    def on_bar(self, bar: Bar) -> None:
        spread = self.spread[-1]
        if spread > 0 and not self.position:
            self.buy(1)
        elif spread < 0 and self.position:
            self.sell(1)


class Quote(Strategy):
    def on_bar(self, bar: Bar) -> None:
        if self.position:
            self.sell(1, limit=bar.close * (1 + OFFSET), good_for=1)
        else:
            self.buy(1, limit=bar.close * (1 - OFFSET), good_for=1)


class RaptorIdle(raptorbt.Strategy):
    def on_bar(self, ctx) -> None:
        self.last = ctx.bar.close


class RaptorCross(raptorbt.Strategy):
    """Reads a list made beforehand, which is quicker than raptorbt's own indicators."""

    def __init__(self, close: pd.Series) -> None:
        super().__init__()
        self.spreads = iter(sma_spread(close).tolist())

    def on_bar(self, ctx) -> None:
        spread = next(self.spreads)
        if spread > 0 and ctx.is_flat:
            self.submit_order(orders.Market(side="buy", units=1))
        elif spread < 0 and not ctx.is_flat:
            self.close_position()


class RaptorQuote(raptorbt.Strategy):
    def on_bar(self, ctx) -> None:
        self.cancel_all_orders()
        if ctx.is_flat:
            self.submit_order(orders.Limit(side="buy", price=ctx.bar.close * (1 - OFFSET), units=1))
        else:
            self.submit_order(orders.Limit(side="sell", price=ctx.bar.close * (1 + OFFSET), units=1))


class PyIdle(backtesting.Strategy):
    def init(self) -> None:
        pass

    def next(self) -> None:
        self.last = self.data.Close[-1]


class PyCross(backtesting.Strategy):
    def init(self) -> None:
        self.spread = self.I(sma_spread, self.data.Close.s)

    def next(self) -> None:
        spread = self.spread[-1]
        if spread > 0 and not self.position:
            self.buy(size=1)
        elif spread < 0 and self.position:
            self.position.close()


class PyQuote(PyIdle):
    def next(self) -> None:
        for order in self.orders:
            order.cancel()
        if self.position:
            self.sell(size=1, limit=self.data.Close[-1] * (1 + OFFSET))
        else:
            self.buy(size=1, limit=self.data.Close[-1] * (1 - OFFSET))


def raptor_columns(bars: pd.DataFrame) -> dict:
    return {"timestamps": bars.index.as_unit("ns").asi8, **{name: bars[name].to_numpy(copy=True) for name in bars}}


def run_raptor(strategy: raptorbt.Strategy, columns: dict) -> int:
    """Gives the number of closed trades, as the next function does."""
    config = raptorbt.BacktestConfig(initial_capital=CASH, fees=FEE, fill_timing="next_bar_open")
    run = raptorbt.run_strategies([strategy], {"A": columns}, config, bar_stamp="close")[0]
    return run.result.metrics.total_closed_trades


def run_backtesting_py(strategy: type, bars: pd.DataFrame) -> int:
    with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
        return backtesting.Backtest(bars, strategy, cash=CASH, commission=FEE).run()["# Trades"]


def compare(
    workload: str, target: float, bars: pd.DataFrame, ours: type, raptor: Callable, theirs: type, **broker
) -> Comparison:
    columns, titled = raptor_columns(bars), bars.rename(columns=str.title)
    peers = {
        "raptorbt": (len(bars), lambda: run_raptor(raptor(), columns)),
        "backtesting.py": (len(bars), lambda: run_backtesting_py(theirs, titled)),
    }

    def trades() -> int:
        return run(bars, ours(), cash=CASH, **broker).summary["trades"]

    for name, (_, peer_trades) in peers.items():
        check_alike(f"{workload}, trades beside {name}", trades(), peer_trades(), TOLERANCE)
    return race(workload, "bars/s", target, (len(bars), trades), peers)


def time_first_run(name: str, count: int) -> None:
    """For a new process."""
    bars = seeded_bars(count)
    columns = raptor_columns(bars)
    entrants = {
        "candlebus": lambda: run(bars, Cross(), cash=CASH).summary,
        "raptorbt": lambda: run_raptor(RaptorCross(bars["close"]), columns),
    }
    print(cpu_seconds(entrants[name], repeats=1))


def first_runs(workload: str, count: int, **environment: str) -> Comparison:
    def rate(name: str) -> float:
        command = [sys.executable, "-c", f"from benchmarks.callbacks import *; time_first_run({name!r}, {count})"]
        return count / float(subprocess.check_output(command, env=os.environ | environment))

    ours, theirs = map(max, zip(*[(rate("candlebus"), rate("raptorbt")) for _ in range(3)], strict=True))
    return Comparison(workload, "bars/s", ours, {"raptorbt": theirs}, 2)


def comparisons(count: int = BARS) -> Iterator[Comparison]:
    bars = seeded_bars(count)
    crosses = (Cross, lambda: RaptorCross(bars["close"]), PyCross)
    runtime.compiled_kernel()
    yield first_runs("SMA cross, as a process's first run", count)
    with tempfile.TemporaryDirectory() as empty:
        yield first_runs("The same where the broker was never compiled", count, NUMBA_CACHE_DIR=empty)
    yield compare("Idle callback", 2.5, bars, Idle, RaptorIdle, PyIdle)
    yield compare("SMA cross in a callback", 2, bars, *crosses)
    yield compare("A limit order on every bar", 8, bars, Quote, RaptorQuote, PyQuote)
    yield compare("The same with allow_short", 8, bars, Quote, RaptorQuote, PyQuote, allow_short=True)


if __name__ == "__main__":
    report(comparisons(*map(int, sys.argv[1:])))
