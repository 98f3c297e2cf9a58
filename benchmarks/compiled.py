"""Compiled strategies and a large rebalance beside vectorbt's compiled paths, each timed to its final equity.

python -m benchmarks.compiled
"""

from collections.abc import Iterator

import numba
import numpy as np
import pandas as pd
import vectorbt
from vectorbt.portfolio import nb
from vectorbt.portfolio.enums import NoOrder

from benchmarks.callbacks import CASH, FEE, OFFSET, Quote, sma_spread
from benchmarks.harness import Comparison, check_alike, race, report, seeded_bars
from engine import Bar, Strategy, VectorStrategy, run

BARS = 500_000
EXIT = 0.005
SYMBOLS, DAYS, EVERY = 500, 5_000, 21


class ReadyCross(Strategy):
    compiled = True

    def on_start(self) -> None:
        self.spread = self.indicator(lambda bars: bars["spread"])

    def on_bar(self, bar: Bar) -> None:
        spread = self.spread[-1]
        if spread > 0 and not self.position:
            self.buy(1)
        elif spread < 0 and self.position:
            self.sell(1)


class Bracket(Strategy):
    compiled = True

    def on_start(self) -> None:
        self.entry = self.indicator(lambda bars: bars["entry"])

    def on_bar(self, bar: Bar) -> None:
        if self.entry[-1] and not self.position:
            self.buy(1, stop_loss_frac=EXIT, take_profit_frac=EXIT)


class ReadyWeights(VectorStrategy):
    sizing = "weight"

    def targets(self, bars: pd.DataFrame) -> pd.Series:
        return bars["weight"]


# These read their arrays before any branch. numba then counts no references, and vectorbt is six times quicker.
@numba.njit
def cross_order(c, spreads, opens):
    row, held = c.i, c.position_now
    spread, price = spreads[row - 1], opens[row]
    if row and spread > 0 and not held:
        return nb.order_nb(1.0, price, fees=FEE)
    if row and spread < 0 and held:
        return nb.order_nb(-1.0, price, fees=FEE)
    return NoOrder


@numba.njit
def quote_order(c, highs, lows, closes):
    """The high/low rule for a limit placed at the previous close. These bars have no gaps."""
    row, held = c.i, c.position_now
    high, low, close = highs[row], lows[row], closes[row - 1]
    if row and held:
        if high > close * (1 + OFFSET):
            return nb.order_nb(-1.0, close * (1 + OFFSET), fees=FEE)
    elif row and low < close * (1 - OFFSET):
        return nb.order_nb(1.0, close * (1 - OFFSET), fees=FEE)
    return NoOrder


def compare(workload: str, target: float, bars: int, ours, theirs, tolerance: float = 0.0) -> Comparison:
    result, portfolio = ours(), theirs()
    check_alike(workload, len(result.fills), len(portfolio.order_records), tolerance)
    check_alike(workload, result.final_equity, float(portfolio.final_value()), max(tolerance / 10, 1e-9))
    peers = {"vectorbt": (bars, lambda: theirs().final_value())}
    return race(workload, "bars/s", target, (bars, lambda: ours().final_equity), peers)


def callbacks(count: int = BARS) -> Iterator[Comparison]:
    bars = seeded_bars(count)
    spread = sma_spread(bars["close"]).to_numpy()
    entry = (spread > 0) & ~np.r_[False, spread[:-1] > 0]
    opens, highs, lows, closes = (bars[name].to_numpy(copy=True) for name in ("open", "high", "low", "close"))
    with_spread, with_entry, late_entry = bars.assign(spread=spread), bars.assign(entry=entry), np.r_[False, entry[:-1]]
    by_function = vectorbt.Portfolio.from_order_func

    yield compare(
        "Compiled callback, SMA cross",
        10,
        count,
        lambda: run(with_spread, ReadyCross(), cash=CASH),
        lambda: by_function(closes, cross_order, spread, opens, init_cash=CASH, fill_pos_record=False),
    )
    yield compare(
        "Compiled callback, a limit on every bar",
        2,
        count,
        lambda: run(bars, Quote(compiled=True), cash=CASH),
        lambda: by_function(closes, quote_order, highs, lows, closes, init_cash=CASH, fill_pos_record=False),
    )
    prices = {"open": opens, "high": highs, "low": lows, "price": opens}
    exits = {"sl_stop": EXIT, "tp_stop": EXIT, "stop_entry_price": "fillprice"}
    # vectorbt's stops are not live on the bar of the entry, so a few trades differ.
    yield compare(
        "Entries with a stop-loss and a take-profit",
        2,
        count,
        lambda: run(with_entry, Bracket(), cash=CASH),
        lambda: vectorbt.Portfolio.from_signals(
            closes, late_entry, False, size=1, fees=FEE, init_cash=CASH, engine="rust", **prices, **exits
        ),
        tolerance=0.02,
    )


def rebalance(symbols: int = SYMBOLS, days: int = DAYS) -> Comparison:
    frames = {f"S{number}": seeded_bars(days, number, "B", 0.01) for number in range(symbols)}
    weights = np.full((days, symbols), np.nan)
    weights[::EVERY] = 0.98 * np.random.default_rng(0).dirichlet(np.full(symbols, 5.0), len(weights[::EVERY]))
    ready = {symbol: frame.assign(weight=weights[:, place]) for place, (symbol, frame) in enumerate(frames.items())}
    opens, closes = (np.column_stack([frame[name] for frame in frames.values()]) for name in ("open", "close"))
    late = np.vstack([np.full(symbols, np.nan), weights[:-1]])
    shared = {"group_by": True, "cash_sharing": True, "call_seq": "auto", "init_cash": CASH, "fees": FEE}
    return compare(
        f"{symbols} symbols, rebalanced every {EVERY} days",
        5,
        symbols * days,
        lambda: run(ready, ReadyWeights(), cash=CASH),
        lambda: vectorbt.Portfolio.from_orders(
            closes, late, size_type="targetpercent", price=opens, val_price=opens, engine="rust", **shared
        ),
        tolerance=0.02,
    )


def comparisons() -> Iterator[Comparison]:
    yield from callbacks()
    yield rebalance()


if __name__ == "__main__":
    report(comparisons())
