from contextlib import contextmanager
from itertools import chain, repeat
from unittest import mock

import numpy as np
import pandas as pd

from engine import Strategy, run
from engine.core import runtime

FLAT = [100, 100.5, 99.5, 100]
FREE = {"cash": 1000, "maker_fee": 0, "taker_fee": 0, "gap_fill": "open"}


def candles(rows, start="2024-01-01", freq="1D"):
    rows = [[*row, 1e6][:5] for row in rows]
    index = pd.date_range(start, periods=len(rows), freq=freq, tz="UTC")
    return pd.DataFrame(rows, index, ["open", "high", "low", "close", "volume"], dtype=float)


def random_bars(seed, count=80, freq="1D", volatility=0.02, start="2024-01-01"):
    """A walk with gaps between bars."""
    random = np.random.default_rng(seed)
    path = 100 * np.exp(np.cumsum(random.normal(0, volatility / 2, (count, 4)))).reshape(count, 4)
    rows = np.column_stack([path[:, 0], path.max(1), path.min(1), path[:, 3], random.integers(0, 60, count)])
    return candles(rows.tolist(), start, freq)


@contextmanager
def kernel(mode):
    """Runs are "interpreted" or "compiled", or switch from one to the other after `mode` calls of the kernel."""
    answers = chain(repeat(False, mode), repeat(True)) if isinstance(mode, int) else repeat(False)
    with mock.patch.multiple(runtime, is_loaded=lambda: mode == "compiled", compiling_pays=lambda *_: next(answers)):
        yield


class Scripted(Strategy):
    """Makes the `calls` listed for each on_bar, counted from 0."""

    calls: dict = {}  # noqa: RUF012

    def on_start(self):
        self.count = 0

    def on_bar(self, bar):
        for method, arguments in self.calls.get(self.count, ()):
            getattr(self, method)(**arguments)
        self.count += 1


def play(rows, calls, **broker):
    bars = rows if isinstance(rows, dict | pd.DataFrame) else candles(rows)
    return run(bars, Scripted(calls=calls), **FREE | broker)


def fills_of(result):
    """As (bar, side, qty, price)."""
    fills = result.fills
    bars = result.equity.index.get_indexer(fills["time"]).tolist()
    return list(zip(bars, fills["side"], fills["qty"].round(8), fills["price"].round(8), strict=True))


def assert_same_ledger(one, other, ambiguity=True):
    """To the bit: every entry, and all that a user can see of each order."""
    shown = ["id", "slot", "step", "end_step", "side", "role", "status", "cause", "amount", "limit", "stop", "filled"]
    assert one.entries.tolist() == other.entries.tolist()
    assert one.orders[shown].tolist() == other.orders[shown].tolist()
    assert [one.labels[tag] for tag in one.orders["tag"]] == [other.labels[tag] for tag in other.orders["tag"]]
    assert one.moves.tolist() == other.moves.tolist()
    assert one.final_equity == other.final_equity
    assert not ambiguity or one.ambiguous_bars == other.ambiguous_bars
