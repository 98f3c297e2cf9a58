"""Two sweeps of 400 trials on 100,000 bars, beside the peers' batch runners, each in a process of its own.

One is of SMA crosses, and the other of a compiled strategy's stop-loss and take-profit. Everyone is handed ready
signals. Our time is that of `run_sweep` on one core with a store on disk: each trial's look-ahead check, fills, Sharpe
ratio and drawdown, then the winner's full check, the deflated Sharpe ratio, the PBO and the table of trials. The peers'
time ends at the 400 final equities; raptorbt trades its whole account, and the others one unit. Memory is each
process's peak, libraries and signals included.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.harness import Comparison, cpu_seconds, report, seeded_bars

BARS, CASH, FEE = 100_000, 100_000.0, 0.0005
GRID = {"fast": range(5, 25), "slow": range(25, 65, 2)}
PAIRS = list(product(*GRID.values()))

EXITS = {"loss": np.linspace(0.002, 0.0115, 20), "profit": np.linspace(0.002, 0.0115, 20)}

Work = Callable[[], dict[str, list[float]]]  # the final equities, and the counts of fills


def is_long(bars: pd.DataFrame) -> dict[tuple[int, int], np.ndarray]:
    means = {size: bars["close"].rolling(size).mean().to_numpy() for sizes in GRID.values() for size in sizes}
    return {(fast, slow): means[fast] > means[slow] for fast, slow in PAIRS}


def entries_and_exits(bars: pd.DataFrame, delay: int) -> tuple[np.ndarray, np.ndarray]:
    """A row for each run."""
    long = np.pad(np.array(list(is_long(bars).values())), ((0, 0), (1 + delay, 0)))[:, : len(bars) + 1]
    return long[:, 1:] & ~long[:, :-1], ~long[:, 1:] & long[:, :-1]


def candlebus(bars: pd.DataFrame) -> Work:
    from engine import VectorStrategy

    signals = is_long(bars)

    class Ready(VectorStrategy):
        fast: int
        slow: int

        def targets(self, bars: pd.DataFrame) -> np.ndarray:
            return signals[self.fast, self.slow][: len(bars)]

    return swept(bars, Ready, GRID)


def swept(bars: pd.DataFrame, strategy: type, grid: dict) -> Work:
    from engine import run_sweep

    def work() -> dict[str, list[float]]:
        with tempfile.TemporaryDirectory() as store:
            trials = run_sweep(bars, strategy, grid, test=0, store=store, workers=1, progress=False, cash=CASH).trials
        return {"equities": (CASH * (1 + trials["total_return"])).tolist(), "fills": trials["fills"].tolist()}

    return work


def raptorbt(bars: pd.DataFrame) -> Work:
    import raptorbt

    columns = [bars.index.as_unit("ns").asi8, *(bars[name].to_numpy(copy=True) for name in bars)]
    entries, exits = entries_and_exits(bars, 0)
    config = raptorbt.BacktestConfig(initial_capital=CASH, fees=FEE, fill_timing="next_bar_open")

    def work() -> dict[str, list[float]]:
        items = [raptorbt.BatchSingleItem(str(row), entries[row], exits[row]) for row in range(len(PAIRS))]
        results = raptorbt.batch_single_backtest(*columns, items, config)
        return {"equities": [result.metrics.end_value for _, result in results]}

    return work


def vectorbt(bars: pd.DataFrame) -> Work:
    import vectorbt

    entries, exits = (rows.T for rows in entries_and_exits(bars, 1))  # it fills on the signal's own bar
    close, price = (bars[[name]].to_numpy(copy=True) for name in ("close", "open"))

    def work() -> dict[str, list[float]]:
        options = {"price": price, "size": 1, "fees": FEE, "init_cash": CASH, "engine": "rust"}
        return {"equities": list(vectorbt.Portfolio.from_signals(close, entries, exits, **options).final_value())}

    return work


def crosses(bars: pd.DataFrame) -> np.ndarray:
    above = (bars["close"].rolling(10).mean() > bars["close"].rolling(30).mean()).to_numpy()
    return above & ~np.r_[False, above[:-1]]


def candlebus_brackets(bars: pd.DataFrame) -> Work:
    from engine import Bar, Strategy

    class Bracket(Strategy):
        compiled = True
        loss: float
        profit: float

        def on_start(self) -> None:
            self.entry = self.indicator(lambda bars: bars["entry"])

        def on_bar(self, bar: Bar) -> None:
            if self.entry[-1] and not self.position:
                self.buy(1, stop_loss_frac=self.loss, take_profit_frac=self.profit)

    return swept(bars.assign(entry=crosses(bars)), Bracket, EXITS)


def vectorbt_brackets(engine: str, bars: pd.DataFrame) -> Work:
    import vectorbt

    entries = np.r_[False, crosses(bars)[:-1]][:, None]
    opens, high, low, close = (bars[[name]].to_numpy(copy=True) for name in ("open", "high", "low", "close"))
    stops, targets = np.array(list(product(*EXITS.values()))).T[:, None, :]
    options = {"open": opens, "high": high, "low": low, "price": opens, "size": 1, "fees": FEE, "init_cash": CASH}
    options |= {"sl_stop": stops, "tp_stop": targets, "stop_entry_price": "fillprice", "engine": engine}

    def work() -> dict[str, list[float]]:
        portfolio = vectorbt.Portfolio.from_signals(close, entries, False, **options)
        return {
            "equities": list(portfolio.final_value()),
            "fills": np.bincount(portfolio.order_records["col"]).tolist(),
        }

    return work


RUNNERS = {one.__name__: one for one in (candlebus, raptorbt, vectorbt, candlebus_brackets)}
BRACKET_PEERS = {f"vectorbt with {engine}": partial(vectorbt_brackets, engine) for engine in ("numba", "rust")}
RUNNERS |= BRACKET_PEERS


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
    work, answers = RUNNERS[name](seeded_bars(BARS)), []
    seconds = cpu_seconds(lambda: answers.append(work()), repeats)
    return {"seconds": seconds, "gigabytes": peak_gigabytes(), **answers[-1]}


def comparisons() -> Iterator[Comparison]:
    # Without the first, importing raptorbt makes a network request.
    environment = os.environ | {"RAPTORBT_NO_VERSION_CHECK": "1", "RAYON_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    found = {
        name: json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.sweep", name], env=environment))
        for name in RUNNERS
    }
    ours, brackets = found.pop("candlebus"), found.pop("candlebus_brackets")
    peers = {name: found.pop(name) for name in BRACKET_PEERS}
    if not np.allclose(ours["equities"], found["vectorbt"]["equities"], rtol=0, atol=0.005):
        raise RuntimeError("vectorbt and Candlebus disagree, so their times are not comparable")
    total = BARS * len(PAIRS)
    rates = {name: total / one["seconds"] for name, one in found.items()}
    yield Comparison("400 runs on 100k bars", "bars/s", total / ours["seconds"], rates, 5)
    thrift = {name: 1 / one["gigabytes"] for name, one in found.items()}
    yield Comparison("400 runs on 100k bars, memory", "sweeps per GB", 1 / ours["gigabytes"], thrift, 4)

    # vectorbt's stops are not live on the bar of the entry, so a few of each trial's trades differ.
    for name, peer in peers.items():
        profits = [np.subtract(one["equities"], CASH) for one in (brackets, peer)]
        if not np.allclose(brackets["fills"], peer["fills"], rtol=0.01) or not np.allclose(*profits, rtol=0.05):
            raise RuntimeError(f"{name} and Candlebus traded differently, so their times are not comparable")
    rates = {name: total / peer["seconds"] for name, peer in peers.items()}
    yield Comparison("400 trials of a compiled bracket strategy", "bars/s", total / brackets["seconds"], rates, 2)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1], repeats=3)))
    else:
        report(comparisons())
