import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from engine import LookAheadError, Strategy, UserError, VectorStrategy, load_strategy, run
from engine.core.parameters import construct
from tests.core.helpers import FLAT, candles, random_bars

BARS = random_bars(3, 1500, volatility=0.01)


def with_indicator(function, bars=BARS, **options):
    class Reader(Strategy):
        def on_start(self):
            self.values = self.indicator(function)
            self.read = []

        def on_bar(self, bar):
            self.read.append(self.values[-1])

    reader = Reader()
    run(bars, reader, **options)
    return reader.read


def jump(bars, size):
    return bars["close"].shift(-1) > bars["close"] * size


def trend(bars):
    return bars["close"].rolling(5).mean() > bars["close"].rolling(20).mean()


@pytest.mark.parametrize(
    "function",
    [
        lambda bars: bars["close"].shift(-1),
        lambda bars: jump(bars, 1.025),
        lambda bars: trend(bars) | jump(bars, 1.02),
        lambda bars: (bars["close"].diff() < 0) | jump(bars, 1.02),
        lambda bars: (bars["close"].diff() > 0) & ~(bars["close"].shift(-1) < bars["close"] * 0.98),
        lambda bars: bars["close"].rolling(5).mean().where(~jump(bars, 1.025), 0),
        lambda bars: bars["close"].rolling(30).mean().bfill(),
        lambda bars: bars["close"].diff().bfill(),
        lambda bars: bars["close"].where(bars["volume"] > 0).bfill(),
        lambda bars: bars["close"].rolling(9, center=True).mean(),
        lambda bars: bars["close"] / bars["close"].max(),
        lambda bars: bars["close"] > bars["close"].median(),
        lambda bars: bars["high"].resample("W").transform("max"),
        lambda bars: np.roll(bars["close"].to_numpy(), -1) * 1e-12,
        lambda bars: np.column_stack([bars["open"], jump(bars, 1.025)]),
    ],
)
def test_look_ahead_is_caught(function):
    with pytest.raises(LookAheadError, match="look-ahead"):
        with_indicator(function)


@pytest.mark.parametrize("symbols", [1, 8])
def test_one_leak_late_in_a_long_record_is_caught(symbols):
    bars = {f"S{number}": random_bars(number, 12_000, "1min", 0.001) for number in range(symbols)}
    bars[f"S{symbols - 1}"].iloc[11_111:, :4] *= 1.05
    with pytest.raises(LookAheadError):
        with_indicator(lambda bars: jump(bars, 1.02), bars)


def test_checking_every_bar_catches_what_sampling_can_miss():
    def sly(bars):
        values = bars["close"].to_numpy().copy()
        if len(values) > 78:
            values[77] += 1e-3
        return values

    with pytest.raises(LookAheadError, match="2024-03-18"):
        with_indicator(sly, BARS.iloc[:200], check_every_bar=True)


@pytest.mark.parametrize(
    "function",
    [
        trend,
        lambda bars: bars["close"].ewm(span=20).std(),
        lambda bars: bars["close"].expanding().max(),
        lambda bars: bars["close"].rolling(20).skew(),
        lambda bars: bars["close"].rolling(20).corr(bars["volume"]),
        lambda bars: trend(bars).shift(1),
        lambda bars: np.r_[[np.nan] * 29, np.lib.stride_tricks.sliding_window_view(bars["close"], 30).mean(axis=1)],
        lambda bars: list(bars["volume"].astype("int32")),
    ],
)
def test_an_honest_indicator_is_read_bar_by_bar(function):
    np.testing.assert_array_equal(with_indicator(function), np.asarray(function(BARS), float))


@pytest.mark.parametrize(
    "function", [lambda bars: bars["close"].diff().dropna(), lambda bars: bars["close"][::-1], len]
)
def test_an_indicator_must_give_one_value_per_bar(function):
    with pytest.raises(UserError, match="one value per bar"):
        with_indicator(function)


def test_a_vector_strategy_is_checked_too():
    class Cheat(VectorStrategy):
        def targets(self, bars):
            return jump(bars, 1.0)

    with pytest.raises(LookAheadError):
        run(BARS, Cheat())


def test_a_users_own_columns_reach_the_strategy():
    class Follower(VectorStrategy):
        def targets(self, bars):
            bars["scratch"] = 1
            return bars["signal"]

    bars = candles([FLAT] * 5).assign(signal=[0, 2, np.nan, 2, 0])
    assert list(run(bars, Follower()).orders["status"]) == ["filled", "open"]
    assert "scratch" not in bars


def test_history_ends_at_the_current_bar_and_is_read_only():
    class Prober(Strategy):
        warmup = 5

        def on_start(self):
            self.closes = self.indicator(lambda bars: bars["close"])
            self.lengths = []

        def on_bar(self, bar):
            self.lengths.append(len(self.history))
            assert self.history.close[-1] == self.closes[-1] == self.closes[len(self.closes) - 1] == bar.close
            assert list(self.closes[-3:]) == list(self.history.close[-3:])
            assert len(self.closes[:]) == len(np.asarray(self.closes)) == len(self.history.frame())
            for beyond in (len(self.history), -len(self.history) - 1):
                with pytest.raises(IndexError):
                    self.closes[beyond]
            with pytest.raises(ValueError, match="read-only"):
                self.history.close[-1] = 0

    prober = Prober()
    run(BARS.iloc[:9], prober)
    assert prober.lengths == [6, 7, 8, 9]
    assert len(run(BARS.iloc[:9], prober, start=BARS.index[7]).equity) == 2
    assert prober.lengths == [8, 9]


class Tunable(Strategy):
    fast: int = 10
    share: float = 0.5
    model: Path


def test_parameters_are_typed():
    strategy = Tunable(fast=np.int64(5), share=1, model="a.bin")
    assert (strategy.fast, strategy.share, strategy.model) == (5, 1.0, Path("a.bin"))
    assert Tunable.fast == 10


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"fsat": 1}, "did you mean 'fast'"),
        ({"fast": "5"}, "fast = '5'"),
        ({"fast": 2.5}, "fast"),
        ({"fast": True}, "fast"),
    ],
)
def test_a_bad_parameter_is_named(params, message):
    with pytest.raises(UserError, match=message):
        Tunable(**params)


def test_a_missing_parameter_is_named():
    with pytest.raises(UserError, match="needs the parameter 'model'"):
        _ = Tunable().model


def test_the_rotation_holds_the_leaders():
    def climbing(rate, count=12):
        return candles([[100 * (1 + rate) ** day] * 4 for day in range(count)])

    bars = {"slow": climbing(0.01), "fast": climbing(0.03), "falling": climbing(-0.01), "late": climbing(0.05).iloc[5:]}
    result = run(bars, load_strategy("momentum_rotation", lookback=3, top=2, every=5))

    held = result.positions > 0
    assert list(held.columns[held.iloc[4]]) == ["slow", "fast"]
    assert list(held.columns[held.iloc[-1]]) == ["fast", "late"]
    assert result.summary["rejected"] == 0


def test_editing_the_frame_after_a_run_leaves_its_result_alone():
    bars = random_bars(3, 200)
    expected = run(bars.copy(), load_strategy("sma_cross")).summary
    result = run(bars, load_strategy("sma_cross"))

    bars.iloc[100:, :4] *= 2

    assert result.summary == expected


def test_a_finished_run_is_freed_without_the_collector():
    strategy = load_strategy("sma_cross")
    run(BARS, strategy)
    alive = weakref.ref(strategy)
    del strategy
    assert alive() is None


def test_a_timeframe_set_too_late_is_refused():
    class Late(Strategy):
        def on_start(self):
            self.timeframe = "1w"

    with pytest.raises(UserError, match="timeframe must be set on the class"):
        run(BARS, Late())


def test_an_instance_can_be_run_again():
    class Once(Strategy):
        units: int = 1
        done = False

        def __init__(self):
            self.placed = []

        def on_bar(self, bar):
            if not self.done and not self.placed:
                self.done = True
                self.placed.append(self.buy(self.units))

    strategy = Once()
    assert list(run(BARS, strategy).fills["qty"]) == [1]
    assert strategy.done
    strategy.units = 2
    assert list(run(BARS, strategy).fills["qty"]) == [2]


def test_a_dataclass_gets_the_same_checks():
    @dataclass
    class Plain(Strategy):
        go: bool = True

    assert construct(Plain, {"go": False, "timeframe": "1w"}).params == {"go": False, "timeframe": "1w", "warmup": 0}
    for params in ({"go": "False"}, {"og": True}):
        with pytest.raises(UserError, match="go"):
            construct(Plain, params)


def test_a_tuple_of_lines_gives_a_row_per_bar():
    assert list(with_indicator(lambda bars: (bars["low"], bars["high"]))[-1]) == list(BARS[["low", "high"]].iloc[-1])


def test_comparing_a_whole_indicator_with_a_number_raises():
    class Slip(Strategy):
        def on_bar(self, bar):
            return self.indicator(trend) == 1

    with pytest.raises(TypeError, match=r"indicator\[-1\]"):
        run(BARS, Slip())


def test_an_indicator_on_a_late_symbol_alone_is_probed_as_a_first_one_is():
    class Picker(Strategy):
        def on_start(self):
            self.level = self.indicator(lambda bars: bars["high" if len(bars) == 80 else "low"], symbol="E")

        def on_bar(self, bar):
            pass

    with pytest.raises(LookAheadError):
        run({symbol: random_bars(seed) for seed, symbol in enumerate("ABCDE")}, Picker)
