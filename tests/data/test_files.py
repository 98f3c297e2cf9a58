"""Containers, JSON, globs and symbols."""

import bz2
import gzip
import json
import lzma
import zipfile

import pandas as pd
import pytest

from engine.data import symbols
from engine.data.load import load_bars, load_source
from engine.data.settings import DataSettings
from engine.errors import UserError
from engine.plugins import load_adapter
from tests.data.samples import assert_same, make_bars, notes, read, render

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
        archive.writestr("X_202402.csv", render(BARS[22:43]))
        archive.writestr("status.txt", "No gaps.")
        archive.writestr("__MACOSX/._X_202401.csv", b"\0\5")
    assert_same(load_bars(tmp_path / "X.zip"), BARS[:43])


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
        json.dumps(
            {"meta": {"page": {"next": None}}, **{key: [record[key] for record in RECORDS] for key in "tohlcv"}}
        ),
        " \n\n".join(map(json.dumps, RECORDS)),
        *(BARS.to_json(orient=orient, date_format="iso") for orient in ("columns", "index", "split", "table")),
    ],
    ids=range(12),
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


YEARS = make_bars(600, "D", "2023-01-01")


@pytest.mark.parametrize(
    ("files", "symbol"),
    [
        ({"BTCUSDT-1d-2024-01.csv": "2024-01", "BTCUSDT-1d-2024-02.csv": "2024-02"}, "BTCUSDT-1d"),
        ({"x_60_202401.csv": "2024-01", "x_60_202402.csv": "2024-02"}, "x"),
        ({"x_jan.csv": "2024-01", "x_February.csv": "2024-02"}, "x"),
        ({"x_2024Q1.csv": "2024-03", "x_2024Q2.csv": "2024-04"}, "x"),
        ({"x-2024-01-01.csv": "2024-01-01", "x-2024-01-02.csv": "2024-01-02"}, "x"),
        ({"x_31.12.2023.csv": "2023-12-31", "x_01.01.2024.csv": "2024-01-01"}, "x"),
        ({"x_2023-01-01_2023-12-31.csv": "2023", "x_2024-01-01_2024-08-22.csv": "2024"}, "x"),
        ({"x.csv": "2023", "x (1).csv": "2024"}, "x"),
        ({"ETH/2024/part1.csv": "2024-01", "ETH/2024/part2.csv": "2024-02"}, "ETH"),
        ({"ETH/2024/month=1/0.csv": "2024-01", "ETH/2024/month=2/0.csv": "2024-02"}, "ETH"),
        ({"ETH/2023.csv": "2023", "ETH/2024.csv": "2024"}, "ETH"),
        ({"2023/x.csv": "2023", "2024/x.csv": "2024"}, "x"),
    ],
)
def test_periods_of_one_symbol_are_joined(tmp_path, files, symbol):
    folder = tmp_path / "data [old]"
    write(folder, {name: YEARS.loc[period:period] for name, period in files.items()})
    bars = load_bars(folder / "**/*.csv")
    assert_same(bars, YEARS.loc[slice(*files.values())])
    assert bars.attrs["symbol"] == symbol


def test_a_month_may_run_a_day_into_the_next(tmp_path):
    write(tmp_path, {"x_2024_01.csv": YEARS.loc["2023-12-31":"2024-02-01"], "x_2024_02.csv": YEARS.loc["2024-02"]})
    assert_same(load_bars(tmp_path), YEARS.loc["2023-12-31":"2024-02"])


@pytest.mark.parametrize("halves", [False, True], ids=["at the same times", "one after the other"])
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("AAA MAR", None),
        ("MAR NOV", None),
        ("2010 2020", None),
        ("CL_2024_03 CL_2024_06", None),
        ("CL_1 CL_2", None),
        ("C.A CA", None),
        ("new old", None),
        ("000001.SZ 600519.SS", None),
        ("2002.TW 2330.TW", None),
        ("AAA/daily BBB/daily", ["AAA", "BBB"]),
        ("AAA-2024-01 BBB-2024-01", ["AAA", "BBB"]),
    ],
)
def test_files_of_different_symbols_stay_apart(tmp_path, names, expected, halves):
    frames, expected = [BARS[:35], BARS[35:]] if halves else [BARS, OTHER], expected or names.split()
    write(tmp_path, {f"{name}.csv": bars for name, bars in zip(names.split(), frames, strict=True)})
    assert list(load_bars(tmp_path / "**/*.csv")) == expected
    assert_same(load_bars(tmp_path / "**/*.csv", symbol=expected[1]), frames[1])


def test_a_table_of_paths_joins_what_names_do_not(tmp_path):
    write(tmp_path, {"x_2024_01.csv": BARS[:40], "x_2024_02.csv": BARS[40:]})
    assert "x_2024_01.csv do not lie in a period" in notes(load_bars(tmp_path)["x_2024_01"])
    assert_same(load_bars({"X": tmp_path / "x_*.csv"}), BARS)


def test_tickers_that_differ_by_a_mark_are_two(tmp_path):
    text = BARS.assign(ticker=["CA"] * 35 + ["C.A"] * 35).to_csv()
    assert list(read(tmp_path, text)) == ["CA", "C.A"]
    assert_same(read(tmp_path, text, symbol="C.A"), BARS[35:])


def test_choosing_many_symbols_compares_each_name_once(monkeypatch):
    found, calls, bare_symbol = [f"s{number}_daily" for number in range(300)], [], symbols.bare_symbol
    monkeypatch.setattr(symbols, "bare_symbol", lambda name: calls.append(name) or bare_symbol(name))
    chosen = symbols.select(found, [f"S{number}" for number in range(150)], "the files", ())
    assert list(chosen) == found[:150]
    assert len(calls) < 10 * len(found)


def write_workbook(path, sheets):
    """The least that an OpenDocument spreadsheet must hold."""

    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        if isinstance(value, pd.Timestamp):
            return f'<table:table-cell office:value-type="date" office:date-value="{value:%Y-%m-%dT%H:%M:%S}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    content = "".join(
        f'<table:table table:name="{name}">'
        + "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
        + "</table:table>"
        for name, rows in sheets.items()
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:spreadsheet>{content}</office:spreadsheet>")
    return path


def test_a_workbooks_bars_are_found_among_its_sheets_titles_and_totals(tmp_path):
    def sheet(bars):
        return [["Prices"], ["Date", *bars.columns], *bars.itertuples(), ["Total", 1, 2, 3, 4, 5]]

    hours, about = make_bars(50, "h"), [["Mean", 4.5], ["Count", 70]]
    assert_same(load_bars(write_workbook(tmp_path / "a.ods", {"About": about, "Data": sheet(hours)})), hours)
    frames = load_bars(write_workbook(tmp_path / "b.ods", {"A": sheet(BARS), "About": about, "B": sheet(OTHER)}))
    assert list(frames) == ["A", "B"]
    assert_same(frames["B"], OTHER)


def test_json_with_candles_for_each_symbol(tmp_path):
    splits = [{"date": "2024-01-02", "ratio": 2}]
    assert list(read(tmp_path, json.dumps({"bars": {"A": RECORDS, "B": RECORDS}, "splits": splits}))) == ["A", "B"]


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
    assert_same(read(tmp_path, BARS.assign(symbol=["abc", "ABC."] + ["ABC"] * 68).to_csv()), BARS)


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
