"""A whole process: read 2,516 days, run the SMA cross, print the figures."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Comparison, report

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "configs/data/sp500.csv"
CONFIG = f"[data]\npath = '{DATA}'\n[[strategies]]\nuse = 'sma_cross'\n"
RAPTORBT = """
import sys, pandas as pd, raptorbt
bars = pd.read_csv(sys.argv[1], index_col=0, parse_dates=True).astype(float)
long = bars["close"].rolling(10).mean() > bars["close"].rolling(30).mean()
before = long.shift(1, fill_value=False)
metrics = raptorbt.run_single_backtest(
    bars.index.as_unit("ns").asi8, *(bars[name].to_numpy() for name in bars), (long & ~before).to_numpy(),
    (~long & before).to_numpy(), config=raptorbt.BacktestConfig(fees=0.0005, fill_timing="next_bar_open"),
).metrics
print(metrics.total_return_pct, metrics.sharpe_ratio, metrics.max_drawdown_pct)
"""
OURS, THEIRS = ["-m", "engine.backtest", "one.toml", "--no-report"], ["-c", RAPTORBT, str(DATA)]


def wall_seconds(arguments: list[str], folder: str) -> float:
    """Any cache is kept in `folder`."""
    settings = {"RAPTORBT_NO_VERSION_CHECK": "1", "CANDLEBUS_CACHE": folder, "NUMBA_CACHE_DIR": folder}
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, env=os.environ | settings, check=True, capture_output=True)
    return time.perf_counter() - start


def comparisons() -> Iterator[Comparison]:
    for folder in ("engine", "strategies", "adapters"):  # as pip has done for the peer
        compileall.compile_dir(ROOT / folder, quiet=1)
    rounds = []
    for _ in range(21):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "one.toml").write_text(CONFIG)
            rounds.append([wall_seconds(arguments, folder) for arguments in (OURS, THEIRS, OURS)])
    first, peer, again = map(min, zip(*rounds, strict=True))
    for workload, seconds in (("Whole process", again), ("The same, the first time", first)):
        yield Comparison(workload, "runs/s", 1 / seconds, {"raptorbt": 1 / peer}, 1)


if __name__ == "__main__":
    report(comparisons())
