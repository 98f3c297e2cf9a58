"""Containers, JSON, globs and symbols."""

import bz2
import gzip
import json
import lzma
import zipfile

import pandas as pd
import pytest

from engine.data.load import load_bars, load_source
from engine.data.settings import DataSettings
from engine.errors import UserError
from engine.plugins import load_adapter
from tests.data.samples import assert_same, make_bars, read, render

BARS, OTHER = make_bars(70), make_bars(70, price=40, seed=1)
CANDLES = [[int(time.timestamp() * 1000), *bar] for time, bar in zip(BARS.index, BARS.to_numpy().tolist(), strict=True)]
RECORDS = [dict(zip("tohlcv", candle, strict=True)) for candle in CANDLES]


def write(folder, files):
    for name, bars in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        bars.to_csv(folder / name)


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compressed_whatever_the_name(tmp_path, module):
    packed = module.compress(render(BARS).encode("utf-16"))
    assert_same(read(tmp_path, packed), BARS)
    with pytest.raises(UserError, match="cannot be unpacked"):
        read(tmp_path, packed[:-30])


def test_a_zip_of_months_with_the_usual_extras(tmp_path):
    with zipfile.ZipFile(tmp_path / "X.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("X_202401.csv", render(BARS[:22]))
        archive.writestr("X_202402.csv", render(BARS[22:]))
        archive.writestr("status.txt", "No gaps.")
        archive.writestr("__MACOSX/._X_202401.csv", b"\0\5")
    assert_same(load_bars(tmp_path / "X.zip"), BARS)


@pytest.mark.parametrize("method", ["to_parquet", "to_feather"])
def test_columnar(tmp_path, method):
    local = BARS.tz_localize(None).tz_localize("Asia/Tokyo").rename_axis(None)
    for frame in (BARS, BARS.reset_index(), local, BARS.set_axis(BARS.index.date)):
        getattr(frame, method)(tmp_path / "bars")
        assert_same(load_bars(tmp_path / "bars"), BARS)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(CANDLES),
        json.dumps([[str(cell) for cell in candle] for candle in CANDLES[::-1]]),
        json.dumps({"error": [], "result": {"XXBT": CANDLES, "last": 1}}),
        json.dumps({"status": "OK", "results": RECORDS}),
        json.dumps({"s": "ok", **{key: [record[key] for record in RECORDS] for key in "tohlcv"}}),
        json.dumps([{"time": r["t"], "volume": r["v"], "mid": {key: str(r[key]) for key in "ohlc"}} for r in RECORDS]),
        "\n".join(map(json.dumps, RECORDS)),
        *(BARS.to_json(orient=orient, date_format="iso") for orient in ("columns", "index", "split", "table")),
    ],
    ids=range(11),
)
def test_json(tmp_path, text):
    assert_same(read(tmp_path, text, "bars.json"), BARS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("date,close\n", "no bars"),
        ("Too many requests.\n", "no rows of bars"),
        ("<!DOCTYPE html><html>", "web page"),
        ('{"code": -1121, "msg": "Invalid symbol."}', "Invalid symbol"),
        ("[[1704067200000, 1, 2,\n", "line 2: this is not valid JSON"),
        ("[]", "no candles"),
        (b"PAR1 cut short", "Parquet"),
        (b"\xd0\xcf\x11\xe0", "spreadsheet"),
        (bytes(range(256)) * 4, "bars.csv"),
    ],
    ids=range(10),
)
def test_what_is_not_bars_says_so(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


def test_missing_files(tmp_path):
    write(tmp_path, {"prices.csv": BARS})
    with pytest.raises(UserError, match=r"no such file; did you mean 'prices\.csv'"):
        load_bars(tmp_path / "price.csv")
    with pytest.raises(UserError, match="no file matches"):
        load_bars(tmp_path / "*.parquet")


def test_the_size_limit_holds_after_unpacking(tmp_path, monkeypatch):
    bars = make_bars(5000, "min").assign(open=1.0, high=1.0, low=1.0, close=1.0, volume=1.0)
    monkeypatch.setattr(load_adapter("files").archives, "MAX_BYTES", 100_000)
    for name in ("a.csv", "a.csv.gz", "a.zip"):
        bars.to_csv(tmp_path / name)
    bars.to_parquet(tmp_path / "a.parquet")
    bars.to_feather(tmp_path / "a.feather")
    for path in tmp_path.iterdir():
        assert path.name == "a.csv" or path.stat().st_size < 100_000
        with pytest.raises(UserError, match="size limit"):
            load_bars(path)


def test_a_file_that_swells_absurdly_is_refused_early(tmp_path):
    with pytest.raises(UserError, match="200 times"):
        read(tmp_path, gzip.compress(b"0" * 2**24) * 1000)


@pytest.mark.parametrize(
    ("names", "symbol"),
    [
        (["BTCUSDT-1d-2024-01.csv", "BTCUSDT-1d-2024-02.csv"], "BTCUSDT-1d"),
        (["x_jan.csv", "x_february.csv"], "x"),
        (["x.csv", "x (1).csv"], "x"),
        (["ETH/2024/part1.csv", "ETH/2024/part2.csv"], "ETH"),
        (["old.csv", "new.csv"], "asset"),
        (["2023/x.csv", "2024/x.csv"], "x"),
    ],
)
def test_months_of_one_symbol_are_joined(tmp_path, names, symbol):
    folder = tmp_path / "data [old]"
    write(folder, dict(zip(names, [BARS[:30], BARS[29:]], strict=True)))
    bars = load_bars(folder / "**/*.csv")
    assert_same(bars, BARS)
    assert bars.attrs["symbol"] == symbol


@pytest.mark.parametrize(
    ("names", "symbols"),
    [
        (["AAA.csv", "MAR.csv"], ["AAA", "MAR"]),
        (["gold.csv", "oil.csv"], ["gold", "oil"]),
        (["000001.SZ.csv", "600519.SS.csv"], ["000001.SZ", "600519.SS"]),
        (["2002.TW.csv", "2330.TW.csv"], ["2002.TW", "2330.TW"]),
        (["AAA/daily.csv", "BBB/daily.csv"], ["AAA", "BBB"]),
        (["AAA-2024-01.csv", "BBB-2024-01.csv"], ["AAA", "BBB"]),
    ],
)
def test_files_of_different_symbols_stay_apart(tmp_path, names, symbols):
    write(tmp_path, dict(zip(names, [BARS, OTHER], strict=True)))
    assert list(load_bars(tmp_path / "**/*.csv")) == symbols
    assert_same(load_bars(tmp_path / "**/*.csv", symbol=symbols[1]), OTHER)


def test_a_short_file_takes_the_day_order_of_its_glob(tmp_path):
    for name, bars in (("x-01.csv", BARS[:22]), ("x-02.csv", BARS[22:24])):
        bars.to_csv(tmp_path / name, date_format="%d/%m/%Y")
    assert_same(load_bars(tmp_path), BARS[:24])


@pytest.mark.parametrize("shape", ["long", "by field", "by ticker", "flat"])
def test_several_symbols_in_one_file(tmp_path, shape):
    frames = {"NA": BARS, "BRK-B": OTHER[5:]}
    wide = pd.concat(frames, axis=1, names=["Ticker", "Price"], sort=True)
    text = {
        "long": pd.concat(frames, names=["Name"]).sort_index(level="time", sort_remaining=False),
        "by field": wide.swaplevel(axis=1),
        "by ticker": wide,
        "flat": wide.set_axis([f"{field}_{symbol}" for symbol, field in wide.columns], axis=1),
    }[shape].to_csv()
    loaded = read(tmp_path, text)
    assert loaded.keys() == frames.keys()
    for symbol, bars in frames.items():
        assert_same(loaded[symbol], bars)
    assert read(tmp_path, text, symbol="NA").attrs["symbol"] == "NA"
    with pytest.raises(UserError, match="no 'BRK'; did you mean 'BRK-B'"):
        read(tmp_path, text, symbol="BRK")


def test_a_slip_in_a_symbols_spelling_is_no_second_symbol(tmp_path):
    assert_same(read(tmp_path, BARS.assign(symbol=["abc"] + ["ABC"] * 69).to_csv()), BARS)


def test_a_configs_source(tmp_path):
    write(tmp_path, {"BTCUSDT_1d.csv": BARS, "eth/old.csv": OTHER[:9], "eth/new.csv": OTHER[9:]})

    def source(**keys):
        return load_source(DataSettings(**keys), tmp_path).frames

    frames = source(path={"BTC": "BTCUSDT_1d.csv", "ETH": "eth/*.csv"})
    assert_same(frames["ETH"], OTHER)
    assert list(frames) == ["BTC", "ETH"]
    assert list(source(path={"BTC": "BTCUSDT_1d.csv", "ETH": "absent.csv"}, symbols=("BTC",))) == ["BTC"]
    assert list(source(path="**/*.csv", symbols=("BTC/USDT",), exchange="binance")) == ["BTC/USDT"]
    assert_same(source(path="BTCUSDT_1d.csv", start="2024-02-01", end="2024-03-01")["BTCUSDT_1d"], BARS.loc["2024-02"])
    with pytest.raises(UserError, match="names no bars"):
        source()
