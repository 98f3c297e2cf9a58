"""Paper trading through the real ccxt client, against the loopback exchange."""

import importlib
import json
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from engine import load_bars, load_strategy, paper, run
from engine.errors import UserError
from engine.live.plan import DEFAULT_CONFIG, Choices, make_plan
from engine.plugins import SHIPPED
from tests.exchange.faults import TRANSIENT
from tests.live.helpers import (
    Project,
    close_and_wait,
    events,
    fills_in,
    journaled,
    meanwhile,
    rows,
    traded_times,
    wait_for,
)

BTC, ETH = "BTC/USDT", "ETH/USDT"
QUIET = ["--no-report", "--publish", "off"]
BINANCE = tomllib.loads(DEFAULT_CONFIG.read_text())["broker"]


@pytest.fixture(autouse=True)
def short_waits(adapter, monkeypatch):
    monkeypatch.setattr(importlib.import_module(f"{adapter.__name__}.clock"), "_UNSTEADY_SAMPLING", 0.02)
    monkeypatch.setattr(importlib.import_module(f"{adapter.__name__}.clock"), "_STEADY_SAMPLING", 0.02)


def test_under_every_fault_both_policies_fill_as_in_a_backtest(tmp_path, serve, capsys):
    bars = load_bars(SHIPPED / "configs/data/sp500.csv")[-500:]
    bars.index = pd.date_range("2024-01-01", periods=len(bars), freq="1h", tz="UTC", name="time")
    exchange = serve(bars={BTC: bars}, timeframe="1h", closed=100)
    models = {name: SHIPPED / f"tests/rl/released/{name[:3]}.safetensors" for name in ("ppo_limit", "dqn_market")}
    entries = "".join(f"[[strategies]]\nuse = '{name}'\nparams.model = '{model}'\n" for name, model in models.items())
    project = Project(tmp_path, data=exchange.toml() + "ccxt.timeout = 500\n", rest=entries)

    def disturb():
        wait_for(lambda: traded_times(project.out) is not None)
        for fault in TRANSIENT:
            exchange.fail(fault)
            close_and_wait(exchange, project.out, 1)
            close_and_wait(exchange, project.out, 9)

    with meanwhile(disturb):
        assert project.paper("--max-bars", 10 * len(TRANSIENT)) == 0
    assert {request.fault for request in exchange.requests} == {None, *TRANSIENT.values()}
    traded = bars[: 100 + 10 * len(TRANSIENT)]
    for name, model in models.items():
        expected = run(traded, load_strategy(name, model=model), start=bars.index[100], **BINANCE).fills
        assert len(expected) > 3
        assert rows(fills_in(project.out, name).assign(symbol=0)) == rows(expected.assign(symbol=0))
    assert events(capsys.readouterr().err, "retrying")
    assert project.verify() == 0


def test_with_no_config_it_warms_up_resumes_and_labels_missed_bars_late(serve, capsys):
    exchange, folder = serve(closed=1200), Path("runs/paper-binance")
    arguments = [*exchange.arguments(), *QUIET, "--max-bars"]
    assert paper.main(["--exchange", "binance", *arguments, "0"]) == 0  # as if it crashed before its first bar
    assert len(load_bars(folder / "warmup.csv")) == 1000
    assert not journaled(folder, "order")

    exchange.close_candles(61)
    exchange.clock.advance(30)
    paper.main([*arguments, "61"])
    exchange.requests.clear()
    with meanwhile(lambda: [wait_for(exchange.asked), *(close_and_wait(exchange, folder, 1) for _ in range(3))]):
        paper.main([*arguments, "3"])
    assert [bar.late for bar in journaled(folder, "bar") if not bar.warmup] == [True] * 61 + [False] * 3
    assert events(capsys.readouterr().err, "bar")[-1]["close"] == exchange.bars[BTC]["close"].iloc[1263]

    bars = exchange.bars[BTC][200:1264]
    for entry in make_plan(Choices()).config.strategies:
        params = {
            key: DEFAULT_CONFIG.parent / value if key == "model" else value for key, value in entry.params.items()
        }
        expected = run({BTC: bars}, load_strategy(entry.use, **params), start=bars.index[1000], **BINANCE)
        assert rows(fills_in(folder, entry.label)) == rows(expected.fills)
        assert json.loads((folder / "summary.json").read_text())[entry.label]["final_equity"] == expected.final_equity
    assert fills_in(folder, "buy_and_hold")["late"].tolist() == [True]
    assert paper.main(["--verify"]) == 0


@pytest.mark.parametrize("protocol", ["binance", "kraken"])
def test_another_market_brings_its_own_rules_and_folder(serve, protocol):
    exchange = serve(protocol, symbols=[ETH], timeframe="5m")
    exchange.rules[ETH] = (0.1, 0.001, 10.0)
    market = ["--exchange", protocol, "--symbol", ETH, "--timeframe", "5m", "--strategy", "sma_cross"]
    paper.main([*market, *exchange.arguments(), "--set", "broker.min_notional=7", *QUIET, "--max-bars", "0"])
    (segment,) = journaled(Path(f"runs/paper-{protocol}-ETHUSDT-5m-sma_cross"), "segment")
    broker = segment.broker
    assert (broker.tick, broker.lot, broker.min_notional, broker.cash) == (0.1, 0.001, 7, 100_000)
    assert broker.taker_fee == segment.rules["taker_fee"]


@pytest.mark.parametrize("choices", [Choices(exchange="kraken"), Choices(overrides=["data.exchange=kraken"])])
def test_another_exchange_does_not_get_binances_host(choices):
    assert "urls" not in make_plan(choices).config.data.ccxt
    assert "data-api.binance.vision" in str(make_plan(Choices(exchange="binance")).config.data.ccxt)


def test_the_rules_in_force_outlast_the_exchanges_and_a_new_symbol_needs_a_segment(tmp_path, serve):
    exchange = serve(symbols=[BTC, ETH])
    project = Project(tmp_path, data=exchange.toml(symbols=[BTC]))
    project.paper("--max-bars", 0)
    exchange.close_candles(60)
    project.paper("--max-bars", 30)
    exchange.rules[BTC] = (1.0, 1.0, 5.0)
    project.paper("--max-bars", 20)
    was = json.loads((project.out / "summary.json").read_text())["busy"]

    with pytest.raises(UserError, match=r"is now on binance BTC/USDT, ETH/USDT 1m.*--new-segment"):
        project.paper("--symbol", BTC, ETH)
    exchange.clock.advance(30)
    project.paper("--symbol", BTC, ETH, "--new-segment", "--max-bars", 0)
    assert json.loads((project.out / "summary.json").read_text())["busy"]["final_cash"] == was["final_cash"]
    exchange.close_candles(21)
    project.paper("--symbol", BTC, ETH, "--max-bars", 20)
    assert [segment.broker.tick for segment in journaled(project.out, "segment")] == [0.01, {BTC: 1.0, ETH: 0.01}]
    assert project.verify() == 0


@pytest.mark.parametrize(
    ("options", "fault", "named"),
    [
        (["--symbol", "BTC/USD"], None, "BTC/USD"),
        ([], "451", "refuses requests from this region"),
        (["--timeframe", "1h"], None, r"trained on 1m bars.*binance.toml --set data.timeframe=1h .*--algo ppo"),
        (["--strategy", "sma_cros"], None, "no 'sma_cros' among the strategies"),
    ],
)
def test_a_start_that_cannot_work_says_why_and_leaves_nothing(serve, options, fault, named):
    exchange = serve(timeframe="1h" if "1h" in options else "1m")
    if fault:
        exchange.fail(fault, endpoint=None)
    with pytest.raises(UserError, match=named):
        paper.main([*options, *exchange.arguments(), *QUIET])
    assert not list(Path("runs").iterdir())


def test_a_config_of_files_points_to_replay(project):
    with pytest.raises(UserError, match=r"names no exchange.*--replay .*bars.csv"):
        project.paper()


def test_a_region_block_midway_leaves_files_that_repeat_the_run(tmp_path, serve):
    exchange, out = serve(), tmp_path / "out"

    def trade_then_block():
        close_and_wait(exchange, out, 30)
        exchange.fail("451", endpoint=None)

    command = ["--strategy", "buy_and_hold", "--out", str(out), *exchange.arguments(), *QUIET]
    with meanwhile(trade_then_block), pytest.raises(UserError, match=r"region.*results so far are in"):
        paper.main(command)
    traded, broker = load_bars(out / "bars.csv"), json.loads((out / "broker.json").read_text())
    bars = pd.concat([load_bars(out / "warmup.csv"), traded])
    backtest = run({BTC: bars}, load_strategy("buy_and_hold"), start=traded.index[0], **broker)
    assert (len(traded), len(backtest.fills)) == (30, 1)
    assert rows(fills_in(out, "buy_and_hold")) == rows(backtest.fills)


def test_a_new_segment_cannot_leave_out_a_symbol_that_is_held(tmp_path, serve):
    exchange, out = serve(symbols=[BTC, ETH]), tmp_path / "out"
    command = ["--strategy", "buy_and_hold", "--out", str(out), "--max-bars", "3", *exchange.arguments(), *QUIET]
    with meanwhile(lambda: close_and_wait(exchange, out, 3)):
        paper.main(command)
    with pytest.raises(UserError, match=r"buy_and_hold has a position or an order in BTC/USDT.*keep that symbol"):
        paper.main([*command, "--symbol", ETH, "--new-segment"])
