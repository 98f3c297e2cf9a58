"""Time and peak memory of each feature at two sizes, each in a fresh process. The cost per bar should not grow.

python -m benchmarks.scaling [NAME ...]
"""

import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import cpu_seconds, seeded_bars
from engine import Bar, Strategy, VectorStrategy, load_strategy, run
from engine.core import runtime
from engine.report.files import write_tables


class Brackets(Strategy):
    def on_bar(self, bar: Bar) -> None:
        if not self.position:
            self.buy(1, stop_loss=bar.close * 0.997, take_profit=bar.close * 1.003, trail=0.004)


class Grid(Strategy):
    """Keeps `rungs` limits resting, and answers each fill one level away."""

    rungs: int = 400

    def on_bar(self, bar: Bar) -> None:
        if len(self.history) == 1:
            for level in range(1, self.rungs // 2 + 1):
                self.buy(0.1, limit=bar.close / 1.004**level)
                self.sell(0.1, limit=bar.close * 1.004**level)

    def on_fill(self, fill) -> None:
        if fill.side == "buy":
            self.sell(0.1, limit=fill.price * 1.004)
        else:
            self.buy(0.1, limit=fill.price / 1.004)


class LongAndShort(Strategy):
    """Always in each symbol, on the side of its last bar, with a trailing stop."""

    def on_bar(self, bar: Bar) -> None:
        if not self.position:
            if bar.close > bar.open:
                self.buy(10 / bar.close, trail=0.05)
            else:
                self.sell(10 / bar.close, trail=0.05)


class Stops(Strategy):
    def on_bar(self, bar: Bar) -> None:
        if not self.position and bar.close > bar.open:
            self.buy(100 / bar.close, stop_loss_frac=0.04, take_profit_frac=0.08)


class Flip(Strategy):
    def on_bar(self, bar: Bar) -> None:
        self.target(10 / bar.close if bar.close > bar.open else 0)


class AddTrail(Strategy):
    """Its stops are too far away to be reached, so they pile up."""

    def on_bar(self, bar: Bar) -> None:
        self.buy(0.01, trail=0.5)


class Requote(Strategy):
    def on_bar(self, bar: Bar) -> None:
        self.cancel_all()
        self.buy(1, limit=bar.close * 0.999)
        self.sell(1, limit=bar.close * 1.001)


class Windows(Strategy):
    warmup = 200

    def on_bar(self, bar: Bar) -> None:
        self.range = self.history.close[-200] - self.history.low[-20:][0]


class Trend(VectorStrategy):
    sizing = "weight"

    def targets(self, bars):
        return np.sign(bars["close"].diff(100)).clip(0) / len(self.positions)


def minutes(count: int):
    return seeded_bars(count, seed=count, volatility=0.0005)


def universe(count: int):
    """20 years of days for each symbol, some listing late."""
    return {f"S{n}": seeded_bars(DAYS, n, "B", 0.02).iloc[n % 5 * 50 :] for n in range(count // DAYS)}


def with_delistings(count: int):
    """Two fifths of the symbols end early, each on a day of its own."""
    ends = np.random.default_rng(0).integers(500, DAYS - 500, count // DAYS)
    frames = enumerate(universe(count).items())
    return {symbol: frame.iloc[: ends[n]] if n % 5 in (1, 3) else frame for n, (symbol, frame) in frames}


def wide(count: int):
    return {f"S{n}": seeded_bars(FEW_DAYS, n, "B", 0.02) for n in range(count // FEW_DAYS)}


def fifty(count: int):
    return {f"S{n}": seeded_bars(count // 50, n, "B", 0.02) for n in range(50)}


def summary(strategy: Callable[[], Strategy], **broker) -> Callable:
    return lambda bars: run(bars, strategy(), **broker).summary


def with_files(bars):
    with tempfile.TemporaryDirectory() as folder:
        write_tables([run(bars, Requote(), allow_short=True)], Path(folder))


DAYS, FEW_DAYS = 5040, 100
MINUTES, MANY_MINUTES, FEW_MINUTES = (50_000, 500_000), (500_000, 5_000_000), (500, 5_000)
SYMBOLS, MANY_SYMBOLS = (50 * DAYS, 500 * DAYS), (300 * FEW_DAYS, 3000 * FEW_DAYS)
sma_cross, rotation = partial(load_strategy, "sma_cross"), partial(load_strategy, "momentum_rotation", top=20)
WORKLOADS = {
    "sma_cross": (minutes, summary(sma_cross), MANY_MINUTES),
    "vector": (minutes, summary(Trend, taker_fee=0), MANY_MINUTES),
    "brackets": (minutes, summary(Brackets), MINUTES),
    "resting_orders": (minutes, summary(Grid, allow_short=True), MINUTES),
    "piled_trailing_stops": (minutes, summary(AddTrail), FEW_MINUTES),
    "history_windows": (minutes, summary(Windows), MINUTES),
    "hourly_on_minutes": (minutes, summary(partial(sma_cross, timeframe="1h")), MINUTES),
    "two_quotes_with_files": (minutes, with_files, MINUTES),
    "rotation": (universe, summary(rotation), SYMBOLS),
    "sma_cross_on_all": (universe, summary(sma_cross), SYMBOLS),
    "vector_on_all": (universe, summary(Trend), SYMBOLS),
    "rotation_with_delistings": (with_delistings, summary(rotation), SYMBOLS),
    "trailing_stops_on_all": (wide, summary(LongAndShort, allow_short=True), MANY_SYMBOLS),
    "fills_at_the_close": (wide, summary(Flip, market_fill="close"), MANY_SYMBOLS),
}
for suffix, compiled in (("", False), ("_compiled", True)):
    WORKLOADS |= {
        f"grid_of_40{suffix}": (
            minutes,
            summary(partial(Grid, rungs=40, compiled=compiled), allow_short=True),
            MINUTES,
        ),
        f"two_quotes{suffix}": (minutes, summary(partial(Requote, compiled=compiled), allow_short=True), MINUTES),
        f"stops_on_50{suffix}": (fifty, summary(partial(Stops, compiled=compiled)), (50 * 504, 50 * 5040)),
    }


def measure(name: str, count: int) -> dict[str, float]:
    """With the kernel loaded and the strategy compiled beforehand, so that both sizes run the same code."""
    make, work, (small, _) = WORKLOADS[name]
    runtime.compiled_kernel()
    work(make(small // 10))
    bars = make(count)
    seconds = cpu_seconds(lambda: work(bars), repeats=2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "megabytes": peak / (2**20 if sys.platform == "darwin" else 2**10)}


def main(names: list[str]) -> None:
    for name in names or WORKLOADS:
        cells, seconds = [], []
        for count in WORKLOADS[name][2]:
            command = [sys.executable, "-m", "benchmarks.scaling", "--measure", name, str(count)]
            used = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            seconds.append(used["seconds"])
            cells.append(f"{count:>9,} bars {seconds[-1] / count * 1e9:6,.0f} ns/bar {used['megabytes']:5.0f} MB")
        print(f"{name:24}", " | ".join(cells), f"| {seconds[1] / seconds[0]:4.1f}x the time", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2], int(sys.argv[3]))))
    else:
        main(sys.argv[1:])
