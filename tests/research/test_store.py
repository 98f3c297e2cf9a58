import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.sweep_calibration import Swing
from engine import UserError, load_bars, read_trials, run_sweep
from engine.analysis.overfitting import deflated_sharpe, moments
from engine.plugins import SHIPPED
from engine.research.store import STORE_FILE, open_store
from engine.sweep import main
from engine.workers.fingerprint import digest
from tests.research.helpers import GRID, HANGS, HELPER, Cross, wait_until

RELEASED = Path(__file__).parent / "released"  # a sweep of sma_cross on the sample bars


def test_a_killed_sweep_resumes_and_leaves_no_worker_behind(project):
    sweep = project.start("killed", "--workers", "2", *HANGS)
    project.hung_process()
    with closing(sqlite3.connect(project.folder / "killed" / STORE_FILE)) as database:
        wait_until(lambda: database.execute("SELECT count(*) FROM trials").fetchone()[0] >= 4)
    sweep.kill()
    sweep.communicate(timeout=60)  # returns once the workers, which share its output, have ended too
    assert not (project.folder / "killed/sweep.json").exists()
    project.log.unlink()
    main(project.arguments("killed", "--workers", "1", *HANGS))
    assert 1 <= len(project.started()) - 2 <= 4  # the winner runs twice more
    main(project.arguments("whole", "--workers", "1"))
    assert project.results("killed") == project.results("whole")


def test_the_deflated_sharpe_ratio_counts_every_trial_in_the_store(bars, tmp_path):
    first = run_sweep(bars, Cross, {"fast": [2, 3, 4]}, store=tmp_path, workers=1)
    second = run_sweep(bars, Cross, {"fast": [4, 5]}, store=tmp_path, workers=1)
    sharpes = np.array([*first.trials["sharpe"], second.trials["sharpe"][2]]) / second.winner.tape.periods_per_year**0.5
    assert (len(second.trials), second.verdict.trials) == (2, 4)
    expected = deflated_sharpe(moments(second.winner.excess_returns), 4, sharpes.var(ddof=1))
    assert second.verdict.deflated_sharpe == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda bars: {"bars": bars.assign(volume=5.0)}, "data"),
        (lambda bars: {"taker_fee": 0.001}, "broker settings"),
        (lambda bars: {"test": 0.3}, "split"),
        (lambda bars: {"objective": "total_return"}, "objective"),
        (lambda bars: {"strategy": Cross(warmup=50)}, "fixed parameters"),
        (lambda bars: {"strategy": type("Cross", (Cross,), {"sizing": "units"})}, "strategy source"),
    ],
)
def test_a_store_refuses_other_trials(bars, tmp_path, change, named):
    options = {"bars": bars, "strategy": Cross, "params": {"fast": [2]}, "store": tmp_path, "workers": 1}
    run_sweep(**options)
    with pytest.raises(UserError, match=f"with other {named}"):
        run_sweep(**options | change(bars))
    assert run_sweep(**options).study.reused == 1


@pytest.mark.parametrize(
    ("file", "text", "named"),
    [("strategies/averages.py", HELPER.replace("mean", "max"), "strategy source"), ("size.txt", "1", "fixed param")],
)
def test_a_store_notices_an_edited_helper_or_input_file(project, file, text, named):
    main(project.arguments("out", "--workers", "1"))
    (project.folder / file).write_text(text)
    with pytest.raises(UserError, match=named):
        main(project.arguments("out", "--workers", "1"))


def test_code_without_a_file_is_told_apart_by_what_it_does():
    def cell(source):
        scope = {"__name__": "__main__", "Swing": Swing}
        exec(source, scope)
        return digest(scope["Mine"])

    source = "K = {'a': 1}\ndef f(x): return x * K['a']\nclass Mine(Swing):\n  def on_stop(self): return f(2)"
    assert cell(source) == cell(f"# moved down\nunrelated = 3\n{source}")
    edits = [("1", "2"), ("*", "+"), ("f(2)", "f(3)"), ("on_stop", "on_start")]
    assert len({cell(source), *(cell(source.replace(*edit)) for edit in edits)}) == 5


def test_failed_trials_run_again_on_request(bars, tmp_path, monkeypatch):
    class Moody(Cross):
        def on_start(self):
            import os

            assert str(self.fast) not in os.environ["BROKEN"]

    def failures(broken, **options):
        monkeypatch.setenv("BROKEN", broken)
        return len(run_sweep(bars, Moody, {"fast": [2, 3]}, store=tmp_path, workers=1, **options).study.errors())

    with pytest.raises(UserError, match="every trial failed"):
        failures("23")
    assert [failures("2"), failures(""), failures("", retry_failed=True)] == [1, 1, 0]


def test_a_newer_a_foreign_and_a_busy_store_are_refused(bars, tmp_path):
    def refused(message):
        with pytest.raises(UserError, match=message):
            run_sweep(bars, Cross, GRID, store=tmp_path)

    with open_store(tmp_path, {}):
        refused("another sweep is running")
    with closing(sqlite3.connect(tmp_path / STORE_FILE)) as database:
        database.execute("PRAGMA user_version = 99")
    refused("format 99, from a newer")
    (tmp_path / STORE_FILE).write_text("notes of mine, " * 20)
    refused("cannot use it as a sweep's store")
    assert (tmp_path / STORE_FILE).read_text() == "notes of mine, " * 20


def test_a_store_from_version_0_1_opens_whole_and_its_scores_are_never_reused(tmp_path):
    shutil.copy(RELEASED / STORE_FILE, tmp_path)
    expected = pd.read_csv(RELEASED / "trials.csv").drop(columns=["trial", "error"])

    def released_trials():
        trials = read_trials(tmp_path).head(6).sort_values(["fast", "slow"], ignore_index=True)
        assert set(trials["version"]) == {"0.1.0"}
        return trials[expected.columns]

    pd.testing.assert_frame_equal(released_trials(), expected)
    assert (tmp_path / STORE_FILE).read_bytes() == (RELEASED / STORE_FILE).read_bytes()

    bars, grid = load_bars(SHIPPED / "configs/data/sp500.csv"), {"fast": [5, 7], "slow": [20]}
    options = {"blocks": 4, "taker_fee": 0.002, "workers": 1}
    result = run_sweep(bars, "sma_cross", grid, store=tmp_path, **options)
    fresh = run_sweep(bars, "sma_cross", grid, **options)
    assert result.trials.equals(fresh.trials)
    assert (result.study.reused, result.verdict.trials, result.verdict.pbo) == (0, 7, fresh.verdict.pbo)
    assert "6 trials that another version of Candlebus scored" in result.notes[0]
    assert run_sweep(bars, "sma_cross", grid, store=tmp_path, **options).study.reused == 2
    pd.testing.assert_frame_equal(released_trials(), expected)
    assert len(read_trials(tmp_path)) == 8


def test_each_later_version_sets_the_last_ones_trials_aside(bars, tmp_path, monkeypatch):
    for version in ("7", "8", "9"):
        monkeypatch.setattr("engine.__version__", version)
        assert run_sweep(bars, Cross, {"fast": [2]}, store=tmp_path, workers=1).study.reused == 0
    assert list(read_trials(tmp_path)["version"]) == ["7", "8", "9"]
