"""Real vendors' files against the values labelled for them."""

import json

import pandas as pd
import pytest

from engine.data.load import load_bars
from engine.errors import UserError
from tests.conftest import ROOT
from tests.data.samples import notes

# Without these, a file is refused, or else a note names the option.
NEED_AN_OPTION = {
    "excel_us_ochl_spx_1m.csv": {"dayfirst": False},
    "netease_000938.csv": {"encoding": "gbk"},
    "lean_spy_daily.zip": {"price_scale": 0.0001},
    "lean_spy_20131007_trade.zip": {"price_scale": 0.0001, "timezone": "America/New_York"},
}


def labelled(*folders):
    """A case for each file. Without the files there is one, which the `shared_data` fixture skips."""
    labels = [path for folder in folders for path in ROOT.parent.glob(f"shared/data/{folder}/expected.json")]
    return [
        pytest.param(f"{path.parent.name}/{name}", expected, id=name)
        for path in labels
        for name, expected in json.loads(path.read_bytes())["files"].items()
    ] or [("", {})]


def assert_matches(bars, expected):
    assert len(bars) == expected["bars"]
    daily = (bars.index[1:] - bars.index[:-1]).min() >= pd.Timedelta(hours=23)
    for row, bar in ((0, expected["earliest"]), (-1, expected["latest"])):
        assert bars.index[row] == pd.to_datetime(bar["time"][:10] if daily else bar["time"], utc=True)
        prices = [bar[field] or bar["close"] for field in ("open", "high", "low", "close")]
        assert bars.iloc[row, :5].tolist() == [*prices, bar["volume"] or 0]


@pytest.mark.parametrize(("name", "expected"), labelled("formats", "failing"))
def test_a_vendors_file_gives_its_values(shared_data, name, expected):
    options = NEED_AN_OPTION.get(name.split("/")[1], {})
    for option in options:
        try:
            said = notes(load_bars(shared_data / name))
        except UserError as error:
            said = str(error)
        assert f"set {option}" in said
    bars = load_bars(shared_data / name, adjust=False, **options)
    if "symbols" in expected:
        assert list(bars) == list(expected["symbols"])
        for symbol, own in expected["symbols"].items():
            assert_matches(bars[symbol], own)
    else:
        assert_matches(bars, expected)


def test_a_glob_of_stocks_is_one_frame_each(shared_data):
    frames = load_bars(shared_data / "market/stocks/*.csv.gz")
    assert len(frames) == 10
    assert frames["AAPL"].index[0] == pd.Timestamp("2005-01-03", tz="UTC")
