import numpy as np
import pandas as pd
import pytest

from engine import Strategy, Trainer, UserError, load_strategy, run, run_sweep, walk_forward
from engine.core.settings import BrokerSettings
from engine.market.tape import Tape
from engine.research.joining import Shift, trade_in_shifts
from engine.research.plan import fold_windows
from engine.research.settings import WalkForwardSettings
from engine.rl.markets import fair, revert
from engine.rl.model_file import load_model
from tests.research.helpers import GRID, Cross

FOLDS = {"fit": 100, "test": 60, "gap": 5, "workers": 1}
TINY = Trainer("dqn", steps=640, batch_size=32, hidden=[8], obs_length=2, evaluations=2)


class Busy(Strategy):
    """Keeps no state, and has resting, expiring, trailing and protective orders open at most times."""

    def on_bar(self, bar):
        turn = len(self.history) % 7
        if turn == 0:
            self.buy(300, limit=bar.close * 0.998, good_for=9, stop_loss=bar.close * 0.98, take_profit=bar.close * 1.02)
        elif turn == 3:
            self.sell(200, trail=0.01, tag="short")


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


@pytest.mark.parametrize("market_fill", ["next_open", "close"])
def test_seams_leave_no_trace_when_the_strategy_stays_the_same(bars, market_fill):
    both = {"A": bars, "B": fair(400, seed=2)[30:]}
    broker = {"allow_short": True, "leverage": 3, "borrow_rate": 0.5, "market_fill": market_fill}
    shifts = [Shift(Busy(), end) for end in range(20, 401, 10)]
    joined = trade_in_shifts("Busy", shifts, Tape.of(both), BrokerSettings(**broker), 5, carry=True)
    whole = run(both, Busy(), start=bars.index[5], **broker)
    assert len(whole.fills) > 100
    for table in ("fills", "orders", "trades"):
        pd.testing.assert_frame_equal(getattr(joined, table), getattr(whole, table))
    assert joined.equity.equals(whole.equity)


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
