"""Trading from a file of daily bars that grows each evening."""

import json

import pandas as pd
import pytest

from engine.errors import UserError
from tests.exchange.server import exchange_bars
from tests.live.helpers import Project, fills_in, journaled

HOLDER = """
from engine import Strategy

class Holder(Strategy):
    def on_bar(self, bar):
        if not self.position:
            self.buy(100, stop_loss=60)
"""
WEEKLY = """
from engine import Strategy

class Weekly(Strategy):
    timeframe = "1w"

    def on_bar(self, bar):
        self.target(weight=0.0 if self.position else 0.5)
"""
PRICES = ["open", "high", "low", "close"]


def daily_project(folder, source, top=""):
    rest = '[broker]\nlot = 1\ntaker_fee = 0\n[[strategies]]\nuse = "daily.py"\n'
    project = Project(folder, data=top, rest=rest)
    project.write("daily.py", source)
    project.bars = exchange_bars(40).set_axis(pd.bdate_range("2024-03-04", periods=40, name="Date"))
    return project


def write_as_yahoo(project, days, dividends=None, splits=None):
    """The first `days` of the bars as they traded, adjusted for the events so far. Returns the latest close."""
    bars = project.bars[:days].copy()
    for row, ratio in (splits or {}).items():
        if row < days:
            bars[PRICES] /= ratio
            bars.iloc[:row, bars.columns.get_loc("volume")] *= ratio
    adjusted = bars["close"].copy()
    for row, cash in (dividends or {}).items():
        if row < days:
            adjusted.iloc[:row] *= 1 - cash / bars["close"].iloc[row - 1]
    bars.assign(**{"Adj Close": adjusted}).rename(columns=str.title).round(6).to_csv(project.file)
    return bars["close"].iloc[-1]


def summary(project):
    return json.loads((project.out / "summary.json").read_text())["daily"]


@pytest.mark.parametrize("top", ["", 'calendar = "XNYS"\n'])
def test_a_weekly_strategy_gives_its_order_in_shares_on_friday(tmp_path, capsys, top):
    project = daily_project(tmp_path, WEEKLY, top)
    write_as_yahoo(project, 4)
    project.replay()
    assert "No orders for the next bar." in capsys.readouterr().out
    shares = 50_000 // write_as_yahoo(project, 5)
    project.replay()
    assert capsys.readouterr().out.splitlines()[-1].split() == f"daily buy about {shares:g} bars market new".split()
    (order,) = pd.read_csv(project.out / "next_orders.csv").itertuples()
    assert (order.side, order.qty, order.is_estimate) == ("buy", shares, True)
    write_as_yahoo(project, 6)
    project.replay()
    assert fills_in(project.out, "daily")["qty"].tolist() == [50_000 // project.bars["open"].iloc[5]]
    assert pd.read_csv(project.out / "next_orders.csv").empty


@pytest.mark.parametrize("ratio", [4, 1.5, 0.1])
def test_a_file_that_was_adjusted_again_resumes_as_a_real_account_would(tmp_path, ratio):
    project = daily_project(tmp_path, HOLDER)
    events = {"dividends": {10: 0.5, 30: 0.1}, "splits": {20: ratio}}
    for days in (5, 10, 11, 11, 15, 20, 21, 21, 30, 31, 40):
        close = write_as_yahoo(project, days, **events | {"dividends": {10: 0.5 / ratio ** (days > 20), 30: 0.1}})
        project.replay()
    payments = [(one.kind, one.amount, one.position) for one in journaled(project.out, "payment")]
    shares = 100 * ratio
    assert payments == [
        ("dividend", pytest.approx(50, abs=0.005), 100),
        ("split", 0, pytest.approx(shares)),
        ("dividend", pytest.approx(0.1 * shares, abs=0.005), pytest.approx(shares)),
    ]
    cash = 100_000 - 100 * project.bars["open"].iloc[1] + 50 + 0.1 * shares
    assert summary(project)["final_equity"] == pytest.approx(cash + shares * close, abs=0.01)
    (stop,) = pd.read_csv(project.out / "next_orders.csv").itertuples()
    assert (stop.qty, stop.stop, stop.change) == (pytest.approx(shares), pytest.approx(60 / ratio), "standing")
    assert project.verify() == 0


@pytest.mark.parametrize("column", ["close", "low"])
def test_a_file_in_which_one_price_has_changed_is_refused(tmp_path, column):
    project = daily_project(tmp_path, HOLDER)
    write_as_yahoo(project, 10)
    project.replay()
    project.bars.loc["2024-03-06", [column, "low"]] = project.bars["low"].min() * 0.99
    write_as_yahoo(project, 12, dividends={11: 0.5})
    with pytest.raises(UserError, match="bar of 2024-03-06 00:00:00 UTC differs from the journal's"):
        project.replay()


def test_a_rotation_is_sized_after_its_sale_and_a_moved_stop_is_marked(tmp_path):
    source = """
    from engine import Strategy
    class Rotation(Strategy):
        def on_bars(self, bars):
            if len(self.history) == 1:
                self.buy(900, symbol="A")
                self.floor = self.buy(1, stop=200, symbol="B")
            elif len(self.history) == 3:
                self.rebalance({"B": 0.9})
                self.amend(self.floor, stop=150)
    """
    project = daily_project(tmp_path, source)
    pd.concat([project.bars[:3].assign(symbol="A"), (project.bars[:3] / 2).assign(symbol="B")]).to_csv(project.file)
    project.replay()
    shares = 0.9 * summary(project)["final_equity"] // (project.bars["close"].iloc[2] / 2)
    assert pd.read_csv(project.out / "next_orders.csv")[["symbol", "side", "qty", "change"]].to_numpy().tolist() == [
        ["B", "buy", 1, "moved"],
        ["A", "sell", 900, "new"],
        ["B", "buy", shares, "new"],
    ]
