from itertools import product

import numpy as np
import pandas as pd
import pytest

from engine.data.frames import as_frames
from engine.data.validation import all_valid
from engine.errors import UserError
from tests.core.helpers import kernel
from tests.data.samples import assert_same, make_bars, notes

BARS, OTHER = make_bars(), make_bars(price=40, seed=1)
NAIVE = BARS.tz_localize(None)

SHAPES = {
    "capitalised": NAIVE.rename(columns=str.title).rename_axis("Date"),
    "zoned": NAIVE.tz_localize("Europe/Madrid"),
    "zoned, then UTC": NAIVE.tz_localize("Europe/Madrid").tz_convert("UTC"),
    "unnamed index": BARS.rename_axis(None),
    "time in a column": NAIVE.reset_index(),
    "text index": BARS.set_axis(BARS.index.strftime("%Y-%m-%d")).rename_axis(None),
    "dates": BARS.set_axis(BARS.index.date),
    "periods": NAIVE.to_period("D"),
    "newest first": BARS[::-1],
    "whole volumes": BARS.astype({"volume": "int64"}),
    "nullable": BARS.astype("Float64"),
    "text": BARS.astype(str),
    "objects": BARS.astype(object),
    "ccxt": pd.DataFrame([[int(time.timestamp() * 1000), *bar] for time, bar in BARS.iterrows()]),
    "epoch index": BARS.set_axis(BARS.index.astype("int64")).rename_axis(None),
    "one ticker": pd.concat({"X": NAIVE.rename(columns=str.title)}, axis=1).swaplevel(axis=1).sort_index(axis=1),
    "one symbol": BARS.assign(symbol="X"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_give_the_same_bars_and_are_left_alone(shape):
    frame = SHAPES[shape]
    before = frame.copy()
    [(symbol, bars)] = as_frames(frame).items()
    assert symbol == ("X" if shape.startswith("one") else "asset")
    assert_same(bars, BARS)
    assert_same(frame, before)
    assert not frame.attrs
    assert as_frames(bars)[symbol] is bars


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_a_clean_frame_is_not_copied(unit):
    frame = BARS.set_axis(BARS.index.as_unit(unit)).assign(signal=np.nan)
    tiny = BARS[:1].assign(open=1e-9, high=1e-9, low=1e-9, close=1e-9, volume=0.0)
    frames = as_frames({"A": frame, "B": tiny})
    assert frames["A"] is frame
    assert frames["B"] is tiny


@pytest.mark.parametrize("field", ["open", "high", "low", "close", "volume"])
@pytest.mark.parametrize("value", [-1, np.inf])
@pytest.mark.parametrize("mode", ["interpreted", "compiled"])
def test_an_edit_after_a_check_is_caught(field, value, mode):
    frame = as_frames(make_bars(70_000, "min"))["asset"]
    frame.loc[frame.index[-1], field] = value
    with kernel(mode), pytest.raises(UserError, match=f"'X', row 69999 .*{field}"):
        as_frames({"X": frame})


@pytest.mark.parametrize("mode", ["interpreted", "compiled"])
@pytest.mark.parametrize("stride", [1, 2])
def test_the_quick_check_sees_a_wrong_price_in_any_row(mode, stride):
    good = np.tile([[10.0], [12.0], [9.0], [11.0], [5.0]], 37 * stride)
    with kernel(mode):
        assert all_valid(*good[:, ::stride])
        for row, (field, value) in product(range(37), [(0, 13.0), (1, np.nan), (2, 0.0), (3, 8.0), (4, np.nan)]):
            bad = good.copy()[:, ::stride]
            bad[field, row] = value
            assert not all_valid(*bad)


def test_extra_columns_follow_their_rows():
    frame = BARS.assign(signal=np.append(np.nan, np.arange(29)), regime=pd.Categorical(["up", "down"] * 15), hour=9)
    messy = pd.concat([frame[::-1], frame[:1]])[frame.columns[::-1]]
    messy.attrs["notes"] = ["An earlier note."]
    bars = as_frames(messy)["asset"]
    assert_same(bars, frame[[*BARS.columns, "hour", "regime", "signal"]])
    assert notes(bars).startswith("An earlier note.")
    assert "1 exact duplicate" in notes(bars)


def test_an_adjusted_close_is_applied_once():
    frame = BARS.assign(**{"Adj Close": BARS["close"] / 2})
    assert_same(as_frames(as_frames(frame))["asset"], BARS * [0.5, 0.5, 0.5, 0.5, 1])
    assert_same(as_frames(as_frames(frame, adjust=False))["asset"], BARS)


@pytest.mark.parametrize("shape", ["by ticker", "by field", "levels", "column"])
def test_several_symbols(shape):
    frames = {"A": BARS.assign(signal=1.0), "B": OTHER[3:].assign(signal=2.0)}
    wide, long = pd.concat(frames, axis=1, sort=True), pd.concat(frames)
    shapes = {"by ticker": wide, "by field": wide.swaplevel(axis=1), "levels": long}
    result = as_frames(shapes.get(shape, long.rename_axis(["ticker", "time"]).reset_index()))
    assert result.keys() == frames.keys()
    for symbol, bars in frames.items():
        assert_same(result[symbol], bars)


@pytest.mark.parametrize(
    ("bars", "cause"),
    [
        (BARS[:0], "no bars"),
        (pd.DataFrame(), "no bars"),
        (BARS.reset_index(drop=True), "no column of dates"),
        (BARS.drop(columns="high"), "high"),
        (BARS.assign(close=np.nan), "close is missing"),
        (BARS[:1].set_axis(pd.DatetimeIndex([None], tz="UTC")), "not a date"),
        (pd.concat([BARS, OTHER]), "duplicate"),
        ("bars.csv", "load_bars"),
        ({}, "dict"),
        ({"A": None}, "'A'"),
    ],
    ids=range(10),
)
def test_what_is_refused(bars, cause):
    with pytest.raises(UserError, match=cause):
        as_frames(bars)
