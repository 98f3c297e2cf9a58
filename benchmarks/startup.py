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


def comparisons() -> Iterator[Comparison]:
    for folder in ("engine", "strategies", "adapters"):  # as pip has done for the peer
        compileall.compile_dir(ROOT / folder, quiet=1)
    environment = os.environ | {"RAPTORBT_NO_VERSION_CHECK": "1"}
    commands = {"ours": ["-m", "engine.backtest", "one.toml", "--no-report"], "raptorbt": ["-c", RAPTORBT, str(DATA)]}
    seconds = dict.fromkeys(commands, float("inf"))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "one.toml").write_text(CONFIG)
        for _ in range(7):
            for name, arguments in commands.items():
                start = time.perf_counter()
                subprocess.run(
                    [sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True
                )
                seconds[name] = min(seconds[name], time.perf_counter() - start)
    yield Comparison("Whole process", "runs/s", 1 / seconds["ours"], {"raptorbt": 1 / seconds["raptorbt"]}, 1)


if __name__ == "__main__":
    report(comparisons())
