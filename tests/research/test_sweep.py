import json
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.sweep_calibration import Swing
from engine import LookAheadError, Strategy, UserError, VectorStrategy, run, run_sweep
from engine.plugins import SHIPPED
from engine.research.trial import FIGURES
from engine.rl.markets import fair
from engine.sweep import main
from tests.research.helpers import GRID, Cross


class Shifted(VectorStrategy):
    shift: int = 1

    def targets(self, bars):
        return bars["close"].shift(self.shift) > bars["close"]


class Fragile(Cross):
    def on_start(self):
        if self.fast == 5:
            sys.exit("gone") if self.slow == 10 else 1 / 0


class Labelled(Cross):
    label: str = ""


@pytest.mark.parametrize("objective", ["sharpe", "total_return", "sortino"])
def test_each_trial_is_the_backtest_of_the_bars_before_the_test_part(bars, objective):
    result = run_sweep(bars, Cross, GRID, constraints="fast < slow", objective=objective, taker_fee=0.001, workers=1)
    assert len(result.trials) == 8
    for row in result.trials.itertuples():
        summary = run(bars[:320], Cross(fast=row.fast, slow=row.slow), taker_fee=0.001).summary
        assert [getattr(row, name) for name in ("score", *FIGURES)] == [summary[name] for name in (objective, *FIGURES)]
    assert result.best == result.trials.loc[result.trials["score"].idxmax(), ["fast", "slow"]].to_dict()
    assert result.test.summary == run(bars, Cross(**result.best), start=bars.index[320], taker_fee=0.001).summary


def test_the_test_bars_change_nothing_but_the_test(bars):
    changed = pd.concat([bars[:320], fair(400, seed=9)[320:]])
    one, other = (run_sweep(some, Cross, GRID, workers=1) for some in (bars, changed))
    assert one.trials.equals(other.trials)
    assert one.verdict == other.verdict
    assert one.test.final_equity != other.test.final_equity


def test_an_instance_fixes_the_other_parameters_and_constraints_see_them(bars):
    result = run_sweep(bars, Cross(slow=8), {"fast": [2, 5, 10]}, constraints="fast < slow", minimize=True, workers=1)
    assert list(result.trials["fast"]) == [2, 5]
    assert result.winner.params["slow"] == 8
    assert result.winner.summary["sharpe"] == result.trials["sharpe"].min()


def test_several_symbols_and_a_constructor_of_its_own(bars):
    class Holder(Strategy):
        def __init__(self, weight: float = 0.1):
            self.weight = weight

        def on_bar(self, bar):
            self.target(weight=self.weight)

    both = {"A": bars, "B": fair(400, seed=2)[100:]}
    result = run_sweep(both, Holder, {"weight": [0.2, 0.4]}, test=0, workers=1)
    assert list(result.trials["total_return"]) == [run(both, Holder(weight)).total_return for weight in (0.2, 0.4)]


def test_failing_trials_are_recorded_and_counted(bars):
    result = run_sweep(bars, Fragile, GRID, workers=1)
    errors = result.trials.set_index(["fast", "slow"])["error"]
    assert errors[5, 10].startswith("SystemExit: gone")
    assert errors[5, 20].startswith("ZeroDivisionError: division by zero (test_sweep.py, line")
    assert (errors != "").sum() == 3
    assert result.verdict.trials == 9
    assert "3 trials failed" in repr(result)


def test_a_wiped_out_trial_cannot_win(bars):
    class Geared(Strategy):
        weight: float = 1

        def on_bar(self, bar):
            self.target(weight=self.weight)

    boom = bars.copy()
    boom.iloc[:, :4] *= np.exp(0.005 * np.arange(400) - 0.15 * (np.arange(400) >= 300))[:, None]
    result = run_sweep(boom, Geared, {"weight": [9, -0.1]}, leverage=10, allow_short=True, workers=1)
    assert result.trials["sharpe"].idxmax() == 1
    assert result.best == {"weight": -0.1}


def test_look_ahead_is_caught_in_every_trial(bars):
    result = run_sweep(bars, Shifted, {"shift": [1, 2, 3, -1, 4, -2]}, workers=1)
    assert list(result.trials["error"].str.contains("look-ahead")) == [False, False, False, True, False, True]
    with pytest.raises(LookAheadError):
        run_sweep(bars, Shifted, {"shift": [-1, -2]}, workers=1)


def test_memory_does_not_grow_with_trials_times_bars():
    long = fair(50_000)

    def peak(trials):
        tracemalloc.start()
        run_sweep(long, Swing(size=0.03), {"bars": range(10, 10 + trials)}, blocks=4, workers=1)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(3)  # compiles
    assert peak(33) - peak(3) < 30 * 50_000 / 4  # a quarter of a byte for each further bar


def test_saved_files_keep_text_as_text(bars, tmp_path):
    label = "=1+1</script><b id=x>\x1b[31m"
    result = run_sweep(bars, Labelled, {"fast": [2, 5], "label": [label]}, workers=1)
    result.save(tmp_path)
    assert json.loads((tmp_path / "sweep.json").read_text())["best"]["label"] == label
    assert set(pd.read_csv(tmp_path / "trials.csv")["label"]) == {f"'{label}"}
    assert all("<b id=x>" not in (tmp_path / page).read_text() for page in ("sweep.html", "report.html"))
    assert "\x1b" not in repr(result)


def test_the_heat_map_shows_each_cells_best(bars):
    result = run_sweep(bars, Swing, {"size": [0.0, 0.004], "bars": [1, 2, 3], "sign": [-1, 1]}, workers=1)
    expected = result.trials.pivot_table("score", "size", "bars", "max")
    assert [list(row) for row in result.plot("bars", "size").data[0].z] == expected.to_numpy().tolist()
    scattered = run_sweep(bars, Swing, {"size": {"low": 0, "high": 0.01}}, method="random", trials=30, workers=1)
    (cells,) = scattered.plot().data[0].z
    assert (len(cells), max(filter(None, cells))) == (12, scattered.trials["score"].max())


@pytest.mark.parametrize(("config", "page"), [("sweep", "sweep.html"), ("walk_forward", "report.html")])
def test_the_shipped_configs_run_and_the_same_command_resumes(config, page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = [str(SHIPPED / f"configs/{config}.toml"), "--workers", "1", "--set", "sweep.params.fast=[5]"]
    main(arguments)
    printed = " ".join(capsys.readouterr().out.split())
    assert "came from the store" not in printed
    assert "ran in this process" not in printed
    (folder,) = Path("runs").iterdir()
    assert (folder / page).is_file()
    main([*arguments, "--no-report"])
    assert "came from the store" in " ".join(capsys.readouterr().out.split())
    assert not (folder / page).exists()


def test_a_config_without_a_sweep_is_told_what_to_add(tmp_path):
    config = str(SHIPPED / "configs/sp500.toml")
    with pytest.raises(UserError, match=r"add a \[sweep\] table with") as caught:
        main([config, "--workers", "1"])
    lines = str(caught.value).partition("table with ")[2].split(" and ")
    main([config, "--workers", "1", "--out", str(tmp_path), "--no-report", *(f"--set=sweep.{line}" for line in lines)])
    assert json.loads((tmp_path / "sweep.json").read_text())["trials"] == 9


def test_the_winner_is_set_beside_holding_and_beside_luck(bars):
    result = run_sweep(bars, Cross, GRID, workers=1)
    alone, printed = run(bars[:320], Cross(**result.best)).summary, " ".join(str(result).split())
    assert f"it made {alone['total_return']:+.2%}, and holding made {alone['buy_and_hold_return']:+.2%}" in printed
    assert f"measured at {alone['sharpe']:.2f}, is above the {result.verdict.luck_sharpe:.2f}" in printed
