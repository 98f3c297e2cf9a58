"""Reading bars from CSV, against pandas; how that scales; and the checks on a DataFrame."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import MARKET_DATA, Comparison, cpu_seconds, race, report, seeded_bars
from engine.data.frames import as_frames
from engine.data.load import load_bars

YEAR = 527_040  # one-minute bars

_FRESH_PROCESS = """
import sys, time, tracemalloc
import pandas, pyarrow
start = time.process_time()
from engine.data.load import load_bars
load_bars(sys.argv[1])
seconds = time.process_time() - start
tracemalloc.start()
load_bars(sys.argv[1])
print(seconds, tracemalloc.get_traced_memory()[1] + pyarrow.default_memory_pool().max_memory())
"""


def write_minutes(path: Path, count: int) -> Path:
    """A file laid out like an exchange's: ISO times in UTC, and prices in cents."""
    bars = (seeded_bars(count, volatility=0.0002) * 400).round(2)
    times = np.datetime_as_string(bars.index.to_numpy("M8[s]"), timezone="UTC")
    table = pa.table({"timestamp": times, **{field: bars[field].to_numpy() for field in bars.columns}})
    csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
    return path


def comparisons() -> Iterator[Comparison]:
    """On Binance's 2024 where that file is at hand, and otherwise on seeded bars."""
    with tempfile.TemporaryDirectory() as folder:
        path, real = Path(folder) / "year.csv", MARKET_DATA / "BTCUSDT_1m_2024.csv.gz"
        if real.is_file():
            path.write_bytes(pa.input_stream(real).read())
        else:
            write_minutes(path, YEAR)
        yield _compare("Reading a year of one-minute bars from CSV", path, 10)
        if real.is_file():
            yield _compare("The same file, gzipped", real, 2)


def _compare(workload: str, path: Path, target: float) -> Comparison:
    count = len(load_bars(path))
    peers = {"pandas.read_csv": (count, partial(pd.read_csv, path, index_col=0, parse_dates=True))}
    return race(workload, "bars/s", target, (count, partial(load_bars, path)), peers)


def show_scaling() -> None:
    """The memory is the sum of two peaks: that of Python with numpy, and that of Arrow."""
    with tempfile.TemporaryDirectory() as folder:
        for count in (2516, YEAR, 10 * YEAR):
            path = write_minutes(Path(folder) / "bars.csv", count)
            output = subprocess.check_output([sys.executable, "-c", _FRESH_PROCESS, str(path)])
            seconds, memory = map(float, output.split())
            print(f"{count:,} bars in a fresh process, beyond pandas: {seconds:.3f} s, {memory / 1e6:,.0f} MB")


def show_frame_checks() -> None:
    for count in (100, 500_000):
        clean = seeded_bars(count)
        for kind, bars in (
            ("clean", clean),
            ("capitalised, no zone", clean.tz_localize(None).rename(columns=str.title)),
        ):
            seconds = cpu_seconds(partial(as_frames, bars), repeats=9)
            print(f"Checking a DataFrame of {count:,} bars, {kind}: {seconds * 1e3:.2f} ms")


if __name__ == "__main__":
    report(comparisons())
    show_scaling()
    show_frame_checks()
