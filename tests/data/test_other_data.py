"""A file's other columns, and series in files of their own."""

import numpy as np
import pandas as pd
import pytest

from engine import as_frames, load_bars
from engine.config import open_project
from engine.data.extra import load_series
from engine.errors import UserError
from tests.data.samples import HEADER, assert_same, make_bars, notes, read, render

DAYS, HOURS = make_bars(10), make_bars(72, "h")
MIXED = DAYS.assign(pred=np.arange(10) / 8 - 0.5, regime=["up", "down"] * 5, flag=[True, False] * 5)


def test_other_columns_are_listed_when_dropped(tmp_path):
    assert "Dropped the columns 'pred', 'regime', 'flag'; name any" in notes(read(tmp_path, MIXED.to_csv()))
    assert "Dropped the columns 'regime', 'flag'" in notes(read(tmp_path, MIXED.to_csv(), keep=["pred"]))
    assert not notes(read(tmp_path, MIXED.to_csv(), keep=False))
    with pytest.raises(UserError, match=r"'prd'.*did you mean 'pred'"):
        read(tmp_path, MIXED.to_csv(), keep="prd")


@pytest.mark.parametrize("kind", ["csv", "continental", "parquet", "json"])
def test_kept_columns_follow_their_rows(tmp_path, kind):
    messy = pd.concat([MIXED[::-1], MIXED[:1]]).reset_index()
    content = {
        "csv": messy.to_csv(),
        "continental": messy.to_csv(sep=";", decimal=","),
        "parquet": messy.to_parquet(),
        "json": messy.to_json(orient="records", date_format="iso"),
    }[kind]
    assert_same(read(tmp_path, content, keep=True), MIXED.astype({"flag": float}))


def test_kept_numbers_may_be_blank_percentages_or_bracketed_but_not_text(tmp_path):
    text = "date,close,change\n2024-01-02,1,-1.87%\n2024-01-03,1,\n2024-01-04,1,(0.5)\n2024-01-05,1,2.5-\n"
    assert read(tmp_path, text, keep=True)["change"].fillna(9).tolist() == [-0.0187, 9, -0.5, -2.5]
    with pytest.raises(UserError, match="line 6: 'change' is '#REF!'"):
        read(tmp_path, text + "2024-01-08,1,#REF!\n", keep=True)


def test_each_symbol_and_each_joined_file_keeps_its_own(tmp_path):
    frames = {"A": DAYS.assign(pred=1.0), "B": DAYS.assign(pred=2.0)}
    for text in (pd.concat(frames, names=["symbol"]).to_csv(), pd.concat(frames, axis=1).to_csv()):
        for symbol, bars in read(tmp_path, text, keep=["pred"]).items():
            assert_same(bars, frames[symbol])
    MIXED[:4].to_csv(tmp_path / "x-part2.csv")
    MIXED[4:].to_csv(tmp_path / "x-part1.csv")
    assert_same(load_bars(tmp_path / "x-*", keep=["pred"]), MIXED.iloc[:, :6])


def test_funding_and_mark_are_always_kept(tmp_path):
    bars = HOURS.assign(funding=[0, np.nan, -1e-5] * 24, mark=HOURS["open"] + 1)
    assert_same(read(tmp_path, bars.assign(other=1).rename(columns=str.title).to_csv()), bars)
    assert_same(as_frames(bars[::-1].assign(other=1), keep=False)["asset"], bars)


RATES = {
    "date and rate": ("date,funding_rate", "{t},{rate}"),
    "Binance's archive": ("calc_time,funding_interval_hours,last_funding_rate", "{ms},8,{rate:.8f}"),
    "Binance's API": ("symbol,fundingTime,fundingRate,markPrice", "X,{ms},{rate},1500"),
    "Binance's page": ("Time,Contracts,Funding Interval,Funding Rate", "{t:%Y-%m-%d %H:%M:%S},X,8h,{rate:.6%}"),
    "Freqtrade": ("date,open,high,low,close,volume", "{t},{rate},0,0,0,0"),
    "no header": ("", "{ms},{rate}"),
}


def write_perpetual(folder, kind="date and rate"):
    header, row = RATES[kind]
    due = HOURS.index[::8]
    rates = [(number - 3) / 1e5 for number in range(len(due))]
    rows = [row.format(t=t, ms=t.value // 10**6 + 47, rate=rate) for t, rate in zip(due, rates, strict=True)]
    (folder / "rates.csv").write_text("\n".join([header, *rows]).lstrip())
    (folder / "mark.csv").write_text(render(HOURS + 1, HEADER if header else "", "{s}000,{o},{h},{l},{c},0"))
    HOURS.to_csv(folder / "perp.csv")
    return HOURS.assign(funding=pd.Series(rates, due).reindex(HOURS.index, fill_value=0), mark=HOURS["open"] + 1)


@pytest.mark.parametrize("kind", RATES)
def test_three_files_make_a_perpetual(tmp_path, kind):
    expected = write_perpetual(tmp_path, kind)
    files = {"funding": tmp_path / "rates.csv", "mark": tmp_path / "mark.csv"}
    assert_same(load_bars(tmp_path / "perp.csv", **files), expected)
    assert_same(as_frames(HOURS, **files)["asset"], expected)


def test_a_config_gives_funding_to_one_of_its_symbols_and_a_series_to_all(tmp_path):
    expected = write_perpetual(tmp_path)
    text = """
        [data]
        path = { spot = "perp.csv", perp = "perp.csv" }
        funding = { perp = "rates.csv" }
        extra.other = { path = "mark.csv", lag = "2h" }
    """
    (tmp_path / "carry.toml").write_text(text)
    spot, perp = (series.frame() for series in open_project(tmp_path / "carry.toml").tape.series)
    assert perp["funding"].tolist() == expected["funding"].tolist()
    assert_same(spot, HOURS.assign(other=(HOURS["close"] + 1).shift(2)))
    assert "funding" not in open_project(tmp_path / "carry.toml", ["data.symbols=['spot']"]).tape.series[0].frame()
    with pytest.raises(UserError, match="say whose funding"):
        open_project(tmp_path / "carry.toml", ["data.funding=rates.csv"])


def test_the_wrong_file_for_funding_or_mark_is_refused(tmp_path):
    write_perpetual(tmp_path)
    with pytest.raises(UserError, match="holds funding rates, not bars"):
        load_bars(tmp_path)
    with pytest.raises(UserError, match="rates are fractions"):
        load_bars(tmp_path / "perp.csv", funding=tmp_path / "mark.csv")
    with pytest.raises(UserError, match="far from its bars' prices"):
        load_bars(tmp_path / "perp.csv", mark=tmp_path / "rates.csv")


def test_real_funding_adds_up_to_the_rates_file(shared_data):
    candles, rates, marks = (
        shared_data / f"market/perpetual/BTCUSDT_{name}.csv.gz" for name in ("1h", "funding", "mark_1h")
    )
    bars = load_bars(candles, funding=rates, mark=marks)
    assert len(bars) == len(pd.read_csv(candles))
    assert bars["funding"].sum() == pytest.approx(pd.read_csv(rates)["funding_rate"].sum(), abs=1e-12)
    assert round(bars.loc["2024-03-05 08:00", ["funding", "mark"]].prod(), 2) == 54.95


def joined(folder, bars, text, **keys):
    (folder / "vix.csv").write_text(text)
    [frame] = as_frames(bars, extra={"vix": {"path": folder / "vix.csv", **keys}}).values()
    assert frame.attrs["joined"] == ["vix"]
    return frame.fillna(0)


DAILY = "DATE,VIXCLS\n2024-01-02,2\n2024-01-03,3\n2024-01-04,.\n2024-01-05,5\n2024-01-08,8\n"


@pytest.mark.parametrize("midnight", ["", " 00:00:00-06:00", " 00:00:00+09:00"])
@pytest.mark.parametrize(("lag", "values"), [(0, [2, 3, 3, 5, 8]), ("1d", [0, 2, 3, 3, 5]), (2, [0, 0, 2, 3, 3])])
def test_daily_bars_take_the_value_of_their_date(tmp_path, midnight, lag, values):
    text = DAILY.replace(",", f"{midnight},").replace(f"DATE{midnight}", "DATE")
    assert joined(tmp_path, DAYS[:5], text, lag=lag)["vix"].tolist() == values


@pytest.mark.parametrize(("midnight", "hours"), [("", 23), (" 00:00:00-06:00", 29)])
def test_hourly_bars_do_not_see_a_days_value_until_it_ends(tmp_path, midnight, hours):
    text = DAILY.replace(",", f"{midnight},").replace(f"DATE{midnight}", "DATE")
    assert joined(tmp_path, HOURS[:48], text)["vix"].tolist()[: hours + 1] == [0] * hours + [2]


def test_a_months_figure_waits_for_the_month_unless_its_date_is_when_it_was_known(tmp_path):
    bars, text = make_bars(70, "D", "2024-01-01"), "date,cpi\n2024-01-01,1\n2024-02-01,2\n2024-03-01,3\n"

    def first_seen(**keys):
        return (
            joined(tmp_path, bars, text, **keys)["vix"].drop_duplicates().loc[lambda v: v > 0].index.strftime("%m-%d")
        )

    assert first_seen().tolist() == ["01-31", "02-29"]
    assert first_seen(lag="3d").tolist() == ["02-03", "03-03"]
    assert first_seen(stamp="close").tolist() == ["01-01", "02-01", "03-01"]
    assert "only after the 1M" in notes(joined(tmp_path, bars, text))


def test_irregular_readings_are_known_when_they_were_made(tmp_path):
    times = ["02 01:30", "02 04:10", "02 13:00", "03 09:45", "04 20:05"]
    text = "time,score\n" + "".join(f"2024-01-{time}Z,{score}\n" for score, time in enumerate(times, 1))
    assert joined(tmp_path, HOURS[:6], text)["vix"].tolist() == [0, 1, 1, 1, 2, 2]


def test_a_series_that_ends_early_says_so(tmp_path):
    assert "vix ends on 2024-01-08" in notes(joined(tmp_path, make_bars(30), DAILY))


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        ("date,a,b\n2024-01-02,1,2\n", {}, "column option"),
        (DAILY, {"column": "VIX"}, "did you mean 'VIXCLS'"),
        (DAILY + "2024-01-09,high\n2024-01-10,1\n", {}, "line 7: 'high' is not a number"),
        (DAILY + "2024-01-09,1,5\n", {}, "line 7: '1' is followed by more cells"),
        (DAILY + "2024-01-08,9\n", {}, "different values for 2024-01-08"),
        (DAILY, {"lag": "-1d"}, "lag '-1d'"),
        (DAILY, {"lag": -1}, "lag"),
    ],
)
def test_an_unclear_series_is_refused(tmp_path, text, keys, cause):
    with pytest.raises(UserError, match=cause):
        joined(tmp_path, DAYS, text, **keys)


@pytest.mark.parametrize(("name", "advice"), [("funding", "set funding ="), ("divCash", "another"), ("low", "another")])
def test_a_series_cannot_pass_for_a_part_of_the_bars(tmp_path, name, advice):
    (tmp_path / "x.csv").write_text(DAILY)
    with pytest.raises(UserError, match=f"extra.{name}: .*{advice}"):
        as_frames(DAYS, extra={name: {"path": tmp_path / "x.csv"}})


def test_a_file_of_bars_is_the_series_of_its_adjusted_close(tmp_path):
    DAYS.assign(adjClose=DAYS["close"] / 2)[::-1].to_csv(tmp_path / "spy.csv")
    assert load_series(tmp_path / "spy.csv").tolist() == (DAYS["close"] / 2).tolist()
    assert load_series(tmp_path / "spy.csv", column="low").tolist() == DAYS["low"].tolist()
