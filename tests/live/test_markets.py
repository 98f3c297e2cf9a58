"""Funding, dividends, splits, kept columns, delistings, calendars and benchmarks in paper trading."""

import json

import numpy as np
import pandas as pd
import pytest

from engine import backtest
from tests.exchange.server import exchange_bars
from tests.live.helpers import Project, events, files_in, journaled

READER = """
from engine import Strategy

class Reader(Strategy):
    def on_start(self):
        self.signal = self.indicator(lambda bars: bars["pred"].fillna(0) * (bars["regime"] == "calm"))
        self.mean = self.indicator(lambda bars: bars["close"].rolling(3).mean())

    def on_bar(self, bar):
        self.log("decided", signal=self.signal[-1])
        if bar.symbol != "INDEX":
            self.target(2 + (self.signal[-1] > 0) + (bar.close > self.mean[-1]))
"""
HALT = pd.date_range("2024-01-11", periods=30, tz="UTC")
HOLD = '[[strategies]]\nuse = "buy_and_hold"\n'


def backtested(project):
    backtest.main([str(project.config), "--out", str(project.folder / "backtest"), "--no-report"])
    return files_in(project.folder / "backtest")


def write_symbols(project, **frames):
    pd.concat(frame.assign(symbol=name) for name, frame in frames.items()).to_csv(project.file)


def test_every_column_and_event_survives_restarts_and_reaches_followers(tmp_path, lead, capsys):
    top = 'watch = ["INDEX"]\nbenchmark = "INDEX"\nrisk_free = 0.03\n'
    data = top + '[data]\npath = "bars.csv"\nadjust = false\nkeep = true\n'
    rest = '[broker]\ncash_rate = 0.02\nkind = { PERP = "perpetual" }\n[[strategies]]\nuse = "reader.py"\n'
    project, draws = Project(tmp_path, data=data, rest=rest), np.random.default_rng(0)
    project.write("reader.py", READER)
    kept = {"pred": np.where(np.arange(60) % 7, draws.normal(size=60), np.nan), "regime": ["calm", "calm", "wild"] * 20}
    stock, perp, index = (exchange_bars(60, seed, "1d").assign(**kept) for seed in range(3))
    stock.iloc[30:, :4] /= 2
    stock = stock.assign(cash_dividend=(np.arange(60) == 20) * 0.5, split_ratio=1.0 + (np.arange(60) == 30))
    write_symbols(project, STOCK=stock, PERP=perp.assign(funding=0.0003, mark=perp["open"] + 0.01), INDEX=index)
    for count in (1, 19, 1, 9, 1, 15):
        project.replay("--max-bars", count)
    assert len(events(capsys.readouterr().err, "decided")) == 46 * 3  # and none again while it resumed
    leader = lead(project)
    leader.trade(14)
    leader.loop.end = "finished"
    project.paper("--feed", leader.address, out=tmp_path / "follower")
    leader.stack.close()
    project.replay()

    assert files_in(project.out) == backtested(project)
    assert files_in(project.out) == files_in(tmp_path / "follower")
    summary, payments = (
        json.loads((project.out / "summary.json").read_text())["reader"],
        journaled(project.out, "payment"),
    )
    assert {one.kind for one in payments} == {"funding", "interest", "dividend", "split"}
    assert sum(one.amount for one in payments if one.kind == "funding") == pytest.approx(summary["funding"])
    assert summary["benchmark"] == "INDEX"
    assert {"funding", "mark", "cash_dividend", "split_ratio", *kept} < {*pd.read_csv(project.out / "bars.csv")}
    assert project.verify() == 0


def test_a_delisting_is_journaled_and_stands_when_the_bars_come_back(tmp_path):
    project = Project(tmp_path, rest=HOLD)
    alive, gone = exchange_bars(60, 0, "1d"), exchange_bars(60, 1, "1d")
    write_symbols(project, A=alive[:40], B=gone[:10])
    project.replay("--max-bars", 20)
    assert not journaled(project.out, "delisting")
    project.replay()
    assert files_in(project.out) == backtested(project)
    (delisting,) = journaled(project.out, "delisting")
    sale = [fill for fill in journaled(project.out, "fill") if fill.symbol == "B"][-1]
    assert (delisting.symbol, delisting.time_ms) == ("B", alive.index[24].value // 10**6)
    assert (sale.time_ms, sale.price, sale.position) == (delisting.time_ms, gone["close"].iloc[9], 0)

    write_symbols(project, A=alive, B=pd.concat([gone[:10], gone[50:]]))
    project.replay()
    assert journaled(project.out, "delisting") == [delisting]
    assert project.verify() == 0


def test_a_stop_during_a_long_halt_makes_no_delisting(tmp_path):
    project = Project(tmp_path, rest=HOLD)
    write_symbols(project, A=exchange_bars(60, 0, "1d"), B=exchange_bars(60, 1, "1d").drop(index=HALT))
    project.replay("--max-bars", 35)
    assert project.verify() == 0
    project.replay()
    assert not journaled(project.out, "delisting")
    assert files_in(project.out) == backtested(project)


def test_orders_at_the_close_and_day_orders_follow_the_calendar_across_restarts(tmp_path):
    data = 'calendar = "XNYS"\n[data]\npath = "bars.csv"\n'
    project = Project(tmp_path, data=data, rest='[[strategies]]\nuse = "day.py"\n')
    source = """
    from engine import Strategy
    class Day(Strategy):
        def on_bar(self, bar):
            if not self.position and not self.session.is_last_bar:
                self.buy(1)
                self.buy(1, limit=50, good_for="day")
                self.sell(1, at="close")
    """
    project.write("day.py", source)
    sessions = {"2024-07-02": 13, "2024-07-03": 7, "2024-07-05": 13}  # the second closes early
    times = [pd.date_range(f"{day} 13:30", periods=count, freq="30min", tz="UTC") for day, count in sessions.items()]
    exchange_bars(33).set_axis(times[0].append(times[1:]).rename("time")).to_csv(project.file)
    for count in (5, 8, 6, 1, 20):
        project.replay("--max-bars", count)
    sales = [fill.time_ms for fill in journaled(project.out, "fill") if fill.side == "sell"]
    assert sales == [session[-1].value // 10**6 for session in times]
    assert files_in(project.out) == backtested(project)
    assert project.verify() == 0
