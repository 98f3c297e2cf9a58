"""The SMA cross as ready signals, beside vectorbt's Rust engine and raptorbt's array runner."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import vectorbt

from benchmarks.callbacks import CASH, FEE, raptor_columns, raptorbt, sma_spread
from benchmarks.harness import Comparison, cpu_seconds, report, seeded_bars
from engine import VectorStrategy, run

BARS = 500_000


class Ready(VectorStrategy):
    def targets(self, bars: pd.DataFrame) -> pd.Series:
        return bars["wanted"]


def comparisons() -> Iterator[Comparison]:
    bars = seeded_bars(BARS)
    long = (sma_spread(bars["close"]) > 0).to_numpy()
    was_long = np.r_[False, long[:-1]]
    entries, exits = long & ~was_long, ~long & was_long
    ready, columns = bars.assign(wanted=long), raptor_columns(bars)
    # vectorbt fills on the signal's own bar, so its signals come one bar later. It is quickest on bare arrays.
    late_entries, late_exits = np.r_[False, entries[:-1]], np.r_[False, exits[:-1]]

    def with_vectorbt() -> float:
        return vectorbt.Portfolio.from_signals(
            columns["close"],
            late_entries,
            late_exits,
            price=columns["open"],
            size=1,
            fees=FEE,
            init_cash=CASH,
            engine="rust",
        ).final_value()

    def with_raptorbt() -> float:
        config = raptorbt.BacktestConfig(initial_capital=CASH, fees=FEE, fill_timing="next_bar_open")
        return raptorbt.run_single_backtest(*columns.values(), entries, exits, config=config).metrics.end_value

    def ours() -> float:
        return run(ready, Ready(), cash=CASH).final_equity

    if abs(ours() - with_vectorbt()) > 0.005:
        raise RuntimeError("vectorbt and Candlebus disagree, so their times are not comparable")
    peers = {"vectorbt": BARS / cpu_seconds(with_vectorbt), "raptorbt": BARS / cpu_seconds(with_raptorbt)}
    yield Comparison("SMA cross as ready signals", "bars/s", BARS / cpu_seconds(ours), peers, 2)


if __name__ == "__main__":
    report(comparisons())
    ready = seeded_bars(BARS).assign(wanted=lambda bars: sma_spread(bars["close"]) > 0)
    print(f"    with every figure of the summary: {BARS / cpu_seconds(lambda: run(ready, Ready()).summary):,.4g}")
