import exchange_calendars as xcals
import numpy as np
import pandas as pd
import pytest

from engine import Strategy, Trainer, UserError, as_frames, load_strategy, run, run_sweep, walk_forward
from engine.core.settings import BrokerSettings, broker_settings
from engine.market.tape import Tape
from engine.research.plan import fold_windows
from engine.research.settings import WalkForwardSettings
from engine.research.walk_forward import Shift, trade_in_shifts
from engine.rl.markets import fair, revert
from engine.rl.model_file import load_model
from tests.core.helpers import random_bars
from tests.core.random_runs import RandomOrders
from tests.research.helpers import GRID, Cross

FOLDS = {"fit": 100, "test": 60, "gap": 5, "workers": 1}
MARKET = {"watch": ["WATCHED"], "calendar": "XNYS"}
TINY = Trainer("dqn", steps=640, batch_size=32, hidden=[8], obs_length=2, evaluations=2, keep="best")


class Busy(RandomOrders):
    """Makes every kind of call, by chance but with no memory, so that a new instance does as the last would."""

    def on_bar(self, bar):
        if bar.symbol != "WATCHED":
            random = np.random.default_rng([self.seed, len(self.history), len(bar.symbol)])
            self.act(bar.close, random)
            if random.random() < 0.1:
                self.target(weight=0.2, at="close") if random.random() < 0.5 else self.buy(
                    1, limit=bar.low, good_for="day"
                )


def eventful_market(seed):
    """Daily bars of a stock with dividends and a split, a perpetual, a future that is delisted, and an index."""
    days = xcals.get_calendar("XNYS", start="2020-01-01").sessions[:120]
    frames = {name: random_bars([seed, len(name)], 120).set_axis(days) for name in ("A", "BB", "CCC", "WATCHED")}
    frames["A"] = frames["A"].assign(cash_dividend=np.resize([0, 0, 0, 0, 0, 0, 0.3], 120), split_ratio=0.0)
    frames["A"].iloc[60:, :4] /= 2
    frames["A"].loc[days[60], "split_ratio"] = 2
    frames["BB"] = frames["BB"].assign(funding=0.001)
    frames["CCC"] = frames["CCC"][10:75]
    broker = {"kind": {"BB": "perpetual", "CCC": "future", "A": "spot", "WATCHED": "spot"}, "multiplier": {"CCC": 5}}
    return frames, broker | {"allow_short": True, "leverage": 3, "borrow_rate": 0.5, "cash_rate": 0.1, "cash": 5000}


def test_rolling_and_anchored_windows():
    assert fold_windows(WalkForwardSettings(fit=10, test=4, gap=2), 21, False) == [(0, 0, 10), (4, 4, 14), (8, 8, 18)]
    assert fold_windows(WalkForwardSettings(fit=10, test=5, anchored=True), 20, True) == [(0, 8, 10), (0, 12, 15)]
    with pytest.raises(UserError, match="leave none of the 12 bars"):
        fold_windows(WalkForwardSettings(fit=10, test=4, gap=2), 12, False)


def test_each_fold_takes_the_winner_of_its_fit_part(bars):
    result = walk_forward(bars, Cross, GRID, **FOLDS)
    assert list(result.folds["test_start"]) == list(bars.index[105::60])
    assert result.test.equity.index.equals(bars.index[105:])
    assert (1 + result.folds["test_return"]).prod() == pytest.approx(1 + result.test.total_return)
    for number, fold in result.folds.iterrows():
        fitted = run(bars[: fold.fit_end], Cross(fast=fold.fast, slow=fold.slow), start=fold.fit_start)
        assert fitted.summary["sharpe"] == fold.fit_score == result.trials.loc[number, "score"].max()


@pytest.mark.parametrize("options", [{}, {"anchored": True}, {"method": "optuna", "trials": 5}, {"carry": False}])
def test_changing_later_bars_changes_no_earlier_fold(bars, options):
    changed = pd.concat([bars[:225], fair(450, seed=9)[225:]])
    one, other = (walk_forward(some, Cross, GRID, **FOLDS, **options) for some in (bars, changed))
    assert one.folds[:2].equals(other.folds[:2])
    assert one.trials.loc[:3].equals(other.trials.loc[:3])  # the third fold's fit part ends before the change
    assert one.test.equity[:120].equals(other.test.equity[:120])
    assert not one.folds[:4].equals(other.folds[:4])


@pytest.mark.parametrize("seed", range(4))
def test_seams_leave_no_trace_when_the_strategy_stays_the_same(seed):
    frames, broker = eventful_market(seed)
    broker["market_fill"] = ["next_open", "close"][seed % 2]
    shifts = [Shift(Busy(seed=seed, warmup=8), end) for end in range(10, 121, 5)]
    tape = Tape.of(as_frames(frames), **MARKET)
    joined = trade_in_shifts("Busy", shifts, tape, broker_settings(broker), 5, carry=True)
    whole = run(frames, Busy(seed=seed, warmup=8), start=frames["A"].index[5], **MARKET, **broker)
    assert len(whole.fills) > 50
    assert all(whole.summary[name] for name in ("funding", "dividends", "interest_earned"))
    for table in ("fills", "orders", "trades", "round_trips"):
        pd.testing.assert_frame_equal(getattr(joined, table), getattr(whole, table))
    pd.testing.assert_series_equal(joined.equity, whole.equity, rtol=1e-12)


@pytest.mark.parametrize("workers", [1, 2])
def test_trials_meet_the_instruments_events_and_calendar_that_a_backtest_does(workers):
    frames, broker = eventful_market(0)
    options, days = MARKET | broker, frames["A"].index
    swept = run_sweep(frames, Busy, {"seed": [1, 2]}, workers=workers, **options)
    alone = [run(frames, Busy(seed=seed), end=days[96], **options) for seed in (1, 2)]
    assert list(swept.trials["total_return"]) == [result.total_return for result in alone]
    assert swept.winner.tape.delistings.keys() == {"CCC"}
    assert swept.test.summary == run(frames, Busy(**swept.best), start=days[96], **options).summary
    walked = walk_forward(frames, Busy, {"seed": [1]}, fit=40, test=20, workers=workers, **options)
    assert walked.test.equity.equals(run(frames, Busy(seed=1), start=days[40], **options).equity)


@pytest.mark.parametrize("market_fill", ["next_open", "close"])
@pytest.mark.parametrize("carry", [True, False])
def test_every_change_of_position_is_a_fill_that_pays_its_fee(bars, carry, market_fill):
    account = walk_forward(bars, Cross, GRID, **FOLDS | {"test": 20}, carry=carry, market_fill=market_fill).test
    fills = account.fills.set_index("time")
    signed = fills["qty"].where(fills["side"] == "buy", -fills["qty"])
    moves = pd.DataFrame({"units": signed, "cash": -signed * fills["price"] - fills["fee"]})
    held = moves.groupby("time").sum().reindex(account.index, fill_value=0).cumsum()
    np.testing.assert_allclose(account.equity, 100_000 + held["cash"] + held["units"] * bars["close"][105:])
    np.testing.assert_allclose(fills["fee"], 0.0005 * fills["qty"] * fills["price"])
    np.testing.assert_array_equal(fills["price"], bars.loc[fills.index, market_fill.removeprefix("next_")])
    assert ("end of fold" in set(fills["tag"])) is not carry


def test_a_fold_without_a_winner_stays_out(bars):
    result = walk_forward(bars, Cross, {"slow": [150]}, **FOLDS)
    assert np.isnan(result.folds["slow"][1])
    assert result.folds["test_return"][1] == 0
    assert "the account stayed out" in repr(result)


def test_a_wiped_out_account_stays_out(bars):
    class Reckless(Strategy):
        def on_bar(self, bar):
            self.target(weight=9)

    crash = bars.copy()
    crash.iloc[50:, :4] *= 0.5
    shifts = [Shift(Reckless(), end) for end in (40, 80, 120)]
    joined = trade_in_shifts("", shifts, Tape.of({"A": crash}), BrokerSettings(leverage=10), 0, carry=True)
    assert joined.summary["wiped_out"] == crash.index[50].isoformat()
    assert joined.fills["time"].max() == crash.index[50]


def test_each_fold_retrains_on_its_own_bars_only(tmp_path):
    bars = revert(700)
    changed = pd.concat([bars[:500], revert(700, seed=5)[500:]])
    one, other = (walk_forward(some, TINY, fit=300, test=200, gap=3, workers=1) for some in (bars, changed))
    assert [fold.study.model for fold in one.parts] == [fold.study.model for fold in other.parts]
    one.save(tmp_path, report=False)
    card = load_model(tmp_path / "fold-2.safetensors").card
    assert (card.trained_on.first, card.selected_on.last) == (bars.index[200], bars.index[499])


def test_a_trainers_trials_are_scored_on_bars_that_training_never_read(tmp_path):
    bars = revert(1000)
    result = run_sweep(bars, TINY, {"lr": [0.001, 0.01], "seed": [1]}, validation=0.2, store=tmp_path, workers=1)
    result.save(tmp_path, report=False)
    model = tmp_path / "model.safetensors"
    card = load_model(model).card
    assert (card.settings["lr"], card.seed) == (result.best["lr"], 1)
    assert card.selected_on.last < result.winner.index[0] == bars.index[600]
    assert run(bars, load_strategy("dqn_market", model=model), start=bars.index[800]).equity.equals(result.test.equity)
    with pytest.raises(UserError, match=r"set split\.validation"):
        run_sweep(bars, TINY, {"lr": [0.001]}, validation=0)
