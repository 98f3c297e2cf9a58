"""A calendar, a watched symbol and state on the class give one strategy the same fills however it is run."""

import inspect

import pandas as pd
import pytest

from engine import Strategy, run, run_sweep
from tests.commands.helpers import command
from tests.market.helpers import new_york_hours

BARS = new_york_hours("2024-11-18", "2024-12-06")
FRAMES = {"A": BARS, "VIX": BARS.iloc[20:]}
OPTIONS = {"calendar": "XNYS", "watch": ["VIX"]}
CONFIG = """
calendar = "XNYS"
watch = ["VIX"]

[data]
path = "bars"

[[strategies]]
use = "daily"
"""


class Daily(Strategy):
    timeframe = "1d"
    units: int = 1
    closes = []  # noqa: RUF012

    def on_bar(self, bar):
        if bar.symbol == "A":
            self.closes.append(bar.close)
            if self.session.is_week_end:
                self.close(at="close")
            else:
                self.buy(self.units * len(self.closes), limit=bar.close * 0.9995, good_for="day")


@pytest.fixture(scope="module")
def expected():
    result = run(FRAMES, Daily, **OPTIONS)
    sales = result.fills[result.fills["side"] == "sell"]
    assert list(sales["time"].dt.strftime("%d %H:%M")) == ["25 20:30", "02 20:30"]
    return result


def test_a_sweeps_trials(expected):
    sweep = run_sweep(FRAMES, Daily, {"units": [3, 2, 1]}, test=0, workers=1, **OPTIONS)
    assert sweep.trials.set_index("units").loc[1, "total_return"] == pytest.approx(expected.summary["total_return"])


@pytest.mark.parametrize("arguments", [["backtest"], ["paper", "--replay", "bars", "--publish", "off"]])
def test_a_config(expected, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bars").mkdir()
    for symbol, frame in FRAMES.items():
        frame.rename_axis("time").to_csv(tmp_path / f"bars/{symbol}.csv")
    (tmp_path / "config.toml").write_text(CONFIG)
    (tmp_path / "strategies").mkdir()
    (tmp_path / "strategies/daily.py").write_text(f"from engine import Strategy\n{inspect.getsource(Daily)}")

    assert command(arguments[0], tmp_path / "config.toml", *arguments[1:], "--out", tmp_path / "out") == 0

    fills = pd.read_csv(next((tmp_path / "out").rglob("fills.csv")))
    assert list(pd.to_datetime(fills["time"])) == list(expected.fills["time"])
    assert fills[["qty", "price"]].to_numpy() == pytest.approx(expected.fills[["qty", "price"]].to_numpy())
