"""Worked cases as tables. Each row has a bar, what happens in it, and the calls that are made once it has closed.

    100  101  99  100  |                        | bid = buy(2, limit=98)
    100  101  97  100  | buy 2 at 98 maker      | assert bid.status == "filled"

The columns are open, high, low, close and perhaps volume, unless the first row names them. `symbol` and `time` may be
among those; without times, each symbol's bars are days. A fill may go on to give its liquidity and its fee, and an
order that is refused in a bar shows there as "rejected". Every table runs interpreted and compiled.
"""

import pandas as pd
import pytest

from engine import Strategy, run
from tests.core.helpers import FREE, assert_same_ledger, kernel


class Names(dict):
    """Lets a row say `buy` for `self.buy`."""

    def __missing__(self, name):
        if not hasattr(self["self"], name):
            raise KeyError(name)
        return getattr(self["self"], name)


def read(table):
    rows = [[*line.split("|"), "", ""][:3] for line in table.strip().splitlines()]
    names = rows.pop(0)[0].split() if "open" in rows[0][0] else ["open", "high", "low", "close", "volume"]
    cells = [dict(zip(names, bar.split(), strict=False)) for bar, _, _ in rows]
    frame = pd.DataFrame([{"symbol": "A", "volume": 1e6} | row for row in cells])
    if "time" not in frame:
        frame["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.groupby("symbol").cumcount(), "D")
    frame["time"] = pd.to_datetime(frame["time"], utc=True)
    return frame.assign(events=[row[1].strip() for row in rows], calls=[row[2].strip() for row in rows])


def bars_of(rows):
    groups = rows.drop(columns=["events", "calls"]).set_index("time").groupby("symbol")
    return {symbol: bars.drop(columns="symbol").astype(float) for symbol, bars in groups}


def check(table, **options):
    """Gives the result, once its fills and rejections are found to be the table's."""
    rows = read(table)
    keys = list(zip(rows["symbol"], rows["time"], strict=True))
    calls = dict(zip(keys, rows["calls"], strict=True))

    class Player(Strategy):
        def on_start(self):
            self.names, self.events = Names(self=self, approx=pytest.approx), {}

        def on_bar(self, bar):
            exec(calls[bar.symbol, bar.time], {}, self.names)

        def on_fill(self, fill):
            words = f"{fill.side} {fill.qty:g} at {fill.price:g}"
            liquidity, fee = f" {fill.liquidity}", f" fee {fill.fee:g}"
            self.note(fill, [words, words + liquidity, words + fee, words + liquidity + fee])

        def on_reject(self, rejection):
            self.note(rejection, ["rejected"])

        def note(self, event, spellings):
            self.events.setdefault((event.symbol, event.time), []).append(spellings)

    expected = {key: events.split(", ") for key, events in zip(keys, rows["events"], strict=True) if events}
    results = []
    for mode in ("interpreted", "compiled"):
        player = Player()
        with kernel(mode):
            results.append(run(bars_of(rows), player, **FREE | options))
        happened = {
            key: [
                next((one for one in spellings if one in expected.get(key, ())), spellings[-1]) for spellings in events
            ]
            for key, events in player.events.items()
        }
        assert happened == expected, f"the fills were {happened}"
    assert_same_ledger(*(result.ledger for result in results))
    return results[0]


def reasons(result):
    return list(result.orders["reason"])
