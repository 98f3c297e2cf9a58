import pandas as pd
import pytest

from engine import as_frames, load_bars
from engine.errors import UserError
from tests.data.samples import assert_same, make_bars, notes, read, render


def times(tmp_path, stamps, header="time", **options):
    text = f"{header},close\n" + "".join(f"{stamp},{10 + row}.5\n" for row, stamp in enumerate(stamps))
    return [f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00") for time in read(tmp_path, text, **options).index]


@pytest.mark.parametrize(
    "stamps",
    [
        ["01/02/2024"],
        ["01/02/2024 09:30", "01/02/2024 09:31"],
        ["01/02/2024", "01/03/2024", "01/04/2024"],  # three days, or three months
        ["01/01/2024", "01/02/2024", "01/04/2024", "01/05/2024"],
        ["22-01-19", "23-01-19", "24-01-19"],
    ],
)
def test_two_readings_that_fit_equally_are_refused(tmp_path, stamps):
    with pytest.raises(UserError, match="dayfirst"):
        times(tmp_path, stamps)


def test_dayfirst_settles_it(tmp_path):
    assert times(tmp_path, ["01/02/2024"], dayfirst=True) == ["2024-02-01"]
    assert times(tmp_path, ["01/02/2024"], dayfirst=False) == ["2024-01-02"]
    assert times(tmp_path, ["2024-01-02"], dayfirst=True) == ["2024-01-02"]
    with pytest.raises(UserError, match=r"line 2: '13/02/2024' \(month first\)"):
        times(tmp_path, ["13/02/2024"], dayfirst=False)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d.%m.%y %H:%M"])
@pytest.mark.parametrize(("count", "freq"), [(8, "B"), (60, "h"), (20, "MS"), (400, "D")])
def test_the_whole_file_decides_the_order(tmp_path, spelling, count, freq):
    bars = make_bars(count, freq)
    assert_same(read(tmp_path, render(bars, row="{t:" + spelling + "},{o},{h},{l},{c},{v}")), bars)


def test_both_orders_in_one_file_are_refused_even_when_dropping(tmp_path):
    with pytest.raises(UserError, match="puts the day first"):
        times(tmp_path, ["13/01/2024", "14/01/2024", "01/15/2024", "01/16/2024", "01/02/2024"], on_bad_rows="drop")


def test_short_years_reach_back_to_1940(tmp_path):
    assert times(tmp_path, ["3-Jan-50", "4-Jan-99", "5-Jan-24"]) == ["1950-01-03", "1999-01-04", "2024-01-05"]


def test_epochs_that_change_unit_or_lie_near_1970(tmp_path):
    hours = ["2024-01-01", "2024-01-01 01:00", "2024-01-01 02:00"]
    assert times(tmp_path, [1704067200, 1704070800000, 1704074400000000]) == hours
    years = [f"{year}-01-01" for year in range(1962, 2000)]
    assert times(tmp_path, [pd.Timestamp(year).value // 10**6 for year in years]) == years
    with pytest.raises(UserError, match="line 3: '0' is not a date"):
        times(tmp_path, [1704067200, 0, 1704070800])


def test_spreadsheet_serials_and_rounded_epochs(tmp_path):
    assert times(tmp_path, [45292.3958333333, 45292.3965277778]) == ["2024-01-01 09:30", "2024-01-01 09:31"]
    with pytest.raises(UserError, match="rounded"):
        times(tmp_path, ["1.70407E+12", "1.70415E+12"])
    with pytest.raises(UserError, match="neither a date nor an epoch"):
        times(tmp_path, [1, 2, 3])


@pytest.mark.parametrize("stamps", [[34_200_000, 34_260_000], [34_200, 34_260], ["09:30:00", "09:31:00"]])
def test_times_of_day_take_their_date_from_the_files_name_or_are_refused(tmp_path, stamps):
    assert times(tmp_path, stamps, name="20131007_trade.csv") == ["2013-10-07 09:30", "2013-10-07 09:31"]
    with pytest.raises(UserError, match=r"times of day.*no date"):
        times(tmp_path, stamps)


def test_small_numbers_are_not_taken_for_1970(tmp_path):
    with pytest.raises(UserError, match="neither a date nor an epoch"):
        times(tmp_path, [34_200_017, 34_200_513])
    assert times(tmp_path, [86_400 * 365, 86_400 * 366]) == ["1971-01-01", "1971-01-02"]


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Sydney", "Asia/Jerusalem", "+05:30"])
def test_intraday_bars_remember_a_zone_with_their_midnights(tmp_path, zone):
    local = make_bars(900, "7h").tz_convert(zone)
    for name, month in local.groupby(local.index.month):
        month.to_csv(tmp_path / f"x_{name}.csv")
    naive = read(tmp_path, local.tz_localize(None)[:99].to_csv(), timezone=zone)
    for bars in (load_bars(tmp_path / "x_*.csv"), as_frames(local)["asset"], naive):
        days = bars.index.tz_convert(bars.attrs["timezone"]).tz_localize(None)
        assert days.equals(local.index.tz_localize(None)[: len(bars)])


def test_daily_bars_remember_when_their_days_start(tmp_path):
    bars = make_bars(10, "D")
    assert read(tmp_path, bars.to_csv()).attrs.keys() == {"symbol", "notes"}
    assert read(tmp_path, render(bars), timezone="Asia/Shanghai").attrs["day_offset"] == -8 * 3600 * 10**6
    local = bars.tz_localize(None).tz_localize("Asia/Shanghai")
    assert read(tmp_path, local.to_csv()).attrs["day_offset"] == -8 * 3600 * 10**6


def test_offsets_that_change_with_summer_time(tmp_path):
    stamps = ["2024-10-27 02:00:00+02:00", "2024-10-27 02:00:00+01:00", "2024-10-27 03:00:00+01:00"]
    assert times(tmp_path, stamps) == ["2024-10-27", "2024-10-27 01:00", "2024-10-27 02:00"]


@pytest.mark.parametrize("step", [1, -1])
def test_timezone_reads_the_repeated_hour_in_row_order(tmp_path, step):
    bars = make_bars(12, "30min", "2024-11-03 03:00")
    text = render(bars.tz_convert("America/New_York")[::step], row="{t:%Y-%m-%d %H:%M},{o},{h},{l},{c},{v}")
    assert_same(read(tmp_path, text, timezone="America/New_York"), bars)
    with pytest.raises(UserError, match=r"duplicate.*timezone"):
        read(tmp_path, text)


def test_timezone_faults(tmp_path):
    with pytest.raises(UserError, match=r"line 3: .*never came"):
        times(tmp_path, ["2024-03-10 01:30", "2024-03-10 02:30"], timezone="America/New_York")
    with pytest.raises(UserError, match="'Mars/Base' is unknown"):
        times(tmp_path, ["2024-03-10"], timezone="Mars/Base")


def test_times_with_no_zone_say_so(tmp_path):
    text = "time,close\n2024-01-02 09:30,1.5\n2024-01-02 09:31,1.5\n"
    assert "no zone" in notes(read(tmp_path, text))
    assert "no zone" not in notes(read(tmp_path, "Gmt " + text))
    assert read(tmp_path, text, timezone="-05:00").index[0].hour == 14


@pytest.mark.parametrize(
    "zone", ["Asia/Tokyo", "Europe/London", "Europe/Madrid", "America/New_York", "Pacific/Auckland"]
)
def test_a_daily_bar_keeps_its_date(tmp_path, zone):
    bars = make_bars(200)
    local = bars.tz_localize(None).tz_localize(zone)
    epochs = render(local, row="{s},{o},{h},{l},{c},{v}")
    assert_same(read(tmp_path, local.to_csv()), bars)
    assert_same(read(tmp_path, render(bars), timezone=zone), bars)
    assert_same(read(tmp_path, epochs, timezone=zone), bars)
    assert read(tmp_path, epochs).index.normalize().equals(bars.index)


def test_utc_days_on_a_local_clock_stay_utc_days(tmp_path):
    bars = make_bars(10, "D")
    assert_same(read(tmp_path, bars.tz_convert("America/New_York").to_csv()), bars)


def test_days_that_start_late_in_a_market_that_never_closes_keep_their_time(tmp_path):
    bars = make_bars(20, "D", "2024-01-02 16:00")
    assert_same(read(tmp_path, bars.to_csv()), bars)


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        (["2024-01-02 09:35", "2024-01-02 09:40"], ["2024-01-02 09:30", "2024-01-02 09:35"]),
        (["2024-01-02 09:59:59", "2024-01-02 10:59:59"], ["2024-01-02 09:00", "2024-01-02 10:00"]),
        (["2024-01-02 16:00", "2024-01-03 16:00"], ["2024-01-02", "2024-01-03"]),
        (["2024-01-03 00:00", "2024-01-04 00:00"], ["2024-01-02", "2024-01-03"]),
        (["2024-01-02", "2024-01-03"], ["2024-01-02", "2024-01-03"]),
        (["2024-01-31", "2024-02-29", "2024-03-31"], ["2024-01-01", "2024-02-01", "2024-03-01"]),
    ],
)
def test_stamps_at_the_close_move_to_the_open(tmp_path, stamps, expected):
    assert times(tmp_path, stamps, stamp="close") == expected
    assert times(tmp_path, stamps, header="close_time") == expected


def test_the_last_millisecond_marks_a_close(tmp_path):
    assert times(tmp_path, [1704070799999, 1704074399999]) == ["2024-01-01", "2024-01-01 01:00"]


def test_start_and_end_filter_before_the_checks(tmp_path):
    text = "date,close\n2024-01-01,-5\n2024-01-02,1\n2024-01-03,2\n2024-01-04,3\n"
    assert read(tmp_path, text, start="2024-01-02", end=pd.Timestamp("2024-01-04"))["close"].tolist() == [1, 2]
    with pytest.raises(UserError, match="no bars from 2025"):
        read(tmp_path, text, start="2025")
