"""Trials and folds as DataFrames."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from engine.analysis import metrics
from engine.research.study import Study
from engine.research.trial import FIGURES
from engine.result import Result

if TYPE_CHECKING:
    from engine.research.forward import Fold


def trials_table(study: Study) -> pd.DataFrame:
    outcomes = [study.stored[key] for key in study.points]
    figures: dict[str, Any] = {
        name: np.array([getattr(one, name) for one in outcomes], float) for name in ("score", *FIGURES)
    }
    figures["fills"] = pd.array(figures["fills"], "Int64")
    figures["error"] = pd.array([one.error or "" for one in outcomes], "str")
    table = pd.DataFrame(_param_columns([study.params(key) for key in study.points], figures) | figures)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="trial"))


def folds_table(folds: Sequence[Fold], account: Result) -> pd.DataFrame:
    times = account.tape.index
    dates = {
        "fit_start": times[[fold.study.window.first for fold in folds]],
        "fit_end": times[[fold.study.window.end - 1 for fold in folds]],
        "test_start": times[[fold.first for fold in folds]],
        "test_end": times[[fold.end - 1 for fold in folds]],
    }
    own, held = (_split(result, folds) for result in (account, account.holding))
    per_year = account.periods_per_year
    figures = {
        "fit_score": [fold.key and fold.study.stored[fold.key].score for fold in folds],
        "test_sharpe": [metrics.sharpe(metrics.simple_returns(part), per_year) for part in own],
        "test_return": [part[-1] / part[0] - 1 if part[0] > 0 else None for part in own],
        "buy_and_hold_return": [part[-1] / part[0] - 1 for part in held],
        "equity": [part[-1] for part in own],
    }
    numbers = {name: np.array(values, float) for name, values in figures.items()}
    chosen = _param_columns([fold.best or {} for fold in folds], dates | numbers)
    return pd.DataFrame(dates | chosen | numbers, pd.RangeIndex(1, len(folds) + 1, name="fold"))


def plain(value: Any) -> str | int | float | bool | None:
    """A parameter's value as a cell, a label or JSON can hold it."""
    if isinstance(value, str | int | float | None):
        return value
    return str(value) if isinstance(value, Path) else str(getattr(value, "__name__", value))


def _param_columns(rows: list[dict[str, Any]], taken: dict[str, Any]) -> dict[str, Any]:
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {}
    for name in names:
        values = [plain(row.get(name)) for row in rows]
        kinds = {type(value) for value in values if value is not None}
        if len(kinds) > 1 and kinds != {int, float}:
            values = [str(value) for value in values]
        columns[f"param_{name}" if name in (*taken, "trial", "fold") else name] = values
    return columns


def _split(result: Result, folds: Sequence[Fold]) -> list[metrics.Curve]:
    """The equity through each fold's test part, from the close before it."""
    equity, first = np.concatenate([[result.starting_equity], result.equity_curve]), result.ledger.first_step
    return [equity[fold.first - first : fold.end - first + 1] for fold in folds]
