import sys

import numpy as np
import pytest

from benchmarks.sweep_calibration import Swing
from engine import UserError, run_sweep
from engine.research.constraints import parse_constraint
from engine.research.space import make_axis
from tests.research.helpers import GRID, Cross

VALUES = {"fast": 5, "slow": 20, "kind": "ema", "short": False}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("fast < slow", True),
        (" 1 < fast <= 4", False),
        ("slow >= 4 * fast and not short", True),
        ("kind in ('sma', 'wma') or slow % fast != 0", False),
        ("abs(fast - slow) == max(3, 15) and short == false", True),
        ("-fast ** 2 < -24", True),
        ("slow / (fast - 5) > 1", False),
        ("9 ** 9 ** 9 ** 9 > 1", False),
    ],
)
def test_constraints(text, expected):
    assert parse_constraint(text, VALUES)(VALUES) is expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("print('ran') == None", "not allowed"),
        ("fast.__class__ == 1", "not allowed"),
        ("[x for x in (1,)] == 1", "not allowed"),
        ("kind * 99999999999 == kind", "cannot be worked out"),
        ("'%999999999999d' % 1 == kind", "cannot be worked out"),
        ("fsat < slow", "did you mean 'fast'"),
        ("fast = 5", "not a condition"),
        ("fast + 1", "must compare"),
        ("kind < 1", "cannot be worked out"),
        ("-" * 600 + "1", "longer than"),
    ],
)
def test_bad_constraints(text, message):
    with pytest.raises(UserError, match=message):
        parse_constraint(text, VALUES)(VALUES)


@pytest.mark.parametrize(
    ("given", "hint", "expected"),
    [
        ({"low": 0.1, "high": 0.3, "step": 0.1}, float, [0.1, 0.2, 0.3]),
        ({"low": 2, "high": 4}, int, [2, 3, 4]),
        ({"low": 2.0, "high": 7.0, "step": 2}, int | None, [2, 4, 6]),
        ({"low": 1e-4, "high": 1e-2, "count": 3, "log": True}, float, [1e-4, 1e-3, 1e-2]),
        ({"low": 1, "high": 2, "count": 5}, int, [1, 2]),
        (np.arange(2), int, [0, 1]),
        ("ema", str, ["ema"]),
    ],
)
def test_axes(given, hint, expected):
    values = list(make_axis("x", given, hint).values)
    assert (values, list(map(type, values))) == (expected, list(map(type, expected)))


def test_whole_bounds_do_not_make_a_float_parameter_whole():
    assert make_axis("x", {"low": 0, "high": 1}, float).at(0.25) == 0.25


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"fsat": [1]}, {}, "did you mean 'fast'"),
        ({"fast": [2.5]}, {}, "fast = 2.5: expected int"),
        ({"fast": []}, {}, "has no values"),
        ({"fast": {"low": 5, "high": 2}}, {}, "in that order"),
        ({"fast": {"low": 1, "hihg": 2}}, {}, "did you mean 'high'"),
        ({"fast": {"low": 1, "high": 5, "step": 0.5}}, {}, "whole number"),
        ({"fast": {"low": 1, "high": 5, "log": True}}, {}, "needs its step or count"),
        ({"fast": range(10**12), "slow": range(10**12)}, {}, "at most 200,000"),
        ({"fast": {"low": 1, "high": 1e30}}, {}, "must stay within"),
        (GRID, {"constraints": "fast > 99"}, "no combination"),
        (GRID, {"constraints": "fast > 99", "method": "random"}, "no combination"),
        (GRID, {"objective": "sortnio"}, "did you mean 'sortino'"),
        (GRID, {"trials": 5}, 'method = "random"'),
        (GRID, {"wokers": 2}, "did you mean 'workers'"),
        (GRID, {"workers": 0}, "1 or more"),
        (GRID, {"test": 0.999}, "at least 3 bars"),
        ({"slow": [1000]}, {}, "no trial has a sharpe"),
    ],
)
def test_mistakes(bars, params, options, message):
    with pytest.raises(UserError, match=message):
        run_sweep(bars, Cross, params, **options)


def test_random_search_is_seeded_never_repeats_and_grows_at_its_end(bars):
    def tried(**options):
        space = {"fast": range(2, 8), "slow": range(5, 9)}
        table = run_sweep(bars, Cross, space, constraints="fast < slow", method="random", workers=1, **options).trials
        return list(zip(table["fast"], table["slow"], strict=True))

    everything = tried(trials=99)
    assert sorted(everything) == [(fast, slow) for fast in range(2, 8) for slow in range(5, 9) if fast < slow]
    assert tried(trials=np.int64(5)) == everything[:5] != tried(trials=5, seed=1)


def test_optuna_closes_in_keeps_constraints_and_resumes(bars, tmp_path):
    def closeness(result):
        return -abs(result.params["size"] - 0.003)

    def search(trials, **options):
        space = {"size": {"low": 0, "high": 0.01}, "bars": [1, 2, 3]}
        options |= {"method": "optuna", "batch": 4, "objective": closeness, "constraints": "bars != 2", "workers": 1}
        return run_sweep(bars, Swing, space, trials=trials, **options)

    whole = search(40).trials
    assert len(whole.drop_duplicates(["size", "bars"])) == 40
    assert 2 not in set(whole["bars"])
    assert whole["score"].tail(20).median() > whole["score"].head(8).median() / 2
    search(18, store=tmp_path)
    resumed = search(40, store=tmp_path)
    assert resumed.trials.equals(whole)
    assert resumed.study.reused == 18


def test_optuna_ends_with_a_small_space(bars):
    assert len(run_sweep(bars, Cross, GRID, constraints="fast < slow", method="optuna", workers=1).trials) == 8


@pytest.mark.parametrize(
    ("library", "options", "extra"),
    [
        ("optuna", {"method": "optuna"}, "optuna"),
        ("distributed", {"scheduler": "tcp://127.0.0.1:1"}, "dask"),
    ],
)
def test_a_missing_extra_is_named(bars, monkeypatch, library, options, extra):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, "engine.workers.cluster", raising=False)
    with pytest.raises(UserError, match=rf'pip install "candlebus\[{extra}\]"'):
        run_sweep(bars, Cross, GRID, **options)
