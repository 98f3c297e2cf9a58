"""Splits and dividends count once: in the prices, or as columns for the broker."""

import numpy as np
import pandas as pd
import pytest

from engine import as_frames, load_bars
from engine.errors import UserError
from tests.data.samples import assert_same, notes, read

# A share at 400 splits four for one, and then pays 2 and falls by as much. Its holder neither gains nor loses.
RAW, SPLIT_ADJUSTED, ADJUSTED = [400, 100, 100, 98], [100, 100, 100, 98], [98, 98, 98, 98]
DIVIDENDS, SPLITS, NONE = [0, 0, 0, 2], [0, 4, 0, 0], [0, 0, 0, 0]
FACTORS, VOLUME = [1, 4, 1, 1], [10, 40, 40, 40]


def table(prices, **columns):
    dates = pd.bdate_range("2024-01-02", periods=len(prices), name="Date")
    bars = dict.fromkeys(["Open", "High", "Low", "Close"], prices) | {"Volume": VOLUME[: len(prices)]}
    return pd.DataFrame(bars | {name.replace("__", " "): values for name, values in columns.items()}, dates)


# What each vendor writes, and the dividends and splits that its unadjusted prices still lack.
VENDORS = {
    "Tiingo": (table(RAW, adjClose=ADJUSTED, divCash=DIVIDENDS, splitFactor=FACTORS), DIVIDENDS, SPLITS),
    "no adjusted close": (table(RAW, divCash=DIVIDENDS, splitFactor=FACTORS), DIVIDENDS, SPLITS),
    "Alpha Vantage": (
        table(RAW, adjusted_close=ADJUSTED, dividend_amount=DIVIDENDS, split_coefficient=FACTORS),
        DIVIDENDS,
        SPLITS,
    ),
    "zipline": (table(RAW, dividend=DIVIDENDS, split=FACTORS), DIVIDENDS, SPLITS),
    "ratios as text": (table(RAW, dividend=[None, None, None, 2], Splits=["", "4:1", "", ""]), DIVIDENDS, SPLITS),
    "Yahoo": (table(SPLIT_ADJUSTED, Adj__Close=ADJUSTED, Dividends=DIVIDENDS, Stock__Splits=SPLITS), DIVIDENDS, NONE),
    "yfinance's default": (table(ADJUSTED, Dividends=DIVIDENDS, Stock__Splits=SPLITS), NONE, NONE),
    "raw, under Yahoo's names": (table(RAW, Dividends=DIVIDENDS, Stock__Splits=SPLITS), DIVIDENDS, SPLITS),
    "adjusted for splits only": (table(SPLIT_ADJUSTED, divCash=DIVIDENDS, splitFactor=FACTORS), DIVIDENDS, NONE),
    "adjusted in place": (table(ADJUSTED, adjClose=ADJUSTED, divCash=DIVIDENDS, splitFactor=FACTORS), NONE, NONE),
}


@pytest.fixture(params=["file", "newest first", "frame"])
def load(request, tmp_path):
    def load(frame, **options):
        if request.param == "frame":
            return as_frames(frame, **options)["asset"]
        return read(tmp_path, frame[:: 1 if request.param == "file" else -1].to_csv(), **options)

    return load


@pytest.mark.parametrize("vendor", VENDORS)
def test_adjusted_prices_show_no_loss_and_the_volume_is_as_written(load, vendor):
    bars = load(VENDORS[vendor][0])
    assert bars[["open", "high", "low", "close"]].to_numpy() == pytest.approx(98)
    assert bars["volume"].tolist() == VOLUME
    assert not {"cash_dividend", "split_ratio"} & set(bars)
    assert_same(*as_frames(bars).values(), bars)


@pytest.mark.parametrize("vendor", VENDORS)
def test_unadjusted_prices_come_with_the_events_that_they_lack(load, vendor):
    frame, dividends, splits = VENDORS[vendor]
    bars = load(frame, adjust=False)
    assert bars["close"].tolist() == frame["Close"].tolist()
    assert (bars["cash_dividend"].tolist(), bars["split_ratio"].tolist()) == (dividends, splits)
    assert ("already adjusted" in notes(bars)) == (splits == NONE)
    [again] = as_frames(bars).values()
    assert_same(again[bars.columns], bars)


def test_an_adjusted_volume_goes_with_adjusted_prices(load):
    frame = table(RAW, adjClose=ADJUSTED, adjVolume=[40] * 4)
    assert load(frame)["volume"].tolist() == [40] * 4
    assert load(frame, adjust=False)["volume"].tolist() == VOLUME


def test_a_reverse_split_and_a_dividend_on_one_day(load):
    assert load(table([10, 99], divCash=[0, 1], splitFactor=[1, 0.1]))["close"].tolist() == pytest.approx([99, 99])


def test_a_split_too_small_to_see_follows_the_columns_name(load):
    assert load(table([105, 100], splitFactor=[1, 1.05]))["close"].tolist() == pytest.approx([100, 100])
    assert load(table([105, 100], Stock__Splits=[0, 1.05]))["close"].tolist() == [105, 100]


def test_naming_a_column_says_that_the_prices_lack_it(load):
    bars = load(table(SPLIT_ADJUSTED, Dividends=DIVIDENDS), columns={"cash_dividend": "Dividends"}, adjust=False)
    assert bars["cash_dividend"].tolist() == DIVIDENDS


def test_an_event_on_a_row_without_prices_goes_to_the_next_bar(load):
    bars = load(table([400, None, 100, 100], splitFactor=FACTORS), adjust=False)
    assert bars["split_ratio"].tolist() == [0, 4, 0]
    assert "1 empty row" in notes(bars)


def test_a_split_in_a_later_file_adjusts_the_earlier_ones_once(tmp_path):
    frame = table(RAW, splitFactor=FACTORS)
    for part, rows in enumerate([frame[:1], frame[1:2], frame[1:]]):
        rows.to_csv(tmp_path / f"x_part{part}.csv")
    assert load_bars(tmp_path)["close"].tolist() == SPLIT_ADJUSTED


def test_a_frame_with_the_brokers_columns_keeps_its_prices_but_a_split_never_counts_twice():
    assert as_frames(table(RAW, split_ratio=FACTORS))["asset"][["close", "split_ratio"]].T.to_numpy().tolist() == [
        RAW,
        SPLITS,
    ]
    assert as_frames(table(SPLIT_ADJUSTED, split_ratio=SPLITS))["asset"]["split_ratio"].tolist() == NONE


@pytest.mark.parametrize("columns", [{"split": ["train"] * 3 + ["test"]}, {"split": [2, 2, 3, 4]}, {"dividend": 8.0}])
def test_a_column_that_only_has_an_events_name_is_the_users_own(columns):
    bars = as_frames(table(RAW, **columns))["asset"]
    assert bars["close"].tolist() == RAW
    assert bars.columns[5:].tolist() == list(columns)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"divCash": [0, "soon", 0, 0]}, "'divCash' is 'soon'"),
        ({"splitFactor": [1, -4, 1, 1]}, "'-4', which is not a split ratio"),
        ({"divCash": [0, 0, 150, 0]}, "dividend of 150 on 2024-01-04 exceeds the price"),
    ],
)
def test_impossible_events_are_refused(load, columns, cause):
    with pytest.raises(UserError, match=cause):
        load(table(RAW, **columns))


@pytest.mark.parametrize("on_bad_rows", ["error", "drop"])
def test_a_negative_adjusted_close_names_the_option(load, on_bad_rows):
    frame = table(RAW, Adj__Close=[-1, 2, 3, 4])
    with pytest.raises(UserError, match=r"adjusted close is -1.*adjust = false") as error:
        load(frame, on_bad_rows=on_bad_rows)
    assert "drop" not in str(error.value).partition("adjusted close")[2]
    assert load(frame, adjust=False)["close"].tolist() == RAW


def test_real_prices_made_raw_again_are_adjusted_back(shared_data):
    """Apple's 20 years, with three splits and its dividends undone."""
    yahoo = pd.read_csv(shared_data / "market/stocks/AAPL.csv.gz")
    ratios, scale, paid = yahoo["Stock Splits"].replace(0, 1), np.ones(len(yahoo)), np.zeros(len(yahoo))
    later_splits = ratios[::-1].cumprod() / ratios
    for row in range(len(yahoo) - 1, 0, -1):
        paid[row] = yahoo["Dividends"][row] * later_splits[row]
        scale[row - 1] = ratios[row] * (scale[row] + paid[row] / yahoo["Close"][row - 1])
    raw = yahoo[["Open", "High", "Low", "Close"]].mul(scale, axis=0)
    bars = as_frames(raw.assign(Date=yahoo["Date"], divCash=paid, splitFactor=ratios))["asset"]
    assert bars["close"].to_numpy() == pytest.approx(yahoo["Close"].to_numpy(), rel=1e-9)
