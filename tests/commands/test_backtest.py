import json
from pathlib import Path

import pandas as pd
import pytest

from engine import load_bars, load_strategy, run
from engine.__main__ import COMMANDS
from engine.config import Split, load_config
from tests.commands.helpers import CONFIG, command, python
from tests.conftest import ROOT

TABLES = {"fills", "orders", "trades", "round_trips", "equity", "holdings"}
OWN = """
from engine import Strategy
from .sizes import UNITS

class Mine(Strategy):
    tag: str = ""

    def on_bar(self, bar):
        if not self.position and not self.orders:
            self.buy(UNITS, tag=self.tag)
"""


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path("my.toml")
    path.write_text(CONFIG)
    return path


def drop_in(source, name="mine"):
    Path("strategies").mkdir(exist_ok=True)
    Path("strategies/sizes.py").write_text("UNITS = 3")
    Path(f"strategies/{name}.py").write_text(source)
    return f"--set=strategies.0.use={name}"


def test_the_main_job(capsys):
    assert command("backtest", ROOT / "configs/sp500.toml") == 0

    printed = capsys.readouterr().out
    summaries = json.loads(Path("runs/sp500-1/summary.json").read_text())
    assert len(summaries) == 4
    assert "2017-12-29 to 2019-12-31: 504 bars" in printed
    assert summaries["buy_and_hold"]["total_return"] == pytest.approx(3230.78 / 2683.73 / 1.0005 - 1)
    for name, summary in summaries.items():
        row = next(line for line in printed.splitlines() if line.startswith(name))
        assert f"{summary['total_return']:+.2%}" in row
        assert ("loses" in row) == (summary["total_return"] < summary["buy_and_hold_return"] - 5e-5)
        assert {path.stem for path in Path("runs/sp500-1", name).iterdir()} == TABLES
    assert Path("runs/sp500-1/report.html").is_file()


def test_the_files_hold_what_run_returns(config):
    assert command("backtest", config, "--out=out", "--no-report", "--set=strategies.sma_cross.params.fast=5") == 0

    result = run(load_bars(ROOT / "configs/data/sp500.csv"), load_strategy("sma_cross", fast=5))
    fills = pd.read_csv("out/sma_cross/fills.csv", parse_dates=["time"])
    for column in ("time", "side", "qty", "price", "fee"):
        assert list(fills[column]) == list(result.fills[column])
    summary = json.loads(Path("out/summary.json").read_text())["sma_cross"]
    verdict = summary.pop("verdict")
    assert summary == result.summary
    assert verdict["headline"] == result.verdict.headline
    assert verdict["sharpe"] == dict(zip(("low", "estimate", "high"), result.verdict.sharpe, strict=True))
    assert list(pd.read_csv("out/sma_cross/holdings.csv")["sp500"]) == pytest.approx(list(result.weights["sp500"]))


def test_each_run_gets_a_new_folder(config):
    for _ in range(2):
        command("backtest", config, "--no-report")
    assert sorted(path.name for path in Path("runs").iterdir()) == ["my-1", "my-2"]


@pytest.mark.parametrize("package", [False, True])
def test_a_file_dropped_into_strategies_runs(config, package):
    use = drop_in(OWN)
    Path("strategies/broken.py").write_text("raise RuntimeError('only the file asked for is imported')")
    if package:
        Path("strategies/__init__.py").touch()

    assert command("backtest", config, use, "--out=out", "--no-report", "--set=strategies.0.params.tag==1+1") == 0
    assert pd.read_csv("out/mine/fills.csv")[["qty", "tag"]].to_numpy().tolist() == [[3, "'=1+1"]]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.path=nowhere.csv", "nowhere.csv"),
        ("broker.taker_fees=0", "did you mean 'taker_fee'"),
        ("brokr.cash=1", "did you mean 'broker'"),
        ("data.pth=x", "did you mean 'path'"),
        ("strategies.0.parms.fast=1", "did you mean 'params'"),
        ("train.ppo.step=1", "did you mean 'steps'"),
        ("strategies.0.params.fast=quick", "fast = 'quick'"),
        ("strategies.0.params.fats=3", "did you mean 'fast'"),
        ("strategies.0.params.fast=0", "fast"),
        ("strategies.0.use=sma", "buy_and_hold, dqn_market"),
        ("strategies.0.use=sma_cross:Nope", "no strategy 'Nope'"),
        ("strategies.0.use=ppo_limit", "model"),
        ("strategies.0.name=../up", "cannot be a folder's name"),
        ("strategies.7.use=x", "no entry '7'"),
        ("strategies=[]", "no strategy"),
        ("split.test=1.5", "split.test"),
        ("broker", "KEY.PATH=VALUE"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(config, capsys, setting, message):
    assert command("backtest", config, "--set", setting) == 2

    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert list(Path().iterdir()) == [config]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.toml"], "absent.toml"),
        (["."], "directory"),
        (["my.toml", "--out=my.toml"], "cannot write"),
        ([], "config"),
    ],
)
def test_a_wrong_path_is_named(capsys, arguments, message):
    assert command("backtest", *arguments, "--no-report") == 2
    assert message in capsys.readouterr().err


def test_two_strategies_cannot_share_a_name(config, capsys):
    config.write_text(CONFIG + '[[strategies]]\nuse = "sma_cross"')
    assert command("backtest", config) == 2
    assert "two strategies are called 'sma_cross'" in capsys.readouterr().err


def test_an_exception_shows_its_traceback_and_the_bar(config):
    use = drop_in(OWN.replace("UNITS, tag", "1 / (bar.time.day - 4), tag"))
    finished = python("-m", "engine.backtest", config, use)

    assert finished.returncode == 1
    for part in ("mine.py", "ZeroDivisionError", "bar of 2010-01-04"):
        assert part in finished.stderr
    assert not Path("runs").exists()


def test_a_plain_backtest_loads_no_heavy_library(config):
    script = "import sys; from engine.backtest import main; main(['my.toml', '--no-report']); print(*sys.modules)"
    loaded = set(python("-c", script).stdout.split())
    assert "pandas" in loaded
    assert not loaded & {"torch", "numba", "ccxt", "zmq", "plotly", "dask", "jinja2"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_config_saved_on_windows_reads_the_same(config, encoding):
    Path("windows.toml").write_bytes(f"# café\n\n  {CONFIG}  \n".replace("\n", "\r\n").encode(encoding))
    assert load_config(Path("windows.toml")) == load_config(config)


def test_a_config_pasted_from_a_web_page_reads_the_same(config):
    Path("pasted.toml").write_text(CONFIG.replace(" = ", "\xa0=\xa0"), encoding="utf-8")
    assert load_config(Path("pasted.toml")) == load_config(config)


def test_a_setting_with_unreadable_letters_is_refused(config, capsys):
    config.write_bytes(f'{CONFIG}name = "café"'.encode("cp1252"))
    assert command("backtest", config) == 2
    assert "UTF-8" in capsys.readouterr().err


def test_the_cache_folder_is_relative_to_the_config():
    assert load_config(ROOT / "configs/sp500.toml", ["data.cache=here"]).data.cache == str(ROOT / "configs/here")


@pytest.mark.parametrize(("bars", "boundaries"), [(2516, (1610, 2012)), (100, (64, 80)), (25, (16, 20))])
def test_split_boundaries(bars, boundaries):
    assert Split(validation=0.16, test=0.2).boundaries(bars) == boundaries


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_with_an_example(name, capsys):
    assert command(name, "--help") == 0
    printed = capsys.readouterr().out
    assert "example" in printed
    assert "--set" in printed


def test_init_writes_a_project_that_runs_and_overwrites_nothing(capsys):
    assert command("init", "new", "--set", "broker.cash=5000") == 0
    assert command("backtest", "new/configs/mine.toml", "--out=out", "--no-report") == 0
    summary = json.loads(Path("out/summary.json").read_text())["my_strategy"]
    assert summary["starting_equity"] == 5000
    assert summary["fills"] > 0

    Path("new/strategies/my_strategy.py").write_text("# my work")
    assert command("init", "new") == 0
    assert Path("new/strategies/my_strategy.py").read_text() == "# my work"
