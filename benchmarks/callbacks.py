"""The callback workloads beside raptorbt and backtesting.py, each timed through to its summary.

python -m benchmarks.callbacks [BARS]
"""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from io import StringIO
from typing import NamedTuple

os.environ["RAPTORBT_NO_VERSION_CHECK"] = "1"  # or importing it makes a network request

import backtesting
import pandas as pd
import raptorbt
from raptorbt.strategy import orders

from benchmarks.harness import Comparison, check_alike, cpu_seconds, report, seeded_bars
from engine import Bar, Strategy, run

BARS = 100_000
CASH, FEE, OFFSET = 100_000.0, 0.0005, 0.0005
TOLERANCE = 0.01  # in the number of trades: peers start a bar later, or close the last position themselves


class Measured(NamedTuple):
    rate: float  # bars a second
    trades: int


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


def measure_peers(raptor: Callable[[], raptorbt.Strategy], theirs: type, bars: pd.DataFrame) -> dict[str, Measured]:
    columns, titled = raptor_columns(bars), bars.rename(columns=str.title)
    return {
        "raptorbt": measure(lambda: run_raptor(raptor(), columns), len(bars)),
        "backtesting.py": measure(lambda: run_backtesting_py(theirs, titled), len(bars)),
    }


def measure(work: Callable[[], int], bars: int) -> Measured:
    trades = []
    seconds = cpu_seconds(lambda: trades.append(work()))
    return Measured(bars / seconds, trades[-1])


def compare(
    workload: str, target: float, ours: type, peers: dict[str, Measured], bars: pd.DataFrame, **broker
) -> Comparison:
    own = measure(lambda: run(bars, ours(), cash=CASH, **broker).summary["trades"], len(bars))
    for name, peer in peers.items():
        check_alike(f"{workload}, trades beside {name}", own.trades, peer.trades, TOLERANCE)
    return Comparison(workload, "bars/s", own.rate, {name: peer.rate for name, peer in peers.items()}, target)


def comparisons(count: int = BARS) -> Iterator[Comparison]:
    bars = seeded_bars(count)
    yield compare("Idle callback", 2.5, Idle, measure_peers(RaptorIdle, PyIdle, bars), bars)
    crossing = measure_peers(lambda: RaptorCross(bars["close"]), PyCross, bars)
    yield compare("SMA cross in a callback", 2, Cross, crossing, bars)
    quoting = measure_peers(RaptorQuote, PyQuote, bars)
    yield compare("A limit order on every bar", 8, Quote, quoting, bars)
    yield compare("The same with allow_short", 8, Quote, quoting, bars, allow_short=True)


if __name__ == "__main__":
    report(comparisons(*map(int, sys.argv[1:])))
