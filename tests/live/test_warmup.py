"""A live run loads as much history as its indicators need."""

import json

import pytest

from engine import load_strategy, run
from engine.live import warmup
from tests.exchange.server import exchange_bars
from tests.live.helpers import Project, events, fills_in, journaled, rows

SOURCE = """
from engine import Strategy

class Slow(Strategy):
    def on_start(self):
        self.above = self.indicator(lambda bars: {})

    def on_bar(self, bar):
        self.target(1 if self.above[-1] > 0 else 0)
"""
HOURLY = 'bars["close"].resample("1h").last().ewm(span=30, min_periods=100).mean().shift().reindex(bars.index).ffill()'


def slow_project(folder, exchange, expression, rest=""):
    project = Project(folder, data=exchange.toml(), rest='[[strategies]]\nuse = "slow.py"\n' + rest)
    project.write("slow.py", SOURCE.format(expression))
    return project


def history_of(project):
    return len({bar.time_ms for bar in journaled(project.out, "bar") if bar.warmup})


def test_a_slow_average_is_warm_and_fills_as_in_a_long_backtest(tmp_path, serve, capsys):
    exchange = serve(timeframe="5m", count=10_000, closed=9500)
    project = slow_project(tmp_path, exchange, f'bars["close"] - {HOURLY}')
    project.paper("--max-bars", 0)
    exchange.close_candles(401)
    project.paper("--max-bars", 400)
    assert 2000 < history_of(project) < 9500
    assert not events(capsys.readouterr().err, "too little history")
    bars, broker = exchange.bars["BTC/USDT"][:9900], json.loads((project.out / "broker.json").read_text())
    backtest = run({"BTC/USDT": bars}, load_strategy("slow.py"), start=bars.index[9500], **broker)
    assert len(backtest.fills) > 1
    assert rows(fills_in(project.out, "slow")) == rows(backtest.fills)


@pytest.mark.parametrize(
    ("expression", "candles", "problem"),
    [
        ('bars["close"].rolling(50).mean()', 1000, None),
        ('bars["close"].where(bars.index.minute == 7)', 1000, None),
        ('bars["close"] < bars["close"].rolling(1050).mean()', 2000, None),
        ('bars["close"].rolling(2500).mean()', 3000, None),
        ('bars["close"].rolling(5000).mean()', 3000, "has no value yet"),
        ('bars["close"].ewm(span=2000).mean()', 3000, "depends on where the history begins"),
    ],
)
def test_it_loads_what_is_needed_and_says_if_the_exchange_has_less(
    tmp_path, serve, capsys, expression, candles, problem
):
    project = slow_project(tmp_path, serve(count=3100, closed=3000), expression)
    project.paper("--max-bars", 0)
    assert history_of(project) == candles
    notes = [line["note"] for line in events(capsys.readouterr().err, "note")]
    assert [problem in note for note in notes] == ([True] if problem else [])


def test_a_running_total_stops_at_the_limit(tmp_path, serve, monkeypatch, capsys):
    monkeypatch.setattr(warmup, "_LONGEST", 1500)
    project = slow_project(tmp_path, serve(closed=1900), 'bars["volume"].cumsum()')
    project.paper("--max-bars", 0)
    assert history_of(project) == events(capsys.readouterr().err, "too little history")[0]["candles"] == 1500


def test_a_strategy_that_is_added_later_gets_its_history_and_the_others_go_on(tmp_path, serve, capsys):
    exchange = serve(bars={"BTC/USDT": exchange_bars(3000)}, closed=2500)
    project = slow_project(
        tmp_path, exchange, 'bars["close"].rolling(1200).mean()', '[[strategies]]\nuse = "sma_cross"'
    )
    project.paper("--strategy", "sma_cross", "--max-bars", 0)
    exchange.close_candles(101)
    project.paper("--strategy", "sma_cross", "--max-bars", 60)
    capsys.readouterr()
    project.paper("--new-segment", "--max-bars", 20)
    project.paper("--max-bars", 20)
    logged = capsys.readouterr().err
    assert events(logged, "segment opened")[0]["unchanged"] == ["sma_cross"]
    assert not events(logged, "too little history")
    assert fills_in(project.out, "slow")["qty"].tolist() == [1]
    assert project.verify() == 0
