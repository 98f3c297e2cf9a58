"""The SMA cross as ready signals, beside vectorbt's Rust engine and raptorbt's array runner."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import vectorbt

from benchmarks.callbacks import CASH, FEE, TOLERANCE, raptor_columns, raptorbt, sma_spread
from benchmarks.harness import Comparison, check_alike, race, report, seeded_bars
from engine import Result, VectorStrategy, run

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

    def with_raptorbt() -> int:
        config = raptorbt.BacktestConfig(initial_capital=CASH, fees=FEE, fill_timing="next_bar_open")
        result = raptorbt.run_single_backtest(*columns.values(), entries, exits, config=config)
        return result.metrics.total_closed_trades

    def ours() -> Result:
        return run(ready, Ready(), cash=CASH)

    workload = "SMA cross as ready signals"
    check_alike(workload, ours().final_equity, with_vectorbt(), 1e-9)
    check_alike(workload, ours().summary["trades"], with_raptorbt(), TOLERANCE)
    peers = {"vectorbt": (BARS, with_vectorbt), "raptorbt": (BARS, with_raptorbt)}
    yield race(workload, "bars/s", 2, (BARS, lambda: ours().final_equity), peers)
    unread = [ours() for _ in range(6)]  # a result keeps its summary
    the_run = {"the run": (BARS, lambda: ours().final_equity)}
    yield race("Its summary, beside the run itself", "bars/s", 1, (BARS, lambda: unread.pop().summary), the_run)


if __name__ == "__main__":
    report(comparisons())
