"""Time and peak memory of each feature at two sizes, each in a fresh process. The cost per bar should not grow.

python -m benchmarks.scaling [NAME ...]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import seeded_bars
from engine import Bar, Strategy, VectorStrategy, load_strategy, run
from engine.report.files import write_tables


class Brackets(Strategy):
    def on_bar(self, bar: Bar) -> None:
        if not self.position:
            self.buy(1, stop_loss=bar.close * 0.997, take_profit=bar.close * 1.003, trail=0.004)


class Grid(Strategy):
    """Keeps 400 limits resting, and answers each fill one level away."""

    def on_bar(self, bar: Bar) -> None:
        if len(self.history) == 1:
            for level in range(1, 201):
                self.buy(0.1, limit=bar.close / 1.004**level)
                self.sell(0.1, limit=bar.close * 1.004**level)

    def on_fill(self, fill) -> None:
        if fill.side == "buy":
            self.sell(0.1, limit=fill.price * 1.004)
        else:
            self.buy(0.1, limit=fill.price / 1.004)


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
    days = 5040
    return {f"S{n}": seeded_bars(days, n, "B", 0.02).iloc[n % 5 * 50 :] for n in range(count // days)}


def with_files(bars):
    with tempfile.TemporaryDirectory() as folder:
        write_tables([run(bars, Requote(), allow_short=True)], Path(folder))


MINUTES, SYMBOLS = (50_000, 500_000), (50 * 5040, 500 * 5040)
WORKLOADS = {
    "sma_cross": (minutes, lambda bars: run(bars, load_strategy("sma_cross")).summary, (500_000, 5_000_000)),
    "vector": (minutes, lambda bars: run(bars, Trend(), taker_fee=0).summary, (500_000, 5_000_000)),
    "brackets": (minutes, lambda bars: run(bars, Brackets()).summary, MINUTES),
    "resting_orders": (minutes, lambda bars: run(bars, Grid(), allow_short=True).summary, MINUTES),
    "two_quotes_a_bar": (minutes, lambda bars: run(bars, Requote(), allow_short=True).summary, MINUTES),
    "history_windows": (minutes, lambda bars: run(bars, Windows()).summary, MINUTES),
    "hourly_on_minutes": (minutes, lambda bars: run(bars, load_strategy("sma_cross", timeframe="1h")).summary, MINUTES),
    "two_quotes_with_files": (minutes, with_files, MINUTES),
    "rotation": (universe, lambda bars: run(bars, load_strategy("momentum_rotation", top=20)).summary, SYMBOLS),
    "sma_cross_on_all": (universe, lambda bars: run(bars, load_strategy("sma_cross")).summary, SYMBOLS),
    "vector_on_all": (universe, lambda bars: run(bars, Trend()).summary, SYMBOLS),
}


def measure(name: str, count: int) -> dict[str, float]:
    make, work, _ = WORKLOADS[name]
    bars = make(count)
    if "vector" in name:
        work(minutes(100_000))  # loads the compiled loop
    start = time.process_time()
    work(bars)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "megabytes": peak / (2**20 if sys.platform == "darwin" else 2**10)}


def main(names: list[str]) -> None:
    for name in names or WORKLOADS:
        cells = []
        for count in WORKLOADS[name][2]:
            command = [sys.executable, "-m", "benchmarks.scaling", "--measure", name, str(count)]
            used = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            cells.append(f"{count:>9,} bars {used['seconds'] / count * 1e9:6,.0f} ns/bar {used['megabytes']:5.0f} MB")
        print(f"{name:22}", " | ".join(cells), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2], int(sys.argv[3]))))
    else:
        main(sys.argv[1:])
