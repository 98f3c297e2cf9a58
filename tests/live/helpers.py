"""Paper runs as a user starts them: in this process where that is enough, and as a child where it is not."""

import json
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pandas as pd

from engine import paper
from engine.errors import UserError
from engine.live.journal import Journal
from engine.live.messages import Request
from tests.exchange.server import exchange_bars

RELEASED = Path(__file__).parent / "released"

# Every kind of order, with state of its own that only a replay can bring back.
BUSY = """
import random
from engine import Strategy

class Busy(Strategy):
    seed: int = 1
    fails_at: int = -1

    def on_start(self):
        self.random = random.Random(self.seed)
        self.mean = self.indicator(lambda bars: bars["close"].ewm(span=8).mean())
        self.count = 0

    def on_fill(self, fill):
        self.random.random()

    def on_bar(self, bar):
        self.count += 1
        draw, near = self.random.random(), bar.close * 0.001
        if draw < 0.2:
            self.buy(5, limit=min(self.mean[-1], bar.close - near), good_for=3, tag="dip")
        elif draw < 0.3:
            self.buy(3, stop=bar.close + near, trail=0.002, take_profit=bar.close + 4 * near)
        elif draw < 0.4:
            self.sell(4, limit=bar.close + near)
        elif draw < 0.5:
            self.target(weight=self.random.uniform(-0.4, 0.4))
        elif draw < 0.55:
            self.cancel_all()
        if self.count == self.fails_at:
            raise RuntimeError("[bold]boom")
"""
STRATEGIES = """
[[strategies]]
use = "busy.py"
[[strategies]]
use = "sma_cross"
params = { fast = 3, slow = 8 }
"""
FILL_COLUMNS = ["time", "symbol", "side", "qty", "price", "fee", "liquidity", "order_id", "tag"]


class Project:
    """A folder with a config, a strategy and bars.csv."""

    def __init__(self, folder, count=300, data='[data]\npath = "bars.csv"\n', rest=STRATEGIES):
        self.folder, self.out = folder, folder / "out"
        self.config, self.file = folder / "config.toml", folder / "bars.csv"
        self.bars = exchange_bars(count)
        self.bars.to_csv(self.file)
        self.config.write_text(data + rest)
        self.write("busy.py", BUSY)

    def write(self, name, source):
        (self.folder / name).write_text(textwrap.dedent(source))
        for module in [key for key in sys.modules if key.startswith("_candlebus_") and key.endswith(name[:-3])]:
            del sys.modules[module]

    def arguments(self, *more, out=None):
        quiet = [] if "--publish" in more else ["--publish", "off"]
        return [str(part) for part in (self.config, "--out", out or self.out, "--no-report", *quiet, *more)]

    def paper(self, *more, out=None):
        return paper.main(self.arguments(*more, out=out))

    def replay(self, *more, out=None):
        return self.paper("--replay", self.file, *more, out=out)

    def verify(self, out=None):
        return paper.main(["--verify", "--out", str(out or self.out)])


def start(module, arguments, log, **options):
    with log.open("ab") as file:
        command = [sys.executable, "-m", module, *map(str, arguments)]
        child = subprocess.Popen(command, stdout=file, stderr=file, **options)
    child.log = log
    return child


def wait_for(condition, child=None):
    give_up = time.monotonic() + 200
    while not (value := condition()):
        assert time.monotonic() < give_up
        assert child is None or child.poll() is None or condition(), child.log.read_text()[-3000:]
        time.sleep(0.01)
    return value


@contextmanager
def meanwhile(work):
    """Runs `work` beside a paper run, which a failure of it stops."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        future.add_done_callback(lambda done: done.exception() and signal.raise_signal(signal.SIGINT))
        yield
        future.result()


def close_and_wait(exchange, folder, count):
    wait_for(lambda: traded_times(folder) is not None)
    before = len(traded_times(folder))
    exchange.close_candles(count)
    wait_for(lambda: len(traded_times(folder)) == before + count)


def journaled(folder, topic=None):
    with closing(Journal(folder)) as journal:
        messages, cursor = [], 0
        while cursor < journal.last_seq:
            page = journal.page(Request(cursor, topic), journal.last_seq)
            messages, cursor = messages + page.messages, page.through
        return messages


def traded_times(folder):
    """Of the journal's traded timestamps; None until the run has begun."""
    try:
        bars = journaled(folder, "bar")
    except UserError:
        return None
    return [bar.time_ms for bar in bars if bar.last and not bar.warmup] if bars else None


def events(text, name):
    lines = [json.loads(line) for line in text.splitlines() if line.startswith("{") and line.endswith("}")]
    return [line for line in lines if line.get("event") == name]


def fills_in(folder, name):
    exact = dict.fromkeys(["qty", "price", "fee"], float)
    fills = pd.read_csv(folder / name / "fills.csv", converters=exact, keep_default_na=False)
    return fills.assign(time=pd.to_datetime(fills["time"], utc=True))


def rows(fills):
    return fills[FILL_COLUMNS].to_numpy().tolist()


def files_in(folder):
    """The backtest's files."""
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in [folder / "summary.json", *folder.glob("*/*.csv")]
    }
