"""The report's time, memory, size and time to open on long runs, and its intervals' coverage.

python -m benchmarks.report [minutes|fills|millions|symbols|coverage]
"""

import shutil
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

from benchmarks.harness import seeded_bars
from engine import Bar, Result, Strategy, VectorStrategy, run
from engine.analysis.bootstrap import sharpe_interval, sum_interval
from tests.browsers import QUIET_CHROMIUM


class Quoter(Strategy):
    def on_bar(self, bar: Bar) -> None:
        if self.position:
            self.sell(limit=bar.close * 1.0005, good_for=1)
        else:
            self.buy(limit=bar.close * 0.9995, good_for=1)


class Flipper(Strategy):
    def on_bar(self, bar: Bar) -> None:
        self.target(qty=0 if self.position else 1)


class Trend(VectorStrategy):
    sizing = "weight"
    share: float = 1.0

    def targets(self, bars: pd.DataFrame) -> pd.Series:
        return (bars["close"] > bars["close"].rolling(50).mean()) * self.share


RUNS: dict[str, Callable[[], Result]] = {
    "minutes": lambda: run(seeded_bars(525_600), Quoter, maker_fee=0),
    "fills": lambda: run(seeded_bars(525_600), Flipper),
    "millions": lambda: run(seeded_bars(5_000_000), Trend, taker_fee=0),
    "symbols": lambda: run({f"S{n}": seeded_bars(2_500, n, "1D", 0.02) for n in range(500)}, Trend(share=1 / 500)),
}


def seconds_to_open(page: Path) -> float:
    """Until the charts and the trade list are drawn in Chromium: the middle of three tries."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_CHROMIUM)
        tries = []
        for _ in range(3):
            with browser.new_page() as tab:
                start = time.perf_counter()
                tab.goto(page.as_uri())
                tab.wait_for_function("() => document.body.ariaBusy === 'false'")
                tries.append(time.perf_counter() - start)
    return sorted(tries)[1]


def measure(name: str) -> None:
    result = RUNS[name]()
    counts = f"{sum(map(len, result.tape.series)):,} bars, {result.summary['orders']:,} orders"
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        size = result.report(Path(folder, "report.html")).stat().st_size
        seconds = time.process_time() - start
        opening = seconds_to_open(Path(folder, "report.html"))
        del result.verdict
        tracemalloc.start()
        result.report(Path(folder, "report.html"))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print(
        f"{name}: {counts}: written in {seconds:.2f} s with {peak / 1e6:.0f} MB more memory at the peak; "
        f"{size / 1e6:.1f} MB; opens in {opening:.2f} s"
    )


def coverage(repeats: int = 400) -> None:
    """How often a 95% interval misses the true mean and Sharpe ratio, which are zero."""
    random = np.random.default_rng(1)

    def remembering(count: int, memory: float) -> np.ndarray:
        return np.convolve(random.normal(size=count + 200), memory ** np.arange(200))[200 : count + 200]

    kinds: dict[str, Callable[[int], np.ndarray]] = {
        "normal": lambda count: random.normal(size=count),
        "fat tails": lambda count: random.standard_t(3, count),
        "autocorrelation 0.5": lambda count: remembering(count, 0.5),
        "autocorrelation 0.9": lambda count: remembering(count, 0.9),
        "clustered volatility": lambda count: np.exp(0.15 * remembering(count, 0.97)) * random.normal(size=count),
        "in the market 5% of the time": lambda count: random.normal(size=count) * (random.random(count) < 0.05),
        "small gains, rare losses": lambda count: 1 - 30 * (random.random(count) < 1 / 30) + random.normal(size=count),
    }
    for kind, make in kinds.items():
        for count in (100, 500, 5_000):
            series = [make(count) / 1000 for _ in range(repeats)]
            shares = []
            for intervals in (list(map(sum_interval, series)), [sharpe_interval(one, 252) for one in series]):
                low, _, high = np.array([one or (np.nan,) * 3 for one in intervals]).T
                shares.append(f"{np.mean(low > 0):5.1%} {np.mean(high < 0):5.1%} {np.isnan(low).mean():6.1%}")
            print(f"{kind:<29}{count:>6} bars. Above, below, withheld: sum {shares[0]}; Sharpe {shares[1]}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or [*RUNS, "coverage"]:
        coverage() if name == "coverage" else measure(name)
