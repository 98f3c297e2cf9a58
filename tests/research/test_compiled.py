"""Compiled strategies in sweeps and walk-forward tests."""

import pandas as pd
import pytest

from engine import Strategy, UserError, run_sweep, walk_forward
from engine.workers import executor

GRID = {"width": [0.002, 0.01], "every": [3, 7]}


class Bracket(Strategy):
    compiled = True
    width: float = 0.01
    every: int = 3

    def on_start(self):
        self.mean = self.indicator(lambda bars: bars["close"].rolling(self.every).mean())
        self.spins = 0.0

    def on_bar(self, bar):
        while self.every == 99 and self.spins >= 0:
            self.spins += bar.close
        if not self.position and bar.close > self.mean[-1]:
            self.buy(1, stop_loss_frac=self.width, take_profit_frac=self.width)


def test_a_compiled_strategy_sweeps_and_walks_forward_as_its_python_self_does(bars):
    compiled, python = (run_sweep(bars, Bracket(compiled=flag), GRID, workers=1) for flag in (True, False))
    assert compiled.trials["fills"].min() > 10
    assert compiled.trials.equals(python.trials)
    compiled, python = (
        walk_forward(bars, Bracket(compiled=flag), GRID, fit=100, test=40, workers=1) for flag in (True, False)
    )
    assert len(compiled.folds.drop_duplicates(list(GRID))) > 1  # so the account changed hands
    pd.testing.assert_frame_equal(compiled.test.orders, python.test.orders)
    assert compiled.test.equity.equals(python.test.equity)


def test_a_compiled_strategy_that_hangs_is_stopped(bars, monkeypatch):
    monkeypatch.setattr(executor, "HANG_SECONDS", 0.5)
    monkeypatch.setattr(executor, "_HANG_FACTOR", 0)
    errors = run_sweep(bars, Bracket, {"every": [99, 3]}).trials["error"]
    assert [error[:18] for error in errors] == ["stopped: it hung f", ""]


def test_code_that_cannot_be_compiled_ends_the_sweep_at_its_first_trial(bars):
    class Opens(Bracket):
        def on_bar(self, bar):
            pd.Timestamp(0)

    with pytest.raises(UserError, match=r"^Opens cannot be compiled: .*test_compiled.py, line"):
        run_sweep(bars, Opens, GRID)
