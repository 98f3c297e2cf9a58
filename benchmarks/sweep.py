"""400 SMA crosses on 100,000 bars, beside raptorbt's batch runner and vectorbt, each in a process of its own.

Everyone is handed ready signals. Our time is that of `run_sweep` on one core with a store on disk: each trial's
look-ahead check, fills, Sharpe ratio and drawdown, then the deflated Sharpe ratio, the PBO and the table of trials.
The peers' time ends at the 400 final equities; raptorbt trades its whole account, and the others one unit.
Memory is each process's peak, libraries and signals included.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.harness import Comparison, cpu_seconds, report, seeded_bars

BARS, CASH, FEE = 100_000, 100_000.0, 0.0005
GRID = {"fast": range(5, 25), "slow": range(25, 65, 2)}
PAIRS = list(product(*GRID.values()))

Work = Callable[[], list[float]]


def is_long(bars: pd.DataFrame) -> dict[tuple[int, int], np.ndarray]:
    means = {size: bars["close"].rolling(size).mean().to_numpy() for sizes in GRID.values() for size in sizes}
    return {(fast, slow): means[fast] > means[slow] for fast, slow in PAIRS}


def entries_and_exits(bars: pd.DataFrame, delay: int) -> tuple[np.ndarray, np.ndarray]:
    """A row for each run."""
    long = np.pad(np.array(list(is_long(bars).values())), ((0, 0), (1 + delay, 0)))[:, : len(bars) + 1]
    return long[:, 1:] & ~long[:, :-1], ~long[:, 1:] & long[:, :-1]


def candlebus(bars: pd.DataFrame) -> Work:
    from engine import VectorStrategy, run_sweep

    signals = is_long(bars)

    class Ready(VectorStrategy):
        fast: int
        slow: int

        def targets(self, bars: pd.DataFrame) -> np.ndarray:
            return signals[self.fast, self.slow][: len(bars)]

    def work() -> list[float]:
        with tempfile.TemporaryDirectory() as store:
            result = run_sweep(bars, Ready, GRID, test=0, store=store, workers=1, progress=False, cash=CASH)
        return list(CASH * (1 + result.trials["total_return"]))

    return work


def raptorbt(bars: pd.DataFrame) -> Work:
    import raptorbt

    columns = [bars.index.as_unit("ns").asi8, *(bars[name].to_numpy(copy=True) for name in bars)]
    entries, exits = entries_and_exits(bars, 0)
    config = raptorbt.BacktestConfig(initial_capital=CASH, fees=FEE, fill_timing="next_bar_open")

    def work() -> list[float]:
        items = [raptorbt.BatchSingleItem(str(row), entries[row], exits[row]) for row in range(len(PAIRS))]
        return [result.metrics.end_value for _, result in raptorbt.batch_single_backtest(*columns, items, config)]

    return work


def vectorbt(bars: pd.DataFrame) -> Work:
    import vectorbt

    entries, exits = (rows.T for rows in entries_and_exits(bars, 1))  # it fills on the signal's own bar
    close, price = (bars[[name]].to_numpy(copy=True) for name in ("close", "open"))

    def work() -> list[float]:
        options = {"price": price, "size": 1, "fees": FEE, "init_cash": CASH, "engine": "rust"}
        return list(vectorbt.Portfolio.from_signals(close, entries, exits, **options).final_value())

    return work


RUNNERS = {runner.__name__: runner for runner in (candlebus, raptorbt, vectorbt)}


def peak_gigabytes() -> float:
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e9
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's
        with open("/proc/self/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def measure(name: str, repeats: int) -> dict:
    work, equities = RUNNERS[name](seeded_bars(BARS)), []
    seconds = cpu_seconds(lambda: equities.append(work()), repeats)
    return {"seconds": seconds, "gigabytes": peak_gigabytes(), "equities": equities[-1]}


def comparisons() -> Iterator[Comparison]:
    # Without the first, importing raptorbt makes a network request.
    environment = os.environ | {"RAPTORBT_NO_VERSION_CHECK": "1", "RAYON_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    found = {
        name: json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.sweep", name], env=environment))
        for name in RUNNERS
    }
    ours = found.pop("candlebus")
    if not np.allclose(ours["equities"], found["vectorbt"]["equities"], rtol=0, atol=0.005):
        raise RuntimeError("vectorbt and Candlebus disagree, so their times are not comparable")
    total = BARS * len(PAIRS)
    rates = {name: total / one["seconds"] for name, one in found.items()}
    yield Comparison("400 runs on 100k bars", "bars/s", total / ours["seconds"], rates, 5)
    thrift = {name: 1 / one["gigabytes"] for name, one in found.items()}
    yield Comparison("400 runs on 100k bars, memory", "sweeps per GB", 1 / ours["gigabytes"], thrift, 4)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1], repeats=3)))
    else:
        report(comparisons())
