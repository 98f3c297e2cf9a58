"""`candlebus control`."""

import shutil
import signal
import stat
import sys

import pandas as pd
import pytest

from engine import control
from engine.errors import UserError
from tests.exchange.server import exchange_bars
from tests.live.helpers import Project, close_and_wait, events, fills_in, journaled, meanwhile, wait_for

BUYER = """
from engine import Strategy

class Buyer(Strategy):
    def on_bar(self, bar):
        if not self.orders:
            self.buy(1, limit=20, tag="resting")
        if len(self.history) % 5:
            self.buy(2)
        elif self.position:
            self.sell(1)
"""
TWO_BUYERS = '[[strategies]]\nuse = "buyer.py"\n[[strategies]]\nuse = "buyer.py"\nname = "other"\n'


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(control, "_PATIENCE", 0)
    project = Project(tmp_path, rest=TWO_BUYERS)
    project.write("buyer.py", BUYER)
    pd.concat(exchange_bars(60, seed).assign(symbol=name) for seed, name in enumerate("AB")).to_csv(project.file)
    project.replay("--max-bars", 10)
    return project


def give(project, *words):
    control.main([str(project.out), *words])


def advance_clock(exchange, minutes):
    """And wait until the run has seen it."""
    exchange.clock.advance(60 * minutes)
    samples = len(exchange.asked("time"))
    wait_for(lambda: len(exchange.asked("time")) > samples + 1)


def fills_after(project, seq):
    return {(one.strategy, one.symbol, one.side) for one in journaled(project.out, "fill") if one.seq > seq}


def test_a_pause_rejects_entries_and_not_exits_until_it_is_ended(project, capsys):
    give(project, "pause", "--strategy", "buyer", "--symbol", "A")
    assert "Queued: pause buyer in A." in capsys.readouterr().out
    project.replay("--max-bars", 10)
    project.replay("--max-bars", 10)
    every = {(name, symbol, side) for name in ("buyer", "other") for symbol in "AB" for side in ("buy", "sell")}
    assert every - fills_after(project, journaled(project.out, "command")[0].seq) == {("buyer", "A", "buy")}
    assert any("paused" in order.reason for order in journaled(project.out, "order"))

    give(project, "resume")
    project.replay()
    assert fills_after(project, journaled(project.out, "command")[1].seq) == every
    assert project.verify() == 0


def test_a_pause_outlasts_a_fresh_start(project):
    give(project, "pause")
    project.replay("--max-bars", 1)
    project.write("buyer.py", BUYER.replace("buy(2)", "buy(3)"))
    project.replay("--new-segment")
    assert {side for *_, side in fills_after(project, journaled(project.out, "command")[0].seq)} == {"sell"}
    assert project.verify() == 0


@pytest.mark.parametrize("market_fill", ["next_open", "close"])
def test_close_and_cancel_empty_an_account_even_if_its_strategy_has_halted(project, market_fill):
    shutil.rmtree(project.out)
    project.write("buyer.py", BUYER + "        assert len(self.history) < 8\n")
    setting = ("--set", f"broker.market_fill={market_fill}")
    project.replay("--max-bars", 10, *setting)
    for action in ("cancel", "close"):
        give(project, action, "--strategy", "buyer")
    project.replay("--max-bars", 0, *setting)
    project.replay(*setting)
    held = {(fill.strategy, fill.symbol): fill.position for fill in journaled(project.out, "fill")}
    assert [key for key, position in held.items() if position] == [("other", "A"), ("other", "B")]
    latest = {(order.strategy, order.order_id): order for order in journaled(project.out, "order")}
    assert {order.strategy for order in latest.values() if order.status == "open"} == {"other"}
    assert fills_in(project.out, "buyer")["tag"].tolist()[-2:] == ["control", "control"]
    assert project.verify() == 0


def test_a_command_whose_file_outlived_its_commit_is_not_obeyed_twice(project, capsys):
    give(project, "close")
    (file,) = (project.out / ".commands").iterdir()
    content = file.read_bytes()
    project.replay("--max-bars", 5)
    file.write_bytes(content)
    file.with_stem("junk").write_bytes(b"\xff")
    project.replay()
    assert len(journaled(project.out, "command")) == len(events(capsys.readouterr().err, "not a command")) == 1
    assert not list(file.parent.iterdir())
    assert sys.platform == "win32" or stat.S_IMODE(file.parent.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["pause", "--strategy", "byuer"], "no strategy 'byuer'; did you mean 'buyer'"),
        (["close", "--symbol", "C"], "no symbol 'C'"),
        (["stop"], "invalid choice"),
    ],
)
def test_a_mistaken_command_is_refused(project, words, named):
    with pytest.raises(UserError, match=named):
        give(project, *words)
    assert not list((project.out / ".commands").iterdir())


@pytest.mark.parametrize(("minutes_into_the_bar", "bars_until_it_fills"), [(0, 1), (50, 2)])
def test_a_close_never_fills_at_an_open_that_is_long_past(
    tmp_path, serve, adapter, capsys, minutes_into_the_bar, bars_until_it_fills
):
    exchange = serve(timeframe="1h")
    project = Project(tmp_path, data=exchange.toml(), rest='[[strategies]]\nuse = "buy_and_hold"\n')

    def close_it():
        close_and_wait(exchange, project.out, 2)
        advance_clock(exchange, minutes_into_the_bar)
        give(project, "close")
        for _ in range(2):
            close_and_wait(exchange, project.out, 1)

    with meanwhile(close_it):
        project.paper("--max-bars", 4)
    assert ("Accepted" if minutes_into_the_bar else "Done") + ": close every strategy." in capsys.readouterr().out
    sale = journaled(project.out, "fill")[-1]
    assert (sale.position, sale.time_ms) == (0, exchange.time_ms(101 + bars_until_it_fills))
    assert project.verify() == 0


def test_a_waiting_close_is_not_lost_when_the_market_changes(tmp_path, serve, adapter, monkeypatch):
    monkeypatch.setattr(control, "_PATIENCE", 60)
    exchange = serve(symbols=["BTC/USDT", "ETH/USDT"], timeframe="1h")
    project = Project(tmp_path, data=exchange.toml(symbols=["BTC/USDT"]), rest='[[strategies]]\nuse = "once.py"\n')
    project.write("once.py", BUYER.partition("        if not")[0] + "        len(self.history) == 101 and self.buy(1)")

    def close_and_stop():
        close_and_wait(exchange, project.out, 2)
        advance_clock(exchange, minutes=30)
        give(project, "close")
        signal.raise_signal(signal.SIGINT)

    with meanwhile(close_and_stop):
        project.paper()
    exchange.close_candles(3)
    both = ("--symbol", "BTC/USDT", "ETH/USDT")
    project.paper(*both, "--new-segment", "--max-bars", 0)
    exchange.close_candles(3)
    project.paper(*both, "--max-bars", 2)
    assert [(fill.side, fill.position) for fill in journaled(project.out, "fill")] == [("buy", 1), ("sell", 0)]
    assert project.verify() == 0
