"""`python -m benchmarks.paper [--policies]`: the delay of a live bar, and a year of minutes replayed and resumed."""

import sqlite3
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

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
from engine.simulation import simulate

YEAR = 525_600
LIVE_BARS = 300
PARTS = 6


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
    loop.publish = lambda seq: delays.append(time.perf_counter() - started)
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


def delay(folder: Path, strategies: list[str]) -> None:
    print("Closed candle to journaled orders")
    plan = plan_for(folder, 1000 + LIVE_BARS, strategies)
    source = source_of(plan)
    assert source.file
    with opened(plan, source) as loop:
        loop.take(source.file.between(0, 1000))
        show_delays("after 1,000 bars", live_delays(loop, source, LIVE_BARS))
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
