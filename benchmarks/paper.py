"""`python -m benchmarks.paper [--policies]`: the delay of a live bar, and a year of minutes replayed and resumed.

The delay is shown beside that of version 0.1.0, which is taken from the repository's history.
"""

import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil

from benchmarks.harness import cpu_seconds, seeded_bars
from engine.config import make_strategies
from engine.core.feed import Candle, Moment
from engine.core.settings import broker_settings
from engine.live import logs, tapes
from engine.live.journal import Journal
from engine.live.loop import Loop
from engine.live.messages import Board
from engine.live.plan import Choices, Plan, make_plan
from engine.live.segments import open_accounts
from engine.live.sources import Source, open_source
from engine.plugins import load_adapter
from engine.simulation import simulate

YEAR = 525_600
LIVE_BARS = 300
PARTS = 6
ROUNDS = 9
ROOT = Path(__file__).parents[1]
RELEASE = "16057b5"


def plan_for(folder: Path, bars: int, strategies: list[str]) -> Plan:
    """The shipped Binance config, on a file. Its fees would empty an account within months, and change the work."""
    folder.mkdir()
    (seeded_bars(bars) * 400).round(2).to_parquet(folder / "bars.parquet")
    fees = ["broker.maker_fee=1e-5", "broker.taker_fee=1e-5"]
    return make_plan(Choices(replay=folder / "bars.parquet", strategies=strategies, overrides=fees, out=folder))


def source_of(plan: Plan) -> Source:
    with open_source(plan, None, threading.Event()) as source:
        return source


@contextmanager
def opened(plan: Plan, source: Source) -> Iterator[Loop]:
    stop = threading.Event()
    with closing(Journal(plan.folder, write=True)) as journal, open_accounts(plan, source, journal, stop) as accounts:
        yield Loop(accounts, source.feed, journal, Board(folder=""), stop)


def live_delays(loop: Loop, source: Source, count: int) -> list[float]:
    """From being handed a closed candle until its orders are on disk."""
    assert source.file
    (series,), delays = source.file.series, []
    publish = loop.publish

    def timed_publish(seq: int) -> None:
        delays.append(time.perf_counter() - started)
        publish(seq)

    loop.publish = timed_publish
    for step in range(loop.accounts.until, loop.accounts.until + count):
        bar, time_ms = series.bar(step), tapes.time_ms(source.file, step)
        candle = Candle(bar.symbol, time_ms, bar.open, bar.high, bar.low, bar.close, bar.volume)
        started = time.perf_counter()
        loop.take([Moment(time_ms, (candle,))], pace=1e-9)  # a pace gives each bar its own transaction
    return delays


def bare_commits(path: Path, count: int) -> list[float]:
    delays = []
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (value REAL)")
        for _ in range(count):
            started = time.perf_counter()
            db.execute("INSERT INTO rows VALUES (1.5)")
            delays.append(time.perf_counter() - started)
    return delays


def show_delays(name: str, delays: list[float]) -> None:
    print(
        f"  {name}: median {np.median(delays) * 1e3:.3f} ms, 99th percentile {np.quantile(delays, 0.99) * 1e3:.3f} ms"
    )


@contextmanager
def page_open(loop: Loop, folder: Path) -> Iterator[None]:
    """The run publishes, `monitor --web` follows it, and the page is fetched 20 times as often as by a browser."""
    done = threading.Event()
    with closing(load_adapter("zeromq").open_publisher(["tcp://127.0.0.1:*"])) as publisher:
        publisher.start(folder, loop.board)
        loop.publish = publisher.publish
        command = [sys.executable, "-m", "engine.monitor", publisher.address, "--web", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as monitor:
            assert monitor.stdout
            url = monitor.stdout.readline().split()[4] + "update"
            while b"traded" not in urlopen(url).read():
                time.sleep(0.05)

            def read_page() -> None:
                while not done.wait(0.1):
                    urlopen(url).read()

            (reader := threading.Thread(target=read_page)).start()
            yield
            done.set()
            reader.join()
            monitor.terminate()


def present_delays(folder: Path, strategies: list[str]) -> list[float]:
    plan = plan_for(folder, 1000 + LIVE_BARS, strategies)
    source = source_of(plan)
    assert source.file
    with opened(plan, source) as loop:
        loop.take(source.file.between(0, 1000))
        with page_open(loop, folder):
            return live_delays(loop, source, LIVE_BARS)


def released_median(tree: Path, folder: Path, strategies: list[str]) -> float:
    """By that version's own benchmark, in which nothing is published and no page is open."""
    code = f"from benchmarks.paper import *; logs.log_to(); delay(Path({str(folder.resolve())!r}), {strategies})"
    environment = os.environ | {"PYTHONPATH": str(tree.resolve())}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tree, env=environment, text=True)
    return float(re.findall(r"median ([\d.]+) ms", printed)[0]) / 1e3


def delay(folder: Path, strategies: list[str]) -> None:
    print("Closed candle to journaled orders, after 1,000 bars")
    (tree := folder / "released").mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
    delays, released = [], []
    for number in range(ROUNDS):
        delays += present_delays(folder / f"present-{number}", strategies)
        released.append(released_median(tree, folder / f"released-{number}", strategies))
    show_delays("with the web page open", delays)
    ratio = np.median(delays) / np.median(released)
    print(f"  version 0.1.0: median {np.median(released) * 1e3:.3f} ms")
    print(f"  ratio {ratio:.2f} (target at most 1, {'met' if ratio <= 1 else 'MISSED'})")
    show_delays("a bare SQLite commit", bare_commits(folder / "bare.sqlite", LIVE_BARS))


def year(folder: Path, strategies: list[str]) -> None:
    print("A year of minutes, replayed")
    plan = plan_for(folder, YEAR + LIVE_BARS, strategies)
    source, process = source_of(plan), psutil.Process()
    assert source.file
    tape, marks = source.file.between(0, YEAR), []
    with opened(plan, source) as loop:
        loop.publish = lambda seq: marks.append((loop.accounts.until, time.process_time(), process.memory_info().rss))
        loop.publish(0)
        loop.take(tape)
        orders = sum(account.broker.account.order_count for account in loop.accounts)
    parts = [marks[index] for index in np.linspace(0, len(marks) - 1, PARTS + 1).astype(int)]
    per_bar = [f"{(later[1] - earlier[1]) / (later[0] - earlier[0]) * 1e6:.1f}" for earlier, later in pairwise(parts)]
    print(f"  CPU microseconds a bar, by sixth of the run: {', '.join(per_bar)}")
    print(f"  memory in MB, at the start and after each sixth: {', '.join(f'{part[2] / 1e6:.0f}' for part in parts)}")
    print(f"  it keeps {YEAR * 48 / 1e6:.0f} MB of bars, the indicators' values and {orders:,} orders")
    print(f"  the journal takes {(folder / 'journal.sqlite').stat().st_size / 1e6:.0f} MB")

    def backtest() -> None:
        settings = broker_settings(plan.config.broker)
        for strategy in make_strategies(plan.path, plan.config).values():
            simulate(strategy, tape.between(0, YEAR), settings)

    def resume() -> None:
        with opened(plan, replace(source, file=None)):
            pass

    backtested, resumed = cpu_seconds(backtest, 1), cpu_seconds(resume, 1)
    print(f"  resuming {resumed:.2f} s; its backtest, from bars in memory, {backtested:.2f} s")
    print(f"  ratio {resumed / backtested:.2f} (target at most 3, {'met' if resumed <= 3 * backtested else 'MISSED'})")
    with opened(plan, replace(source, file=None)) as loop:
        show_delays("a live bar after that year", live_delays(loop, source, 30))


if __name__ == "__main__":
    names = ["sma_cross", "buy_and_hold", *(["ppo", "dqn"] if "--policies" in sys.argv else [])]
    print(f"Strategies: {', '.join(names)}")
    logs.log_to()
    with tempfile.TemporaryDirectory(dir=".") as scratch:  # on the disk that runs/ would be on
        delay(Path(scratch, "delay"), names)
        year(Path(scratch, "year"), names)
