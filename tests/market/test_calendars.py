import numpy as np
import pandas as pd
import pytest

from engine import UserError
from engine.data.frames import as_frames
from engine.market.resample import Aggregator, merge_bars
from engine.market.series import columns_of, time_index
from engine.market.tape import Tape
from engine.market.timeframes import WEEK, parse_timeframe
from tests.core.helpers import candles, play, random_bars
from tests.market.helpers import around_the_clock, currency_hours, grow, new_york_hours, trading_hours

NEW_YORK_DAY = "17:00 America/New_York"
THANKSGIVING = new_york_hours("2024-11-26", "2024-12-03")
CURRENCY = currency_hours("2024-03-03", "2024-03-19")  # the clocks change on the 10th
SYDNEY = trading_hours("2024-01-08", "2024-01-19", "Australia/Sydney", "10:00", "16:00")
EXTENDED = trading_hours("2024-01-22", "2024-02-02", "America/New_York", "04:00", "20:00")
HONG_KONG = trading_hours("2024-01-08", "2024-01-09", "Asia/Hong_Kong", "09:30", "16:00").between_time("05:00", "03:30")


def text(times, form="%d %H:%M"):
    return list(time_index(np.asarray(times)).strftime(form))


def periods(bars, timeframe, **calendar):
    """Each finished period's stamp, and the open of the bar that it is delivered with; None if only before the next."""
    tape = Tape.of({"A": bars}, **calendar)
    aggregator = Aggregator(tape, parse_timeframe(timeframe))
    steps, prompt = aggregator.last_steps(aggregator.finished.times)
    delivered = [time if at_once else None for time, at_once in zip(text(tape.times[steps]), prompt, strict=True)]
    return dict(zip(text(aggregator.finished.times), delivered, strict=True))


def test_sessions_end_at_the_close_and_early_after_thanksgiving():
    tape = Tape.of({"A": THANKSGIVING}, calendar="XNYS")
    assert text(tape.times[tape.ends_session]) == ["26 20:30", "27 20:30", "29 17:30", "02 20:30", "03 20:30"]
    assert text(np.unique(tape.session_ends)) == ["26 21:00", "27 21:00", "29 18:00", "02 21:00", "03 21:00"]
    assert text(tape.times[tape.ends_week], "%d") == text(tape.times[tape.ends_month], "%d") == ["29"] * 7


def test_the_day_before_good_friday_ends_its_week_and_its_month():
    days = random_bars(0, 10, "1B", start="2024-03-25").drop(pd.Timestamp("2024-03-29", tz="UTC"))
    tape = Tape.of({"A": days}, calendar="nyse")
    assert text(tape.times[tape.ends_week], "%d") == ["28", "05"]
    assert text(tape.times[tape.ends_month], "%d") == ["28"]
    assert tape.ends_session.all()
    assert text(tape.session_ends[:1]) == ["25 20:00"]
    assert periods(days, "1w", calendar="XNYS") == {"25 00:00": "28 00:00", "01 00:00": "05 00:00"}
    assert periods(days, "1w") == {"25 00:00": None}


def test_a_day_is_a_session_and_is_delivered_with_its_last_bar():
    assert periods(THANKSGIVING, "1d", calendar="XNYS") == {
        "26 00:00": "26 20:30",
        "27 00:00": "27 20:30",
        "29 00:00": "29 17:30",
        "02 00:00": "02 20:30",
        "03 00:00": "03 20:30",
    }
    assert periods(THANKSGIVING, "1w", calendar="XNYS") == {"25 00:00": "29 17:30"}
    assert periods(THANKSGIVING, "1M", calendar="XNYS") == {"01 00:00": "29 17:30"}


def test_shorter_periods_start_at_the_open_and_end_at_the_close_or_at_lunch():
    assert periods(THANKSGIVING["2024-11-27":"2024-11-29"], "3h", calendar="XNYS") == {
        "27 14:30": "27 17:00",
        "27 17:30": "27 20:00",
        "27 20:30": "27 20:30",
        "29 14:30": "29 17:00",
        "29 17:30": "29 17:30",
    }
    assert periods(HONG_KONG, "1h", calendar="XHKG")["08 03:30"] == "08 03:30"


def test_a_day_whose_last_bar_is_missing_comes_before_the_next_open():
    assert periods(THANKSGIVING.drop(THANKSGIVING.index[12]), "1d", calendar="XNYS")["26 00:00"] is None


def test_currency_days_run_from_five_to_five_in_new_york():
    days = periods(CURRENCY, "1d", day_start=NEW_YORK_DAY)
    assert [stamp[:2] for stamp in days] == ["04", "05", "06", "07", "08", "11", "12", "13", "14", "15", "18", "19"]
    assert (days["08 00:00"], days["11 00:00"]) == ("08 21:00", "11 20:00")
    assert periods(CURRENCY, "1w", day_start=NEW_YORK_DAY) == {"04 00:00": "08 21:00", "11 00:00": "15 20:00"}


def test_a_coins_week_ends_on_sunday():
    coin = around_the_clock("2024-01-01", "2024-01-09", "1h", "UTC")
    assert periods(coin, "1w", day_start="08:00 UTC")["01 00:00"] == "08 07:00"


def test_a_growing_tape_asks_for_a_calendar_if_weekends_turn_out_to_trade():
    coin = around_the_clock("2024-01-02", "2024-01-07", "4h", "UTC")
    tapes = grow(Tape.of({"A": coin}, day_start="08:00 UTC"))
    aggregator = Aggregator(next(tapes), WEEK)
    with pytest.raises(UserError, match="24/7"):
        [aggregator.update() for _ in tapes]


@pytest.mark.parametrize("bars", [CURRENCY, SYDNEY, EXTENDED])
@pytest.mark.parametrize("timeframe", ["1d", "1w"])
def test_days_are_not_cut_within_a_session(bars, timeframe):
    with pytest.raises(UserError, match=r"trades through midnight UTC.*`calendar`.*`day_start`"):
        periods(bars, timeframe)


@pytest.mark.parametrize(
    ("bars", "options"),
    [
        (SYDNEY, {"calendar": "XASX"}),
        (EXTENDED, {"calendar": "XNYS", "day_start": "20:00 America/New_York"}),
        (trading_hours("2024-01-08", "2024-01-19", "UTC", "00:00", "23:59"), {}),
    ],
)
def test_such_markets_get_five_days_a_week(bars, options):
    days = periods(bars, "1d", **options)
    assert len(days) == 10
    assert None not in days.values()


@pytest.mark.parametrize(
    ("bars", "options", "message"),
    [
        (THANKSGIVING, {"calendar": "XNYSE"}, "no calendar 'XNYSE'; did you mean"),
        (THANKSGIVING, {"calendar": 5}, "no calendar 5; give a code"),
        (THANKSGIVING, {"day_start": "5pm"}, "not a time and a time zone"),
        (THANKSGIVING, {"day_start": "17:00 New_York"}, "unknown time zone 'New_York'"),
        (EXTENDED, {"calendar": "XNYS"}, "190 of its 320 bars outside .* 2024-01-22 09:00 UTC"),
        (random_bars(0, 5, start="2024-01-04"), {"calendar": "XNYS"}, "2 of its 5 bars .* first on 2024-01-06;"),
        (HONG_KONG.shift(freq="1h").iloc[:5], {"calendar": "XHKG"}, "first on 2024-01-08 04:00"),
        (random_bars(0, 5, start="1980-01-07"), {"calendar": "XTKS"}, "no sessions from 1979 to 1980"),
    ],
)
def test_a_calendar_that_does_not_fit_gets_one_line(bars, options, message):
    with pytest.raises(UserError, match=message):
        Tape.of({"A": bars}, **options)


@pytest.mark.parametrize(
    ("bars", "options"),
    [
        (THANKSGIVING, {"calendar": "XNYS"}),
        (new_york_hours("2024-10-30", "2024-11-04"), {"calendar": "XNYS"}),  # its table of sessions grows by a year
        (CURRENCY.iloc[70:150], {"day_start": NEW_YORK_DAY}),
    ],
)
@pytest.mark.parametrize("timeframe", ["2h", "1d", "1w"])
def test_a_growing_tape_gives_what_the_whole_one_does(bars, options, timeframe):
    whole = Tape.of(
        {"A": bars, "B": bars.iloc[3::4]}, parse_timeframe("1h" if "day_start" in options else "30m"), **options
    )
    expected = Aggregator(whole, parse_timeframe(timeframe))
    steps, prompt = expected.last_steps(expected.finished.times)
    aggregator = None
    for tape in grow(whole):
        aggregator = aggregator or Aggregator(tape, expected.length)
        aggregator.update()
        assert len(aggregator.finished) == np.count_nonzero(steps + ~prompt < len(tape))
        for name in ("ends_session", "session_ends", "ends_week", "ends_month"):
            assert np.array_equal(getattr(tape, name), getattr(whole, name)[: len(tape)])
    for grown, series in zip(aggregator.finished.series, expected.finished.series, strict=True):
        pd.testing.assert_frame_equal(grown.frame(), series.frame())


def test_bars_outside_the_sessions_leave_a_growing_tape_as_it_was():
    tape = Tape.of({"A": THANKSGIVING.iloc[:13]}, calendar="XNYS")
    with pytest.raises(UserError, match="outside the sessions"):
        tape.extend({"A": columns_of(THANKSGIVING.iloc[12:13].shift(freq="30min"))})
    assert len(tape) == len(tape.series[0]) == 13


def test_a_periods_events_add_up_in_its_last_shares():
    bars = candles(
        [
            [600, 660, 540, 600, 10],
            [300, 300, 300, 300, 20],
            [100, 100, 100, 105, 60],
            [105, 105, 105, 105, 5],
        ],
        start="2024-01-05",
    ).assign(split_ratio=[0, 2, 3, np.nan], cash_dividend=[6, 0, 0.5, np.nan], funding=[0.01, np.nan, 0.02, 0.04])
    merged = {name: values.tolist() for name, values in merge_bars(columns_of(bars), WEEK).items() if name != "times"}
    assert merged == {
        "open": [100, 105],
        "high": [110, 105],
        "low": [90, 105],
        "close": [105, 105],
        "volume": [180, 5],
        "split_ratio": [6, 0],
        "cash_dividend": [1.5, 0],
        "funding": [0.03, 0.04],
    }


@pytest.mark.parametrize(("bars", "zone"), [(SYDNEY, "Australia/Sydney"), (EXTENDED, "America/New_York")])
def test_bars_that_carry_a_zone_are_cut_at_its_midnight(bars, zone):
    local = bars.tz_convert(zone)
    assert list(periods(as_frames(local)["asset"], "1d")) == list(local.index.strftime("%d 00:00").unique()[:-1])


def test_an_order_at_the_close_needs_a_calendar_only_on_intraday_bars():
    calls = {0: [("buy", {"qty": 1, "at": "close"})]}
    days = random_bars(0, 10, "1B")
    assert list(play(days, calls).fills["price"]) == [days["close"].iloc[1]]
    assert list(play(THANKSGIVING, calls, calendar="XNYS").fills["price"]) == [THANKSGIVING["close"].iloc[12]]
    with pytest.raises(UserError, match="needs to know when the market closes"):
        play(THANKSGIVING, calls)
