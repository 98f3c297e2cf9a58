"""The paper path gives the backtest's files, however the bars reach it."""

import json
import random
from pathlib import Path

import msgspec
import pandas as pd
import pytest

from engine import backtest, load_bars, paper
from engine.errors import UserError
from engine.plugins import SHIPPED
from tests.exchange.server import exchange_bars
from tests.live.helpers import STRATEGIES, Project, events, files_in, fills_in, journaled

VECTOR = """
from engine import VectorStrategy

class Trend(VectorStrategy):
    sizing = "weight"

    def targets(self, bars):
        return (bars["close"] > bars["close"].rolling(5).mean()) * 0.3
"""
MORE_STRATEGIES = """
[[strategies]]
use = "trend.py"
[[strategies]]
use = "busy.py"
name = "slow"
params = { timeframe = "5m", seed = 2 }
"""
BROKERS = [
    "",
    'market_fill = "close"\nallow_short = true',
    "allow_short = true\nleverage = 3\nborrow_rate = 0.1\nslippage = 0.001\nmax_volume_share = 0.01\nlot = 0.1",
]


def backtested(project):
    backtest.main([str(project.config), "--out", str(project.folder / "backtest"), "--no-report"])
    return files_in(project.folder / "backtest")


def ragged_project(folder, broker):
    """Two symbols with gaps of their own and in common, a split, and a strategy on longer bars."""
    data = f'[data]\npath = "bars.csv"\n[split]\ntest = 0.8\n[broker]\n{broker}\n'
    project = Project(folder, data=data, rest=STRATEGIES + MORE_STRATEGIES)
    project.write("trend.py", VECTOR)
    frames = [
        exchange_bars(200, seed).sample(frac=0.8, random_state=seed).assign(symbol=name)
        for seed, name in enumerate("AB")
    ]
    pd.concat(frames).sort_index(kind="stable").to_csv(project.file)
    return project


def test_the_sample_replays_as_it_backtests(tmp_path, capsys):
    config, bars = (str(SHIPPED / "configs" / name) for name in ("sp500.toml", "data/sp500.csv"))
    assert paper.main([config, "--replay", bars, "--publish", "off"]) == 0
    printed = capsys.readouterr()
    backtest.main([config, "--out", "backtest", "--no-report"])
    folder = Path("runs/paper-sp500-replay-sp500")
    assert files_in(folder) == files_in(tmp_path / "backtest")
    assert printed.out.partition("Results")[0] == capsys.readouterr().out.partition("Results")[0]
    assert all(json.loads(line)["event"] for line in printed.err.splitlines())
    assert (folder / "report.html").stat().st_size
    traded, warmup = load_bars(folder / "bars.csv"), load_bars(folder / "warmup.csv")
    assert len(traded) == 504
    assert pd.concat([warmup, traded]).equals(load_bars(bars))
    assert paper.main([config, "--replay", bars, "--verify"]) == 0
    assert capsys.readouterr().out.startswith("identical: 504 bars")


@pytest.mark.parametrize("broker", BROKERS)
def test_stopping_and_resuming_changes_nothing(tmp_path, broker):
    project = ragged_project(tmp_path, broker)
    for count in (0, 1, 37, 4):
        project.replay("--max-bars", count)
    project.replay()
    project.replay()  # nothing is left
    project.replay(out=tmp_path / "unbroken")
    assert files_in(project.out) == backtested(project)
    assert journaled(project.out) == journaled(tmp_path / "unbroken")
    assert [message.seq for message in journaled(project.out)] == list(range(1, len(journaled(project.out)) + 1))
    assert len(fills_in(project.out, "slow")) > 5
    assert project.verify() == 0


@pytest.mark.parametrize("broker", BROKERS)
def test_bars_that_come_a_few_at_a_time_give_the_same_journal(tmp_path, lead, broker):
    project, draws = ragged_project(tmp_path, broker), random.Random(0)
    project.replay()
    whole, project.out = project.out, tmp_path / "dripped"
    leader = lead(project)
    while leader.loop.accounts.until < len(leader.source.file):
        leader.trade(draws.choice([1, 1, 1, 7]))
    assert journaled(project.out) == journaled(whole)


def test_the_journal_holds_the_fills_and_equity_of_the_files(project):
    project.replay()
    told = [msgspec.structs.asdict(fill) for fill in journaled(project.out, "fill") if fill.strategy == "busy"]
    columns = ["symbol", "side", "qty", "price", "fee", "liquidity", "order_id", "tag"]
    assert pd.DataFrame(told)[columns].to_numpy().tolist() == fills_in(project.out, "busy")[columns].to_numpy().tolist()
    equity = pd.read_csv(project.out / "busy/equity.csv")["equity"].tolist()
    assert [one.equity for one in journaled(project.out, "equity") if one.strategy == "busy"] == pytest.approx(equity)
    latest = {order.order_id: order.status for order in journaled(project.out, "order") if order.strategy == "busy"}
    assert list(latest.values()) == pd.read_csv(project.out / "busy/orders.csv")["status"].tolist()


def test_a_longer_file_of_another_name_carries_on(project):
    project.bars[:100].to_csv(first := project.folder / "bars.csv.gz")
    project.paper("--replay", first)
    project.bars[60:].to_csv(later := project.folder / "later.csv")
    project.paper("--replay", later)
    assert files_in(project.out) == backtested(project)


def test_another_file_is_refused(project):
    project.replay("--max-bars", 50)
    before = journaled(project.out)
    exchange_bars(300, seed=5).to_csv(project.file)
    with pytest.raises(UserError, match="not the file that this folder was replaying"):
        project.replay()
    assert journaled(project.out) == before


def test_the_default_config_replays_a_whole_file_of_any_name_and_date(tmp_path, capsys):
    exchange_bars(120, start="2019-05-01").assign(symbol="DOGEUSDT").to_csv("minutes.csv")
    arguments = ["--replay", "minutes.csv", "--no-report", "--publish", "off"]
    assert paper.main([*arguments, "--max-bars", "70"]) == paper.main(arguments) == 0
    assert events(capsys.readouterr().err, "resumed")[0]["bars"] == 70
    summary = json.loads(Path("runs/paper-replay-minutes/summary.json").read_text())
    assert {"ppo", "dqn", "sma_cross"} < summary.keys()
    assert summary["buy_and_hold"]["bars"] == 120


def test_the_configs_symbol_names_the_file(tmp_path):
    project = Project(
        tmp_path, data='[data]\nexchange = "binance"\nsymbols = ["BTC/USDT"]\ntimeframe = "1m"\nend = 2020\n'
    )
    project.replay()
    assert set(fills_in(project.out, "busy")["symbol"]) == {"BTC/USDT"}


def test_a_model_of_another_timeframe_is_refused_and_leaves_nothing():
    with pytest.raises(
        UserError, match=r"ppo: .* trained on 1m bars.* train \S+binance.toml .*data.path=\S+sp500.csv --algo ppo"
    ):
        paper.main(["--replay", str(SHIPPED / "configs/data/sp500.csv"), "--publish", "off"])
    assert not list(Path("runs").iterdir())


def test_a_model_trained_under_other_fees_says_so(project, capsys):
    options = ["--strategy", "ppo_limit", "--set", "broker.maker_fee=0", "--publish", "off", "--no-report"]
    paper.main(["--replay", str(project.file), *options])
    assert any("fee" in event["note"] for event in events(capsys.readouterr().err, "note"))


@pytest.mark.parametrize("name", ["bars.csv", "summary.json", "busy/fills.csv"])
def test_no_input_or_file_of_the_users_is_replaced(project, name):
    project.file = project.file.rename(project.folder / ("bars.csv" if name == "bars.csv" else "minutes.csv"))
    if name != "bars.csv":
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("my own notes")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(UserError, match="would be replaced"):
        project.replay(out=".")
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
