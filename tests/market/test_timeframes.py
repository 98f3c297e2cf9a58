import pandas as pd
import pytest

from engine import Strategy, UserError, VectorStrategy, run
from engine.core.settings import broker_settings
from engine.market.tape import Tape
from engine.simulation import simulate
from tests.core.helpers import FLAT, FREE, candles, play, random_bars

RULES = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}


class Watcher(Strategy):
    order: dict | None = None

    def on_start(self):
        self.bars = []
        self.mean = self.indicator(lambda bars: bars["close"].rolling(2).mean())

    def on_bar(self, bar):
        assert self.history.close[-1] == bar.close
        assert len(self.history) < 2 or self.mean[-1] == pytest.approx(self.history.close[-2:].mean())
        self.bars.append(bar)
        if self.order and len(self.bars) == 1:
            self.buy(**self.order)


def seen(bars, **params):
    watcher = Watcher(**params)
    result = run(bars, watcher, **FREE)
    rows = [[getattr(bar, name) for name in RULES] for bar in watcher.bars]
    return pd.DataFrame(rows, [bar.time for bar in watcher.bars], list(RULES)), result


def sessions(days, freq="15min"):
    bars = random_bars(0, days * 24 * 60 // int(freq[:-3]), freq, 0.001)
    return bars[bars.index.day_of_week < 5].between_time("14:30", "20:59")


@pytest.mark.parametrize(
    ("timeframe", "rule", "freq"), [("1h", "1h", "1min"), ("1w", "W-MON", "1D"), ("1M", "MS", "1D")]
)
def test_only_finished_periods_are_seen(timeframe, rule, freq):
    bars = random_bars(1, 200, freq, start="2024-01-03 00:17" if freq == "1min" else "2024-01-03")
    bars = bars.drop(bars.index[[42, 43, 90]])
    frame, _ = seen(bars, timeframe=timeframe)
    expected = bars.resample(rule, closed="left", label="left").agg(RULES).iloc[:-1]
    assert list(frame.index) == list(expected.index)
    assert frame.to_numpy() == pytest.approx(expected.to_numpy())


def test_the_broker_still_matches_on_the_short_bars():
    rows = [FLAT] * 180
    rows[70] = [100, 100, 90, 100]
    _, result = seen(candles(rows, freq="1min"), timeframe="1h", order={"qty": 1, "limit": 95})
    assert list(result.fills["time"].dt.strftime("%H:%M")) == ["01:10"]


@pytest.mark.parametrize(("dip", "status"), [(119, "filled"), (120, "expired")])
def test_good_for_counts_the_strategys_bars(dip, status):
    rows = [FLAT] * 180
    rows[dip] = [100, 100, 90, 100]
    _, result = seen(candles(rows, freq="1min"), timeframe="1h", order={"qty": 1, "limit": 95, "good_for": 1})
    assert list(result.orders["status"]) == [status]


def test_a_day_that_ends_before_midnight_trades_at_the_next_open():
    _, result = seen(sessions(3), timeframe="1d", order={"qty": 1})
    assert list(result.fills["time"]) == [pd.Timestamp("2024-01-02 14:30", tz="UTC")]


def test_warmup_counts_the_strategys_bars():
    frame, _ = seen(random_bars(1, 300, "1min"), timeframe="1h", warmup=3)
    assert list(frame.index.hour) == [3, 4]


@pytest.mark.parametrize(
    "timeframe", ["1m", "7m", "soon", "99999999999d", "9" * 5000 + "d"], ids=lambda text: text[:12]
)
def test_a_timeframe_that_cannot_be_built_is_refused(timeframe):
    with pytest.raises(UserError, match="timeframe"):
        seen(random_bars(1, 30, "5min"), timeframe=timeframe)


def test_feeds_of_different_bar_lengths_are_refused():
    with pytest.raises(UserError, match="A has 1h bars and B has 1d bars"):
        play({"A": random_bars(0, 48, "1h"), "B": random_bars(1, 2)}, {})


@pytest.mark.parametrize(
    ("bars", "per_year", "gap_fill"),
    [
        (random_bars(0, 30, "1B"), 252, "open"),
        (random_bars(0, 800), 365, "book"),
        (random_bars(0, 30), 365, "book"),
        (sessions(20), 6552, "open"),
        (sessions(3), 6552, "open"),
        (random_bars(0, 500, "1h"), 8760, "book"),
        (random_bars(0, 50, "1min"), 525_600, "book"),
        (random_bars(0, 50, "MS"), 12, "open"),
    ],
)
def test_the_calendar_comes_from_the_bars(bars, per_year, gap_fill):
    summary = play(bars, {}, gap_fill=None).summary
    assert (summary["periods_per_year"], summary["gap_fill"]) == (per_year, gap_fill)


def test_a_stray_last_row_does_not_pass_weeks_off_as_days():
    days = random_bars(0, 210)
    with pytest.raises(UserError, match="1w bars"):
        play({"A": days, "B": days.iloc[[*range(0, 200, 7), 197]]}, {})


@pytest.mark.parametrize(("freq", "offset"), [("1h", "30min"), ("7D", "3D")])
def test_bars_that_overlap_another_symbols_are_refused(freq, offset):
    bars = random_bars(0, 30, freq)
    with pytest.raises(UserError, match="opens during"):
        play({"A": bars, "B": bars.shift(freq=offset)}, {})


def test_thirty_days_are_not_a_month():
    frame, _ = seen(random_bars(0, 200), timeframe="30d")
    assert set(frame.index.diff()[1:].days) == {30}


@pytest.mark.parametrize("market_fill", ["next_open", "close"])
@pytest.mark.parametrize("bar_by_bar", [False, True])
def test_a_period_that_ended_before_the_start_is_history(bar_by_bar, market_fill):
    class Always(VectorStrategy):
        timeframe = "1d"

        def targets(self, bars):
            return bars["close"] * 0 + 1

    tape = Tape.of({"A": sessions(5)})
    settings = broker_settings({"market_fill": market_fill})
    if bar_by_bar:
        Always.on_stop = lambda self: None
    result = simulate(Always(), tape, settings, tape.step_at("2024-01-03"))
    assert list(result.orders["time"]) == [pd.Timestamp("2024-01-03 20:45", tz="UTC")]


def test_a_start_in_the_datas_own_zone_is_that_day():
    bars = random_bars(0, 30).tz_localize(None).tz_localize("America/New_York")
    assert play(bars, {}, start=bars.index[10]).summary["bars"] == 20


def test_the_year_is_that_of_the_traded_bars():
    bars = {"stock": random_bars(0, 1500, "1B"), "coin": random_bars(1, 400, start="2028-09-01")}
    assert play(bars, {}, start="2028-09-01").summary["periods_per_year"] == pytest.approx(365, rel=0.01)
