"""What trials are scored on and compared with, and the checks on a winner."""

import json
import os
import random
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

from engine import LookAheadError, Strategy, UserError, VectorStrategy, run, run_sweep, walk_forward
from engine.rl.markets import fair
from engine.sweep import main
from tests.research.helpers import GRID, Cross

FOLDS = {"fit": 150, "test": 100, "workers": 1}
SEARCHES = [partial(run_sweep, workers=1), partial(walk_forward, **FOLDS)]


class Waits(Strategy):
    """Holds from the end of its warm-up, which is known only once it has started."""

    bars: int = 0

    def on_start(self):
        self.warmup = self.bars

    def on_bar(self, bar):
        if not self.position:
            self.target(weight=1)


class Remembers(Strategy):
    closes = []  # noqa: RUF012
    bars: int = 3

    def on_bar(self, bar):
        self.closes.append(bar.close)
        if len(self.closes) == self.bars:
            self.target(weight=1)


@pytest.fixture
def with_index(bars):
    return {"A": bars, "INDEX": fair(400, seed=2)}


@pytest.mark.parametrize("options", [{}, {"method": "optuna", "trials": 4, "batch": 1}])
def test_trials_with_different_warm_ups_are_scored_on_the_same_bars(bars, options):
    result = run_sweep(bars, Waits, {"bars": [0, 120, 40, 250]}, objective="total_return", workers=1, **options)
    scores = result.trials.set_index("bars")["score"]
    expected = run(bars[:320], Waits(), start=bars.index[120]).total_return
    assert list(scores[[0, 40, 120]]) == [expected] * 3
    assert np.isnan(scores[250])  # it would have left the others 70 bars
    assert result.winner.index[0] == bars.index[120]
    assert "1 trial spent more than half" in result.notes[1]


def test_long_warm_ups_compete_when_there_are_no_others(bars):
    result = run_sweep(bars, Waits, {"bars": [250, 200, 5000]}, workers=1)
    assert result.trials["score"].count() == 2
    assert result.winner.index[0] == bars.index[250]


def test_a_longer_warm_up_scores_the_stored_trials_again(bars, tmp_path):
    run_sweep(bars, Waits, {"bars": [0, 10]}, store=tmp_path, workers=1)
    wider, again = (run_sweep(bars, Waits, {"bars": [0, 10, 90]}, store=tmp_path, workers=1) for _ in range(2))
    assert wider.trials.equals(run_sweep(bars, Waits, {"bars": [0, 10, 90]}, workers=1).trials)
    assert (wider.study.reused, again.study.reused, again.verdict.trials) == (0, 3, 3)


@pytest.mark.parametrize("objective", ["sharpe", "beta", "win_rate"])
def test_a_trial_takes_the_keywords_of_a_run(with_index, objective):
    index = with_index["A"].index
    keywords = {"watch": ["INDEX"], "benchmark": "INDEX", "risk_free": 0.5, "end": index[350]}
    result = run_sweep(with_index, Cross, GRID, objective=objective, workers=1, **keywords)
    for row in result.trials.dropna().itertuples():
        alone = run(with_index, Cross(fast=row.fast, slow=row.slow), **keywords | {"end": index[280]})
        assert (row.score, row.sharpe) == (alone.summary[objective], alone.summary["sharpe"])
    assert result.test.summary == run(with_index, Cross(**result.best), start=index[280], **keywords).summary
    assert f"INDEX made {result.winner.summary['benchmark_return']:+.2%}" in " ".join(str(result).split())


def test_against_cash_a_rising_market_is_an_edge():
    bars = fair(1000)
    bars[["open", "high", "low", "close"]] *= np.exp(0.001 * np.arange(1000))[:, None]
    verdicts = [run_sweep(bars, Cross, GRID, benchmark=name, workers=1).verdict for name in ("holding", "cash")]
    assert [verdict.significant for verdict in verdicts] == [False, True]


def test_folds_are_set_beside_the_benchmark(with_index):
    prices = with_index["INDEX"]["close"].rename("Index")
    result = walk_forward(with_index, Cross, GRID, watch="INDEX", benchmark=prices, risk_free=0.5, **FOLDS)
    assert result.folds["benchmark_return"][2] == pytest.approx(prices.iloc[349] / prices.iloc[249] - 1)
    alone = run(with_index["A"], Waits(), start=prices.index[150])
    assert (1 + result.folds["buy_and_hold_return"]).prod() == pytest.approx(1 + alone.total_return)
    excess = result.test.returns[prices.index[250] : prices.index[349]] - (1.5 ** (1 / (365.25 * 24)) - 1)
    assert result.folds["test_sharpe"][2] == pytest.approx(excess.mean() / excess.std() * (365.25 * 24) ** 0.5, 1e-2)
    assert "Test return   Index" in repr(result)


def test_a_config_gives_a_sweep_its_benchmark_and_end(project, bars):
    keys = ("--set", "benchmark=cash", "--set", f"end='{bars.index[300]}'")
    main(project.arguments("out", "--workers", "1", *keys))
    summary = json.loads((project.folder / "out/summary.json").read_text())["mine"]
    assert (summary["benchmark"], summary["bars"]) == ("cash", 75)


@pytest.mark.parametrize("workers", [1, None])
def test_each_trial_starts_clean_and_the_store_still_knows_the_class(bars, tmp_path, workers):
    expected = [run(bars[:320], Remembers(bars=count)).total_return for count in (3, 50)]
    for reused in (0, 2):
        result = run_sweep(bars, Remembers, {"bars": [3, 50]}, store=tmp_path, workers=workers)
        assert (list(result.trials["total_return"]), result.study.reused, result.notes) == (expected, reused, [])
    assert len(result.test.fills) == 1


@pytest.mark.parametrize("search", SEARCHES)
def test_a_winner_must_repeat_its_trial(bars, search):
    class Unseeded(Cross):
        def on_bar(self, bar):
            self.target(weight=random.random())

    with pytest.raises(UserError, match=r"the winner \(fast = \d\) does not repeat its trial"):
        search(bars, Unseeded, {"fast": [2, 3]})


@pytest.mark.parametrize("search", SEARCHES)
def test_a_winner_gets_the_full_look_ahead_check(bars, search):
    class Peeks(Strategy):
        level: float = 0

        def on_start(self):
            self.rate = self.indicator(lambda bars: bars["rate"].interpolate())

        def on_bar(self, bar):
            self.target(1)

    frames = {name: bars.assign(rate=1.0 + np.arange(400) ** 2) for name in "ABCDE"}
    frames["E"].iloc[77, -1] = np.nan
    assert len(run(frames, Peeks()).fills) == 5  # the quick check misses it
    with pytest.raises(LookAheadError, match=r"^look-ahead in"):
        search(frames, Peeks, {"level": [0]})


def test_the_verdict_names_a_column_that_no_check_can_see_into(bars):
    class Follows(VectorStrategy):
        level: float = 0

        def targets(self, bars):
            return bars["pred"] > self.level

    given = bars.assign(pred=bars["close"].pct_change().shift(-1).fillna(0))
    assert "your column 'pred'" in str(run_sweep(given, Follows, {"level": [0, 0.001]}, workers=1).verdict)
    assert "your column 'pred'" in " ".join(str(walk_forward(given, Follows, {"level": [0]}, **FOLDS)).split())


def test_the_page_carries_the_notes_that_the_terminal_prints(bars, tmp_path):
    result = run_sweep(bars, Waits, {"bars": [0, 50]}, test=0, workers=1)
    result.save(tmp_path)
    page, printed = (tmp_path / "sweep.html").read_text(), " ".join(str(result).split())
    assert len(result.notes) >= 3
    assert all(note in page and note in printed for note in result.notes)


def test_a_closed_pipe_costs_a_sweep_no_page(project):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "engine.sweep", project.config, "--out", project.folder / "out"]
    status = subprocess.run(command, stdout=writing, stderr=subprocess.DEVNULL).returncode
    os.close(writing)
    assert status == 141
    assert (project.folder / "out/sweep.html").is_file()
    assert pd.read_csv(project.folder / "out/trials.csv")["error"].count() == 0


def test_a_file_of_the_users_is_refused_before_any_trial_runs(project):
    (project.folder / "trials.csv").write_text("my notes")
    with pytest.raises(UserError, match=r"trials\.csv would be replaced"):
        main(project.arguments("."))
    assert (project.started(), (project.folder / "trials.csv").read_text()) == ([], "my notes")
