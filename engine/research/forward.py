"""Walk-forward: each fold is tuned on earlier bars only, and one account trades all the folds' test parts."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from engine.errors import UserError
from engine.research.joining import Shift, trade_in_shifts
from engine.research.plan import Plan
from engine.research.settings import WalkForwardSettings
from engine.research.study import Running, Study, run_studies
from engine.research.subjects import Window
from engine.research.tables import folds_table, trials_table
from engine.result import Result

_SCORED_SHARE = 0.2  # of a fold's fit part, on which a trainer's trials are compared
_MOST_FOLDS = 10_000


@dataclass(frozen=True)
class Fold:
    study: Study
    first: int  # the steps of its test part
    end: int

    @cached_property
    def key(self) -> str | None:
        """Of its winner. None if no trial has a score."""
        return next(iter(self.study.ranking()), None)

    @property
    def best(self) -> dict[str, Any] | None:
        return None if self.key is None else self.study.params(self.key)


@dataclass(eq=False, repr=False)
class WalkForwardResult:
    parts: list[Fold]
    test: Result  # the one account, over every fold's test part

    @cached_property
    def folds(self) -> pd.DataFrame:
        """A row for each fold: its dates, its winner, and what the account made on its test part."""
        return folds_table(self.parts, self.test)

    @cached_property
    def trials(self) -> pd.DataFrame:
        tables = {number: trials_table(fold.study) for number, fold in enumerate(self.parts, 1)}
        return pd.concat(tables, names=["fold"])

    def save(self, folder: str | Path, report: bool = True) -> None:
        """Write the files that the command writes."""
        from engine.research.files import write_walk_forward

        write_walk_forward(self, Path(folder), report)

    def __repr__(self) -> str:
        from engine.research.text import walk_forward_text

        return walk_forward_text(self)


def fold_windows(settings: WalkForwardSettings, bars: int, holds_back: bool) -> list[Window]:
    """The fit part of each fold. With `holds_back`, its last bars only score what was learnt on the others."""
    ends = range(settings.fit, bars - settings.gap, settings.test)
    if not ends:
        raise UserError(
            f"walk_forward: fit ({settings.fit:,}) and gap ({settings.gap:,}) leave none of the {bars:,} bars to test; "
            "lower fit"
        )
    if len(ends) > _MOST_FOLDS:
        raise UserError(f"walk_forward: {len(ends):,} folds are more than {_MOST_FOLDS:,}; raise test")
    windows = []
    for end in ends:
        first = 0 if settings.anchored else end - settings.fit
        windows.append(Window(first, end - max(int((end - first) * _SCORED_SHARE), 1) if holds_back else first, end))
    return windows


def walk(plan: Plan, settings: WalkForwardSettings, running: Running) -> WalkForwardResult:
    folds = []
    for study in run_studies(plan, running):
        first = study.window.end + settings.gap
        folds.append(Fold(study, first, min(first + settings.test, len(plan.tape))))
    if all(len(fold.study.errors()) == len(fold.study.points) for fold in folds):
        folds[0].study.check_ran()

    shifts = []
    # A winner that wins again trades on, with its state and its orders.
    for _, group in groupby(folds, lambda fold: (fold.key, fold.study.model)):
        same = list(group)
        best = same[0].best
        shifts.append(Shift(None if best is None else plan.subject.build(best, same[0].study.model), same[-1].end))
    result = trade_in_shifts(plan.subject.name, shifts, plan.tape, plan.broker, folds[0].first, settings.carry)
    result.params = plan.subject.fixed | {
        axis.name: [fold.best and fold.best[axis.name] for fold in folds] for axis in plan.axes
    }
    result.notes.append(f"A walk-forward test: each of {len(folds):,} folds was tuned on earlier bars only.")
    if idle := sum(fold.key is None for fold in folds):
        result.notes.append(f"No trial had a score in {idle:,} of the folds, and the account stayed out of those.")
    return WalkForwardResult(folds, result)
