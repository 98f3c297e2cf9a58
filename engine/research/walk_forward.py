"""Walk-forward: each fold is tuned on earlier bars only, and one account trades all the folds' test parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from engine.analysis import metrics
from engine.analysis.settings import HOLDING
from engine.config import Split
from engine.outputs import ResultFolder
from engine.report.files import write_csv, write_tables
from engine.report.text import comparison_text
from engine.research import text
from engine.research.joining import Shift, trade_in_shifts
from engine.research.plan import Bars, Constraint, Execution, SweepPlan, execution_of_keywords, plan_of_keywords
from engine.research.settings import WalkForwardSettings
from engine.research.space import as_builtin, value_text
from engine.research.study import Study, param_columns, run_studies
from engine.research.trial import Objective
from engine.research.tunables import Swept
from engine.result import Result
from engine.schema import convert
from engine.terminal import counted, figure, table, wrapped

_PRINTED_FOLDS = 30


def walk_forward(
    bars: Bars,
    strategy: Swept,
    params: Mapping[str, Any] | None = None,
    *,
    fit: int,
    test: int,
    gap: int = 0,
    anchored: bool = False,
    carry: bool = True,
    constraints: Constraint | Sequence[Constraint] = (),
    objective: Objective = "sharpe",
    **options: Any,
) -> "WalkForwardResult":
    """Tune on `fit` bars, skip `gap`, trade the next `test`, and move on. `options` are those of `run_sweep`."""
    given = {"fit": fit, "test": test, "gap": gap, "anchored": anchored, "carry": carry}
    folds = convert({key: as_builtin(value) for key, value in given.items()}, WalkForwardSettings)
    settings = {"params": params or {}, "walk_forward": folds}
    plan = plan_of_keywords(bars, strategy, settings, Split(), objective, constraints, options)
    return walk(plan, folds, execution_of_keywords(options))


@dataclass(frozen=True)
class Fold:
    study: Study
    first: int  # the steps of its test part
    end: int

    @property
    def key(self) -> str | None:
        """Of its winner. None if no trial has a score."""
        return next(iter(self.study.ranking), None)

    @property
    def best(self) -> dict[str, Any] | None:
        return None if self.key is None else self.study.params(self.key)


def walk(plan: SweepPlan, settings: WalkForwardSettings, execution: Execution) -> "WalkForwardResult":
    folds = []
    for study in run_studies(plan, execution):
        first = study.window.end + settings.gap
        folds.append(Fold(study, first, min(first + settings.test, len(plan.tape))))
    if all(len(fold.study.errors()) == len(fold.study.points) for fold in folds):
        folds[0].study.check_ran()

    shifts = []
    # A winner that wins again trades on, with its state and its orders.
    for _, group in groupby(folds, lambda fold: (fold.key, fold.study.model)):
        same = list(group)
        if (best := same[0].best) is not None:
            same[0].study.replay_winner()
        shifts.append(Shift(None if best is None else plan.tunable.build(best, same[0].study.model), same[-1].end))
    result = trade_in_shifts(plan.tunable.name, shifts, plan.tape, plan.broker, folds[0].first, settings.carry)
    result.run = plan.run
    result.params = plan.tunable.fixed | {
        axis.name: [fold.best and fold.best[axis.name] for fold in folds] for axis in plan.axes
    }
    result.notes.append(f"A walk-forward test: each of {len(folds):,} folds was tuned on earlier bars only.")
    if idle := sum(fold.key is None for fold in folds):
        result.notes.append(f"No trial had a score in {idle:,} of the folds, and the account stayed out of those.")
    return WalkForwardResult(folds, result)


@dataclass(eq=False, repr=False)
class WalkForwardResult:
    parts: list[Fold]
    test: Result  # the one account, over every fold's test part

    @cached_property
    def folds(self) -> pd.DataFrame:
        """A row for each fold: its dates, its winner, and what the account made on its test part."""
        folds, times = self.parts, self.test.tape.index
        dates = {
            "fit_start": times[[fold.study.window.first for fold in folds]],
            "fit_end": times[[fold.study.window.end - 1 for fold in folds]],
            "test_start": times[[fold.first for fold in folds]],
            "test_end": times[[fold.end - 1 for fold in folds]],
        }
        account = self.test
        excess = pd.Series(account.excess_returns, account.returns.index)
        parts = [
            excess[first:last].to_numpy(np.float64)
            for first, last in zip(dates["test_start"], dates["test_end"], strict=True)
        ]
        own = self._by_fold(account.equity_curve)
        figures = {
            "fit_score": [fold.key and fold.study.stored[fold.key].score for fold in folds],
            "test_sharpe": [metrics.sharpe(part, account.periods_per_year) for part in parts],
            "test_return": _returns(own),
            "buy_and_hold_return": _returns(self._by_fold(account.holding.equity_curve)),
            "benchmark_return": _returns(self._by_fold(account.benchmark.equity_curve)),
            "equity": [part[-1] for part in own],
        }
        numbers = {name: np.array(values, float) for name, values in figures.items()}
        chosen = param_columns([fold.best or {} for fold in folds], dates | numbers)
        return pd.DataFrame(dates | chosen | numbers, pd.RangeIndex(1, len(folds) + 1, name="fold"))

    @cached_property
    def trials(self) -> pd.DataFrame:
        return pd.concat({number: fold.study.table() for number, fold in enumerate(self.parts, 1)}, names=["fold"])

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write the files that the command writes."""
        first = self.parts[0].study
        with ResultFolder(Path(folder), "sweep", first.plan.inputs).writing() as scratch:
            write_csv(self.folds.reset_index(), scratch / "folds.csv")
            write_csv(self.trials.reset_index(), scratch / "trials.csv")
            write_tables([self.test], scratch)
            for number, fold in enumerate(self.parts, 1):
                if fold.study.model:
                    (scratch / f"fold-{number}.safetensors").write_bytes(fold.study.model)
            if report:
                from engine.report.sweep import write_walk_forward_page

                folds = [range(fold.first, fold.end) for fold in self.parts]
                page = scratch / "report.html"
                write_walk_forward_page(self.test, page, self._search(), self._rows(), first.window.end, folds)

    def __repr__(self) -> str:
        headings, *rows = self._rows()
        earlier = f"\n(the last {_PRINTED_FOLDS} of {len(rows):,} folds)" if len(rows) > _PRINTED_FOLDS else ""
        folds = table(headings, rows[-_PRINTED_FOLDS:]) + earlier
        account = [comparison_text([self.test]), wrapped([str(self.test.verdict)])]
        return "\n\n".join([wrapped(self._search()), folds, *account])

    def _search(self) -> list[str]:
        studies = [fold.study for fold in self.parts]
        size = f"{counted(len(studies), 'fold')} of {counted(len(studies[0].points), 'trial')}"
        lead = f"{self.test.name}: {size}, {text.ranked_by(studies[0])}.{text.reused(studies)}"
        return [lead, *text.notes(studies), *text.failures(studies)]

    def _rows(self) -> list[list[str]]:
        """Headings, then the folds."""
        study = self.parts[0].study
        label, spec = text.score_format(study)
        specs = {"fit_score": spec, "test_sharpe": ".2f", "test_return": "+,.2%", "benchmark_return": "+,.2%"}
        benchmark = "Holding" if study.plan.run.benchmark == HOLDING else self.test.benchmark.name
        names = [axis.name for axis in study.plan.axes]
        rows = [["Fold", "Tested on", *names, f"Fit {label}", "Test Sharpe", "Test return", benchmark]]
        for fold, (number, row) in zip(self.parts, self.folds.iterrows(), strict=True):
            chosen = [value_text(fold.best[name]) if fold.best else "n/a" for name in names]
            figures = (figure(metrics.defined(row[name]), spec) for name, spec in specs.items())
            rows.append([str(number), text.dates(study, fold.first, fold.end), *chosen, *figures])
        return rows

    def _by_fold(self, curve: metrics.Curve) -> list[metrics.Curve]:
        """Through each fold's test part, from the close before it. It is flat while the first winner warms up."""
        first = self.parts[0].first
        equity = np.pad(curve, (1 + self.test.ledger.first_step - first, 0), constant_values=self.test.starting_equity)
        return [equity[fold.first - first : fold.end - first + 1] for fold in self.parts]


def _returns(parts: list[metrics.Curve]) -> list[float | None]:
    return [part[-1] / part[0] - 1 if part[0] > 0 else None for part in parts]
